"""The little that the store needs from a SQL database, and the migrations that both dialects share.

Statements use `?` placeholders and these words, which each dialect fills in:

    {now}      the database's clock, in seconds since the epoch
    {share}    after a SELECT: keep the rows from changing until this transaction ends
    {update}   after a SELECT: lock the rows for this transaction
    {unlocked} after a SELECT: the same, leaving out rows that another has locked
    {serial}   an integer primary key that counts up by itself, and never repeats
    {integer}  a 64-bit integer, which in SQLite makes a primary key the row id
    {bytes}    binary data
    {keyed}    after a table of short rows: keep them in their primary key, so that a change writes one page
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, Protocol, TypeVar

from dagy.errors import DagyError

P = ParamSpec("P")
R = TypeVar("R")

_REPEATS = 5
_MIGRATIONS = Path(__file__).with_name("migrations")


class StoreError(DagyError):
    """The store cannot be opened, read or written."""


class ConnectionLost(StoreError):
    """A statement or a whole transaction was cut off. It may or may not have been committed."""


def repeatable(work: Callable[P, R]) -> Callable[P, R]:
    """Mark work that is safe to do twice, and do it again when it is cut off.

    Inside another transaction it is never repeated alone: only the outermost raises ConnectionLost.
    """

    @wraps(work)
    def repeating(*args: P.args, **kwargs: P.kwargs) -> R:
        for _ in range(_REPEATS):
            try:
                return work(*args, **kwargs)
            except ConnectionLost:
                continue  # the next statement waits for the database to come back
        return work(*args, **kwargs)

    return repeating


def matching(columns: Mapping[str, Any]) -> tuple[str, list[Any]]:
    """The condition that each column has its value, and its arguments. None matches anything."""
    wanted = {name: value for name, value in columns.items() if value is not None}
    return " AND ".join(f"{name} = ?" for name in wanted) or "1 = 1", list(wanted.values())


class Database(Protocol):
    """Any thread may use it. Outside a transaction, each statement commits by itself. Raises StoreError."""

    failed_at: float
    """When it last could not be reached or written for a cause that passes, by the monotonic clock."""

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[tuple[Any, ...]]: ...

    def execute(self, sql: str, args: Sequence[Any] = ()) -> int:
        """Returns how many rows changed."""

    def transaction(self, *, sync: bool = False, lock: str | None = None) -> AbstractContextManager[None]:
        """Make this thread's statements one commit; a nested one joins the outer.

        With `sync` the commit survives a power cut. Transactions with the same `lock` take turns.
        """

    def costs_a_round_trip(self) -> bool:
        """Whether this thread's next statement would be a commit of its own, on a PostgreSQL server."""

    def sync(self) -> None:
        """Make all commits so far survive a power cut, without holding up further ones."""

    def has_table(self, name: str) -> bool: ...

    def reclaim_space(self) -> None:
        """Give back the disk space of deleted rows."""

    def close(self) -> None: ...


@repeatable
def migrate(database: Database, place: str, follow_ups: dict[int, Callable[[Database], None]]) -> None:
    """Bring the schema up to this release's, one numbered file at a time. Follow-ups do what SQL cannot."""
    files = {int(file.name.partition("_")[0]): file for file in _MIGRATIONS.glob("*.sql")}
    if _applied(database) == files.keys():
        return
    with database.transaction(lock="migrations"):  # two processes may open a new store together
        database.execute("CREATE TABLE IF NOT EXISTS migrations (version {integer} PRIMARY KEY)")
        applied = _applied(database)
        if newer := applied - files.keys():
            raise StoreError(
                f"The store at {place} has format {max(newer)}, and this dagy reads up to {max(files)}. "
                "Upgrade dagy."
            )
        for version in sorted(files.keys() - applied):
            for statement in files[version].read_text(encoding="utf-8").split(";\n"):
                if statement.strip():
                    database.execute(statement)
            if version in follow_ups:
                follow_ups[version](database)
            database.execute("INSERT INTO migrations (version) VALUES (?)", (version,))


def _applied(database: Database) -> set[int]:
    if not database.has_table("migrations"):
        return set()
    return {version for (version,) in database.query("SELECT version FROM migrations")}
