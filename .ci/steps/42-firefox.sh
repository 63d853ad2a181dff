#!/usr/bin/env bash
# Firefox, and a Playwright that can drive it: from 1.65 on it sends a command that this Firefox does not know.
set -euo pipefail
[ -x .tools/firefox/bin/firefox ] || micromamba create -y -q -p "$PWD/.tools/firefox" -c conda-forge firefox=157
[ -d .tools/firefox/python/playwright ] ||
    .venv/bin/uv pip install --quiet --python .venv/bin/python --target .tools/firefox/python playwright==1.64.1
