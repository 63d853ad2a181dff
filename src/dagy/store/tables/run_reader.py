"""Find, list and count runs, and read their journals."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from dagy.store.actions import Action
from dagy.store.database import Database
from dagy.store.journal import Entry, unpack_entries, unpack_values
from dagy.store.run_meta import DEFAULT_ENVIRONMENT, RunMeta
from dagy.store.runs import (
    DEFAULT_ORG,
    RunNotFound,
    RunRow,
    RunState,
)
from dagy.store.tables.journal_rows import read_entries
from dagy.structs import dataclass

SPAN = 1 << 32  # journal positions for one run
_PAGE = 500  # runs read at a time
_COLUMNS = (
    "id, flow, params, org, parent, meta, state, num, token, definition, owner, lease_until - {now}, "
    "crashes, cancel_requested, wake_at, created_at, started_at, ended_at, error, outputs, queue_priority"
)
_BUT_VALUES = _COLUMNS.replace("params", "NULL").replace("outputs", "NULL")


@dataclass(frozen=True, slots=True)
class RunFilter:
    """Which runs to list. None lets any through."""

    org: str = DEFAULT_ORG
    id_start: str | None = None
    flow: str | None = None
    state: str | None = None
    since: float | None = None  # this and `until` bound when it was created
    until: float | None = None
    before: int | None = None  # the `num` of the last run of the previous page
    trigger: str | None = None
    except_trigger: str | None = None
    environment: str | None = None
    has_checkpoints: bool = False  # of a SW4RM workflow

    def as_sql(self) -> tuple[str, list[Any]]:
        conditions = {
            # Without a flow, the index would have every run sorted where the table's own order serves.
            "org = ?" if self.flow else "org || '' = ?": self.org,
            f"substr(id, 1, {len(self.id_start or '')}) = ?": self.id_start,
            "flow = ?": self.flow,
            "state = ?": self.state,
            "created_at >= ?": self.since,
            "created_at < ?": self.until,
            "num < ?": self.before,
        }
        used = [(condition, value) for condition, value in conditions.items() if value is not None]
        for key, default in (("trigger", "manual"), ("environment", DEFAULT_ENVIRONMENT)):
            if (wanted := getattr(self, key)) is not None:  # The two databases share no JSON operator.
                absent = f""" OR replace(meta, '"{key}": "', '') = meta""" if wanted == default else ""
                used.append((f"(replace(meta, ?, '') <> meta{absent})", json.dumps({key: wanted})[1:-1]))
        if self.except_trigger is not None:
            used.append(("replace(meta, ?, '') = meta", json.dumps({"trigger": self.except_trigger})[1:-1]))
        if self.has_checkpoints:
            used.append(("meta LIKE ?", '%"workflow_checkpoints"%'))
        return " AND ".join(condition for condition, _ in used), [value for _, value in used]


def select_runs(
    db: Database, condition: str, args: Sequence[Any] = (), *, values: bool = True
) -> list[RunRow]:
    """The condition may end in ORDER BY and LIMIT. Without `values`, parameters and outputs are left out."""
    found = db.query(f"SELECT {_COLUMNS if values else _BUT_VALUES} FROM runs WHERE {condition}", args)
    return list(map(_row, found))


def update_run(db: Database, change: str, args: Sequence[Any]) -> RunRow | None:
    """The run as it is after the change, which is all that follows SET."""
    return next(map(_row, db.query(f"UPDATE runs SET {change} RETURNING {_COLUMNS}", args)), None)


def _row(columns: Sequence[Any]) -> RunRow:
    row = RunRow(*columns)
    row.params, row.outputs = (unpack_values(data) if data else {} for data in (columns[2], columns[19]))
    row.meta, row.error = RunMeta.from_json(json.loads(columns[5])), columns[18] and json.loads(columns[18])
    row.state, row.cancel_requested = RunState(row.state), bool(row.cancel_requested)
    return row


class RunReader:
    def __init__(self, database: Database) -> None:
        self._db = database

    def find(self, run_id: str) -> RunRow | None:
        return next(iter(select_runs(self._db, "id = ?", (run_id,))), None)

    def get(self, run_id: str) -> RunRow:
        if run := self.find(run_id):
            return run
        raise RunNotFound(f"There is no run '{run_id}' in this store. `dagy runs` lists the runs.")

    def starting_with(self, prefix: str, limit: int) -> list[RunRow]:
        return select_runs(self._db, "substr(id, 1, ?) = ? LIMIT ?", (len(prefix), prefix, limit))

    def latest(self, *, limit: int = 20, offset: int = 0, **wanted: Any) -> list[RunRow]:
        """Newest first. It takes the fields of `RunFilter`, as does `count`."""
        where, args = RunFilter(**wanted).as_sql()
        return select_runs(self._db, f"{where} ORDER BY num DESC LIMIT ? OFFSET ?", (*args, limit, offset))

    def count(self, **wanted: Any) -> int:
        where, args = RunFilter(**wanted).as_sql()
        return int(self._db.query(f"SELECT COUNT(*) FROM runs WHERE {where}", args)[0][0])

    def count_unfinished(self) -> list[tuple[Any, ...]]:
        """Rows of organisation, flow, state and count."""
        return self._db.query(
            "SELECT org, flow, state, COUNT(*) FROM runs WHERE ended_at IS NULL GROUP BY state, org, flow"
        )

    def begun_and_unfinished(self, org: str) -> list[RunRow]:
        """Oldest first, without parameters."""
        condition = "ended_at IS NULL AND started_at IS NOT NULL AND org || '' = ? ORDER BY num"
        return select_runs(self._db, condition, (org,), values=False)

    def every(self) -> Iterator[RunRow]:
        """Oldest first."""
        last = 0
        while page := select_runs(self._db, "num > ? ORDER BY num LIMIT ?", (last, _PAGE)):
            yield from page
            last = page[-1].num

    def reruns(self, run: RunRow) -> list[str]:
        return [
            row[0] for row in self._db.query("SELECT id FROM runs WHERE parent = ? ORDER BY num", (run.id,))
        ]

    def ended_since(
        self, org: str, flow: str | None, states: Sequence[str], moment: float
    ) -> list[tuple[Any, ...]]:
        """Rows of id and state, in the order of their ends. With no flow given, of any."""
        return self._db.query(
            "SELECT id, state FROM runs WHERE ended_at > ? AND org || '' = ? AND flow = COALESCE(?, flow) "
            f"AND state || '' IN ({', '.join('?' * len(states))}) ORDER BY ended_at",
            (moment, org, flow, *states),
        )

    def definition(self, run: RunRow) -> bytes:
        return bytes(self._db.query("SELECT data FROM definitions WHERE digest = ?", (run.definition,))[0][0])

    def length(self, run: RunRow) -> int:
        """How many entries the journal holds."""
        last = self._db.query(
            "SELECT position, entries FROM journal WHERE position BETWEEN ? AND ? "
            "ORDER BY position DESC LIMIT 1",
            (run.num * SPAN, (run.num + 1) * SPAN - 1),
        )
        return int(last[0][0]) % SPAN + len(unpack_entries(last[0][1])) if last else 0

    def read(self, run: RunRow, start: int = 0) -> Iterator[Entry]:
        """The committed entries, from number `start` (the first is 0) on."""
        first, end = run.num * SPAN, (run.num + 1) * SPAN
        position = first
        if start:
            sql = "SELECT MAX(position) FROM journal WHERE position BETWEEN ? AND ?"
            position = self._db.query(sql, (first, min(first + start, end - 1)))[0][0] or first
        yield from read_entries(self._db, first + start, end, position)

    def count_answers(self, run: RunRow, path: str) -> int:
        """Of those that are numbered from 0 without a gap."""
        sql = "SELECT COALESCE(MAX(attempt) + 1, 0) FROM signals WHERE run = ? AND path = ?"
        return int(self._db.query(sql, (run.num, path))[0][0])

    def answers(self, run: RunRow) -> dict[tuple[str, int], bytes | None]:
        found = self._db.query("SELECT path, attempt, value FROM signals WHERE run = ?", (run.num,))
        return {(path, attempt): value for path, attempt, value in found}

    def actions(self, run: RunRow) -> list[Action]:
        sql = "SELECT at, action, actor, path FROM run_actions WHERE run = ? ORDER BY at"
        return [Action(*row) for row in self._db.query(sql, (run.num,))]
