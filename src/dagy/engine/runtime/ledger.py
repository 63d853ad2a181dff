"""The lock around a run's machine, and the group commit that stands between a result and its dependants.

A thread that has just done a job may commit it itself. The supervisor and event loops never wait for the
disk: they ask for a commit, which a thread of its own then makes.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import time

from dagy.engine.machine.machine import Machine
from dagy.engine.machine.messages import Evaluated, Event, Notice, evaluated
from dagy.engine.machine.scopes import Job
from dagy.engine.run_values import RunValues
from dagy.executors.local import start_thread
from dagy.executors.protocol import Failed
from dagy.store.database import StoreError
from dagy.store.journal import Entry
from dagy.store.runs import LeaseLost

_MOST_UNWRITTEN = 512  # entries, of a run in memory


class Ledger:
    """All but `lock` itself and `abort` is used with `lock` held."""

    launch: Callable[[list[Job | Notice]], object]

    def __init__(
        self,
        machine: Machine,
        values: RunValues,
        append: Callable[[Sequence[Entry]], None],
        wake: Callable[[], None],
        *,
        is_durable: bool = True,
    ) -> None:
        self.lock = threading.Lock()
        self.machine = machine
        self.values = values
        self.wake = wake  # the supervisor
        self.failure: BaseException | None = None  # once set, nothing more is written or started

        # What waits for the next commit.
        self.entries, self.ready = machine.commands.entries, machine.commands.ready
        self.afterwards: list[Callable[[], object]] = []  # called even if it fails
        self.uncommitted_since: float | None = None  # when the oldest such work began, by the monotonic clock
        self.committing = False

        # For the supervisor to take.
        self.timers, self.stops = machine.commands.timers, machine.commands.stops

        self._append = append
        self._is_durable = is_durable
        self._wanted = False  # another commit, after the one under way
        self._evaluations = machine.commands.evaluations
        self._is_evaluating = False

    def handle(self, event: Event) -> None:
        """Give the machine an event. The caller sees to the commit."""
        self.machine.handle(event, time())
        if self._evaluations and not self._is_evaluating:
            self._is_evaluating = True
            start_thread(self._evaluate_all)

    def abort(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self.wake()

    def close(self) -> None:
        """Threads that outlive the run can then write and start nothing."""
        self.failure = self.failure or LeaseLost("The run has been released.")
        self.launch = lambda jobs: None  # ends a cycle, so that the run's values are freed at once

    def move_on(self, *, may_wait: bool = True) -> None:
        """Start the jobs that wait for a commit. In memory it protects nothing, so it may come later."""
        if (
            not self._is_durable
            and self.ready
            and not (self.afterwards or self.timers or self.stops or len(self.entries) > _MOST_UNWRITTEN)
        ):
            self.launch_now()
        elif may_wait:
            self.commit()
        else:
            self.request_commit()

    def launch_now(self) -> None:
        """For jobs that rest on nothing uncommitted."""
        jobs, self.uncommitted_since = self.ready[:], None
        self.ready.clear()
        self.launch(jobs)

    def commit(self) -> None:
        """Commit once on this thread, unless another is at it. What arrives meanwhile is left to a third."""
        if self.committing:
            self._wanted = True
            return
        self.committing = True
        has_launched = self._commit_once()
        if self._wanted:
            start_thread(self._commit_all)
        elif has_launched and not (self.timers or self.stops):
            self.committing = False
        else:
            self._rest()

    def request_commit(self) -> None:
        self._wanted, self.uncommitted_since = True, None
        if not self.committing:
            self.committing = True
            start_thread(self._commit_all)

    def _commit_all(self) -> None:
        with self.lock:
            while self._wanted:
                self._commit_once()
                if self.timers or self.stops:
                    self.wake()
            self._rest()

    def _commit_once(self) -> bool:
        """Write the entries, without the lock, and then start the jobs that waited. True if one is live."""
        entries, jobs, afterwards, self.afterwards = self.entries[:], self.ready[:], self.afterwards, []
        self.entries.clear()
        self.ready.clear()
        self._wanted, self.uncommitted_since = False, None
        self.lock.release()
        try:
            if entries and self.failure is None:
                self._append(entries)
        except BaseException as error:
            self.abort(error)
        for action in afterwards:
            try:
                action()
            except BaseException as error:
                self.abort(error)
        self.lock.acquire()
        try:
            if jobs and self.failure is None:
                self.launch(jobs)
                return type(last := jobs[-1]) is Job and last.live
        except BaseException as error:  # such as a loop that has closed, or no thread to be had
            self.abort(error)
        return False

    def _rest(self) -> None:
        self.committing = False
        if self.timers or self.stops or self.failure or self.machine.is_idle:
            self.wake()

    def _evaluate_all(self) -> None:
        """One at a time, so that the owner holds one large value at most."""
        pending, more = self._evaluations, True
        try:
            while more and self.failure is None:
                result = evaluated(pending[0].work, self.values)
                if isinstance(result, Failed) and result.origin == "store":
                    raise StoreError(result.message)
                with self.lock:
                    self.handle(Evaluated(pending.pop(0), result))
                    more = self._is_evaluating = bool(pending)
                    self.move_on(may_wait=not more)
        except BaseException as error:
            self.abort(error)


@contextmanager
def unlocked(ledger: Ledger) -> Iterator[None]:
    ledger.lock.release()
    try:
        yield
    finally:
        ledger.lock.acquire()
