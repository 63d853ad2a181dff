"""Runs: their rows, who owns each, their journals, and the signals and cancels sent to them."""

from __future__ import annotations

import hashlib
import json
import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from dagy.errors import DagyError
from dagy.store import owners
from dagy.store.database import Database, StoreError, repeatable
from dagy.store.journal import Entry, pack_entries, pack_values, unpack_entries, unpack_values
from dagy.store.run_meta import RunMeta

DEFAULT_ORG = "default"
_SPAN = 1 << 32  # journal positions for one run
_PAGE = 500  # commits read at a time


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self in (RunState.COMPLETED, RunState.FAILED, RunState.CANCELLED)


class RunNotFound(DagyError):
    """No run has this id."""


class RunBusy(DagyError):
    """Another owner is working on the run."""


class LeaseLost(RunBusy):
    """The run has a newer owner, so this one may write nothing more."""


@dataclass(slots=True)
class RunRow:
    id: str
    flow: str
    params: dict[str, bytes]
    org: str = DEFAULT_ORG
    parent: str | None = None  # the run that this one reruns
    meta: RunMeta = field(default_factory=RunMeta)
    state: RunState = RunState.QUEUED
    num: int = 0
    token: int = 0
    definition: str = ""
    owner: str | None = None
    lease_left: float | None = None  # seconds, by the database's clock
    crashes: int = 0  # owners that died with it
    cancel_requested: bool = False
    wake_at: float | None = None  # when a waiting run has something to do again
    created_at: float = 0.0
    started_at: float | None = None
    ended_at: float | None = None
    error: dict[str, Any] | None = None
    outputs: dict[str, bytes] = field(default_factory=dict)

    @property
    def has_live_owner(self) -> bool:
        if self.owner is None or (self.lease_left or 0) <= 0:
            return False
        return not owners.is_gone(self.owner, self.id, self.token)


_COLUMNS = (
    "id, flow, params, org, parent, meta, state, num, token, definition, owner, lease_until - {now}, "
    "crashes, cancel_requested, wake_at, created_at, started_at, ended_at, error, outputs"
)


def _row(columns: Sequence[Any]) -> RunRow:
    row = RunRow(*columns)
    row.params, row.outputs = unpack_values(columns[2]), unpack_values(columns[-1]) if columns[-1] else {}
    row.meta, row.error = RunMeta.from_json(json.loads(columns[5])), json.loads(columns[-2] or "null")
    row.state, row.cancel_requested = RunState(row.state), bool(row.cancel_requested)
    return row


@dataclass(slots=True)
class Claim:
    """The right to write one run. `run` follows what its holder writes."""

    run: RunRow
    entries: int  # how many the journal holds


def lease_seconds() -> float:
    text = os.environ.get("DAGY_LEASE_SECONDS") or "30"
    try:
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise StoreError(f"DAGY_LEASE_SECONDS is '{text}'. Give a number of seconds above 0, such as 30.")


