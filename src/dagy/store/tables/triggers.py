"""The triggers that are in force, and how far each has got."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dagy.store.database import Database, matching


class TriggerRow(NamedTuple):
    id: str
    org: str
    flow: str
    environment: str
    deployment: str  # empty if a worker holds the flow
    kind: str  # schedule, webhook or follower
    settings: str
    paused: int
    handled_until: float  # up to when ticks, or the ends of another flow's runs, have been dealt with
    due_at: float | None = None  # only a schedule has these two
    last_tick: float | None = None
    retired: int = 0  # a schedule that is no longer in force, and keeps its id and its pause for its return
    earlier_zones: str = ""  # with spaces between them


_COLUMNS = ", ".join(TriggerRow._fields)


class TriggerTable:
    def __init__(self, database: Database) -> None:
        self._db = database

    def find(self, **columns: str | int | None) -> list[TriggerRow]:
        return self._select(*matching({"retired": 0, **columns}))

    def due(self, now: float) -> list[TriggerRow]:
        """The schedules that have a tick to fire, and all followers."""
        return self._select("(paused = 0 AND retired = 0 AND due_at <= ?) OR kind = 'follower'", (now,))

    def _select(self, condition: str, args: Sequence[object]) -> list[TriggerRow]:
        sql = f"SELECT {_COLUMNS} FROM triggers WHERE {condition} ORDER BY flow, environment, id"
        return [TriggerRow(*row) for row in self._db.query(sql, args)]

    def replace(self, org: str, flow: str, environment: str, triggers: Sequence[TriggerRow]) -> None:
        """Make these the flow's triggers there. One that it already has keeps its place in time."""
        others = "org = ? AND flow = ? AND environment = ?" + " AND id <> ?" * len(triggers)
        args = (org, flow, environment, *(trigger.id for trigger in triggers))
        with self._db.transaction():
            for trigger in triggers:
                self._db.execute(
                    f"INSERT INTO triggers ({_COLUMNS}) VALUES ({', '.join('?' * len(trigger))}) ON CONFLICT "
                    "(id) DO UPDATE SET deployment = excluded.deployment, settings = excluded.settings, "
                    "retired = 0, earlier_zones = excluded.earlier_zones",
                    trigger,
                )
            self._db.execute(f"UPDATE triggers SET retired = 1 WHERE {others} AND kind = 'schedule'", args)
            self._db.execute(f"DELETE FROM triggers WHERE {others} AND kind <> 'schedule'", args)

    def restart(self, trigger: TriggerRow) -> None:
        """Put a schedule at the place in time that the row gives."""
        self._db.execute(
            "UPDATE triggers SET handled_until = ?, due_at = ? WHERE id = ?",
            (trigger.handled_until, trigger.due_at, trigger.id),
        )

    def advance(self, trigger: TriggerRow, handled_until: float, due_at: float | None) -> bool:
        """False if another process has moved it on since it was read, or it has changed."""
        return bool(
            self._db.execute(
                "UPDATE triggers SET handled_until = ?, due_at = ? WHERE id = ? AND deployment = ? "
                "AND handled_until = ? AND paused = 0 AND retired = 0",
                (handled_until, due_at, trigger.id, trigger.deployment, trigger.handled_until),
            )
        )

    def note_tick(self, trigger: TriggerRow, tick: float) -> None:
        self._db.execute("UPDATE triggers SET last_tick = ? WHERE id = ?", (tick, trigger.id))

    def pause(self, trigger: TriggerRow) -> None:
        with self._db.transaction(sync=True):
            self._db.execute("UPDATE triggers SET paused = 1 WHERE id = ?", (trigger.id,))

    def unpause(self, trigger: TriggerRow, handled_until: float, due_at: float | None) -> None:
        with self._db.transaction(sync=True):
            self._db.execute(
                "UPDATE triggers SET paused = 0, handled_until = ?, due_at = ? WHERE id = ? AND paused = 1",
                (handled_until, due_at, trigger.id),
            )
