"""Append a million rows to a local PostgreSQL: a durable flow with database_write, beside a bare COPY.

The bare COPY is the least that can be done: it sends CSV text that is ready in memory. The flow starts from
an Arrow table, and its time includes storing that table as the run's parameter. Each writer has a new
process, and is warmed up on one row.
"""

import tempfile

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import dagy
from benchmarks._footprint import footprint, in_new_process
from tests.support.services import PostgresServer

_CREATE = """
DROP TABLE IF EXISTS orders;
CREATE TABLE orders (
    id bigint, customer text, amount numeric(10, 2), weight float8, paid boolean, placed timestamptz
)
"""
_DAGY, _BARE = "dagy", "bare COPY of ready CSV"


def _orders(count: int) -> pa.Table:
    ids = pa.arange(1, count + 1)
    return pa.table(
        {
            "id": ids,
            "customer": pc.binary_join_element_wise("customer", pc.bit_wise_and(ids, 8191).cast("str"), " "),
            "amount": pc.divide(ids, 100.0).cast(pa.decimal128(10, 2)),
            "weight": pc.divide(ids, 7.0),
            "paid": pc.equal(pc.bit_wise_and(ids, 3), 0),
            "placed": pc.add(ids, 1_704_067_200).cast(pa.timestamp("s", "UTC")),
        }
    )


def _flow(url: str, rows: pa.Table, store: str) -> None:
    @dagy.flow
    def load(rows: pa.Table):
        return dagy.node("database_write", url=url, table="orders")(data_in=rows)

    run = dagy.run(load, {"rows": rows}, store=store)
    if run.error:
        raise AssertionError(run.error)


def _copy(url: str, text: memoryview) -> None:
    with (
        psycopg.connect(url) as connection,
        connection.cursor().copy("COPY orders FROM STDIN CSV HEADER") as copy,
    ):
        copy.write(text)


def _write(system: str, url: str, count: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder, psycopg.connect(url, autocommit=True) as database:
        for rows in (_orders(1), _orders(count)):
            database.execute(_CREATE)
            database.execute("CHECKPOINT")
            if system == _DAGY:
                _, *figures = footprint(lambda rows=rows: _flow(url, rows, f"{folder}/runs.db"))
            else:
                pyarrow.csv.write_csv(rows, stream := pa.BufferOutputStream())
                text = memoryview(stream.getvalue()).cast("B")
                _, *figures = footprint(lambda text=text: _copy(url, text))
        if database.execute("SELECT sum(id) FROM orders").fetchone()[0] != count * (count + 1) // 2:
            raise AssertionError(f"{system} wrote the wrong rows")
        return tuple(figures)


def measure(quick: bool) -> list[dict]:
    count, rounds = (20_000, 1) if quick else (1_000_000, 3)
    workload = f"PostgreSQL write, {count:,} rows"
    figures = []
    with PostgresServer() as server:
        for system in (_DAGY, _BARE):
            seconds, peak = min(in_new_process(_write, system, server.url(), count) for _ in range(rounds))
            figures += [(workload, system, seconds, "s"), (f"{workload}, peak memory", system, peak, "MB")]
    figures.append(
        (f"{workload}, peak memory", "the Arrow table itself", _orders(count).nbytes / 2**20, "MB")
    )
    return [dict(zip(("workload", "system", "value", "unit"), figure, strict=True)) for figure in figures]
