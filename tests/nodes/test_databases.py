"""database_write and database_read, on real PostgreSQL, MariaDB and SQLite."""

import datetime as dt
import json
import math
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dagy
from dagy.nodes import ExecutionContext
from tests.support.mariadb import mariadb_server  # noqa: F401
from tests.support.nodes import attempt, everything_recorded, failure_of, logged_by, outputs_of, run_in_flow
from tests.support.services import free_port, require_module

sa = require_module("sqlalchemy")
SERVERS = ["postgresql", "mysql"]
ROWS = [{"id": 1, "name": "Ada"}, {"id": 2, "name": "Bo"}]


class OtherDialect(require_module("sqlalchemy.dialects.sqlite.pysqlite").dialect):
    """Stands for the databases that dagy has no code for."""

    name = "other"
    supports_statement_cache = True


sys.modules["other_dialect"] = sys.modules[__name__]
sa.dialects.registry.register("other", "other_dialect", "OtherDialect")


class Database:
    def __init__(self, kind, url):
        self.kind, self.url = kind, url
        self._engine = sa.create_engine(
            url.replace("mysql:", "mysql+pymysql:").replace("postgresql:", "postgresql+psycopg:"),
            poolclass=sa.NullPool,
        )
        self.table = f"t{uuid.uuid4().hex}"

    def execute(self, *statements):
        """Past the nodes. `{t}` is this test's table."""
        with self._engine.begin() as connection:
            results = [connection.exec_driver_sql(each.replace("{t}", self.table)) for each in statements]
            return results[-1].all() if results[-1].returns_rows else None

    def stored(self):
        return self.execute("SELECT * FROM {t} ORDER BY 1")

    def config(self, **config):
        return {"url": self.url, "table": self.table, **config}

    def write(self, rows, **config):
        return outputs_of("database_write", self.config(**config), data_in=rows)["data_out"]

    def refusal(self, rows, **config):
        error = failure_of("database_write", self.config(**config), data_in=rows)
        assert not error.retryable
        return str(error)

    def read(self, query="SELECT * FROM {t}", run=outputs_of, **params):
        return run(
            "database_read", {"url": self.url, "query": query.replace("{t}", self.table), "params": params}
        )

    def rows(self, *args, **params):
        return self.read(*args, **params)["data_out"].to_pylist()


