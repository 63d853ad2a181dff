"""Feed one executor outside this process with as many of a run's attempts as keep it busy."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial

from dagy.engine.machine.messages import Ended
from dagy.engine.machine.scopes import Job
from dagy.engine.runtime.attempts import Attempts
from dagy.executors.failures import failure_of
from dagy.executors.local import start_thread
from dagy.executors.protocol import Executor, ExecutorError, Outcome


class Remote:
    """All but `carry_out` is called with the ledger's lock held."""

    def __init__(
        self, attempts: Attempts, connect: Callable[[], Executor], to_thread: Callable[[list[Job]], None]
    ) -> None:
        self._attempts = attempts
        self._ledger = attempts.ledger
        self._connect = connect
        self._to_thread = to_thread  # preparing a job may read files
        self._executor: Executor | None = None
        self._held_back: deque[Job] = deque()
        self._out = 0

    def launch(self, job: Job) -> None:
        self._held_back.append(job)
        self.feed()

    def feed(self) -> None:
        room = min((self._executor.capacity if self._executor else 1) - self._out, len(self._held_back))
        if room > 0:
            self._out += room
            self._to_thread([self._held_back.popleft() for _ in range(room)])

    def carry_out(self, job: Job) -> Ended | None:
        """None if the outcome will come later, or never."""
        attempts, ledger = self._attempts, self._ledger
        call = attempts.prepare(job, remote=True)
        if not isinstance(call, Ended):
            try:
                self._executor = self._executor or self._connect()
            except ExecutorError as error:
                call = Ended(job, failure_of(error))
        attend, stop = None, _nothing
        with ledger.lock:
            # While nothing else can need this thread, it saves two hand-offs by attending to the attempt.
            is_alone = ledger.machine.at_work == 1 and not ledger.machine.waiting
            attendance = getattr(self._executor, "attendance", None)
            if is_alone and attendance and not isinstance(call, Ended):
                attend, stop = attendance(call, attempts.host(job, call))
            begun = not isinstance(call, Ended) and attempts.begin(job, call, stop)
            self._out -= not begun
            self.feed()
        if isinstance(call, Ended):
            return call
        if begun and attend is not None:
            outcome = attend()
            with ledger.lock:
                self._out -= 1
                self.feed()
            return Ended(job, outcome, call.key)
        if begun and self._executor is not None:
            stop = self._executor.submit(
                call, attempts.host(job, call), partial(self._returned, job, call.key)
            )
            with ledger.lock:
                if job in attempts.active and job.attempt == call.attempt:
                    attempts.active[job] = stop
                    if not job.live or attempts.effects.abandoned or ledger.failure is not None:
                        start_thread(stop)
        return None

    def _returned(self, job: Job, key: bytes, outcome: Outcome) -> None:
        with self._ledger.lock:
            self._out -= 1
            self._attempts.record(Ended(job, outcome, key))
            self._ledger.move_on(may_wait=False)
            self.feed()


def _nothing() -> None:
    """Stands in for the executor's stop function until `submit` has returned it."""
