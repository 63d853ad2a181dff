"""The life of one attempt, wherever it runs: prepared, begun, and recorded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import time
from typing import Any

from dagy.engine.machine.messages import Began, Ended
from dagy.engine.machine.scopes import Job
from dagy.engine.reuse.lookup import Found
from dagy.engine.reuse.preparing import Preparer
from dagy.engine.reuse.records import RecordWriter
from dagy.engine.reuse.steps import behind_steps
from dagy.engine.runtime.attempt_effects import AttemptHost, RunEffects
from dagy.errors import message_of
from dagy.executors.failures import failure_of
from dagy.executors.local import shared_loop, start_thread
from dagy.executors.protocol import Call, Done, ExecutorError, Failed, Waiting
from dagy.store.database import StoreError
from dagy.store.journal import Logged
from dagy.values.codec import NULL

Stop = Callable[[], None]


class Attempts:
    """All but `prepare`, `find_reused` and `host` is called with the ledger's lock held."""

    def __init__(self, effects: RunEffects, preparer: Preparer, skips_commit_actions: bool) -> None:
        self.effects = effects
        self.preparer = preparer
        self.ledger = effects.ledger
        self.slots = effects.slots
        self._handle = effects.ledger.machine.handle  # for an event that asks for no evaluation
        self.only_reuses = True  # until some job turns out to need an attempt
        self._codes = effects.reuse.codes.by_node
        self.active: dict[Job, Stop | None] = {}  # those under way, and how to stop each
        self.paused = False  # no further one begins
        self.chores = 0  # commit actions that are still running
        self._skips_commit_actions = skips_commit_actions
        self._records = RecordWriter()
        self._mask = effects.ledger.values.codec.masker.mask

    def prepare(self, job: Job, remote: bool = False) -> Call | Ended:
        """The call to make, or the end of a job that needs none."""
        effects = self.effects
        if not job.live:
            return Ended(job, Failed.stopped())
        try:
            call = self.preparer.prepare(job, remote)
            found = effects.reuse.find(job, call) if job.node.cache or effects.reuse.is_rerun else None
        except Exception as error:
            return Ended(job, failure_of(error))
        if type(found) is Found:
            return found.ending(job)
        self.only_reuses = False
        spends = job.node.spends or (effects.spenders and job.node.address in effects.spenders)
        if spends and effects.budget_spent():
            return Ended(job, Waiting("budget", None, NULL), call.key)
        if job.node.limited is not None:  # last, since a reused result takes no place
            try:
                effects.limits.take(job.node.limited, job.scope, job.path, job)
            except Exception as error:
                return Ended(job, failure_of(error))
        return call

    def find_reused(self, job: Job, remote: bool) -> Ended | None:
        """Only the part of `prepare` that looks for a result. It leaves any trouble for that to meet."""
        with suppress(Exception):
            if type(found := self.effects.reuse.find(job, self.preparer.prepare(job, remote))) is Found:
                return found.ending(job)
        return None

    def host(self, job: Job, call: Call) -> AttemptHost:
        return AttemptHost(self.effects, job, call)

    def begin(self, job: Job, call: Call, stop: Stop | None) -> bool:
        """False if the attempt is no longer wanted, or must wait for its turn under a shared limit."""
        if not job.live or self.paused or self.ledger.failure is not None:
            self.slots.free(job)
            if job.node.limited is not None:
                start_thread(partial(self.effects.limits.give_back_quietly, job))
            return False
        if job.node.limited is not None and not self.effects.limits.holds(job.path):
            self.effects.limits.wait(job.path)
            return False
        self._handle(Began(job, self.effects.input_record(call.inputs), call.key), time())
        self.active[job] = stop
        return True

    def record(self, ended: Ended) -> None:
        """Give the machine an outcome. The caller sees to the commit."""
        ledger, job, outcome = self.ledger, ended.job, ended.outcome
        self.active.pop(job, None)
        if job.node.limit is not None:
            self.slots.free_after_commit(job)
        if job.node.limited or job.node.limited_requests:
            self.effects.limits.give_back_after_commit(job)
        if self.effects.abandoned:
            return  # its outcome is that of being stopped: the next owner runs it again
        if type(outcome) is Failed:
            if self.paused and job.live:
                return  # The shutdown may be its cause, and the next owner runs it again.
            outcome = ended.outcome = outcome.masked(self._mask)
            if outcome.origin != "node" and job.live:
                self._stop_run(job, outcome)
                return
            if job.node.work is not None and job.node.work.stores_exception:
                self.effects.raised[job.path] = outcome.raised
                outcome.uses = self._uses_of_failure(ended, outcome)
        elif type(outcome) is Done and job.live:
            code, effects = self._codes.get(job.node), self.effects
            if (
                code is None
                or code.record
                or code.needs_loaded
                or outcome.uses
                or ended.reused
                or job.node.cache
                or effects.steps
            ):
                self._note_result(ended, outcome)
            else:
                ended.key = b""  # it rests on nothing but its key
            if outcome.commit_actions and not self._skips_commit_actions:
                self.chores += 1
                ledger.afterwards.append(
                    partial(start_thread, partial(self._act, job, outcome.commit_actions))
                )
        try:
            ledger.handle(ended)
        except Exception as error:
            ledger.abort(error)

    def _note_result(self, ended: Ended, done: Done) -> None:
        """Work out what it rests on, for the journal and the cache."""
        job, record, effects = ended.job, ended.record, self.effects
        if not ended.reused:
            code = effects.reuse.codes.of(job.node)
            record = code.record
            if done.uses or code.needs_loaded:
                record = effects.reuse.evidence.record(code, done.uses, job.inputs.values())
            if (
                effects.steps
                and (steps := effects.steps.pop(job.path, None))
                and job.path in effects.recalled
            ):
                record += behind_steps(steps, code)
            if job.node.cache:
                self.ledger.afterwards.append(
                    partial(effects.reuse.keep, code, ended.key, done.outputs, record)
                )
            ended.key = b""  # the journal has it from when it began
        if done.uses or ended.reused or effects.recalled:
            self.ledger.entries += effects.reuse.state.take_writes(job.path, job.attempt, record)
        done.uses = self._records.write(record) if record else b""

    def _uses_of_failure(self, ended: Ended, failure: Failed) -> bytes:
        """Its record stands alone, since the machine journals it only if no retry follows."""
        reuse, job, record = self.effects.reuse, ended.job, ended.record
        if failure.raised and not ended.reused:
            record = reuse.evidence.record(reuse.codes.of(job.node), failure.uses, job.inputs.values())
        return RecordWriter().write(record)

    def _stop_run(self, job: Job, failure: Failed) -> None:
        """After one more commit, which keeps the results that have arrived."""
        fix = f"Then `dagy resume {self.ledger.values.facts['id']}` continues the run."
        unusable = ExecutorError(f"Node '{job.path}' cannot run. {failure.message} {fix}")
        error = StoreError(failure.message) if failure.origin == "store" else unusable
        self.paused = True
        self.ledger.afterwards.append(partial(self.ledger.abort, error))
        self.ledger.request_commit()

    def _act(self, job: Job, actions: Sequence[Callable[[], Any]]) -> None:
        """Run what a node asked for once its result is safe. A failure here cannot undo the result."""
        troubles = []
        for action in actions if self.ledger.failure is None else ():
            try:
                if hasattr(result := action(), "__await__"):
                    import asyncio

                    asyncio.run_coroutine_threadsafe(result, shared_loop()).result()
            except BaseException as error:
                troubles.append(
                    f"An action after the commit failed: {type(error).__name__}: {message_of(error)}"
                )
        with self.ledger.lock:
            for text in map(self._mask, troubles):
                self.ledger.entries.append(Logged(job.path, job.attempt, time(), "error", text))
            self.chores -= 1
            self.ledger.wake()

    def close(self) -> None:
        self.paused = True
        self.slots.close(still_running=self.active)