@pytest.fixture(scope="module")
def urls(request, tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("sqlite"), {}

    def url_of(kind):
        if kind not in made and kind in SERVERS:
            fixture = "mariadb_server" if kind == "mysql" else "postgres_server"
            made[kind] = request.getfixturevalue(fixture).create_database()
        return made.setdefault(kind, f"{kind}:///{folder}/{kind}.db")

    return url_of


@pytest.fixture(params=[*SERVERS, "sqlite"])
def db(request, urls):
    return Database(request.param, urls(request.param))


def on(*kinds):
    return pytest.mark.parametrize("db", kinds, indirect=True)


EVERYWHERE = on(*SERVERS, "sqlite", "other")


@EVERYWHERE
def test_the_three_modes(db):
    assert db.write(ROWS, keys="id") == {"table": db.table, "rows": 2}
    db.write([{"Name": "Cy", "ID": 3}])
    assert db.stored() == [(1, "Ada"), (2, "Bo"), (3, "Cy")]

    db.write(
        [{"id": 2, "name": None}, {"id": 3, "name": "Cy"}, {"id": 4, "name": "Di"}], mode="upsert", keys="id"
    )
    db.write([{"id": 1}, {"id": 5}], mode="upsert", keys="id")
    assert db.stored() == [(1, "Ada"), (2, None), (3, "Cy"), (4, "Di"), (5, None)]

    db.write(ROWS[1:], mode="replace")
    assert db.rows() == ROWS[1:]
    db.write([], mode="replace")
    assert db.read()["metadata_out"]["columns"] == ["id", "name"] and db.stored() == []


def test_a_new_table_holds_each_type_exactly(db):
    row = {
        "whole": 2**63 - 1,
        "huge": Decimal(2**70),
        "float": 0.1 + 0.2,
        "money": Decimal("12345678901234567890.10"),
        "price": Decimal("0.0000001"),
        "flag": True,
        "text": 'a,"b"\r\n\\.\n😀 ',
        "empty": "",
        "bytes": b"\0\xff",
        "day": dt.date(2024, 2, 29),
        "time": dt.datetime(2024, 1, 2, 3, 4, 5, 6),
        "zoned": dt.datetime(2024, 1, 2, 3, tzinfo=dt.UTC),
        "words": ['a"\\', None, "NULL"],
        "object": {"a": [1]},
    }
    as_json = {name: json.dumps(row[name]) for name in ("words", "object")}
    own = {
        "postgresql": {"object": as_json["object"]},
        "mysql": {**as_json, "zoned": dt.datetime(2024, 1, 2, 3)},
        "sqlite": {**as_json, "price": 1e-7, "zoned": "2024-01-02 03:00:00Z"}
        | {name: str(row[name]) for name in ("huge", "money", "day", "time")},
    }

    db.write([row, {}])

    assert db.rows() == [row | own[db.kind], dict.fromkeys(row)]


@settings(max_examples=8)
@given(texts=st.lists(st.none() | st.text("aN,\"'\\.\r\n\t %é😀\x1a"), min_size=1))
def test_any_text_comes_back(db, texts):
    db.write(pa.table({"n": range(len(texts)), "v": pa.array(texts, pa.string())}), mode="replace")

    assert [text for _, text in db.stored()] == texts


@pytest.mark.parametrize(
    "name",
    ['x"; DROP TABLE kept; --', "x`); DROP TABLE kept; #", "50% %s %(a)s ? :b $1", "a.b.c\\'\né", "select"],
)
def test_names_stay_text(db, name):
    db.execute("CREATE TABLE IF NOT EXISTS kept (n int)")
    key, other = name, f"{name} VALUES (%s)"

    db.write([{key: "a", other: 1}], table=name, keys=key)
    db.write([{key: "a", other: 2}, {key: "b", other: 3}], table=name, mode="upsert", keys=key)
    db.write([{key: name, other: 4}], table=name)

    mark = "`" if db.kind == "mysql" else '"'
    found = db.rows(f"SELECT * FROM {mark}{name.replace(mark, 2 * mark)}{mark} ORDER BY 2")
    assert found == [{key: "a", other: 2}, {key: "b", other: 3}, {key: name, other: 4}]
    assert db.execute("SELECT * FROM kept") == []


@pytest.mark.parametrize(
    ("declared", "fits", "misfit"),
    [
        ("integer", 2.0, 1.5),
        ("integer", "7", "seven"),
        ("numeric(6, 2)", 0.1 + 0.2, 1.234),
        ("numeric(6, 2)", Decimal("1.230"), Decimal("1.234")),
        ("numeric(6, 2)", "1.5", "1,5"),
        ("double precision", 1, 2**53 + 1),
        ("date", dt.datetime(2024, 1, 31), dt.datetime(2024, 1, 31, 10)),
        ("date", "2024-01-31", "03/04/2024"),
    ],
)
def test_a_value_that_the_database_would_change_is_named(db, declared, fits, misfit):
    db.execute(f"CREATE TABLE {{t}} (v {declared})")
    db.write([{"v": fits}])

    assert "Row 2, column 'v'" in db.refusal([{"v": fits}, {"v": misfit}], mode="replace")
    assert len(db.stored()) == 1


@on(*SERVERS)
@pytest.mark.parametrize("bad", [{"code": "long"}, {"small": 70_000}, {"small": None}])
def test_a_late_row_that_the_database_refuses_is_named_and_undoes_the_whole_write(db, bad):
    db.execute(
        "CREATE TABLE {t} (code varchar(2), small smallint NOT NULL)", "INSERT INTO {t} VALUES ('a', 1)"
    )
    good = {"code": "b", "small": 2}

    assert next(iter(bad)) in db.refusal([good] * 20_001 + [good | bad], mode="replace")
    assert db.stored() == [("a", 1)]


@on("postgresql", "sqlite")
def test_a_write_that_is_not_committed_leaves_no_table(db):
    context = ExecutionContext(upstream_results={"data_in": ROWS})
    context.recorder.is_cancelled = lambda: True

    attempt("database_write", db.config(), context)

    assert db.table in str(db.read(run=failure_of))


def test_rows_that_cannot_be_written_are_named(db):
    db.write(ROWS)
    unstorable = {"name": "a\0b"} if db.kind == "postgresql" else {"name": math.nan}

    assert "no column 'age'" in db.refusal([{"id": 3, "age": 40}])
    assert "column 'name'" in db.refusal([unstorable])
    assert "Several rows have id = 2" in db.refusal([*ROWS, ROWS[1]], mode="upsert", keys="id")
    assert "Row 3 has no value for the key 'id'" in db.refusal([*ROWS, {}], mode="upsert", keys="id")
    assert "Did you mean 'id'" in db.refusal(ROWS, mode="upsert", keys="idd")
    assert "needs 'keys'" in db.refusal(ROWS, mode="upsert")
    assert "nowhere" in db.refusal(ROWS, table="nowhere.t")
    assert len(db.stored()) == 2


def test_an_upsert_matches_by_its_keys_alone_and_exactly(db):
    db.write([{"k": key, "n": 1} for key in ("a", "A", "a ")], mode="upsert", keys="k", table=f"{db.table}k")
    assert len(db.execute("SELECT * FROM {t}k")) == 3

    db.execute(
        "CREATE TABLE {t} (id int PRIMARY KEY, name varchar(9) UNIQUE, since int NOT NULL)",
        "INSERT INTO {t} VALUES (1, 'Ada', 2020)",
    )
    db.refusal([{"id": 2, "name": "Ada", "since": 2024}], mode="upsert", keys="id")
    db.write([{"id": 1, "name": "Eve"}], mode="upsert", keys="id")
    assert db.stored() == [(1, "Eve", 2020)]


def test_an_upsert_needs_no_index(db):
    db.write(ROWS)
    rows = [ROWS[0], {"id": 2, "name": "Bea"}, {"id": 3, "name": "Cy"}]

    logged = logged_by("database_write", db.config(mode="upsert", keys="id"), data_in=rows)

    assert db.stored() == [(1, "Ada"), (2, "Bea"), (3, "Cy")]
    assert ("no unique index" in logged) == (db.kind != "postgresql")


def test_values_in_a_text_column_keep_their_spelling_and_keys_are_compared_as_stored(db):
    db.execute("CREATE TABLE {t} (id integer, a text, b text)")

    db.write([{"id": "1", "a": 0.1 + 0.2, "b": True}])

    assert db.stored() == [(1, "0.30000000000000004", "true")]
    assert "Several rows" in db.refusal([{"id": "2"}, {"id": "02"}], mode="upsert", keys="id")
    assert "Two columns" in db.refusal(pa.table([[1], [2]], ["id", "id"]), keys="id")


@on("sqlite")
def test_a_code_is_not_left_for_sqlite_to_take_for_a_number(db):
    db.execute("CREATE TABLE {t} (zip STRING)")

    assert "'007' does not fit STRING" in db.refusal([{"zip": "N1"}, {"zip": "007"}])


def test_dates_and_decimals_are_found_as_they_were_written(db):
    row = {"day": dt.date(2024, 1, 31), "at": dt.datetime(2024, 1, 31, 10), "price": Decimal("1.10")}
    db.write([row])

    assert len(db.rows("SELECT * FROM {t} WHERE day = :day AND at = :at AND price = :price", **row)) == 1


@on("mysql")
def test_a_table_that_cannot_undo_a_write_is_refused(db):
    db.execute("CREATE TABLE {t} (id int) ENGINE=MyISAM")

    assert "InnoDB" in db.refusal([{"id": 1}])


@on("postgresql")
def test_a_schema_and_postgresqls_own_limits(db, postgres_server):
    db.execute(
        "CREATE SCHEMA sales", "CREATE TABLE sales.shut (id int)", "CREATE ROLE clerk LOGIN PASSWORD 'p'"
    )
    db.execute("GRANT USAGE ON SCHEMA sales TO clerk", "GRANT INSERT ON sales.shut TO clerk")
    clerk = db.config(url=db.url.replace("postgres@", "clerk@"), password="p", table="sales.shut")

    refused = attempt("database_write", clerk, keyed("a", [{"id": 1}])).error
    db.execute(refused.split("`")[1], "GRANT INSERT ON sales.dagy_writes TO clerk")
    assert attempt("database_write", clerk, keyed("a", [{"id": 1}])).success

    db.write(ROWS, table="a.b", schema="sales")
    assert len(db.execute('SELECT * FROM sales."a.b"')) == 2
    assert "63 bytes" in db.refusal([{"é" * 32: 1}])


def keyed(key, rows):
    return ExecutionContext(upstream_results={"data_in": rows}, idempotency_key=key)


@EVERYWHERE
def test_an_append_is_known_by_its_key(db):
    for key in "aab":
        assert attempt("database_write", db.config(), keyed(key, ROWS)).success
    assert len(db.stored()) == 4

    db.execute("DROP TABLE {t}")
    assert attempt("database_write", db.config(), keyed("a", ROWS)).success
    assert len(db.stored()) == 2


def test_appends_that_start_together_make_one_table_and_each_count_once(db):
    def append(key):
        return attempt("database_write", db.config(), keyed(key, ROWS)).error

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(append, "abcdef")) == [None] * 6
        assert list(pool.map(append, "gggaaa")) == [None] * 6
    assert len(db.stored()) == 14


