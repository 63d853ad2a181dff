#!/usr/bin/env bash
# A short set of the browser tests in Firefox. Arguments go to pytest, in place of that set.
set -euo pipefail
(($#)) || set -- tests/browser/test_new_user.py
FIREFOX=$PWD/.tools/firefox/bin/FirefoxApp/firefox PYTHONPATH=$PWD/.tools/firefox/python .venv/bin/python -m pytest -q "$@"
