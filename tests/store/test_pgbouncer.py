"""The PostgreSQL store behind PgBouncer in transaction mode, where no session lasts."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import dagy
from dagy.store.database import StoreError
from tests.support.services import free_port, require_module, unavailable, wait_until_serving

SETTINGS = """
[databases]
* = host=127.0.0.1 port={behind} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
"""


@pytest.fixture
def pooled(postgres_server, postgres_url, tmp_path):
    program = shutil.which("pgbouncer", path=f"/usr/sbin{os.pathsep}{os.environ['PATH']}")
    if program is None:
        unavailable("PgBouncer is not installed: see .ci/steps/10-postgresql.sh")
    port, log = free_port(), tmp_path / "log"
    url = postgres_url.replace(f":{postgres_server.port}/", f":{port}/")
    with tempfile.NamedTemporaryFile(suffix=".ini") as settings, log.open("w") as output:
        Path(settings.name).write_text(SETTINGS.format(behind=postgres_server.port, port=port))
        os.chmod(settings.name, 0o644)
        user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        with subprocess.Popen([program, settings.name], user=user, stderr=output) as process:
            try:
                wait_until_serving(process, lambda: require_module("psycopg").connect(url).close(), log)
                yield url
            finally:
                process.kill()


@dagy.task
def add(n: int) -> int:
    return n + 1


@dagy.flow(max_concurrent_runs=4)
def twice(n: int):
    return add(add(n))


def test_runs_work_and_leave_nothing_in_the_shared_sessions(pooled, connect):
    first, second = connect(pooled), connect(pooled)

    assert [dagy.run(twice, {"n": 0}, store=store).state for store in (first, second)] == ["completed"] * 2
    with dagy.Worker(twice, store=first):
        handles = [dagy.start(twice, {"n": n}, store=second) for n in range(12)]
        assert [handle.result(60) for handle in handles] == list(range(2, 14))

    with first.transaction():
        assert first.database.query("SELECT current_setting('lock_timeout')") == [("1min",)]
    left = "SELECT current_setting('lock_timeout'), COUNT(*) FROM pg_prepared_statements"
    assert [first.database.query(left) for _ in range(2)] == [[("0", 0)]] * 2
    with pytest.raises(StoreError, match="ALTER ROLE"):
        connect(f"{pooled}?options=-csearch_path%3Dother")
