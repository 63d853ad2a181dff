"""Change runs: create and claim them, write their journals, and send them signals and cancels."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from typing import Any

from dagy.store import owners
from dagy.store.actions import Verb, local_user
from dagy.store.database import Database, repeatable
from dagy.store.journal import Entry, RunChanged, pack_entries, pack_values
from dagy.store.runs import (
    Claim,
    LeaseLost,
    RunBusy,
    RunRow,
    RunState,
    lease_seconds,
)
from dagy.store.tables.journal_rows import ROW_BYTES, split_commit
from dagy.store.tables.postgres_writes import PostgresWrites
from dagy.store.tables.run_reader import SPAN, RunReader, select_runs

_HELD_UP_SECONDS = 1


class RunTable(RunReader):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._postgres = PostgresWrites(database)

    def create(self, run: RunRow, definition: bytes, *, own: bool) -> Claim | None:
        """Add a run, queued or already owned by this process. None if its id is taken."""
        run.definition = hashlib.sha256(definition).hexdigest()
        run.num, run.created_at = 0, time.time()
        if own:
            run.state, run.token, run.started_at = RunState.RUNNING, 1, run.created_at
            run.owner = owners.this_process()
        with owners.claiming(run.id):
            if not self._insert(run, definition):
                return None
            if own:
                owners.held.add((run.id, run.token))
        return Claim(run, 0)

    @repeatable
    def _insert(self, run: RunRow, definition: bytes) -> bool:
        if not run.parent and self._insert_beside_its_definition(run):
            return True
        with self._db.transaction():
            sql = "SELECT num, created_at FROM runs WHERE id = ?"
            for num, created_at in self._db.query(sql, (run.id,)):  # perhaps by a try that went unanswered
                run.num = num
                return bool(created_at == run.created_at)
            if run.parent:  # takes turns with `delete`, which spares the parent of a rerun that it can see
                self._db.query("SELECT 1 FROM runs WHERE id = ? {share}", (run.parent,))
            while not self._db.query("SELECT 1 FROM definitions WHERE digest = ? {share}", (run.definition,)):
                sql = "INSERT INTO definitions (digest, data) VALUES (?, ?) ON CONFLICT (digest) DO NOTHING"
                self._db.execute(sql, (run.definition, definition))
            return self._insert_beside_its_definition(run)

    def _insert_beside_its_definition(self, run: RunRow) -> bool:
        # The lock keeps `prune` from removing the definition that this run is about to share.
        created = self._db.query(
            "INSERT INTO runs (id, org, flow, state, token, owner, lease_until, created_at, started_at, "
            "parent, meta, params, queue_priority, wake_at, definition) "
            "SELECT ?, ?, ?, ?, ?, ?, {now} + ?, ?, ?, ?, ?, ?, ?, ?, digest FROM definitions "
            "WHERE digest = ? {share} ON CONFLICT (id) DO NOTHING RETURNING num",
            (
                *(run.id, run.org, run.flow, run.state.value, run.token, run.owner, lease_seconds()),
                *(run.created_at, run.started_at, run.parent, json.dumps(run.meta.to_json())),
                *(pack_values(run.params), run.priority, run.wake_at, run.definition),
            ),
        )
        run.num = created[0][0] if created else 0
        return bool(created)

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
        asked_at = time.monotonic()
        with self._db.transaction():
            run = next(iter(select_runs(self._db, "id = ? {update}", (run_id,))), None) or self.get(run_id)
            if run.owner == owners.this_process() and (run.id, run.token) in taken:
                # Not kept, since another thread may have been given that very token. A new one is safe.
                run.owner = None
                owners.held.discard((run.id, run.token))
            taken.clear()
            if run.state is RunState.COMPLETED or (run.state.ended and not restart):
                return None
            # While the store was locked or away, the owner had no chance to renew its lease.
            was_held_up = time.monotonic() - asked_at > _HELD_UP_SECONDS
            if run.owner and (
                run.has_live_owner or (was_held_up and not owners.is_gone(run.owner, run.id, run.token))
            ):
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

    @repeatable
    def append(self, claim: Claim, entries: Sequence[Entry]) -> None:
        """Commit entries. The statement checks the token itself, and is safe to send twice.

        An owner that gave up on an append which did land has lost count. It may not overwrite that commit
        (unless it is empty, which takes one byte), and must claim the run again.
        """
        data = pack_entries(entries)
        if len(data) <= ROW_BYTES:
            self._insert_row(claim.run, claim.entries, data)
        else:
            with self._db.transaction():
                for number, row in split_commit(data):
                    self._insert_row(claim.run, claim.entries + number, row)
        claim.entries += len(entries)

    def _insert_row(self, run: RunRow, first: int, data: bytes) -> None:
        if self._db.costs_a_round_trip() and self._postgres.append(run, run.num * SPAN + first, data):
            return
        if not self._db.execute(
            "INSERT INTO journal (position, entries) SELECT ?, ? FROM runs WHERE num = ? AND token = ? "
            "AND id = ? {share} ON CONFLICT (position) DO UPDATE SET entries = excluded.entries "
            "WHERE journal.entries = excluded.entries OR length(journal.entries) = 1",
            (run.num * SPAN + first, data, run.num, run.token, run.id),
        ):
            raise _lost(run)

    @repeatable
    def renew(self, claim: Claim) -> None:
        if not self._db.execute(
            "UPDATE runs SET lease_until = {now} + ? WHERE id = ? AND token = ?",
            (lease_seconds(), claim.run.id, claim.run.token),
        ):
            raise _lost(claim.run)

    def release(
        self,
        claim: Claim,
        entries: Sequence[Entry],
        signals_seen: int = 0,
        also: Callable[[], None] | None = None,
    ) -> bool:
        """Write the last entries and the state, outputs, error and wake time in `claim.run`, and let go.

        A waiting run is kept, and False returned, if a signal or a cancel has arrived unseen: whoever sent
        it found the run owned, and counts on the owner. `also` joins the transaction, and may add entries.
        """
        run = claim.run
        ended_at = time.time() if run.state.ended else None
        if not self._let_go(claim, entries, signals_seen, ended_at, also):
            return False
        run.owner, run.ended_at = None, ended_at
        claim.entries += len(entries)
        self.abandon(claim)
        return True

    def release_as(self, claim: Claim, state: RunState, error: dict[str, Any] | None = None) -> None:
        """Let go of a run that is not being driven."""
        claim.run.state, claim.run.wake_at, claim.run.error = state, None, error
        self.release(claim, [RunChanged(time.time(), state)])

    @repeatable
    def _let_go(
        self,
        claim: Claim,
        entries: Sequence[Entry],
        signals_seen: int,
        ended_at: float | None,
        also: Callable[[], None] | None,
    ) -> bool:
        run, columns = claim.run, "state = ?, owner = NULL, wake_at = ?, ended_at = ?, error = ?, outputs = ?"
        error = json.dumps(run.error) if run.error else None
        values = run.state.value, run.wake_at, ended_at, error, pack_values(run.outputs)
        if (
            ended_at
            and also is None
            and self._db.costs_a_round_trip()
            and len(data := pack_entries(entries)) <= ROW_BYTES
            and self._postgres.end(run, run.num * SPAN + claim.entries, data, columns, values)
        ):
            return True
        with self._db.transaction():
            found = self._db.query(
                "SELECT owner FROM runs WHERE id = ? AND token = ? {update}", (run.id, run.token)
            )
            if found and found[0][0] is None:
                return True  # by an earlier try, whose commit went unanswered
            if run.state is RunState.WAITING and self.requests(claim) != (False, signals_seen):
                return False
            if also is not None:
                also()
            self.append(Claim(run, claim.entries), entries)  # the real count moves once this is committed
            self._db.execute(f"UPDATE runs SET {columns} WHERE num = ?", (*values, run.num))
        return True

    @repeatable
    def put_back(self, claim: Claim) -> None:
        """Queue a run whose owner lost touch with the store, and so may have lost count of its journal."""
        self._db.execute(
            "UPDATE runs SET state = 'queued', owner = NULL, wake_at = NULL "
            "WHERE id = ? AND token = ? AND owner IS NOT NULL",
            (claim.run.id, claim.run.token),
        )

    @repeatable
    def forget_crashes(self, claim: Claim) -> None:
        run = claim.run
        self._db.execute("UPDATE runs SET crashes = 0 WHERE num = ? AND token = ?", (run.num, run.token))
        run.crashes = 0

    @repeatable
    def save_meta(self, run: RunRow) -> None:
        self._db.execute("UPDATE runs SET meta = ? WHERE num = ?", (json.dumps(run.meta.to_json()), run.num))

    def abandon(self, claim: Claim) -> None:
        """Stop counting the claim as this process's, without writing anything."""
        owners.held.discard((claim.run.id, claim.run.token))

    def requests(self, claim: Claim) -> tuple[bool, int]:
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
    def request_cancel(self, run: RunRow, by: str | None = None) -> None:
        with self._db.transaction(sync=True):
            if self._db.execute(
                "UPDATE runs SET cancel_requested = 1, wake_at = 0 "
                "WHERE num = ? AND ended_at IS NULL AND cancel_requested = 0",
                (run.num,),
            ):
                self.note_action(run, "cancelled", by)

    def note_action(self, run: RunRow, action: Verb, by: str | None, path: str | None = None) -> None:
        """`by` is a token's name, or None for the user of this process."""
        self._db.execute(
            "INSERT INTO run_actions (run, at, action, actor, path) VALUES (?, ?, ?, ?, ?)",
            (run.num, time.time(), action, by or local_user(), path),
        )

    def answer(
        self,
        run: RunRow,
        path: str,
        attempt: int,
        value: bytes | None,
        action: Verb | None = None,
        by: str | None = None,
    ) -> bool:
        """Answer a wait, or close it with None. False if it already has its answer."""
        key, inserted = (run.num, path, attempt), False

        @repeatable
        def insert() -> bool:
            nonlocal inserted
            with self._db.transaction(sync=value is not None):
                if value is not None:  # first, since it also takes turns with `release`
                    self._db.execute("UPDATE runs SET wake_at = 0 WHERE num = ?", (run.num,))
                if self._db.execute(
                    "INSERT INTO signals (run, path, attempt, value) VALUES (?, ?, ?, ?) "
                    "ON CONFLICT DO NOTHING",
                    (*key, value),
                ):
                    inserted = True
                    if action:
                        self.note_action(run, action, by, path)
                    return True
                # The answer that is there may be this one, from a try whose commit went unanswered.
                return inserted and self.answers(run)[path, attempt] == value

        return insert()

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
            span = (run.num * SPAN, (run.num + 1) * SPAN - 1)
            self._db.execute("DELETE FROM journal WHERE position BETWEEN ? AND ?", span)
            self._db.execute("DELETE FROM signals WHERE run = ?", (run.num,))
            self._db.execute("DELETE FROM run_actions WHERE run = ?", (run.num,))
        return True


def _lost(run: RunRow) -> LeaseLost:
    return LeaseLost(f"Run {run.id} has been taken over by another owner. `dagy show {run.id}` follows it.")