KILLED_AFTER_ITS_COMMIT = """
import os, signal, dagy
from dagy.nodes.builtin.databases.database_write import DatabaseWrite

write = DatabaseWrite.process
DatabaseWrite.process = lambda *args: [write(*args), os.kill(os.getpid(), signal.SIGKILL)]
dagy.run("flow.json", run_id="load")
"""


def test_a_kill_between_the_databases_commit_and_dagys_adds_nothing_twice(db, tmp_path):
    node = {"type": "database_write", "config": db.config(), "inputs": {"data_in": ROWS}}
    flow = {"dagy": 1, "name": "load", "nodes": {"it": node}, "outputs": {"rows": "${{ it.data_out.rows }}"}}
    (tmp_path / "flow.json").write_text(json.dumps(flow))

    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_ITS_COMMIT], cwd=tmp_path, check=False)
    assert killed.returncode == -signal.SIGKILL and len(db.stored()) == 2
    run = dagy.resume("load")

    assert run.outputs == {"rows": 2} and "earlier attempt" in repr(run.logs)
    assert len(db.stored()) == 2
    assert dagy.run(tmp_path / "flow.json").state == "completed"
    assert len(db.stored()) == 4


@EVERYWHERE
def test_a_parameter_stays_a_value(db):
    db.write(ROWS)
    odd = "x'); SELECT 1; -- \\ %s :ids"
    query = """
        SELECT id, :odd AS odd, ' :odd 5%' AS "a :b", 1-:n AS n FROM {t} -- :nothing
        WHERE id IN :ids AND id NOT IN :none AND name LIKE 'B%';
    """

    found = db.rows(query, odd=odd, n=-2, ids=[2, 3], none=[])

    assert found == [{"id": 2, "odd": odd, "a :b": " :odd 5%", "n": 3}]


