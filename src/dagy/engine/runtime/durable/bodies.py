"""The durable bodies of one run: start a pass for each, give it its notices, and set it aside."""

from __future__ import annotations

import threading
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, cast

from dagy.engine.machine.messages import Notice
from dagy.engine.machine.scopes import Job
from dagy.engine.plan.model import DurableBody
from dagy.engine.runtime.durable.body import Body, SharedByBodies
from dagy.engine.runtime.durable.passes import Pass
from dagy.engine.runtime.threads import Threads
from dagy.fingerprints.code import Fingerprints
from dagy.fingerprints.slices import roots_of

if TYPE_CHECKING:
    from dagy.engine.runtime.durable.async_passes import AsyncPass

_MOST_KEPT = 64  # passes. With more, one that has only waits left is dropped, and replayed when one ends
_MOST_WAITS_TO_REST = 16  # a body with more would be replayed too often
_UNWIND_SECONDS = 0.5


def _fingerprint(body: DurableBody) -> bytes:
    """Of the body's own code: the tasks and flows that it calls count by name."""
    prints = body.callees.get(Fingerprints)
    if prints is None or not prints.hold():
        prints = body.callees[Fingerprints] = Fingerprints(stand_in=_name_if_called)
    digest: bytes = prints.of(body.code, roots_of(body.work.folder)).digest
    return digest[:8]


def _name_if_called(value: Any) -> str | None:
    return getattr(value, "__name__", None) if hasattr(type(value), "_call_in") else None


class Bodies:
    """It is called with the ledger's lock held."""

    def __init__(self, shared: SharedByBodies, threads: Threads) -> None:
        self._shared, self._threads, self._ledger = shared, threads, shared.effects.ledger
        self._bodies: dict[Job, Body] = {}
        self.passes: dict[Job, Pass] = {}
        self._running: set[Pass] = set()  # with those that are unwinding
        self._unwound = threading.Condition(self._ledger.lock)

    def take(self, notice: Notice | Job) -> None:
        if isinstance(notice, Job):  # a coroutine for its caller's loop
            assert notice.scope.container is not None and self._shared.dispatcher is not None
            if (caller := self.passes.get(notice.scope.container.job)) is not None:
                cast("AsyncPass", caller).launch_on_loop(
                    notice, self._shared.dispatcher.attempts, self._threads.context
                )
            return
        job = notice.job
        if notice.kind == "run":
            self._bodies[job] = Body(job, self._shared)
        if (body := self._bodies.get(job)) is None:
            return
        current = self.passes.get(job)
        if notice.kind == "rest":
            is_restful = body.is_blocked and len(body.open) <= _MOST_WAITS_TO_REST
            if current and is_restful and not current.has_timers and len(self.passes) > _MOST_KEPT:
                self._set_aside(job)
            return
        body.hear(notice)
        if notice.kind == "set aside":
            self._set_aside(job)
        elif current is None or (notice.kind == "interrupt" and current.is_in_task):
            self._set_aside(job)  # a thread cannot be stopped, so its body cleans up in a replay
            self._start(body)
        else:
            current.hear()

    def _start(self, body: Body) -> None:
        planned = body.job.node.body
        assert isinstance(planned, DurableBody)
        kind = Pass
        if planned.work.is_async:
            from dagy.engine.runtime.durable.async_passes import AsyncPass

            kind = AsyncPass
        started = self.passes[body.job] = kind(body)
        self._running.add(started)
        self._threads.start(partial(self._run, started, planned))

    def _run(self, started: Pass, planned: DurableBody) -> None:
        try:
            started.run(_fingerprint(planned))
        except BaseException as error:
            self._ledger.abort(error)
        with self._ledger.lock:
            if self.passes.get(job := started.body.job) is started:
                del self.passes[job], self._bodies[job]
            self._running.discard(started)
            self._unwound.notify_all()

    def _set_aside(self, job: Job) -> None:
        if (dropped := self.passes.pop(job, None)) is not None:
            dropped.is_set_aside = True
            dropped.hear()

    def close(self) -> None:
        """Give the passes a moment to unwind, so that their `with` blocks end before the process may."""
        for job in list(self.passes):
            self._set_aside(job)
        self._bodies.clear()
        deadline = monotonic() + _UNWIND_SECONDS
        while any(not each.is_in_task for each in self._running) and (left := deadline - monotonic()) > 0:
            self._unwound.wait(left)
