"""What ends a run's waits: its timers, and the answers and messages that are sent to it."""

from __future__ import annotations

import heapq
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import count

from dagy.engine.answers import MESSAGES, NO_WAIT, check_answer
from dagy.engine.history import History
from dagy.engine.machine.messages import Answered, Timer, TimerFired
from dagy.engine.machine.scopes import Job
from dagy.engine.paths import address_of
from dagy.engine.runtime.ledger import Ledger, unlocked
from dagy.engine.runtime.options import Options
from dagy.store.runs import RunRow
from dagy.store.tables.run_table import RunTable
from dagy.values.codec import pack

steady: Callable[[], float] = (
    partial(time.clock_gettime, time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic
)
"""A clock that is never set, and where there is one, that also runs while the machine sleeps."""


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
        self._messages: dict[bytes, deque[tuple[bytes, bytes]]] = {}  # unread, by encoded topic
        self.known_answers: set[tuple[str, int]] = set()

    def end_those_due(self) -> None:
        if self._answers or self._options.signals:
            self._deliver_answers()
        for job, unread in self._readers():
            label, value = unread.popleft()
            self._ledger.handle(Answered(job, {"output": value, "message": label}))
        if self._ledger.timers or self._timers:
            self._fire_timers()

    def read_answers(self) -> None:
        with unlocked(self._ledger):
            answers = self._runs.answers(self._run)
        for wait, value in sorted(answers.items()):
            if value is None or wait in self.known_answers:
                continue
            self.known_answers.add(wait)
            if wait[0].startswith(MESSAGES):
                if (label := pack(list(wait))) not in self._messages_read:
                    topic = self._ledger.values.codec.encode(wait[0].removeprefix(MESSAGES))
                    self._messages.setdefault(topic, deque()).append((label, value))
            elif (past := self._history.nodes.get(wait[0])) is None or past.outputs is None:
                self._answers[wait] = value

    @cached_property
    def _messages_read(self) -> set[bytes | None]:
        """A wait's result names the message that it took, so the two are committed as one."""
        return {
            past.outputs.get("message")
            for past in self._history.nodes.values()
            if past.outputs and not past.reused
        }

    def _readers(self) -> Iterator[tuple[Job, deque[tuple[bytes, bytes]]]]:
        for job in list(self._waiting.values()) if any(self._messages.values()) else ():
            if (
                job.live
                and job.wait
                and job.wait.kind == "message"
                and (unread := self._messages.get(job.wait.details))
            ):
                yield job, unread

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
        if (
            any(path in self._waiting for path, _ in self._answers)
            or any(self._scripted())
            or any(self._readers())
        ):
            return True
        horizon = steady() + self._options.longest_sleep
        due_soon = (timer.job for due, _, timer in self._timers if timer.job.live and due <= horizon)
        return any(job.wait and (job.wait.kind == "timer" or job.node.timeout == NO_WAIT) for job in due_soon)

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
        self._ledger.handle(Answered(job, {"output" if approved else "rejected": value}))

    def _fire_timers(self) -> None:
        ledger, now, wall_clock = self._ledger, steady(), time.time()
        for timer in ledger.timers:
            skipped = (
                self._options.skip_sleeps
                and timer.job.node.body is None
                and not (timer.job.wait and timer.job.wait.has_deadline)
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
