"""A real MariaDB server on loopback."""

import os
import shutil
import subprocess
import uuid
from contextlib import closing

import pytest

from tests.support.services import free_port, require_module, unavailable, wait_until_serving


class MariaDb:
    def __init__(self, port):
        self.port = port
        self._pymysql = require_module("pymysql")

    def execute(self, statement):
        with closing(self._pymysql.connect(host="127.0.0.1", port=self.port, user="root")) as connection:
            connection.cursor().execute(statement)

    def create_database(self):
        """Make an empty database and give its URL."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        return f"mysql://root@127.0.0.1:{self.port}/{name}"


@pytest.fixture(scope="session")
def mariadb_server(tmp_path_factory):
    """Its defaults are the most forgiving: latin1, no strict mode, and a zone that is not UTC."""
    program = shutil.which("mariadbd", path=f"/usr/sbin{os.pathsep}{os.environ['PATH']}")
    if program is None:
        unavailable("MariaDB is not installed: see .ci/steps/12-mariadb.sh")
    folder, server = tmp_path_factory.mktemp("mariadb"), MariaDb(free_port())
    command = [program, "--no-defaults", f"--datadir={folder}", "--socket=socket", "--skip-grant-tables"]
    command += ["--bind-address=127.0.0.1", f"--port={server.port}", "--skip-name-resolve"]
    command += ["--sql-mode=", "--default-time-zone=+02:00", "--innodb-log-file-size=8M"]
    command += [
        "--debug-no-sync",
        "--innodb-flush-log-at-trx-commit=0",
        *["--user=root"] * (os.geteuid() == 0),
    ]
    log = folder / "log"
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    wait_until_serving(process, lambda: server.execute("SELECT 1"), log)
    yield server
    process.kill()
    process.wait()
