"""A worker: it finds the runs that are due, hands them to its runners, and fires triggers.

New, woken and orphaned runs take the same path. This only proposes: a run belongs to whichever runner, of
whichever worker, claims it in the store.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Final, Protocol

from dagy.errors import DagyError
from dagy.runs.listeners import listening, tell, work_in
from dagy.runs.runner import Ending
from dagy.store.runs import RunRow, lease_seconds
from dagy.store.store import Store
from dagy.store.tables.queue import FlowName

if TYPE_CHECKING:
    from dagy.runs.triggers.firing import TriggerThread

_SWEEP_SECONDS: Final = 0.25
_PAGE: Final = 64  # queued runs read at a time
_CLOCK_STEP_SECONDS: Final = 2
_log = logging.getLogger("dagy")


class Runners(Protocol):
    """Where a worker's runs are driven: on threads of this process, or in other processes."""

    flows: Collection[FlowName] | None  # None if it has no fixed list

    def start(self, on_done: Callable[[RunRow, Ending], None]) -> None:
        """`on_done` is called once for each run that is taken, on any thread."""

    def has_code_of(self, run: RunRow) -> bool: ...

    def is_full(self) -> bool: ...

    def take(self, run: RunRow) -> bool:
        """False if there is no place for it just now."""

    def tend(self) -> None:
        """Called a few times a second."""

    def stop(self, grace_seconds: float) -> None:
        """Let running nodes finish for a while, and put unfinished runs back in the queue."""


