"""The life of one attempt, wherever it runs: prepared, begun, and recorded."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import time
from typing import Any

from dagy.engine.machine.scopes import Job
from dagy.engine.reuse.keys import Preparer
from dagy.engine.runtime import slots
from dagy.engine.runtime.attempt_effects import RunEffects
from dagy.executors.failures import failure_of
from dagy.executors.local import shared_loop, start_thread
from dagy.executors.protocol import Call, Done, Failed, Outcome, Waiting
from dagy.store.journal import Logged, NodeQueued
from dagy.values.codec import NULL

Stop = Callable[[], None]


@dataclass(slots=True)
class Settled:
    """The outcome of a job that needed no attempt."""

    outcome: Outcome
    reused: bool = False


class Attempts:
    """All but `prepare` is called with the ledger's lock held."""

    def __init__(self, effects: RunEffects, preparer: Preparer) -> None:
        self.effects = effects
        self.preparer = preparer
        self.ledger = effects.ledger
        self.active: dict[Job, Stop | None] = {}  # those under way, and how to stop each
        self.paused = False  # no further one begins
        self.chores = 0  # commit actions that are still running
        self._machine = effects.ledger.machine
        self._granted: deque[Job] = deque()
        self._with_slot: set[Job] = set()
        self._limited = False

    def prepare(self, job: Job, remote: bool = False) -> Call | Settled:
        effects = self.effects
        if not job.live:
            return Settled(Failed.stopped())
        try:
            call = self.preparer.prepare(job, remote)
            outputs = effects.reuse.find(job) if job.node.cache or effects.reuse.has_earlier else None
        except Exception as error:
            job.attempt += 1
            return Settled(failure_of(error))
        if outputs is not None:
            return Settled(Done(dict(outputs)), reused=True)
        spends = job.node.spends or (effects.spenders and job.node.address in effects.spenders)
        if spends and effects.budget_spent():
            return Settled(Waiting("budget", None, NULL))
        return call

    def begin(self, job: Job, call: Call, stop: Stop | None) -> bool:
        """False if the attempt is no longer wanted."""
        if not job.live or self.paused or self.ledger.failure is not None:
            self._free_slot(job)
            return False
        self._machine.now = time()
        self._machine.began(job, self.effects.input_record(call.inputs))
        self.active[job] = stop
        return True

    def record(self, job: Job, outcome: Outcome, reused: bool, now: float) -> None:
        """Give the machine an outcome. The caller sees to the commit."""
        ledger, wanted = self.ledger, job.live
        self.active.pop(job, None)
        if ledger.failure is not None:
            self._free_slot(job)  # it has outlived its run, and no commit may follow
        elif self._limited and job in self._with_slot:
            # Kept until the commit, so that a crash repeats no more attempts than the limit.
            self._with_slot.discard(job)
            ledger.afterwards.append(partial(slots.release, _limit_of(job)))
        self._machine.now = now
        try:
            self._machine.finished(job, outcome, reused)
        except Exception as error:
            ledger.abort(error)
        if type(outcome) is Done and wanted:
            if self.effects.steps:
                self.effects.steps.pop(job.path, None)
            if job.node.cache and not reused:
                ledger.afterwards.append(partial(self.effects.reuse.keep, job, outcome.outputs))
            if outcome.commit_actions:
                self.chores += 1
                ledger.afterwards.append(
                    partial(start_thread, partial(self._act, job, outcome.commit_actions))
                )

    def _act(self, job: Job, actions: Sequence[Callable[[], Any]]) -> None:
        """Run what a node asked for once its result is safe. A failure here cannot undo the result."""
        troubles = []
        for action in actions if self.ledger.failure is None else ():
            try:
                if hasattr(result := action(), "__await__"):
                    import asyncio

                    asyncio.run_coroutine_threadsafe(result, shared_loop()).result()
            except BaseException as error:
                troubles.append(f"An action after the commit failed: {type(error).__name__}: {error}")
        with self.ledger.lock:
            for text in map(self.effects.run.codec.masker.mask, troubles):
                self._machine.entries.append(Logged(job.path, job.attempt, time(), "error", text))
            self.chores -= 1
            self.ledger.wake()

    def has_slot(self, job: Job) -> bool:
        """Take a slot under the job's concurrency limit, or else queue for one: see `granted`."""
        if job not in self._with_slot:
            self._limited = True
            if not slots.acquire(_limit_of(job), self._grant, job):
                self._machine.entries.append(NodeQueued(job.path, job.attempt, time()))
                return False
            self._with_slot.add(job)
        return True

    def _grant(self, job: Job) -> None:
        self._granted.append(job)
        self.ledger.wake()

    def granted(self) -> list[Job]:
        """The queued jobs that have been given a slot since the last call."""
        jobs = [self._granted.popleft() for _ in range(len(self._granted))]
        self._with_slot.update(jobs)
        return jobs

    def _free_slot(self, job: Job) -> None:
        if job in self._with_slot:
            self._with_slot.discard(job)
            slots.release(_limit_of(job))

    def close(self) -> None:
        """Give back every slot, but those of threads that are still running."""
        self.paused = True
        if self._limited:
            slots.withdraw(self._grant)
            self.granted()
            for job in self._with_slot - self.active.keys():
                self._free_slot(job)


def _limit_of(job: Job) -> slots.Limit:
    assert job.node.limit is not None
    return job.node.limit
