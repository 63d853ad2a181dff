"""A run's places under the limits that it shares with every other run on its store."""

from __future__ import annotations

import math
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import blake2b
from time import monotonic, time
from typing import Final

from dagy.engine.machine.messages import Admitted, Ended
from dagy.engine.machine.scopes import Job, Scope
from dagy.engine.plan.bindings import value_of
from dagy.engine.plan.model import Limited, Plan
from dagy.engine.runtime.ledger import Ledger, unlocked
from dagy.executors.failures import failure_of
from dagy.executors.local import start_thread
from dagy.spec.shared_limits import Limit
from dagy.store.database import StoreError
from dagy.store.journal import NodeQueued
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store
from dagy.store.tables.limit_lines import CONCURRENCY, RATE, lent_pool, pool_name
from dagy.store.tables.limits import Place, Request
from dagy.structs import dataclass
from dagy.values.jsonform import to_text

WHOLE_RUN: Final = ""  # its path
LOOK_SECONDS: Final = 0.02  # how often a run that waits looks whether its turn has come
_STAY_SECONDS: Final = 0.25
_STAY_SECONDS_PER_ENTRY: Final = 0.001
_ASK_AGAIN_SECONDS: Final = 600
_LONGEST_KEY: Final = 200

Lent = Mapping[str, str]
"""For each pool in which something around the work holds a place, the pool of that one place."""


@dataclass(slots=True, eq=False)
class _Ticket:
    request: Request
    job: Job | None
    own: list[Place]  # as they are with nothing borrowed
    borrowed: Lent
    is_held: bool = False
    started_at: float | None = None  # until that is counted in its rates


@lru_cache(maxsize=1024)
def _places(org: str, limit: Limit, key: str | None) -> list[Place]:
    places = (
        [Place(pool_name(org, limit.name, CONCURRENCY, key), limit.concurrency)] if limit.concurrency else []
    )
    return places + ([Place(pool_name(org, limit.name, RATE, key), *limit.window)] if limit.window else [])


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


