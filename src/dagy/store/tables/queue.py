"""The runs that need an owner: queued, woken, or left by an owner that died."""

from __future__ import annotations

import time
from collections.abc import Collection
from contextlib import suppress

from dagy.store import owners
from dagy.store.database import ConnectionLost, Database, StoreError, repeatable
from dagy.store.runs import Claim, RunRow, lease_seconds
from dagy.store.tables.run_reader import select_runs, update_run
from dagy.store.tables.run_table import RunTable
from dagy.store.tables.stragglers import HAS_STRAGGLERS

FlowName = tuple[str, str]
"""An organisation, and a flow's name in it."""

_QUEUED = "ended_at IS NULL AND state = 'queued'"
_RUNNING = "ended_at IS NULL AND state = 'running'"
_FLOW = "(org || '' = ? AND flow = ?)"  # not by the index on flows, which holds their ended runs too
_BEHIND_IN_ITS_LANE = (
    "EXISTS (SELECT 1 FROM lanes mine JOIN lanes other ON other.lane = mine.lane AND other.run < mine.run "
    "JOIN runs earlier ON earlier.num = other.run WHERE mine.run = runs.num AND earlier.ended_at IS NULL)"
)


class RunQueue:
    """Its lists leave out parameters, and with `only` the runs of other flows."""

    def __init__(self, database: Database, runs: RunTable) -> None:
        self._db = database
        self._runs = runs

    def queued(
        self, only: Collection[FlowName] | None, but: Collection[FlowName], limit: int
    ) -> list[RunRow]:
        """Those that may start now, in their order."""
        return self._select(
            only,
            f"{_QUEUED} AND COALESCE(wake_at, 0) <= ? {f'AND NOT {_FLOW} ' * len(but)}"
            f"AND NOT {_BEHIND_IN_ITS_LANE} AND NOT {HAS_STRAGGLERS} "
            "ORDER BY queue_priority DESC, num LIMIT ?",
            *(time.time(), *(part for flow in but for part in flow), limit),
        )

    def woken(self, only: Collection[FlowName] | None) -> list[RunRow]:
        return self._select(only, "state = 'waiting' AND wake_at <= ? ORDER BY wake_at, num", time.time())

    def running(self, only: Collection[FlowName] | None) -> list[RunRow]:
        return self._select(only, f"{_RUNNING} ORDER BY num")

    def _select(self, only: Collection[FlowName] | None, condition: str, *args: object) -> list[RunRow]:
        if only is not None and not only:
            return []
        chosen = f"({' OR '.join([_FLOW] * len(only))}) AND " if only else ""
        names = (part for flow in only or () for part in flow)
        return select_runs(self._db, chosen + condition, (*names, *args), values=False)

    def room(self, org: str, wanted: int, most: int) -> int:
        """How many of `wanted` runs fit in an organisation's queue that may hold `most`."""
        count = f"SELECT COUNT(*) FROM runs WHERE {_QUEUED}"
        if self._db.query(count)[0][0] + wanted <= most:  # An index answers this one alone.
            return wanted
        return int(max(0, min(wanted, most - self._db.query(f"{count} AND org = ?", (org,))[0][0])))

    def claim(self, run: RunRow) -> Claim | None:
        """None if the run has ended, or its flow has as many running as it allows. Raises RunBusy."""
        if not run.meta.limit:
            return self._runs.claim(run.id) if run.token else self._claim_new(run)
        claim = None
        try:
            with self._db.transaction(lock=f"runs of {run.org}/{run.flow}"):
                # An orphan keeps its place until it is taken over, since its owner may only be slow.
                running = self.running([(run.org, run.flow)])
                holders = {other.id for other in running if other.meta.limit or other.has_live_owner}
                if run.id in holders or len(holders) < run.meta.limit:
                    claim = self._runs.claim(run.id)
        except StoreError:
            if claim:
                self._runs.abandon(claim)
            raise
        return claim

    def _claim_new(self, run: RunRow) -> Claim | None:
        """In one statement, for a run that had never had an owner. None if another was quicker."""
        with owners.claiming(run.id), suppress(ConnectionLost):
            if claimed := update_run(
                self._db,
                "state = 'running', token = 1, owner = ?, lease_until = {now} + ?, started_at = ?, "
                "wake_at = NULL WHERE id = ? AND token = 0 AND ended_at IS NULL",
                (owners.this_process(), lease_seconds(), time.time(), run.id),
            ):
                owners.held.add((run.id, 1))
                return Claim(claimed, 0)
            return None
        return self._runs.claim(run.id)

    @repeatable
    def restart_leases(self, seconds: float, owner: str | None = None) -> None:
        """Give one owner, or all, a whole lease from now."""
        self._db.execute(
            "UPDATE runs SET lease_until = {now} + ? WHERE num IN "
            f"(SELECT num FROM runs WHERE {_RUNNING} AND owner = COALESCE(?, owner) {{unlocked}})",
            (seconds, owner),
        )

    @repeatable
    def take_from(self, owner: str, run: RunRow) -> None:
        """Queue a run whose owner lives but cannot go on, and may then write nothing more."""
        sql = "UPDATE runs SET state = 'queued', owner = NULL, token = token + 1 WHERE id = ? AND owner = ?"
        self._db.execute(sql, (run.id, owner))

    def join_lane(self, run: RunRow, lane: str) -> None:
        """The run starts only once the earlier ones in the lane have ended."""
        self._db.execute("INSERT INTO lanes (run, lane) VALUES (?, ?)", (run.num, lane))

    def is_lane_busy(self, lane: str) -> bool:
        sql = "SELECT 1 FROM lanes JOIN runs ON num = run WHERE lane = ? AND ended_at IS NULL LIMIT 1"
        return bool(self._db.query(sql, (lane,)))

    def clear_lanes(self) -> None:
        gone = "NOT EXISTS (SELECT 1 FROM runs WHERE num = lanes.run AND ended_at IS NULL)"
        if self._db.query(f"SELECT 1 FROM lanes WHERE {gone} LIMIT 1"):
            self._db.execute(f"DELETE FROM lanes WHERE {gone}")
