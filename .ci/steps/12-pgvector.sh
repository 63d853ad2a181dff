#!/usr/bin/env bash
# A PostgreSQL with pgvector, which Debian 12 lacks. It cannot run as root, so it goes where any user can reach it.
set -euo pipefail
[ -f /opt/pgvector/share/extension/vector.control ] ||
    micromamba create -y -q -p /opt/pgvector -c conda-forge postgresql pgvector