class Worker:
    def __init__(self, store: Store, runners: Runners, triggers: TriggerThread | None = None) -> None:
        self._store = store
        self._runners = runners
        self._triggers = triggers
        self._lease = lease_seconds()
        self._inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()  # all else is for one thread
        self._taken: set[str] = set()
        self._taken_by_flow: Counter[FlowName] = Counter()
        self._foreign: set[str] = set()
        self._continuing: list[RunRow] = []
        self._queued: deque[RunRow] = deque()  # read, and not yet offered
        self._may_have_queued = True
        self._at_limit: set[FlowName] = set()  # until the next sweep or one of their runs ends
        self._sweep_at = 0.0
        self._swept = time.monotonic(), time.time()
        self._has_backlog = True  # or has not looked yet
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="dagy-queue", daemon=True)

    def start(self) -> None:
        self._runners.start(self._runner_is_done)
        self._thread.start()
        if self._triggers:
            self._triggers.start()

    def stop(self, grace_seconds: float) -> None:
        if self._triggers:
            self._triggers.stop()
        self._stopping = True
        self._inbox.put(self._read_queue_again)
        self._thread.join(grace_seconds + 1)  # It may be waiting for a store that is away.
        self._runners.stop(grace_seconds)

    def would_take_next(self) -> bool:
        """Whether a new run would be the next to start, as far as this worker has seen."""
        return not (self._has_backlog or self._runners.is_full())

    def reconsider(self, run_id: str) -> None:
        """Ask its runners again whether they have the run's code."""
        self._inbox.put(lambda: self._foreign.discard(run_id))
        self._inbox.put(self._sweep_now)

    def _runner_is_done(self, run: RunRow, ending: Ending) -> None:
        self._inbox.put(lambda: self._free(run, ending))
        tell(run.id)

    def _work(self) -> None:
        with (
            listening(work_in(self._store, woken=False), lambda: self._inbox.put(self._read_queue_again)),
            listening(work_in(self._store, woken=True), lambda: self._inbox.put(self._sweep_now)),
        ):
            while not self._stopping:
                try:
                    self._hand_out()
                except Exception as error:
                    expected = isinstance(error, DagyError | OSError)
                    _log.warning("No run can start: %s", error, exc_info=not expected)
                    self._sweep_at = time.monotonic() + 1
                with suppress(Empty):
                    self._inbox.get(timeout=max(0.0, self._sweep_at - time.monotonic()))()
                    while True:
                        self._inbox.get_nowait()()

    def _read_queue_again(self) -> None:
        self._queued.clear()  # The new run may go before them.
        self._may_have_queued = True

    def _sweep_now(self) -> None:
        self._sweep_at = 0.0

    def _free(self, run: RunRow, ending: Ending) -> None:
        flow = run.org, run.flow
        if run.id in self._taken:
            self._taken.remove(run.id)
            self._taken_by_flow[flow] -= 1
        self._may_have_queued = True  # such as the next in its lane
        if ending is Ending.CRASHED:
            self._sweep_now()
        elif ending is Ending.TAKEN:  # Another worker is at this part of the queue, so look further on.
            self._queued = deque(list(self._queued)[len(self._queued) // 2 :])
        elif ending is Ending.HELD_BACK:
            self._at_limit.add(flow)
        elif ending is Ending.RELEASED:
            self._at_limit.discard(flow)

    def _hand_out(self) -> None:
        if time.monotonic() >= self._sweep_at:
            self._sweep()
        # Runs that have begun get each free place first, or a long queue would starve them.
        left, refused = [], set()
        for run in self._continuing:
            kind = run.org, run.flow, run.crashes
            if kind in refused or not self._offer(run):
                refused.add(kind)
                left.append(run)
        self._continuing = left
        # A flow that can start nothing more must not hide the runs that are queued behind its own.
        passed_over = set(self._at_limit)
        while not self._runners.is_full() and (self._queued or self._read_queue(passed_over)):
            run = self._queued.popleft()
            if (run.org, run.flow) in passed_over or not self._offer(run):
                passed_over.add((run.org, run.flow))
                self._may_have_queued = True
        self._has_backlog = bool(self._continuing or self._queued or self._may_have_queued)

    def _sweep(self) -> None:
        self._sweep_at = time.monotonic() + _SWEEP_SECONDS
        self._at_limit.clear()
        self._read_queue_again()
        self._runners.tend()
        if self._store.limits.sweep():  # A place stays unused until its run is taken up.
            self._sweep_at -= 0.8 * _SWEEP_SECONDS
        queue, flows = self._store.queue, self._runners.flows
        running = self._ours(queue.running(flows))
        now = time.monotonic(), time.time()
        passed, on_the_clock = now[0] - self._swept[0], now[1] - self._swept[1]
        if passed > max(self._lease / 4, 2) or abs(on_the_clock - passed) > _CLOCK_STEP_SECONDS:
            # The store was away or the clock was set, so the leases prove nothing.
            queue.restart_leases(self._lease)
            running = []
        self._swept = now
        orphans = [run for run in running if not run.has_live_owner]
        for orphan in orphans:
            orphan.crashes += 1
        self._continuing = orphans + self._ours(queue.woken(flows))

    def _read_queue(self, but: set[FlowName]) -> bool:
        unclaimed = 0  # taken, but still in the queue
        while self._may_have_queued and not self._queued:
            limit = _PAGE + len(self._foreign) + unclaimed
            found = self._store.queue.queued(self._runners.flows, but, limit)
            self._queued.extend(self._ours(found))
            self._may_have_queued, unclaimed = len(found) == limit, len(self._taken)
        return bool(self._queued)

    def _ours(self, runs: list[RunRow]) -> list[RunRow]:
        unseen = [run for run in runs if run.id not in self._taken and run.id not in self._foreign]
        self._foreign.update(run.id for run in unseen if not self._runners.has_code_of(run))
        return [run for run in unseen if run.id not in self._foreign]

    def _offer(self, run: RunRow) -> bool:
        flow = run.org, run.flow
        if run.id in self._taken:
            return True
        is_at_limit = flow in self._at_limit or 0 < (run.meta.limit or 0) <= self._taken_by_flow[flow]
        if self._stopping or is_at_limit or not self._runners.take(run):
            return False
        self._taken.add(run.id)
        self._taken_by_flow[flow] += 1
        return True
