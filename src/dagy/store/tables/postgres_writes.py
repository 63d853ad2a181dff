"""A run's commonest writes in fewer round trips to PostgreSQL, each of which costs more than a whole step.

Each gives False where it cannot tell that it took effect. `RunTable`'s own statements then settle it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dagy.store.database import Database
from dagy.store.group_commit import GroupCommit
from dagy.store.runs import RunRow

_Row = tuple[int, bytes, int, int, str]  # position, entries, and its run's num, token and id


class PostgresWrites:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._together = GroupCommit(self._append_all)

    def append(self, run: RunRow, position: int, data: bytes) -> bool:
        """The rows of runs that append at the same time go in one statement."""
        return self._together((position, data, run.num, run.token, run.id))

    def _append_all(self, rows: list[_Row]) -> list[bool]:
        # A run whose row is locked is left out, so that it holds up no other.
        written = self._db.query(
            "INSERT INTO journal (position, entries) SELECT position, entries FROM (VALUES "
            + ", ".join(["(?::bigint, ?::bytea, ?::bigint, ?::bigint, ?::text)"] * len(rows))
            + ") AS given (position, entries, num, token, id) JOIN runs USING (num, token, id) "
            "FOR SHARE OF runs SKIP LOCKED ON CONFLICT DO NOTHING RETURNING position",
            [part for row in rows for part in row],
        )
        # Two owners of one run, of whom one is past its time, may both offer a position.
        positions = [row[0] for row in rows]
        return [(position,) in written and positions.count(position) == 1 for position in positions]

    def end(self, run: RunRow, position: int, data: bytes, columns: str, values: Sequence[Any]) -> bool:
        """Append the last row, and set the run's columns."""
        return bool(
            self._db.execute(
                f"WITH ended AS (UPDATE runs SET {columns} WHERE num = ? AND token = ? AND id = ? AND "
                "owner IS NOT NULL AND NOT EXISTS (SELECT 1 FROM journal WHERE position = ?) RETURNING 1) "
                "INSERT INTO journal (position, entries) SELECT ?, ? FROM ended",
                (*values, run.num, run.token, run.id, position, position, data),
            )
        )
