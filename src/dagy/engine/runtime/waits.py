"""What ends a run's waits: its timers, and the answers that are sent to it."""

from __future__ import annotations

import heapq
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

from dagy.engine.answers import check_answer
from dagy.engine.history import History
from dagy.engine.machine.messages import Answered, Timer, TimerFired
from dagy.engine.machine.scopes import Job
from dagy.engine.paths import address_of
from dagy.engine.runtime.ledger import Ledger
from dagy.engine.runtime.options import Options
from dagy.store.run_table import RunTable
from dagy.store.runs import RunRow

steady: Callable[[], float] = (
    partial(time.clock_gettime, time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic
)
"""A clock that is never set, and where there is one, that also runs while the machine sleeps."""


@contextmanager
def unlocked(ledger: Ledger) -> Iterator[None]:
    ledger.lock.release()
    try:
        yield
    finally:
        ledger.lock.acquire()


class Waits:
    """Only the supervisor uses it, with the ledger's lock held."""

    def __init__(
        self, ledger: Ledger, runs: RunTable, run: RunRow, history: History, options: Options
    ) -> None:
        self._ledger, self._waiting = ledger, ledger.machine.waiting
        self._runs, self._run, self._history, self._options = runs, run, history, options
        self._timers: list[tuple[float, int, Timer]] = []  # a heap, by the steady clock
        self._order = count()
        self._answers: dict[tuple[str, int], bytes] = {}  # sent, and not yet delivered
        self.known_answers: set[tuple[str, int]] = set()

    def end_those_due(self) -> None:
        if self._answers or self._options.signals:
            self._deliver_answers()
        if self._ledger.timers or self._timers:
            self._fire_timers()

    def read_answers(self) -> None:
        with unlocked(self._ledger):
            answers = self._runs.answers(self._run)
        for wait, value in answers.items():
            if value is not None and wait not in self.known_answers:
                self.known_answers.add(wait)
                past = self._history.nodes.get(wait[0])
                if past is None or past.outputs is None:
                    self._answers[wait] = value

    @property
    def next_timer(self) -> float:
        """By the steady clock."""
        return self._timers[0][0] if self._timers else float("inf")

    @property
    def wake_at(self) -> float | None:
        """When a run that is let go has something to do again, by the wall clock."""
        return min((timer.due for _, _, timer in self._timers if timer.job.live), default=None)

    def will_end_soon(self) -> bool:
        """Whether some wait is worth staying for."""
        if any(path in self._waiting for path, _ in self._answers) or any(self._scripted()):
            return True
        horizon = steady() + self._options.longest_sleep
        due_soon = (timer.job for due, _, timer in self._timers if timer.job.live and due <= horizon)
        return any(job.wait and job.wait.kind == "timer" for job in due_soon)

    def _scripted(self) -> Iterator[tuple[Job, str]]:
        """The waits that a test has an answer for, each with the name that it gave."""
        signals = self._options.signals
        for path, job in list(self._waiting.items()) if signals else ():
            if _takes_answer(job) and (name := path if path in signals else address_of(path)) in signals:
                yield job, name

    def _deliver_answers(self) -> None:
        for path, attempt in list(self._answers):
            job = self._waiting.get(path)
            if job is not None and job.attempt == attempt:
                self._answer(job, self._answers.pop((path, attempt)))
        for job, name in self._scripted():
            if job.wait is not None:
                check_answer(job.wait.kind, job.path, self._options.signals[name])
                self._answer(job, self._ledger.values.codec.encode(self._options.signals[name]))

    def _answer(self, job: Job, value: bytes) -> None:
        approved = True
        if job.wait is not None and job.wait.kind == "approval":
            with unlocked(self._ledger):
                approved = self._ledger.values.codec.decode(value)["approved"]
        self._ledger.handle(Answered(job, "output" if approved else "rejected", value))

    def _fire_timers(self) -> None:
        ledger, now, wall_clock = self._ledger, steady(), time.time()
        for timer in ledger.timers:
            skipped = (
                self._options.skip_sleeps and timer.job.node.body is None and not _takes_answer(timer.job)
            )
            heapq.heappush(
                self._timers, (now if skipped else now + timer.due - wall_clock, next(self._order), timer)
            )
        ledger.timers.clear()
        while self._timers and (self._timers[0][0] <= now or not self._timers[0][2].job.live):
            timer = heapq.heappop(self._timers)[2]
            if timer.job.live and _takes_answer(timer.job):
                with unlocked(ledger):
                    is_closed = self._runs.answer(self._run, timer.job.path, timer.attempt, None)
                if not is_closed:  # a signal may have beaten the deadline
                    self.read_answers()
                    self._deliver_answers()
            ledger.handle(TimerFired(timer))


def _takes_answer(job: Job) -> bool:
    return job.wait is not None and job.wait.takes_answer
