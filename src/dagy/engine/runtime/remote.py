"""Feed one executor outside this process with as many of a run's attempts as keep it busy."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from time import time

from dagy.engine.machine.scopes import Job
from dagy.engine.runtime.attempt_effects import AttemptHost
from dagy.engine.runtime.attempts import Attempts, Settled
from dagy.executors.local import start_thread
from dagy.executors.protocol import Executor, ExecutorError, Failed, Outcome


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

    def carry_out(self, job: Job) -> Settled | None:
        """None if the outcome will come later, or never."""
        attempts, ledger = self._attempts, self._ledger
        call = attempts.prepare(job, remote=True)
        if not isinstance(call, Settled):
            try:
                self._executor = self._executor or self._connect()
            except ExecutorError as error:
                with ledger.lock:
                    self._stop_run(job, str(error))
        with ledger.lock:
            begun = not isinstance(call, Settled) and attempts.begin(job, call, _nothing)
            self._out -= not begun
            self.feed()
        if isinstance(call, Settled):
            return call
        if begun and self._executor is not None:
            stop = self._executor.submit(
                call, AttemptHost(attempts.effects, job, call), partial(self._returned, job)
            )
            with ledger.lock:
                if job in attempts.active and job.attempt == call.attempt:
                    attempts.active[job] = stop
                    if not job.live or ledger.failure is not None:
                        start_thread(stop)
        return None

    def _returned(self, job: Job, outcome: Outcome) -> None:
        with self._ledger.lock:
            self._out -= 1
            if type(outcome) is Failed and job.live and _is_executors(outcome):
                self._stop_run(job, outcome.message)
                return
            self._attempts.record(job, outcome, False, time())
            self._ledger.owe()
            self.feed()

    def _stop_run(self, job: Job, cause: str) -> None:
        """After one more commit, which keeps the results that have arrived."""
        attempts, ledger, run = self._attempts, self._ledger, self._attempts.effects.run
        fix = f"Then `dagy resume {run.facts['id']}` continues the run."
        error = ExecutorError(run.codec.masker.mask(f"Node '{job.path}' cannot run. {cause} {fix}"))
        attempts.active.pop(job, None)
        attempts.paused = True
        ledger.afterwards.append(partial(ledger.abort, error))
        ledger.owe()


def _is_executors(failure: Failed) -> bool:
    return failure.type == ExecutorError.__name__ and not failure.retryable  # a user's of that name would be


def _nothing() -> None:
    """Stands in for the executor's stop function until `submit` has returned it."""
