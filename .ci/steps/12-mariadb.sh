#!/usr/bin/env bash
# MariaDB's server program, without a service. The tests start their own.
set -euo pipefail
if [ ! -x /usr/sbin/mariadbd ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends mariadb-server-core
fi