class Runs:
    def __init__(self, database: Database) -> None:
        self._db = database

    def create(self, run: RunRow, definition: bytes, *, own: bool) -> Claim | None:
        """Add a run, queued or already owned by this process. None if its id is taken."""
        run.definition = hashlib.sha256(definition).hexdigest()
        run.num, run.created_at = 0, time.time()
        if own:
            run.state, run.token, run.started_at = RunState.RUNNING, 1, run.created_at
            run.owner = owners.this_process()
        try:
            return Claim(run, 0) if self._insert(run, definition) else None
        except BaseException:
            if run.num:
                owners.held.discard((run.id, run.token))
            raise

    @repeatable
    def _insert(self, run: RunRow, definition: bytes) -> bool:
        with self._db.transaction():
            created = self._db.query(
                "INSERT INTO runs (id, org, flow, state, token, owner, lease_until, created_at, started_at, "
                "parent, definition, meta, params) VALUES (?, ?, ?, ?, ?, ?, {now} + ?, ?, ?, ?, ?, ?, ?) "
                "ON CONFLICT (id) DO NOTHING RETURNING num",
                (
                    *(run.id, run.org, run.flow, run.state.value, run.token, run.owner, lease_seconds()),
                    *(run.created_at, run.started_at, run.parent, run.definition),
                    *(json.dumps(run.meta.to_json()), pack_values(run.params)),
                ),
            )
            if not created:  # unless by an earlier try, whose commit went unanswered
                sql = "SELECT 1 FROM runs WHERE num = ? AND id = ? AND created_at = ?"
                return bool(run.num and self._db.query(sql, (run.num, run.id, run.created_at)))
            run.num = created[0][0]
            if run.parent:  # takes turns with `delete`, which spares the parent of a rerun that it can see
                self._db.query("SELECT 1 FROM runs WHERE id = ? {share}", (run.parent,))
            # The lock keeps `prune` from removing a definition that this run is about to share.
            if not self._db.query("SELECT 1 FROM definitions WHERE digest = ? {share}", (run.definition,)):
                self._db.execute(
                    "INSERT INTO definitions (digest, data) VALUES (?, ?) ON CONFLICT (digest) DO NOTHING",
                    (run.definition, definition),
                )
            if run.owner:
                owners.held.add((run.id, run.token))
        return True

    def find(self, run_id: str) -> RunRow | None:
        return next(iter(self.select("id = ?", (run_id,))), None)

    def get(self, run_id: str) -> RunRow:
        if run := self.find(run_id):
            return run
        raise RunNotFound(f"There is no run '{run_id}' in this store. `dagy runs` lists the runs.")

    def select(self, condition: str, args: Sequence[Any] = ()) -> list[RunRow]:
        """The runs that meet a SQL condition, which may end in ORDER BY and LIMIT."""
        return [
            _row(found) for found in self._db.query(f"SELECT {_COLUMNS} FROM runs WHERE {condition}", args)
        ]

    def latest(
        self,
        *,
        org: str = DEFAULT_ORG,
        flow: str | None = None,
        state: str | None = None,
        before: int | None = None,
        limit: int = 20,
    ) -> list[RunRow]:
        """Newest first. `before` is the `num` of the last run of the previous page."""
        filters = {"org = ?": org, "flow = ?": flow, "state = ?": state, "num < ?": before}
        used = {condition: value for condition, value in filters.items() if value is not None}
        return self.select(" AND ".join(used) + " ORDER BY num DESC LIMIT ?", (*used.values(), limit))

    def definition(self, run: RunRow) -> bytes:
        return bytes(self._db.query("SELECT data FROM definitions WHERE digest = ?", (run.definition,))[0][0])

    def claim(self, run_id: str, *, restart: bool = False) -> Claim | None:
        """Become the run's owner, or raise RunBusy. None if it has ended.

        With `restart`, a failed or cancelled run is claimed too, and starts afresh its count of crashes.
        """
        taken: set[tuple[str, int]] = set()
        try:
            return self._take(run_id, restart, taken)
        except BaseException:
            owners.held.difference_update(taken)
            raise

    @repeatable
    def _take(self, run_id: str, restart: bool, taken: set[tuple[str, int]]) -> Claim | None:
        """`taken` holds the claim of the last try, which may have been committed without our hearing."""
        with self._db.transaction():
            run = next(iter(self.select("id = ? {update}", (run_id,))), None) or self.get(run_id)
            if run.owner == owners.this_process() and (run.id, run.token) in taken:
                # Not kept, since another thread may have been given that very token. A new one is safe.
                run.owner = None
                owners.held.discard((run.id, run.token))
            taken.clear()
            if run.state is RunState.COMPLETED or (run.state.ended and not restart):
                return None
            if run.owner and run.has_live_owner:
                raise RunBusy(
                    f"Run {run.id} is being run by {owners.describe(run.owner)}. "
                    f"Wait for it, or stop it with `dagy cancel {run.id}`."
                )
            run.crashes = 0 if restart else run.crashes + (run.owner is not None)
            run.cancel_requested = run.cancel_requested and not restart
            run.token, run.owner, run.state = run.token + 1, owners.this_process(), RunState.RUNNING
            run.started_at, run.ended_at, run.error = run.started_at or time.time(), None, None
            self._db.execute(
                "UPDATE runs SET state = 'running', token = ?, owner = ?, lease_until = {now} + ?, "
                "crashes = ?, cancel_requested = ?, started_at = ?, ended_at = NULL, error = NULL, "
                "wake_at = NULL WHERE num = ?",
                (
                    *(run.token, run.owner, lease_seconds(), run.crashes),
                    *(int(run.cancel_requested), run.started_at, run.num),
                ),
            )
            claim = Claim(run, self.length(run))
            taken.add((run.id, run.token))
            owners.held.update(taken)
        return claim

    def length(self, run: RunRow) -> int:
        """How many entries the journal holds."""
        last = self._db.query(
            "SELECT position, entries FROM journal WHERE position BETWEEN ? AND ? "
            "ORDER BY position DESC LIMIT 1",
            (run.num * _SPAN, (run.num + 1) * _SPAN - 1),
        )
        return int(last[0][0]) % _SPAN + len(unpack_entries(last[0][1])) if last else 0

    @repeatable
    def append(self, claim: Claim, entries: Sequence[Entry]) -> None:
        """Commit entries. The statement checks the token itself, and is safe to send twice.

        An owner that gave up on an append which did land has lost count. It may not overwrite that commit
        (unless it is empty, which takes one byte), and must claim the run again.
        """
        run = claim.run
        if not self._db.execute(
            "INSERT INTO journal (position, entries) SELECT ?, ? FROM runs WHERE num = ? AND token = ? "
            "AND id = ? {share} ON CONFLICT (position) DO UPDATE SET entries = excluded.entries "
            "WHERE journal.entries = excluded.entries OR length(journal.entries) = 1",
            (run.num * _SPAN + claim.entries, pack_entries(entries), run.num, run.token, run.id),
        ):
            raise _lost(run)
        claim.entries += len(entries)

    @repeatable
    def renew(self, claim: Claim) -> None:
        if not self._db.execute(
            "UPDATE runs SET lease_until = {now} + ? WHERE id = ? AND token = ?",
            (lease_seconds(), claim.run.id, claim.run.token),
        ):
            raise _lost(claim.run)

    def release(self, claim: Claim, entries: Sequence[Entry], signals_seen: int = 0) -> bool:
        """Write the last entries and the state, outputs, error and wake time in `claim.run`, and let go.

        A waiting run is kept, and False returned, if a signal or a cancel has arrived unseen: whoever sent
        it found the run owned, and counts on the owner.
        """
        run = claim.run
        ended_at = time.time() if run.state.ended else None
        if not self._let_go(claim, entries, signals_seen, ended_at):
            return False
        run.owner, run.ended_at = None, ended_at
        claim.entries += len(entries)
        self.abandon(claim)
        return True

    @repeatable
    def _let_go(
        self, claim: Claim, entries: Sequence[Entry], signals_seen: int, ended_at: float | None
    ) -> bool:
        run = claim.run
        with self._db.transaction():
            found = self._db.query(
                "SELECT owner FROM runs WHERE id = ? AND token = ? {update}", (run.id, run.token)
            )
            if found and found[0][0] is None:
                return True  # by an earlier try, whose commit went unanswered
            if run.state is RunState.WAITING and self.news(claim) != (False, signals_seen):
                return False
            self.append(Claim(run, claim.entries), entries)  # the real count moves once this is committed
            self._db.execute(
                "UPDATE runs SET state = ?, owner = NULL, wake_at = ?, ended_at = ?, error = ?, outputs = ? "
                "WHERE num = ?",
                (
                    *(run.state.value, run.wake_at, ended_at),
                    *(json.dumps(run.error) if run.error else None, pack_values(run.outputs), run.num),
                ),
            )
        return True

    def abandon(self, claim: Claim) -> None:
        """Stop counting the claim as this process's, without writing anything."""
        owners.held.discard((claim.run.id, claim.run.token))

    def read(self, run: RunRow, start: int = 0) -> Iterator[Entry]:
        """The committed entries, from number `start` (the first is 0) on."""
        first, end = run.num * _SPAN, (run.num + 1) * _SPAN
        position = first
        if start:
            sql = "SELECT MAX(position) FROM journal WHERE position BETWEEN ? AND ?"
            position = self._db.query(sql, (first, min(first + start, end - 1)))[0][0] or first
        while True:
            commits = self._db.query(
                "SELECT position, entries FROM journal WHERE position >= ? AND position < ? "
                "ORDER BY position LIMIT ?",
                (position, end, _PAGE),
            )
            for at, data in commits:
                yield from unpack_entries(data)[max(0, first + start - at) :]
            if len(commits) < _PAGE:
                return
            position = commits[-1][0] + 1

    def news(self, claim: Claim) -> tuple[bool, int]:
        """Whether the run is to be cancelled, and how many signals it has ever been sent."""
        found = self._db.query(
            "SELECT cancel_requested, (SELECT COUNT(value) FROM signals WHERE run = num) FROM runs "
            "WHERE id = ? AND token = ?",
            (claim.run.id, claim.run.token),
        )
        if not found:
            raise _lost(claim.run)
        return bool(found[0][0]), found[0][1]

    @repeatable
    def request_cancel(self, run: RunRow) -> None:
        with self._db.transaction(sync=True):
            self._db.execute(
                "UPDATE runs SET cancel_requested = 1, wake_at = ? WHERE num = ? AND ended_at IS NULL",
                (time.time(), run.num),
            )

    def answer(self, run: RunRow, path: str, attempt: int, value: bytes | None) -> bool:
        """Answer a wait, or close it with None. False if it already has its answer."""
        key, inserted = (run.num, path, attempt), False

        @repeatable
        def insert() -> bool:
            nonlocal inserted
            with self._db.transaction(sync=value is not None):
                if value is not None:  # first, since it also takes turns with `release`
                    self._db.execute("UPDATE runs SET wake_at = ? WHERE num = ?", (time.time(), run.num))
                if self._db.execute(
                    "INSERT INTO signals (run, path, attempt, value) VALUES (?, ?, ?, ?) "
                    "ON CONFLICT DO NOTHING",
                    (*key, value),
                ):
                    inserted = True
                    return True
                # The answer that is there may be this one, from a try whose commit went unanswered.
                return inserted and self.answers(run)[path, attempt] == value

        return insert()

    def answers(self, run: RunRow) -> dict[tuple[str, int], bytes | None]:
        found = self._db.query("SELECT path, attempt, value FROM signals WHERE run = ?", (run.num,))
        return {(path, attempt): value for path, attempt, value in found}

    @repeatable
    def delete(self, run: RunRow) -> bool:
        """Remove a run with its journal, unless it has been claimed since, or a rerun may still need it."""
        with self._db.transaction():
            if not self._db.query(
                "SELECT 1 FROM runs WHERE id = ? AND token = ? {update}", (run.id, run.token)
            ):
                return False
            if self._db.query("SELECT 1 FROM runs WHERE parent = ? AND state != 'completed'", (run.id,)):
                return False
            self._db.execute("DELETE FROM runs WHERE num = ?", (run.num,))
            span = (run.num * _SPAN, (run.num + 1) * _SPAN - 1)
            self._db.execute("DELETE FROM journal WHERE position BETWEEN ? AND ?", span)
            self._db.execute("DELETE FROM signals WHERE run = ?", (run.num,))
        return True


def _lost(run: RunRow) -> LeaseLost:
    return LeaseLost(f"Run {run.id} has been taken over by another owner. `dagy show {run.id}` follows it.")
