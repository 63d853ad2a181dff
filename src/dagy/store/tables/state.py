"""Values that outlive a run, by organisation, environment, flow and key."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Final, NamedTuple

from dagy.store.database import Database, matching, repeatable

_LOCK: Final = "state"


class StateKey(NamedTuple):
    org: str
    environment: str
    flow: str
    key: str


class StateRow(NamedTuple):
    environment: str
    flow: str
    key: str
    value: bytes
    updated_at: float
    run: str | None  # that wrote it, unless a person did
    origin: str | None  # the first run of that run's chain of reruns
    earlier: bytes | None  # the value before that chain wrote any

    def seen_by(self, origin: str) -> bytes | None:
        """A rerun does its run's work over, and so starts from what that run found."""
        return self.earlier if self.origin == origin else self.value


class StateTable:
    def __init__(self, database: Database) -> None:
        self._db = database

    def find(self, **columns: str | None) -> list[StateRow]:
        condition, args = matching(columns)
        sql = f"SELECT {', '.join(StateRow._fields)} FROM flow_state WHERE {condition}"
        return [StateRow(*row) for row in self._db.query(f"{sql} ORDER BY flow, environment, key", args)]

    def get(self, key: StateKey) -> StateRow | None:
        return next(iter(self.find(**key._asdict())), None)

    @repeatable
    def set(self, key: StateKey, value: bytes) -> None:
        with self._db.transaction(sync=True, lock=_LOCK):
            self._put(key, value, None, None, None)

    def set_by_run(
        self, key: StateKey, value: bytes, run_id: str, origin: str, read: bytes | None, was_read: bool
    ) -> StateRow | bool:
        """In the caller's transaction. True if it is set; else what another has made of the value it read."""
        with self._db.transaction(lock=_LOCK):
            row = self.get(key)
            found = row.seen_by(origin) if row else None
            if was_read and found != read:
                return bool(row and row.value == value) or row or False
            self._put(key, value, run_id, origin, found)
        return True

    def _put(self, key: StateKey, *row: bytes | str | None) -> None:
        self._db.execute(
            "INSERT INTO flow_state (org, environment, flow, key, updated_at, value, run, origin, earlier) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (org, environment, flow, key) DO UPDATE SET "
            "updated_at = excluded.updated_at, value = excluded.value, run = excluded.run, "
            "origin = excluded.origin, earlier = excluded.earlier",
            (*key, time.time(), *row),
        )

    def delete(self, key: StateKey) -> bool:
        condition, args = matching(key._asdict())
        with self._db.transaction(sync=True, lock=_LOCK):
            return bool(self._db.execute(f"DELETE FROM flow_state WHERE {condition}", args))

    def values(self) -> Iterator[bytes]:
        for row in self._db.query("SELECT value, earlier FROM flow_state"):
            yield from filter(None, row)
