"""The lines of those who wait for a shared limit: whose turn it is, and whose place has lapsed."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from dataclasses import field
from typing import Final, NamedTuple

from dagy.store.database import Database, repeatable
from dagy.store.runs import RunRow, lease_seconds
from dagy.store.tables.run_reader import select_runs
from dagy.structs import dataclass

CONCURRENCY: Final = "concurrency"
RATE: Final = "rate"

LOCK: Final = "limits"
HELD: Final = "(SELECT COUNT(*) FROM limit_holders WHERE pool = ?)"
SPENT: Final = "(SELECT COUNT(*) FROM limit_uses WHERE pool = ? AND spent_until > (SELECT {now}))"
HOLD: Final = "INSERT INTO limit_holders (pool, run, path, token, held_until, seconds)"

_IN_LINE: Final = "FROM limit_waiters WHERE pool = ? ORDER BY lane, turn LIMIT ?"
_WAKE: Final = "UPDATE runs SET wake_at = 0 WHERE state = 'waiting' AND COALESCE(wake_at, 1) > 0 AND num IN"


def pool_name(org: str, limit: str, kind: str, key: str | None) -> str:
    """`kind` is CONCURRENCY or RATE, or names the holder who lends its one place to the work inside it."""
    return json.dumps([org, limit, kind, key])


def lent_pool(pool: str, lender: str) -> str:
    org, limit, _, key = json.loads(pool)
    return pool_name(org, limit, lender, key)


@dataclass(frozen=True)
class Party:
    run_id: str
    flow: str
    path: str  # empty for a whole run
    key: str | None


@dataclass
class LimitReport:
    name: str
    concurrency: int | None
    rate: str | None
    started: int = 0  # within the rate's window, over all keys
    holders: list[Party] = field(default_factory=list)
    waiters: list[Party] = field(default_factory=list)  # in their order


class _Holder(NamedTuple):
    pool: str
    run: int
    path: str
    token: int | None
    seconds_left: float | None
    seconds: float | None

    def has_lapsed(self, run: RunRow | None) -> bool:
        """`run` is None if it is gone."""
        if self.seconds_left is not None:
            return self.seconds_left <= 0 or (self.token is None and run is None)
        return run is None or (self.token is not None and run.token != self.token)


class Lines:
    """What changes anything is called in a transaction that has LOCK, unless it makes one."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def count_use(self, pool: str, seconds: float, seconds_ago: float) -> None:
        margin = min(seconds / 20, 0.05)  # for the moment between a start's being noted and its being seen
        sql = "INSERT INTO limit_uses (pool, spent_until) VALUES (?, {now} + ?)"
        self._db.execute(sql, (pool, seconds + margin - seconds_ago))

    def serve(self, pools: Iterable[str]) -> None:
        while turns := self._next_in_line(pools):
            runs = self._runs({run for run, _ in turns})
            if gone := {run for run, _ in turns if run not in runs}:
                self._db.execute(f"DELETE FROM limit_waiters WHERE run IN {_listed(gone)}")
                continue
            for run, path in turns:
                self._db.execute(
                    f"{HOLD} SELECT pool, run, path, NULL, {{now}} + ?, seconds FROM limit_waiters "
                    "WHERE run = ? AND path = ? ON CONFLICT DO NOTHING",
                    (lease_seconds(), run, path),
                )
                self._db.execute("DELETE FROM limit_waiters WHERE run = ? AND path = ?", (run, path))
            self._db.execute(f"{_WAKE} {_listed(runs)}")
            return

    def _next_in_line(self, pools: Iterable[str]) -> list[tuple[int, str]]:
        fronts: dict[str, list[tuple[int, str]]] = {}

        def front(pool: str) -> list[tuple[int, str]]:
            if pool not in fronts:
                found = self._db.query(f"SELECT places - {HELD} - {SPENT} {_IN_LINE}", (pool, pool, pool, 1))
                free = found[0][0] if found else 0
                fronts[pool] = (
                    self._db.query(f"SELECT run, path {_IN_LINE}", (pool, free)) if free > 0 else []
                )
            return fronts[pool]

        sql = "SELECT pool FROM limit_waiters WHERE run = ? AND path = ?"
        return [
            waiter
            for waiter in dict.fromkeys(waiter for pool in pools for waiter in front(pool))
            if all(waiter in front(pool) for (pool,) in self._db.query(sql, waiter))
        ]

    @repeatable
    def sweep(self) -> bool:
        """It only reads, unless there is something to do. False if nobody waits."""
        given = "SELECT pool FROM limit_holders WHERE held_until IS NOT NULL"
        pools = [pool for (pool,) in self._db.query(f"SELECT DISTINCT pool FROM limit_waiters UNION {given}")]
        if not pools:
            return False
        holders, runs = self._holders()
        # A run may have been let go just as its turn came.
        asleep = {
            holder.run
            for holder in holders
            if holder.token is None and holder.seconds_left and holder.run in runs
            if runs[holder.run].state == "waiting" and runs[holder.run].wake_at != 0
        }
        if asleep:
            self._db.execute(f"{_WAKE} {_listed(asleep)}")
        if any(holder.has_lapsed(runs.get(holder.run)) for holder in holders) or self._next_in_line(pools):
            with self._db.transaction(lock=LOCK):
                self._drop_lapsed()
                self.serve(pools)
        return True

    def _drop_lapsed(self) -> None:
        holders, runs = self._holders()
        for holder in holders:
            if not holder.has_lapsed(run := runs.get(holder.run)):
                continue
            self._db.execute("DELETE FROM limit_holders WHERE pool = ? AND run = ? AND path = ?", holder[:3])
            if holder.seconds_left is None and holder.seconds is not None:
                self.count_use(holder.pool, holder.seconds, 0)  # Its work may only just have started.
            elif holder.token is None and run and run.owner is None:
                self._pass_over(run)

    def _pass_over(self, run: RunRow) -> None:
        """No worker came for this run, so its flow's other sleepers would each hold up the line as well."""
        sql = (
            "SELECT DISTINCT run FROM limit_waiters JOIN runs ON num = run "
            "WHERE org = ? AND flow = ? AND owner IS NULL"
        )
        if sleepers := [num for (num,) in self._db.query(sql, (run.org, run.flow))]:
            self._db.execute(f"{_WAKE} {_listed(sleepers)}")  # They ask again when a worker takes them.
            self._db.execute(f"DELETE FROM limit_waiters WHERE run IN {_listed(sleepers)}")

    def _holders(self) -> tuple[list[_Holder], dict[int, RunRow]]:
        sql = "SELECT pool, run, path, token, held_until - {now}, seconds FROM limit_holders"
        holders = [_Holder(*row) for row in self._db.query(sql)]
        return holders, self._runs({holder.run for holder in holders})

    def _runs(self, numbers: Collection[int]) -> dict[int, RunRow]:
        """Without those that are gone: ended, or left by an owner that died."""
        runs = self._unended(numbers)
        orphans = {
            num: runs.pop(num) for num, run in list(runs.items()) if run.owner and not run.has_live_owner
        }
        # An owner that let go after its row was read looks dead too, but then the row has changed.
        for num, run in self._unended(orphans).items():
            if (run.owner, run.token) != (orphans[num].owner, orphans[num].token):
                runs[num] = run
        return runs

    def _unended(self, numbers: Collection[int]) -> dict[int, RunRow]:
        found = select_runs(self._db, f"num IN {_listed(numbers)}", values=False) if numbers else []
        return {run.num: run for run in found if not run.state.ended}

    def report(self, org: str) -> list[LimitReport]:
        sql = "SELECT name, concurrency, rate FROM limits WHERE org = ? ORDER BY name"
        reports = {row[0]: LimitReport(*row) for row in self._db.query(sql, (org,))}
        holders, runs = self._holders()
        holding = [holder[:3] for holder in holders if not holder.has_lapsed(runs.get(holder.run))]
        waiting = self._db.query("SELECT pool, run, path FROM limit_waiters ORDER BY lane, turn")
        runs |= self._runs({run for _, run, _ in waiting})
        for rows, side in ((holding, "holders"), (waiting, "waiters")):
            parties: dict[tuple[str, Party], None] = {}
            for pool, number, path in rows:
                owner, name, kind, key = json.loads(pool)
                run = runs.get(number)
                if run and owner == org and name in reports and kind in (CONCURRENCY, RATE):
                    parties[name, Party(run.id, run.flow, path, key)] = None
            for name, party in parties:
                getattr(reports[name], side).append(party)
        sql = "SELECT pool, COUNT(*) FROM limit_uses WHERE spent_until > (SELECT {now}) GROUP BY pool"
        for pool, count in self._db.query(sql):
            owner, name, *_ = json.loads(pool)
            if owner == org and name in reports:
                reports[name].started += count
        return list(reports.values())


def _listed(numbers: Iterable[int]) -> str:
    return f"({', '.join(f'{number:d}' for number in numbers)})"