class SharedLimits:
    """A method that reaches the store says so if it is called with the ledger's lock held."""

    def __init__(self, store: Store, run: RunRow, ledger: Ledger) -> None:
        self._table, self._run, self._ledger = store.limits, run, ledger
        self.borrowed: Lent = {}  # from the task that has called this flow
        self.is_in_use = False
        self._tickets: dict[str, _Ticket] = {}
        self._waiting: dict[str, _Ticket] = {}  # those that only `tend` is going to look at
        self._containers: list[Job] = []  # that have yet to ask
        self._defined: set[Limited] = set()
        self._spending = threading.Lock()
        self._is_closed = False
        self._served_at = monotonic()

    # Asking.

    def take(
        self, limited: Limited, scope: Scope, path: str, job: Job | None = None, has_begun: bool = False
    ) -> bool:
        """Take the places, or join their lines. What `has_begun` under an earlier owner has paid its rate."""
        self.is_in_use = True
        if (ticket := self._tickets.get(path)) is None:
            ticket = self._tickets[path] = self._ticket(limited, scope, path, job, has_begun)
        if not ticket.is_held and self._table.take(ticket.request):
            ticket.is_held, self._served_at = True, monotonic()
        return ticket.is_held

    def _ticket(self, limited: Limited, scope: Scope, path: str, job: Job | None, has_begun: bool) -> _Ticket:
        org = self._run.org
        if limited not in self._defined:
            for limit in limited.limits:
                self._table.define(org, limit.name, limit.concurrency, limit.rate, _places(org, limit, None))
            self._defined.add(limited)
        key = None if limited.key is None else self._key(value_of(limited.key, scope, self._ledger.values))
        own = [place for limit in limited.limits for place in _places(org, limit, key)]
        own = [place for place in own if place.seconds is None] if has_begun else own
        places, borrowed = own, self.lent_in(scope)
        if borrowed:
            places = [Place(borrowed[place.pool], 1) if place.pool in borrowed else place for place in own]
        lasts = path == WHOLE_RUN or (job is not None and job.node.body is not None)
        return _Ticket(Request(self._run, path, places, bool(borrowed), lasts), job, own, borrowed)

    def _key(self, value: object) -> str | None:
        if value is None:
            return None
        text = to_text(value)
        is_fit = len(text) <= _LONGEST_KEY and self._ledger.values.codec.masker.mask(text) == text
        return text if is_fit else _digest(text)

    def lent_in(self, scope: Scope, path: str | None = None) -> Lent:
        """A holder waits for the work inside it, and so lends that work its own place, or both would wait."""
        if self._tickets:
            around = (outer.container.job.path for outer in scope.lineage() if outer.container)
            for holder in (path, *around, WHOLE_RUN):
                if holder is not None and (ticket := self._tickets.get(holder)) and ticket.is_held:
                    lender = _digest(f"{self._run.id}/{holder}")
                    pools = (place.pool for place in ticket.own if place.seconds is None)
                    return {**ticket.borrowed, **{pool: lent_pool(pool, lender) for pool in pools}}
        return self.borrowed

    def holds(self, path: str) -> bool:
        return path in self._tickets and self._tickets[path].is_held

    def wait(self, path: str) -> None:
        """Leave a ticket that was not served to `tend`. With the lock."""
        ticket = self._waiting[path] = self._tickets[path]
        if ticket.job is not None:
            self._ledger.entries.append(NodeQueued(path, ticket.job.attempt, time()))
        if len(self._waiting) == 1:
            self._ledger.wake()

    def admit(self, container: Job) -> None:
        """The machine is told once it has its places. With the lock."""
        self.is_in_use = True
        self._containers.append(container)
        self._ledger.wake()

    def admit_run(self, plan: Plan, has_begun: bool) -> bool:
        """With the lock."""
        assert plan.limited is not None
        if WHOLE_RUN in self._waiting:
            return False
        with unlocked(self._ledger):
            is_held = self.take(
                plan.limited, Scope(plan.block, "", self._run.params), WHOLE_RUN, None, has_begun
            )
        (self.started if is_held else self.wait)(WHOLE_RUN)
        return is_held

    def for_request(self, job: Job, number: int, wanted: bool) -> bool:
        """As `Host.place`."""
        assert job.node.limited_requests is not None
        path = f"{job.path}#{number}"
        if not wanted:
            self._give_back(path)
        elif path not in self._waiting:
            if self.take(job.node.limited_requests, job.scope, path):
                self.started(path)
                return True
            with self._ledger.lock:
                if path in self._tickets:
                    self.wait(path)
        return False

    # Giving back.

    def started(self, path: str) -> None:
        if (ticket := self._tickets.get(path)) and any(place.seconds for place in ticket.request.places):
            ticket.started_at = monotonic()

    def _spend(self, ticket: _Ticket) -> None:
        with self._spending:
            if ticket.started_at is not None:
                self._table.spend(ticket.request, monotonic() - ticket.started_at)
                kept = [place for place in ticket.request.places if place.seconds is None]
                ticket.request, ticket.started_at = ticket.request._replace(places=kept), None

    def give_back_after_commit(self, job: Job) -> None:
        """So that a crash repeats no more attempts than the limit. With the lock."""
        if self._ledger.failure is None:
            self._ledger.afterwards.append(partial(self._give_back_all, job))
        else:  # It has outlived its run, and no commit may follow.
            start_thread(partial(self.give_back_quietly, job))

    def give_back_quietly(self, job: Job) -> None:
        with suppress(StoreError):  # Then the places lapse.
            self._give_back_all(job)

    def _give_back_all(self, job: Job) -> None:
        self._give_back(job.path)
        for path in list(self._tickets) if job.node.limited_requests else ():
            if path.rpartition("#")[0] == job.path:
                self._give_back(path)

    def _give_back(self, path: str) -> None:
        self._waiting.pop(path, None)
        if (ticket := self._tickets.pop(path, None)) is None:
            return
        self._spend(ticket)
        if self._is_closed:
            self._table.forget_outliving(self._run, path)
        elif not ticket.is_held:
            self._table.withdraw(ticket.request)
        elif self._table.give_back(ticket.request) and self._waiting:
            self._ledger.wake()

    # For the supervisor, with the lock.

    def tend(self) -> list[Job]:
        """Gives the jobs that wait no longer: it is their turn, or they have been dropped."""
        containers, self._containers = self._containers, []
        with unlocked(self._ledger):
            for path, ticket in list(self._tickets.items()):
                if ticket.started_at is not None:
                    self._spend(ticket)
                if ticket.request.lasts and ticket.job and not ticket.job.live:
                    self._give_back(path)
            jobs = self._served() if self._waiting else []
        for job in containers + [job for job in jobs if job.node.body is not None]:
            if job.live:
                self._admit(job)
        return [job for job in jobs if job.node.body is None]

    def _served(self) -> list[Job]:
        waiting = dict(self._waiting)
        self._table.sweep()
        given = self._table.given_to(self._run)
        if not given and not self._table.is_waiting(self._run):
            given = set(waiting)  # The run was taken for dead, and must ask again.
        ended = [
            path for path, ticket in waiting.items() if path in given or (ticket.job and not ticket.job.live)
        ]
        return [ticket.job for path in ended if (ticket := self._waiting.pop(path, None)) and ticket.job]

    def _admit(self, container: Job) -> None:
        assert container.node.limited is not None
        try:
            with unlocked(self._ledger):
                is_held = self.take(
                    container.node.limited, container.scope, container.path, container, container.attempt > 0
                )
        except StoreError:
            raise
        except Exception as error:  # in its key
            self._ledger.handle(
                Ended(container, failure_of(error).masked(self._ledger.values.codec.masker.mask))
            )
            return
        if is_held:
            self.started(container.path)
            self._ledger.handle(Admitted(container))
        elif container.attempt:  # The journal must go on saying that it is under way.
            self._waiting[container.path] = self._tickets[container.path]
        else:
            self.wait(container.path)

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiting)

    def is_all_that_waits(self, entries: int) -> bool:
        """Whether the run only waits, and has for longer than it would take to let it go and replay it."""
        if monotonic() - self._served_at < _STAY_SECONDS + entries * _STAY_SECONDS_PER_ENTRY:
            return False
        waiting = [ticket.job for ticket in list(self._waiting.values())]
        return self._ledger.machine.at_work == sum(job is not None and job.live for job in waiting)

    @property
    def ask_again_at(self) -> float:
        """For a run that is let go. It is woken sooner when its turn comes."""
        return time() + _ASK_AGAIN_SECONDS if self._waiting else math.inf

    def close(self, still_running: Collection[Job]) -> None:
        """A run that waits keeps its turns, and its own places and its sub-flows'."""
        if not self.is_in_use:
            return
        paths = [job.path for job in still_running]
        with unlocked(self._ledger), suppress(StoreError):
            for ticket in list(self._tickets.values()):
                self._spend(ticket)
            if self._run.state is not RunState.WAITING:
                self._is_closed = True
                self._table.leave(self._run, paths)
                for path in set(paths).difference(self._tickets):  # It has ended meanwhile.
                    self._table.forget_outliving(self._run, path)
