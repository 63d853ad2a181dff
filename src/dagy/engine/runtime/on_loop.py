"""Run async attempts as tasks on an event loop: the caller's, or the one that blocking calls share."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context
from functools import partial
from time import monotonic
from typing import Any

from dagy.engine.machine.messages import Ended
from dagy.engine.machine.scopes import Job
from dagy.engine.runtime.attempt_effects import AttemptHost
from dagy.engine.runtime.attempts import Attempts
from dagy.engine.runtime.options import Options
from dagy.executors.local import enter_loop, shared_loop
from dagy.executors.protocol import Call, Failed, Outcome
from dagy.executors.work import aperform


class OnLoop:
    def __init__(
        self, attempts: Attempts, options: Options, context: Context, may_wait: bool = False
    ) -> None:
        """With `may_wait`, the loop is the run's own, and so may wait for the disk."""
        self._attempts, self._may_wait = attempts, may_wait
        self._is_closing = options.loop_is_closing
        self._ledger = attempts.ledger
        self._context = context.copy()
        self._loop = options.loop or self._context.run(shared_loop)
        self._is_shared = options.loop is None
        if self._is_shared:
            self._context.run(enter_loop)
        self._tasks: set[asyncio.Task[None]] = set()  # a loop keeps only weak references
        self._will_move_on = False

    def launch(self, jobs: list[Job]) -> None:
        if asyncio._get_running_loop() is self._loop:
            self._context.copy().run(self._start_tasks, jobs)
        else:
            self._loop.call_soon_threadsafe(self._start_tasks, jobs, context=self._context)

    async def run_for_another_loop(self, work: Callable[[], Awaitable[Any]]) -> Any:
        """Await a part of an attempt on this loop, in the caller's context."""

        async def here() -> Any:
            if self._is_shared:
                enter_loop()
            return await work()

        try:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(here(), self._loop))
        finally:
            if self._is_closing():
                self._attempts.paused = True

    def _start_tasks(self, jobs: list[Job]) -> None:
        for job in jobs:
            self._loop.create_task(self._carry_out(job))

    async def _carry_out(self, job: Job) -> None:
        attempts, ledger, task = self._attempts, self._ledger, asyncio.current_task()
        assert task is not None
        self._tasks.add(task)
        try:
            reads_store = job.node.cache or job.node.limited or attempts.effects.reuse.is_rerun
            if attempts.preparer.is_quick(job) and not reads_store:
                result = attempts.prepare(job)
            else:
                result = await asyncio.to_thread(attempts.prepare, job)
            if isinstance(result, Call):
                with ledger.lock:
                    if not attempts.begin(job, result, partial(self._cancel, task)):
                        return
                result = Ended(job, await self._perform(result, attempts.host(job, result), task), result.key)
            with ledger.lock:
                if self._is_closing():
                    attempts.paused = True
                attempts.record(result)
                ledger.uncommitted_since = ledger.uncommitted_since or monotonic()
            if not self._will_move_on:
                self._will_move_on = True
                self._loop.call_soon(self._move_on)  # after the other tasks that end in this turn
        except BaseException as error:
            if not self._is_closing():
                ledger.abort(error)
        finally:
            self._tasks.discard(task)

    async def _perform(self, call: Call, host: AttemptHost, task: asyncio.Task[Any]) -> Outcome:
        seconds = call.work.timeout
        if seconds is None:
            return await aperform(call, host)
        timer = self._loop.call_later(seconds, task.cancel)
        outcome = await aperform(call, host)
        timer.cancel()
        late = self._loop.time() >= timer.when() or task.cancelling()
        return Failed.timeout(seconds) if late else outcome

    def _move_on(self) -> None:
        self._will_move_on = False
        with self._ledger.lock:
            self._ledger.move_on(may_wait=self._may_wait)

    def _cancel(self, task: asyncio.Task[Any]) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(task.cancel)
