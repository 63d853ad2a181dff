#!/usr/bin/env bash
# Podman, which the container node is tested on (Debian 12's is too old), and the one program of its test image.
set -euo pipefail
[ -x .tools/podman/bin/podman ] || micromamba create -y -q -p "$PWD/.tools/podman" -c conda-forge podman
if ! dpkg -s busybox-static >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends busybox-static
fi
