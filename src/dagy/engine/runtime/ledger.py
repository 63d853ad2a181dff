"""The lock around a run's machine, and the group commit that stands between a result and its dependants."""

from __future__ import annotations

import threading
from collections.abc import Callable

from dagy.engine.machine.machine import Machine
from dagy.engine.machine.scopes import Job
from dagy.engine.runtime.options import Options
from dagy.store.runs import Claim, LeaseLost, RunState
from dagy.store.store import MEMORY, Store

_MOST_UNWRITTEN = 512  # entries, of a run in memory


class Ledger:
    """All but `lock` itself is used with `lock` held."""

    launch: Callable[[list[Job]], None]

    def __init__(self, machine: Machine, store: Store, claim: Claim, options: Options) -> None:
        self.lock = threading.Lock()
        self.machine = machine
        self.wake = options.control.wake
        self.owed_since: float | None = None  # when the oldest work that awaits a commit began
        self.afterwards: list[Callable[[], object]] = []  # called after the next commit, even a failed one
        self.committing = False
        self.failure: BaseException | None = None  # once set, nothing more is written or started
        self._again = False
        self._append = store.runs.append if options.journal else None
        self._is_durable = store.address != MEMORY
        self._claim = claim
        self._listener = options.on_entries

    def abort(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self.wake()

    def close(self) -> None:
        """Threads that outlive the run can then write and start nothing."""
        self.failure = self.failure or LeaseLost("The run has been released.")
        self.launch = lambda jobs: None  # ends a cycle, so that the run's values are freed at once

    def owe(self) -> None:
        """Leave the commit to the supervisor, for a thread that must not wait for the disk."""
        if self.owed_since is None:
            self.owed_since = 0.0
            self.wake()

    def move_on(self) -> None:
        """Start the jobs that wait for a commit. In memory it protects nothing, so it may come later."""
        machine = self.machine
        has_news = (
            self.afterwards or machine.timers or machine.stops or len(machine.entries) > _MOST_UNWRITTEN
        )
        if self._is_durable or has_news or not machine.ready:
            self.commit()
        else:
            jobs, machine.ready, self.owed_since = machine.ready, [], None
            self.launch(jobs)

    def commit(self) -> None:
        """Write the entries so far, then start the jobs that waited for them.

        The lock is free during the write. What arrives meanwhile goes in one further commit, by this thread.
        """
        self._again = True
        if self.committing:
            return
        self.committing = True
        machine = self.machine
        while self._again:
            entries, jobs, afterwards = machine.entries, machine.ready, self.afterwards
            machine.entries, machine.ready, self.afterwards = [], [], []
            self._again, self.owed_since = False, None
            self.lock.release()
            try:
                if entries and self.failure is None:
                    if self._append is not None:
                        self._append(self._claim, entries)
                    if self._listener is not None:
                        self._listener(entries)
            except BaseException as error:
                self.abort(error)
            for action in afterwards:
                try:
                    action()
                except BaseException as error:
                    self.abort(error)
            self.lock.acquire()
            if jobs and self.failure is None:
                self.launch(jobs)
        self.committing = False
        idle = len(machine.jobs) == len(machine.waiting)
        if idle or machine.timers or machine.stops or machine.state is not RunState.RUNNING or self.failure:
            self.wake()
