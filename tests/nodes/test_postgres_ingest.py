import datetime as dt
import math
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dagy
from tests.support.nodes import everything_recorded, failure_of, logged_by, outputs_of, run_in_flow
from tests.support.services import free_port, require_module

psycopg = require_module("psycopg")


@pytest.fixture
def read(postgres_server):
    def read(query, run=outputs_of, **config):
        return run("postgres_ingest", {"url": postgres_server.url(), "query": query, **config})

    return read


@pytest.fixture
def rows(read):
    return lambda query, **config: read(query, **config)["data_out"].to_pylist()


@pytest.fixture
def reader(postgres_server):
    """Make a role with a password, and give its URL without it."""

    def reader(options=""):
        name = f"reader_{uuid.uuid4().hex}"
        postgres_server.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'right-p@ss/word' {options}")
        return postgres_server.url().replace("//postgres@", f"//{name}@")

    return reader


def wait_for(rows, condition):
    deadline = time.monotonic() + 60
    while rows(f"SELECT {condition} AS holds") != [{"holds": True}]:
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("9007199254740993", 2**53 + 1),
        ("0.1::float8 + 0.2", 0.1 + 0.2),
        ("'-Infinity'::float4", -math.inf),
        ("1.10::numeric(6, 2)", Decimal("1.10")),
        ("-12345678901234567890.123456789", Decimal("-12345678901234567890.123456789")),
        ("false", False),
        ("''", ""),
        ("'007'", "007"),
        (r"E'a,\"b\"\r\n\\.\né'", 'a,"b"\r\n\\.\né'),
        (r"'\x00ff'::bytea", b"\0\xff"),
        ("''::bytea", b""),
        ("date '2024-02-29'", dt.date(2024, 2, 29)),
        ("timestamp '2024-01-02 03:04:05.000006'", dt.datetime(2024, 1, 2, 3, 4, 5, 6)),
        ("timestamptz '1880-01-02 03:00+02'", dt.datetime(1880, 1, 2, 1, tzinfo=dt.UTC)),
        ("interval '1 month 2 hours'", "P1MT2H"),
        ("ARRAY[1, NULL, 3]", [1, None, 3]),
        ("'{\"a\": 1.10}'::jsonb", '{"a": 1.10}'),
        (f"'{uuid.UUID(int=1)}'::uuid", str(uuid.UUID(int=1))),
    ],
)
def test_a_value_and_a_null_of_each_type_arrive_exactly(rows, postgres_server, expression, expected):
    url = f"{postgres_server.url()}?options=-cTimeZone%3DEurope/Berlin%20-cDateStyle%3DGerman"

    first, second = rows(f"SELECT {expression} AS v UNION ALL SELECT NULL", url=url)

    assert (first["v"], type(first["v"]), second["v"]) == (expected, type(expected), None)


@settings(max_examples=20)
@given(st.lists(st.none() | st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1))
def test_any_text_comes_back_through_a_parameter(rows, texts):
    found = rows("SELECT unnest(%s::text[]) AS v", params=[texts])

    assert [row["v"] for row in found] == texts


def test_a_parameter_stays_a_value(rows):
    odd = "x'); SELECT 1; -- \\ %s"
    query = "SELECT %(odd)s AS odd, 1-%(n)s AS n, %(doc)s ->> 'a' AS a, '5%%' AS share; -- done"

    assert rows(query, params={"odd": odd, "n": -2, "doc": {"a": "b"}}) == [
        {"odd": odd, "n": 3, "a": "b", "share": "5%"}
    ]
    assert rows("SELECT '5%' AS a, 2 AS a -- no parameters") == [{"a": "5%", "a_2": 2}]


def test_an_empty_result_keeps_its_columns(read):
    outputs = read(
        "SELECT 1 AS n, true AS b, now() AS t, 1.5 AS d, ''::bytea AS y, ARRAY[1] AS a WHERE false"
    )

    assert outputs["metadata_out"] == {"rows": 0, "columns": list("nbtdya"), "database": "postgres"}
    assert outputs["data_out"].schema.types[:3] == [pa.int64(), pa.bool_(), pa.timestamp("us", "UTC")]


def test_a_large_result_comes_in_batches_and_in_order(read):
    table = read("SELECT n, repeat('x', 100) AS t FROM generate_series(1, 60000) n ORDER BY n DESC")[
        "data_out"
    ]

    assert table["n"].num_chunks > 2
    assert table["n"].to_pylist() == list(range(60_000, 0, -1))


def test_a_late_value_with_no_arrow_form_makes_its_column_text_with_a_warning(tmp_path, postgres_server):
    query = """
        SELECT CASE WHEN n < 30000 THEN date '2024-01-31' ELSE 'infinity' END AS day, repeat('x', 100) AS pad,
               CASE WHEN n < 30000 THEN 1.5 ELSE 'NaN' END AS amount
        FROM generate_series(1, 30000) n
    """

    run = run_in_flow(tmp_path, "postgres_ingest", {"url": postgres_server.url(), "query": query})

    table = run.outputs["result"]
    assert table["day"].to_pylist() == ["2024-01-31"] * 29_999 + ["infinity"]
    assert table["amount"].unique().to_pylist() == ["1.5", "NaN"]
    assert repr(run.logs).count("is kept as text") == 2


