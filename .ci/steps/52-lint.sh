#!/usr/bin/env bash
# ruff, mypy --strict and import-linter.
set -euo pipefail
make lint
