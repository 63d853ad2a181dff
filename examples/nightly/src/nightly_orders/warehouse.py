"""The work on the database, of which at most two pieces run at once, on all machines together."""

from datetime import datetime
from importlib.resources import files

import psycopg

import dagy

WAREHOUSE = dagy.Limit("warehouse", concurrency=2)


def _sql(name: str) -> bytes:
    return (files("nightly_orders") / "sql" / f"{name}.sql").read_bytes()


@dagy.task(limit=WAREHOUSE, retries=2)
def load_region(region: str, since: datetime, until: datetime) -> int:
    """An upsert, so that loading a stretch again does no harm."""
    with psycopg.connect(dagy.context().get_secret("DATABASE_URL")) as database:
        rows = database.execute(
            _sql("changed"), {"region": region, "since": since, "until": until}
        ).fetchall()
        database.cursor().executemany(_sql("upsert"), rows)
    return len(rows)