def test_a_query_that_is_wrong_or_would_write_is_refused(db):
    db.write(ROWS)

    for query, params, named in [
        ("SELECT * FROM nowhere", {}, "nowhere"),
        ("SELECT :a", {"b": 1}, ":a, which 'params' lacks"),
        ("SELECT %(a)s", {"a": 1}, "as in :a"),
        ("DELETE FROM {t}", {}, ""),
        ("DROP TABLE {t}", {}, ""),
        ("SELECT 1; DELETE FROM {t}", {}, ""),
    ]:
        error = db.read(query, failure_of, **params)
        assert named in str(error) and not error.retryable
    assert len(db.stored()) == 2


@on("sqlite")
def test_a_column_whose_type_changes_in_a_later_batch_loses_nothing(db):
    query = """
        WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n <= 20000)
        SELECT iif(n > 20000, 0.5, n) AS a, iif(n > 20000, 'x', n) AS b, iif(n > 20000, n, NULL) AS c FROM r
    """
    db.write(ROWS)

    assert db.rows(query)[-2:] == [{"a": 20000, "b": "20000", "c": None}, {"a": 0.5, "b": "x", "c": 20001}]
    assert logged_by("database_read", {"url": db.url, "query": query}).count("kept as text") == 1


def test_a_sqlite_file_is_relative_to_the_flow_and_a_rerun_sees_it_change(tmp_path):
    target, query = {"url": "sqlite:///data/shop.db", "table": "t"}, "SELECT count(*) AS n FROM t"
    source = {"url": target["url"], "query": query}
    assert str(tmp_path / "data" / "shop.db") in str(failure_of("database_read", source, tmp_path))
    outputs_of("database_write", target, tmp_path, data_in=ROWS)
    first = run_in_flow(tmp_path, "database_read", source)

    outputs_of("database_write", target, tmp_path, data_in=ROWS)

    assert dagy.rerun(first.id).outputs["result"].to_pylist() == [{"n": 4}]


@pytest.mark.parametrize(
    ("url", "named", "is_passing"),
    [
        ("mysql://me:hunter2@127.0.0.1:{port}/shop", "MySQL: Can't connect", True),
        ("postgres://me:hunter2@127.0.0.1:{port}/shop", "refused", True),
        ("hunter2", "'url' is not", False),
        ("unheard://me:hunter2@127.0.0.1/shop", "dialect", False),
        ("sqlite://", "names no file", False),
    ],
)
def test_a_wrong_address_is_named_without_its_password(tmp_path, dagy_home, url, named, is_passing):
    config = {"url": url.format(port=free_port()), "table": "t"}

    run = run_in_flow(tmp_path, "database_write", config, {"data_in": ROWS}, retries=1, retry_delay_seconds=0)

    assert named in run.error["message"] and run.nodes["it"].attempts == 1 + is_passing
    assert "hunter2" not in everything_recorded(run, dagy_home)


@on("mysql")
def test_a_cancel_stops_the_query_on_the_server(db, tmp_path):
    def wait_until_sleeping(count):
        deadline = time.monotonic() + 60
        while (
            len(db.execute("SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep'"))
            != count
        ):
            assert time.monotonic() < deadline
            time.sleep(0.05)

    with ThreadPoolExecutor() as pool:
        config = {"url": db.url, "query": "SELECT sleep(170)"}
        running = pool.submit(run_in_flow, tmp_path, "database_read", config, run_id="slow")
        wait_until_sleeping(1)
        dagy.cancel("slow")

        assert running.result().state == "cancelled"
    wait_until_sleeping(0)
