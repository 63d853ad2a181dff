"""Take and give back the places of shared limits.

A *request* is a node path of a run that wants one place in each of some pools. It gets all of them at once,
when it is within the free places of every pool's line. So nothing is held while waiting, and no one starves.
Whoever frees a place, or finds a holder dead, gives it to the next in line, whose owner then takes it up.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Final, NamedTuple

from dagy.store.database import Database, repeatable
from dagy.store.runs import RunRow, lease_seconds
from dagy.store.tables.limit_lines import HELD, HOLD, LOCK, SPENT, LimitReport, Lines

_SWEEP_SECONDS: Final = 0.02
_REDEFINE_SECONDS: Final = 5
_ANY_WAITER: Final = "EXISTS (SELECT 1 FROM limit_waiters WHERE pool = ?)"
_TAKE: Final = f"{HOLD} SELECT ?, ?, ?, ?, NULL, ? WHERE NOT {_ANY_WAITER} AND {HELD}"
_ONE_PLACE: Final = "pool = ? AND run = ? AND path = ?"
_NOBODY: Final[tuple[list[Any], ...]] = ([], [(False,)])


class Place(NamedTuple):
    """One that is wanted, in a pool of `size`."""

    pool: str
    size: int
    seconds: float | None = None  # a rate's window, for which the place stays spent after its work starts


class Request(NamedTuple):
    run: RunRow
    path: str
    places: Sequence[Place]
    is_nested: bool = False  # in something that holds a place, and so cannot free it before this is served
    lasts: bool = False  # also while the run waits and has no owner

    @property
    def token(self) -> int | None:
        return None if self.lasts else self.run.token


class LimitTable:
    def __init__(self, database: Database) -> None:
        self._db = database
        self._lines = Lines(database)
        self._defined: dict[tuple[str, str], tuple[object, float]] = {}
        self._sweep_at = 0.0
        self._has_waiters = False

    @repeatable
    def define(
        self, org: str, name: str, concurrency: int | None, rate: str | None, places: list[Place]
    ) -> None:
        """Make this the limit's definition, also for those who wait. `places` are those without a key."""
        known, until = self._defined.get((org, name), (None, 0.0))
        if known == (concurrency, rate) and time.monotonic() < until:
            return
        with self._db.transaction(lock=LOCK):
            self._db.execute(
                "INSERT INTO limits (org, name, concurrency, rate) VALUES (?, ?, ?, ?) "
                "ON CONFLICT (org, name) DO UPDATE "
                "SET concurrency = excluded.concurrency, rate = excluded.rate",
                (org, name, concurrency, rate),
            )
            for pool, size, seconds in places:
                start = pool.removesuffix("null]")
                self._db.execute(
                    "UPDATE limit_waiters SET places = ?, seconds = ? "
                    "WHERE substr(pool, 1, CAST(? AS INTEGER)) = ? AND (places <> ? OR seconds <> ?)",
                    (size, seconds, len(start), start, size, seconds),
                )
            self._db.execute("DELETE FROM limit_uses WHERE spent_until < (SELECT {now})")
        self._defined[org, name] = (concurrency, rate), time.monotonic() + _REDEFINE_SECONDS

    @repeatable
    def take(self, request: Request) -> bool:
        """Take the places if they are free or have been given to this request. If not, join the lines."""
        run, path, token, places = request.run.num, request.path, request.token, request.places
        with self._db.transaction(lock=LOCK):
            taken = [place.pool for place in places if self._take_if_free(place, run, path, token)]
            if len(taken) == len(places):
                return True
            self._remove(run, path, taken)
            take_up = (
                f"UPDATE limit_holders SET token = ?, held_until = NULL WHERE {_ONE_PLACE} "
                "AND (held_until IS NULL OR held_until > {now})"
            )
            if all(self._db.execute(take_up, (token, place.pool, run, path)) for place in places):
                return True
            pools = [place.pool for place in places]
            self._remove(run, path, pools)
            self._db.execute(  # The flow may have been edited since an earlier owner asked.
                f"DELETE FROM limit_waiters WHERE run = ? AND path = ? AND pool NOT IN ({_marks(pools)})",
                (run, path, *pools),
            )
            for pool, size, seconds in places:
                self._db.execute(
                    "INSERT INTO limit_waiters (pool, run, path, places, seconds, lane) "
                    "VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                    (pool, run, path, size, seconds, int(not request.is_nested)),
                )
        return False

    def _take_if_free(self, place: Place, run: int, path: str, token: int | None) -> bool:
        pool, size, seconds = place
        if seconds is None:
            sql, args = f"{_TAKE} < ? ON CONFLICT DO NOTHING", [pool, pool, size]
        else:
            sql, args = f"{_TAKE} + {SPENT} < ? ON CONFLICT DO NOTHING", [pool, pool, pool, size]
        return bool(self._db.execute(sql, [pool, run, path, token, seconds, *args]))

    def _remove(self, run: int, path: str, pools: Iterable[str]) -> None:
        for pool in pools:
            self._db.execute(f"DELETE FROM limit_holders WHERE {_ONE_PLACE}", (pool, run, path))

    def given_to(self, run: RunRow) -> set[str]:
        """The paths whose turn has come."""
        sql = "SELECT path FROM limit_holders WHERE run = ? AND held_until IS NOT NULL"
        return {path for (path,) in self._db.query(sql, (run.num,))}

    def is_waiting(self, run: RunRow) -> bool:
        sql = "SELECT 1 FROM limit_waiters WHERE run = ? LIMIT 1"
        return bool(self._db.query(sql, (run.num,)) or self.given_to(run))

    @repeatable
    def spend(self, request: Request, seconds_ago: float) -> None:
        """Its work has started, so its places in rates come free a window from then."""
        with self._db.transaction(lock=LOCK):
            for place in request.places:
                if place.seconds is not None:
                    self._remove(request.run.num, request.path, [place.pool])
                    self._lines.count_use(place.pool, place.seconds, seconds_ago)

    @repeatable
    def give_back(self, request: Request) -> bool:
        """Also the places in rates that it has not spent. True if they went to someone."""
        run, token = request.run.num, request.run.token
        sql = (
            f"DELETE FROM limit_holders WHERE {_ONE_PLACE} AND COALESCE(token, ?) = ? RETURNING {_ANY_WAITER}"
        )
        wanted = [
            place.pool
            for place in request.places
            if self._db.query(sql, (place.pool, run, request.path, token, token, place.pool)) not in _NOBODY
        ]
        if wanted:
            with self._db.transaction(lock=LOCK):
                self._lines.serve(wanted)
        return bool(wanted)

    @repeatable
    def withdraw(self, request: Request) -> None:
        with self._db.transaction(lock=LOCK):
            sql = "DELETE FROM limit_waiters WHERE run = ? AND path = ?"
            self._db.execute(sql, (request.run.num, request.path))
            self._remove(request.run.num, request.path, [place.pool for place in request.places])

    @repeatable
    def leave(self, run: RunRow, still_running: Collection[str]) -> None:
        """For a run that was let go. A thread that cannot be stopped keeps its places for up to a lease."""
        with self._db.transaction(lock=LOCK):
            if not self._db.query("SELECT 1 FROM runs WHERE num = ? AND token = ?", (run.num, run.token)):
                return  # They are the next owner's now.
            for path in still_running:
                self._db.execute(
                    "UPDATE limit_holders SET path = ?, held_until = {now} + ? WHERE run = ? AND path = ?",
                    (_outliving(path, run), lease_seconds(), run.num, path),
                )
            self._db.execute("DELETE FROM limit_waiters WHERE run = ?", (run.num,))
            but_outliving = "(held_until IS NULL OR token IS NULL)"
            sql = f"DELETE FROM limit_holders WHERE run = ? AND {but_outliving} RETURNING pool"
            self._lines.serve({pool for (pool,) in self._db.query(sql, (run.num,))})

    @repeatable
    def forget_outliving(self, run: RunRow, path: str) -> None:
        self._db.execute(
            "DELETE FROM limit_holders WHERE run = ? AND path = ?", (run.num, _outliving(path, run))
        )

    def sweep(self) -> bool:
        """Serve those whom time or a death has made next. Call it often. False if nobody waits."""
        if (began := time.monotonic()) >= self._sweep_at:
            self._sweep_at = began + _SWEEP_SECONDS
            self._has_waiters = self._lines.sweep()
            self._sweep_at += 10 * (time.monotonic() - began)
        return self._has_waiters

    def report(self, org: str) -> list[LimitReport]:
        return self._lines.report(org)


def _outliving(path: str, run: RunRow) -> str:
    """The path under which a place is held after its run was let go, so that no later attempt takes it up."""
    return f"{path} (stopping, {run.token})"


def _marks(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))
