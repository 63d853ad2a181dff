"""A durable flow in progress. Its body runs elsewhere, and each call that it makes opens a scope of one node.

A drop does not simply end it. Its open calls are cancelled, then the body is interrupted, and the calls that
it makes while it cleans up are shielded from that drop.
"""

from __future__ import annotations

from collections import deque
from enum import Enum, auto

from dagy.engine.machine.decisions import Decisions
from dagy.engine.machine.messages import (
    Blocked,
    BodyEvent,
    Called,
    Notice,
    Returned,
    Timer,
    Unblocked,
    Withdrawn,
)
from dagy.engine.machine.scopes import SKIPPED, Container, Job, Scope
from dagy.engine.plan.model import MOST_BODIES, DurableBody
from dagy.executors.protocol import Done, Failed
from dagy.store.journal import BodyCalled, BodyMarked, BodyUnwound
from dagy.values.codec import has_blobs

_CLEAN_UP_SECONDS = 30
_LONGEST_NOTED_BYTES = 256


class _Stage(Enum):
    RUNNING = auto()
    STOPPING = auto()  # its calls are being cancelled
    CLEANING_UP = auto()


class Durable(Container):
    def __init__(self, decisions: Decisions, job: Job) -> None:
        super().__init__(job)
        self._decisions = decisions
        self._stage = _Stage.RUNNING
        self._open: dict[Scope, bool] = {}  # and whether the body is to hear how it ends
        self._latest: dict[str, Scope] = {}  # by path
        self._queued: dict[str, Called] = {}
        self._queue: deque[str] = deque()
        self._unnoted: Called | None = None  # an open call that was made with no other open
        self._told = 0
        self._is_blocked = True
        self._alarm = 0.0
        self._returned: Returned | None = None
        self._reused = decisions.is_rerun and job.stale is None
        self._tell(Notice(job, "run"))

    def handle(self, event: BodyEvent) -> None:
        decisions, job = self._decisions, self.job
        if self._returned is not None:
            return
        if type(event) is Blocked:
            if event.heard == self._told and self._stage is _Stage.RUNNING:
                self._block()
                if event.until is not None and abs(event.until - self._alarm) > 1:
                    self._alarm = event.until  # of no attempt, so it only tells when the run is due again
                    decisions.commands.timers.append(Timer(event.until, job, -1))
            return
        self._unblock()
        if type(event) is Called:
            self._call(event)
        elif type(event) is Withdrawn:
            self._withdraw(event.path)
        elif type(event) is Unblocked and event.mark:
            decisions.commands.entries.append(
                BodyMarked(job.path, job.attempt, decisions.now, event.mark, None)
            )
            self._tell(Notice(job, "mark", event.mark))
        elif type(event) is Returned:
            if event.uncaught or event.off_course:
                decisions.commands.entries.append(
                    BodyUnwound(job.path, job.attempt, decisions.now, event.uncaught, event.off_course)
                )
            self._returned = event
            self._block()

    def _tell(self, notice: Notice) -> None:
        if self._returned is None:
            self._told += 1
            self._unblock()
            self._decisions.commands.ready.append(notice)

    def _unblock(self) -> None:
        if self._is_blocked:
            self._is_blocked = False
            self._decisions.bodies_at_work += 1
            self._decisions.hold(self.job.scope)

    def _block(self) -> None:
        if not self._is_blocked:
            self._is_blocked = True
            self._decisions.bodies_at_work -= 1
            self._decisions.agenda.append((self._decisions.release, self.job.scope))
            self._decisions.agenda.append((Durable._advance, self))

    # Calls.

    def _call(self, call: Called) -> None:
        if self._stage is not _Stage.RUNNING and not call.is_clean_up:
            return  # made before the body heard of the interrupt, which answers it
        if call.block.nodes[0].traits.waits or (not self._queued and self._has_room(call)):
            self._start(call)
        else:
            self._queued[call.path] = call
            self._queue.append(call.path)

    def _has_room(self, call: Called) -> bool:
        if isinstance(call.block.nodes[0].body, DurableBody):
            return self.holding < MOST_BODIES
        return not self._decisions.is_crowded(self)

    def _start(self, call: Called) -> None:
        scope = self._latest[call.path] = Scope(call.block, call.path, call.variables, self)
        scope.shielded, scope.is_renewed = call.is_clean_up, scope.is_renewed or call.is_renewed
        self._open[scope] = True
        node = call.block.nodes[0]
        if len(self._open) > 1 and node.work is not None and not node.work.is_async:
            # Threads begin in any order, so the notes keep that of the calls.
            if self._unnoted is not None:
                self._note_arguments(self._unnoted)
            self._note_arguments(call)
            self._unnoted = None
        elif self._decisions.is_rerun or node.body is not None:
            self._note_arguments(call)
        elif len(self._open) == 1:
            self._unnoted = call
        self._decisions.open(scope)

    def _note_arguments(self, call: Called) -> None:
        decisions, job = self._decisions, self.job
        if not decisions.is_recorded(call.path):
            short = {
                name: value if len(value) <= _LONGEST_NOTED_BYTES and not has_blobs(value) else None
                for name, value in zip(call.ports, call.variables.values(), strict=True)
            }
            decisions.commands.entries.append(
                BodyCalled(job.path, job.attempt, decisions.now, call.path, short)
            )

    def _withdraw(self, path: str) -> None:
        self._queued.pop(path, None)
        if (scope := self._latest.get(path)) is not None:
            self._open[scope] = False
            self._decisions.drop(scope, only=self._decisions.jobs.get(path))

    def closed(self, scope: Scope) -> None:
        if self._latest.get(scope.prefix) is scope:
            del self._latest[scope.prefix]
        if self._unnoted is not None and self._unnoted.path == scope.prefix:
            self._unnoted = None
        self._reused = self._reused and not scope.fresh
        if self._open.pop(scope) and scope.results[0] is not SKIPPED:
            error = scope.failure[1] if scope.failure else None
            self._tell(Notice(self.job, "result", scope.prefix, scope.results[0], error))

    def schedule(self) -> None:
        if self._is_blocked or self._queue or self._stage is not _Stage.RUNNING:
            self._decisions.agenda.append((Durable._advance, self))

    def _advance(self) -> None:
        if not self.job.live:
            return
        while self._queue and self._queue[0] not in self._queued:
            self._queue.popleft()
        if self._queue and self._has_room(self._queued[self._queue[0]]):
            self.schedule()
            self._start(self._queued.pop(self._queue.popleft()))
        elif self._open:
            if self._is_blocked and not self.holding and self._returned is None:
                self._decisions.commands.ready.append(Notice(self.job, "rest"))
        elif self._returned is not None:
            self._finish(self._returned)
        elif self._stage is _Stage.STOPPING:
            self._stage = _Stage.CLEANING_UP
            self._tell(Notice(self.job, "interrupt"))
            self._decisions.commands.timers.append(
                Timer(self._decisions.now + _CLEAN_UP_SECONDS, self.job, self.job.attempt)
            )

    # Ending.

    def on_drop(self) -> None:
        if self._stage is _Stage.RUNNING:
            self._stage = _Stage.STOPPING
            self._queued.clear()
            if self._returned is None:
                self._unblock()
            self.schedule()

    def on_timer(self) -> None:
        if self._stage is _Stage.RUNNING:
            self.timed_out = True
            self.on_drop()
        else:  # it has had its time to clean up
            self._tell(Notice(self.job, "set aside"))
            self._queued.clear()
            self._returned = self._returned or Returned(self.job, Failed.stopped())
            self._block()

    def _finish(self, returned: Returned) -> None:
        decisions, job, outcome = self._decisions, self.job, returned.outcome
        if self.timed_out:
            decisions.fail(job, Failed.timeout(job.node.timeout or 0))
        elif self._stage is not _Stage.RUNNING:
            decisions.cancel_job(job)
        elif isinstance(outcome, Done):
            decisions.complete(job, outcome.outputs, self._reused)
        else:
            decisions.fail(job, outcome)
