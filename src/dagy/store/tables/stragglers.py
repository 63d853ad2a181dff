"""The nodes of stopped runs whose threads go on, since nothing can end a thread."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from dagy.store.database import Database
from dagy.store.runs import RunRow

TRUSTED_SECONDS: Final = 3.0  # A note lapses, since its process may have ended and taken the threads along.
HAS_STRAGGLERS: Final = (
    "EXISTS (SELECT 1 FROM stragglers WHERE run_id IN (runs.id, runs.parent) AND seen_until > {now})"
)


class StragglerTable:
    def __init__(self, database: Database) -> None:
        self._db = database

    def note(self, run: RunRow, paths: Iterable[str]) -> None:
        """These, and no others, are running now."""
        with self._db.transaction():
            self._db.execute("DELETE FROM stragglers WHERE run_id = ? OR seen_until < {now}", (run.id,))
            for path in paths:
                self._db.execute(
                    "INSERT INTO stragglers (run_id, path, seen_until) VALUES (?, ?, {now} + ?)",
                    (run.id, path, TRUSTED_SECONDS),
                )

    def of(self, run: RunRow) -> list[str]:
        """Its own, and those of the run that it reruns."""
        sql = "SELECT path FROM stragglers WHERE run_id IN (?, ?) AND seen_until > {now} ORDER BY path"
        return [path for (path,) in self._db.query(sql, (run.id, run.parent or run.id))]