@pytest.mark.parametrize("kind", ["float8", "float4", "numeric"])
def test_an_array_keeps_a_nan_or_an_infinity_as_a_number(rows, kind):
    found = rows(f"SELECT '{{1.5, NaN, -Infinity, NULL}}'::{kind}[] AS v, ARRAY['NaN'] AS word")

    assert repr(found) == "[{'v': [1.5, nan, -inf, None], 'word': ['NaN']}]"


def test_arrays_that_no_one_type_holds_are_text_with_a_warning(postgres_server):
    query = "SELECT ARRAY[1] AS v UNION ALL SELECT ARRAY[[1], [2]]"

    assert "'v' is kept as JSON text" in logged_by(
        "postgres_ingest", {"url": postgres_server.url(), "query": query}
    )


@pytest.mark.parametrize(
    ("query", "config", "named"),
    [
        ("SELECT * FROM nowhere", {}, '"nowhere" does not exist'),
        ("SELECT 1; SELECT 2", {}, "must be one SELECT"),
        ("DELETE FROM pg_class", {}, "must be one SELECT"),
        ("SELECT %(a)s", {"params": {"b": 1}}, "missing: a"),
        ("SELECT %(a)s", {"params": [1]}, "with a mapping"),
        ("SELECT %s", {"params": ["a\0b"]}, "NUL"),
        ("SELECT 1 / (50000 - n) FROM generate_series(1, 50000) n", {}, "division by zero"),
        ("SELECT pg_sleep(60)", {"statement_timeout_seconds": 0.2}, "statement timeout"),
        ("SELECT 1", {"url": "postgres ql://me:hunter2@"}, "'url' is not valid"),
    ],
)
def test_what_would_fail_again_is_named_and_not_retried(read, query, config, named):
    error = read(query, failure_of, **config)

    assert str(error).startswith("PostgreSQL: ")
    assert named in str(error) and "hunter2" not in str(error)
    assert not error.retryable


def test_the_transaction_is_read_only(read, postgres_server):
    postgres_server.execute("CREATE SEQUENCE IF NOT EXISTS tickets")

    assert "read-only transaction" in str(read("SELECT nextval('tickets')", failure_of))


def test_a_server_that_is_down_or_full_is_worth_retrying(read, reader):
    down = read("SELECT 1", failure_of, url=f"postgresql://me@127.0.0.1:{free_port()}/shop")
    full = read("SELECT 1", failure_of, url=reader("CONNECTION LIMIT 0"), password="right-p@ss/word")

    assert down.retryable and "refused" in str(down)
    assert full.retryable and "too many connections" in str(full)


def test_a_connection_lost_in_mid_result_is_retried_from_the_start(tmp_path, rows, postgres_server):
    with psycopg.connect(postgres_server.url(), autocommit=True) as holder, ThreadPoolExecutor() as pool:
        holder.execute("SELECT pg_advisory_lock(7)")
        query = (
            "SELECT n, CASE n WHEN 5000 THEN pg_advisory_lock(7)::text END FROM generate_series(1, 5000) n"
        )
        config = {"url": postgres_server.url(), "query": query}
        running = pool.submit(
            run_in_flow, tmp_path, "postgres_ingest", config, retries=1, retry_delay_seconds=0
        )
        waiting = "FROM pg_stat_activity WHERE wait_event = 'advisory'"
        wait_for(rows, f"EXISTS (SELECT {waiting})")
        holder.execute(f"SELECT pg_terminate_backend(pid, 60000) {waiting}")
        holder.execute("SELECT pg_advisory_unlock(7)")
        run = running.result()

    assert run.nodes["it"].attempts == 2
    assert run.outputs["result"]["n"].to_pylist() == list(range(1, 5001))


def test_a_refused_password_is_not_retried_and_no_password_is_recorded(
    tmp_path, reader, monkeypatch, dagy_home
):
    config = {"url": reader(), "password": "${{ secrets.DB }}", "query": "SELECT 1 AS one"}

    monkeypatch.setenv("DAGY_SECRET_DB", "wrong-p@ss/word")
    refused = run_in_flow(tmp_path, "postgres_ingest", config, retries=3)
    monkeypatch.setenv("DAGY_SECRET_DB", "right-p@ss/word")
    accepted = run_in_flow(tmp_path, "postgres_ingest", config, executor="process")

    assert "password authentication failed" in refused.error["message"]
    assert refused.nodes["it"].attempts == 1
    assert accepted.outputs["result"].to_pylist() == [{"one": 1}]
    assert "p@ss" not in everything_recorded(refused, dagy_home)


@pytest.mark.parametrize("how", ["cancel", "timeout"])
def test_stopping_the_node_stops_the_query_on_the_server(tmp_path, rows, postgres_server, how):
    config = {"url": postgres_server.url(), "query": "SELECT pg_sleep(170)"}
    options = (
        {"timeout_seconds": 120} if how == "timeout" else {}
    )  # A timeout means a worker, which is killed.
    sleeping = "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep')"

    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_in_flow, tmp_path, "postgres_ingest", config, run_id="slow", **options)
        wait_for(rows, sleeping)
        dagy.cancel("slow")

        assert running.result().state == "cancelled"
    wait_for(rows, f"NOT {sleeping}")
