"""How far the ticks of schedules have been held to their deadlines, and which were late."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dagy.store.database import Database


class LateTick(NamedTuple):
    schedule: str
    tick: float
    org: str
    environment: str
    flow: str
    run_id: str  # that it has, or would have had
    noticed_at: float


_COLUMNS = ", ".join(LateTick._fields)


class DeadlineTable:
    def __init__(self, database: Database) -> None:
        self._db = database

    def watch(self, schedule: str, since: float, *, afresh: bool) -> None:
        """Judge the ticks after `since`. Unless `afresh`, one that is being watched goes on where it was."""
        kept = "excluded" if afresh else "deadlines"
        self._db.execute(
            "INSERT INTO deadlines (schedule, judged_until, due_at) VALUES (?, ?, 0) "
            f"ON CONFLICT (schedule) DO UPDATE SET judged_until = {kept}.judged_until, due_at = 0",
            (schedule, since),
        )

    def stop_watching(self, schedule: str) -> None:
        self._db.execute("DELETE FROM deadlines WHERE schedule = ?", (schedule,))

    def due(self, now: float) -> list[tuple[str, float]]:
        """Each schedule in force that has something to judge, with how far it has been judged."""
        return self._db.query(
            "SELECT schedule, judged_until FROM deadlines JOIN triggers ON id = schedule "
            "WHERE deadlines.due_at <= ? AND paused = 0 AND retired = 0",
            (now,),
        )

    def advance(
        self, schedule: str, since: float, until: float, due_at: float | None, late: Sequence[LateTick]
    ) -> bool:
        """False if another process has judged them first."""
        with self._db.transaction(sync=bool(late)):
            if not self._db.execute(
                "UPDATE deadlines SET judged_until = ?, due_at = ? WHERE schedule = ? AND judged_until = ?",
                (until, due_at, schedule, since),
            ):
                return False
            for tick in late:
                sql = (
                    f"INSERT INTO late_ticks ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
                )
                self._db.execute(sql, tick)
        return True

    def noticed_since(self, org: str, environment: str, moment: float) -> list[LateTick]:
        return self._select(
            "noticed_at > ? AND org = ? AND environment = ? ORDER BY tick", moment, org, environment
        )

    def latest(self, schedule: str, limit: int) -> list[LateTick]:
        return self._select("schedule = ? ORDER BY tick DESC LIMIT ?", schedule, limit)

    def forget(self, noticed_before: float) -> None:
        self._db.execute("DELETE FROM late_ticks WHERE noticed_at < ?", (noticed_before,))

    def _select(self, condition: str, *args: object) -> list[LateTick]:
        found = self._db.query(f"SELECT {_COLUMNS} FROM late_ticks WHERE {condition}", args)
        return [LateTick(*row) for row in found]
