"""Send each ready job to its executor, and run the sync ones on the run's own threads.

The thread that finishes a sync job commits it and takes the next, so a chain never changes threads.
More threads join only when ready jobs are kept waiting, and leave again when the jobs turn out quick.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from time import monotonic
from typing import TYPE_CHECKING

from dagy.engine.executor_choice import executor_of
from dagy.engine.machine.messages import Ended, Notice
from dagy.engine.machine.scopes import Job
from dagy.engine.runtime.attempt_effects import AttemptHost
from dagy.engine.runtime.attempts import Attempts
from dagy.engine.runtime.ledger import unlocked
from dagy.engine.runtime.options import Options
from dagy.engine.runtime.remote import Remote
from dagy.engine.runtime.threads import Threads
from dagy.executors.protocol import Executor
from dagy.executors.work import perform

if TYPE_CHECKING:
    from dagy.engine.runtime.on_loop import OnLoop

GROUP_SECONDS = 0.001  # how much finished work may wait to share a commit
_SLOW_SECONDS = 0.0003  # a job that takes this long is worth another thread
_QUICK_STREAK = 8


class Dispatcher:
    """It is called with the ledger's lock held."""

    to_bodies: Callable[[Job | Notice], None]

    def __init__(
        self,
        attempts: Attempts,
        options: Options,
        default_executor: str,
        open_executor: Callable[[str], Executor],
    ) -> None:
        self.attempts = attempts
        self._ledger = attempts.ledger
        self._default_executor, self._is_local = default_executor, default_executor == "local"
        self._open_executor = open_executor
        self._options = options
        self._remotes: dict[str, Remote] = {}
        self._bound_for: dict[Job, Remote] = {}

        self._ready: deque[Job] = deque()
        self.threads = options.threads or Threads()
        self._at_work = 0  # how many of them
        self._committers: set[int] = set()  # the threads that take the next job after their own commit
        self._taken_at = 0.0
        self._slow = False
        self.watched = False  # the supervisor is looking every millisecond, and needs no waking

    @cached_property
    def on_loop(self) -> OnLoop:
        from dagy.engine.runtime.on_loop import OnLoop

        return OnLoop(self.attempts, self._options, self.threads.context)

    def launch(self, jobs: Sequence[Job | Notice], keep: str | None = None) -> Job | None:
        """Gives back the job at the path `keep`, if it would have gone to a thread and one may be spared."""
        on_loop, kept = [], None
        for job in jobs:
            if not isinstance(job, Job):
                self.to_bodies(job)
                continue
            node = job.node
            if node.is_plain and self._is_local and keep is None:
                self._ready.append(job)
                continue
            if node.body is not None:
                self.attempts.effects.limits.admit(job)
                continue
            if node.limit is not None and not self.attempts.slots.take(job):
                continue
            if node.on_body_loop:
                self.to_bodies(job)
            elif (name := executor_of(job, self._default_executor)) != "local":
                self._remote(name).launch(job)
            elif node.work is not None and node.work.is_async:
                on_loop.append(job)
            elif job.path == keep and len(self.attempts.active) < self.threads.limit:
                kept = job
            else:
                self._ready.append(job)
        if on_loop:
            self.on_loop.launch(on_loop)
        if threading.get_ident() not in self._committers:
            self._see_to_ready()
        return kept

    def run_here(self, job: Job) -> None:
        """For a thread that would otherwise wait for the job."""
        lock = self._ledger.lock
        lock.release()
        try:
            ended = self.carry_out(job)
        finally:
            lock.acquire()
        if ended is not None:
            self.attempts.record(ended)
            self._ledger.move_on()

    def reuse_or_launch(self, job: Job) -> None:
        """A job that is reused has ended when this returns."""
        with unlocked(self._ledger):
            ended = self.attempts.find_reused(job, executor_of(job, self._default_executor) != "local")
        if ended is None:
            self.launch([job])
        else:
            self.attempts.record(ended)
            self._ledger.move_on()

    def _remote(self, name: str) -> Remote:
        if name not in self._remotes:
            connect, to_thread = partial(self._open_executor, name), partial(self._prepare_for, name)
            self._remotes[name] = Remote(self.attempts, connect, to_thread)
        return self._remotes[name]

    def _prepare_for(self, name: str, jobs: list[Job]) -> None:
        self._bound_for.update(dict.fromkeys(jobs, self._remotes[name]))
        self._ready.extend(jobs)
        self._see_to_ready()

    def _see_to_ready(self) -> None:
        if not self._ready:
            return
        if not self._at_work:
            self._add_threads(1)
        elif not self.watched and threading.get_ident() not in self._committers:
            self.watched = True
            self._ledger.wake()

    def attend(self) -> None:
        """The supervisor's round: start the jobs that got a slot, and add threads for those kept waiting."""
        if granted := self.attempts.slots.granted():
            self.launch(granted)
        for remote in self._remotes.values():
            remote.feed()  # a cluster may have grown
        if not self._ready or self.attempts.paused:
            return
        if self._slow or monotonic() - self._taken_at > _SLOW_SECONDS:
            self._add_threads(min(len(self._ready), max(self._at_work, 4)))

    @property
    def needs_watching(self) -> bool:
        return bool(self._ready) and not self.attempts.paused and self._at_work < self.threads.limit

    def _add_threads(self, count: int) -> None:
        self._taken_at = monotonic()
        for _ in range(min(count, self.threads.limit - self._at_work)):
            self._at_work += 1
            self.threads.start(self._thread)

    def _thread(self) -> None:
        with self._ledger.lock:
            try:
                self._work()
            except BaseException as error:
                self._ledger.abort(error)
            self._at_work -= 1
            if self._ready or self.attempts.paused:
                self._ledger.wake()

    def _work(self) -> None:
        attempts, ledger, ready, lock = self.attempts, self._ledger, self._ready, self._ledger.lock
        me, streak = threading.get_ident(), 0
        while ready and not attempts.paused and ledger.failure is None:
            job = ready.popleft()
            remote = self._bound_for.pop(job, None) if self._bound_for else None
            began = self._taken_at = monotonic()
            if ready and self._slow:
                self._add_threads(1)
            if (ready or ledger.uncommitted_since is not None) and not self.watched:
                self.watched = True
                ledger.wake()
            lock.release()
            try:
                result = self.carry_out(job) if remote is None else remote.carry_out(job)
            finally:
                lock.acquire()
            now = monotonic()
            if result is not None:
                attempts.record(result)
                if ledger.uncommitted_since is None:
                    ledger.uncommitted_since = began
            self._slow = now - began > _SLOW_SECONDS
            streak = 0 if self._slow else streak + 1
            leaving = streak > _QUICK_STREAK and self._at_work > 1
            since = ledger.uncommitted_since
            if since is not None and (leaving or not ready or now - since > GROUP_SECONDS):
                self._committers.add(me)
                ledger.move_on()
                self._committers.discard(me)
            if leaving and self._at_work > 1:
                return

    def carry_out(self, job: Job) -> Ended | None:
        """On this thread, without the lock. None if the attempt is no longer wanted."""
        attempts = self.attempts
        call = attempts.prepare(job)
        if isinstance(call, Ended):
            return call
        with self._ledger.lock:
            if not attempts.begin(job, call, None):
                return None
        host = AttemptHost(attempts.effects, job, call)
        new_context = self.threads.new_context
        return Ended(
            job, new_context().run(perform, call, host) if new_context else perform(call, host), call.key
        )
