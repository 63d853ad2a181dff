"""Send each ready job to its place, and run the sync ones on the run's own threads.

The thread that finishes a sync node commits it and takes the next, so a chain never changes threads.
More threads join only when ready jobs are kept waiting, and leave again when the jobs turn out quick.
"""

from __future__ import annotations

import contextvars
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from time import time
from typing import TYPE_CHECKING

from dagy.engine.executor_choice import executor_of
from dagy.engine.machine.scopes import Job
from dagy.engine.runtime.attempt_effects import AttemptHost
from dagy.engine.runtime.attempts import Attempts, Settled
from dagy.engine.runtime.options import Options
from dagy.engine.runtime.remote import Remote
from dagy.errors import DagyError
from dagy.executors.local import start_thread
from dagy.executors.protocol import Executor
from dagy.executors.work import perform

if TYPE_CHECKING:
    from dagy.engine.runtime.on_loop import OnLoop

GROUP_SECONDS = 0.001  # how much finished work may wait to share a commit
_SLOW_SECONDS = 0.0003  # a job that takes this long is worth another thread
_INLINE_SECONDS = 0.1  # how long the supervisor may work at jobs before it looks for timers and cancels
_QUICK_STREAK = 8
_USUAL_THREADS = 64


class Dispatcher:
    """It is called with the ledger's lock held."""

    def __init__(
        self,
        attempts: Attempts,
        options: Options,
        default_executor: str,
        open_executor: Callable[[str], Executor],
    ) -> None:
        self._attempts = attempts
        self._ledger = attempts.ledger
        self._default_executor = default_executor
        self._open_executor = open_executor
        self._callers_loop = options.loop
        self._context = contextvars.copy_context()
        self._on_loop: OnLoop | None = None
        self._remotes: dict[str, Remote] = {}
        self._bound_for: dict[Job, Remote] = {}

        self._ready: deque[Job] = deque()
        self._most_threads = _threads_setting() if options.threads is None else options.threads
        self._threads = 0
        self._committers: set[int] = set()  # the threads that take the next job after their own commit
        self._taken_at = 0.0
        self._slow = False
        self.watched = False  # the supervisor is looking every millisecond, and needs no waking

    def launch(self, jobs: Sequence[Job]) -> None:
        on_loop = []
        for job in jobs:
            node = job.node
            if node.limit is not None and not self._attempts.has_slot(job):
                continue
            if (place := executor_of(job, self._default_executor)) != "local":
                self._remote(place).launch(job)
            elif node.work is not None and node.work.is_async:
                on_loop.append(job)
            else:
                self._ready.append(job)
        if on_loop:
            if self._on_loop is None:
                from dagy.engine.runtime.on_loop import OnLoop

                self._on_loop = OnLoop(self._attempts, self._callers_loop, self._context)
            self._on_loop.launch(on_loop)
        self._see_to_ready()

    def _remote(self, place: str) -> Remote:
        if place not in self._remotes:
            connect, to_thread = partial(self._open_executor, place), partial(self._prepare_for, place)
            self._remotes[place] = Remote(self._attempts, connect, to_thread)
        return self._remotes[place]

    def _prepare_for(self, place: str, jobs: list[Job]) -> None:
        self._bound_for.update(dict.fromkeys(jobs, self._remotes[place]))
        self._ready.extend(jobs)
        self._see_to_ready()

    def _see_to_ready(self) -> None:
        if not self._ready:
            return
        if not self._threads:
            self._add_threads(1)
        elif not self.watched and threading.get_ident() not in self._committers:
            self.watched = True
            self._ledger.wake()

    def attend(self) -> None:
        """The supervisor's round: start the jobs that got a slot, and add threads for those kept waiting."""
        if granted := self._attempts.granted():
            self.launch(granted)
        for remote in self._remotes.values():
            remote.feed()  # a cluster may have grown
        if not self._ready or self._attempts.paused:
            return
        if not self._most_threads:
            self._work()
        elif self._slow or time() - self._taken_at > _SLOW_SECONDS:
            self._add_threads(min(len(self._ready), max(self._threads, 4)))

    @property
    def needs_watching(self) -> bool:
        return bool(self._ready) and not self._attempts.paused and self._threads < max(self._most_threads, 1)

    def _add_threads(self, count: int) -> None:
        self._taken_at = time()
        for _ in range(min(count, self._most_threads - self._threads)):
            self._threads += 1
            start_thread(partial(self._context.copy().run, self._thread))

    def _thread(self) -> None:
        with self._ledger.lock:
            try:
                self._work()
            except BaseException as error:
                self._ledger.abort(error)
            self._threads -= 1
            if self._ready or self._attempts.paused:
                self._ledger.wake()

    def _work(self) -> None:
        attempts, ledger, ready, lock = self._attempts, self._ledger, self._ready, self._ledger.lock
        me, streak = threading.get_ident(), 0
        until = math.inf if self._most_threads else time() + _INLINE_SECONDS
        while ready and not attempts.paused and ledger.failure is None:
            job = ready.popleft()
            remote = self._bound_for.pop(job, None) if self._bound_for else None
            began = self._taken_at = time()
            if ready and self._slow:
                self._add_threads(1)
            if (ready or ledger.owed_since is not None) and not self.watched:
                self.watched = True
                ledger.wake()
            lock.release()
            try:
                result = self._carry_out(job) if remote is None else remote.carry_out(job)
            finally:
                lock.acquire()
            now = time()
            if result is not None:
                attempts.record(job, result.outcome, result.reused, now)
                if ledger.owed_since is None:
                    ledger.owed_since = began
            self._slow = now - began > _SLOW_SECONDS
            streak = 0 if self._slow else streak + 1
            leaving = streak > _QUICK_STREAK and self._threads > 1
            owed = ledger.owed_since
            if owed is not None and (leaving or not ready or now - owed > GROUP_SECONDS):
                self._committers.add(me)
                ledger.move_on()
                self._committers.discard(me)
            if (leaving and self._threads > 1) or now > until:
                return

    def _carry_out(self, job: Job) -> Settled | None:
        """Without the lock. None if the attempt is no longer wanted."""
        attempts = self._attempts
        call = attempts.prepare(job)
        if isinstance(call, Settled):
            return call
        with self._ledger.lock:
            if not attempts.begin(job, call, None):
                return None
        host = AttemptHost(attempts.effects, job, call)
        if not self._most_threads:  # on the calling thread, as if called directly
            return Settled(perform(call, host))
        # In a context of its own, so that what one task sets does not reach the next on this thread.
        return Settled(self._context.copy().run(perform, call, host))


def _threads_setting() -> int:
    text = os.environ.get("DAGY_THREADS", "")
    if text and not (text.isdecimal() and int(text) > 0):
        raise DagyError(f"DAGY_THREADS is '{text}'. Give a whole number, 1 or more.")
    return int(text or _USUAL_THREADS)
