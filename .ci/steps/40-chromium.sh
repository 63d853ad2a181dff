#!/usr/bin/env bash
# The browser that the designer is tested in.
set -euo pipefail
if ! command -v chromium-headless-shell >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium-headless-shell
fi
