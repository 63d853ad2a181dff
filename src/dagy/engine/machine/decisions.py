"""Decide what a run does next: events go in; journal entries, jobs, timers and stops come out.

There is no clock, thread or randomness here, and nothing is written to the store's database. Values stay
encoded; where a condition or a loop must look inside one, the scope's codec reads it.

A node decides once, when all the nodes that it reads have settled. Work is kept on a stack and never
recurses over the graph. A resumed run starts from the top like a new one, and settles at once each node
whose result is in its history. Carrying out what comes out belongs to `driver.py`.

Every decision is made while its scope is *held* (`Scope.busy`), so an iteration keeps its loop's slot
from one node to the next, and gives it up only when all that is left in it is waiting.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from dagy.engine.history import NodeHistory
from dagy.engine.machine.containers import Container, open_container
from dagy.engine.machine.joins import skip_reason
from dagy.engine.machine.scopes import (
    BLOCKED,
    SKIPPED,
    Error,
    Job,
    Outputs,
    Scope,
    Surroundings,
    iterations_in,
)
from dagy.engine.plan.model import Plan, PlanNode
from dagy.executors.arguments import encoded
from dagy.executors.failures import failure_of
from dagy.executors.protocol import Done, Failed, Outcome, Waiting
from dagy.nodes.execution import NodeState
from dagy.store.database import StoreError
from dagy.store.journal import (
    Entry,
    NodeBegan,
    NodeCancelled,
    NodeCompleted,
    NodeFailed,
    NodeRetrying,
    NodeSkipped,
    NodeWaiting,
)
from dagy.store.runs import RunState

_LONGEST_BACKOFF_SECONDS = 300
_MOST_LOST_WORKERS = 5
_LONGEST_MESSAGE = 16_000


class Machine:
    def __init__(
        self,
        plan: Plan,
        params: dict[str, bytes],
        run: Surroundings,
        past: Mapping[str, NodeHistory],
        *,
        previewing: bool = False,
    ) -> None:
        self.now = 0.0  # set by the caller before each event
        self.root = Scope(plan.block, "", params, run)
        self.previewing = previewing
        self._past = past
        self._agenda: list[tuple[Callable[[Any], None], Any]] = []
        self._dropping = False
        self._cancelled = False
        self._lost: dict[str, int] = {}

        self.jobs: dict[str, Job] = {}  # all that are not settled, but loops and sub-flows
        self.waiting: dict[str, Job] = {}
        self.containers: dict[str, Container] = {}

        # For the driver to take. What is `ready` may start once the entries so far are committed.
        self.entries: list[Entry] = []
        self.ready: list[Job] = []
        self.timers: list[tuple[float, Job, int]] = []  # when, whose, and for which attempt
        self.stops: list[Job] = []

        self.state = RunState.RUNNING
        self.outputs: dict[str, bytes] = {}
        self.error: Error | None = None

    @cached_property
    def begun_iterations(self) -> dict[str, set[str]]:
        """The names of the iterations that earlier owners began, by their loop's path."""
        begun: dict[str, set[str]] = {}
        for path in self._past:
            for loop, name in iterations_in(path):
                begun.setdefault(loop, set()).add(name)
        return begun

    # Events.

    def start(self) -> None:
        self.open(self.root)
        self._drain()

    def began(self, job: Job, inputs: dict[str, Any]) -> None:
        job.attempt += 1
        job.running = True
        self.entries.append(NodeBegan(job.path, job.attempt, self.now, inputs))

    def finished(self, job: Job, outcome: Outcome, reused: bool = False) -> None:
        job.running = False
        if not job.live:
            return  # a thread can outlive its cancellation
        if type(outcome) is Done:
            self._agenda.append((self._release, job.scope))
            self.complete(job, outcome.outputs, reused)
        elif type(outcome) is Failed:
            self._attempt_failed(job, outcome)
        elif type(outcome) is Waiting:
            if outcome.kind in ("signal", "approval") and job.node.timeout is not None:
                outcome = replace(outcome, until=self.now + job.node.timeout)
            self._park(job, outcome, announce=True)
        self._drain()

    def answered(self, job: Job, value: bytes) -> None:
        assert job.wait is not None
        approved = job.wait.kind != "approval" or job.scope.run.codec.decode(value)["approved"]
        self._wake(job, Done({"output" if approved else "rejected": value}))

    def timer_fired(self, job: Job, attempt: int) -> None:
        if not job.live or job.attempt != attempt or job.running:
            return
        if job.node.body is not None:
            self.containers[job.path].timed_out = True
            self._drop(lambda scope: scope.container is not None and scope.container.job is job, stop=True)
            self._drain()
        elif job.wait is None:
            self.ready.append(job)
        elif job.path in self.waiting:
            timer = job.wait.kind == "timer"
            self._wake(
                job, Done({"output": job.wait.details}) if timer else Failed.timeout(job.node.timeout or 0)
            )

    def cancel(self) -> None:
        if self.state is RunState.RUNNING:
            self._cancelled = True
            self.drop(self.root, stop=True)
            self._drain()

    # Deciding and settling. What has no underscore is also used by containers.

    def _drain(self) -> None:
        agenda = self._agenda
        while agenda:
            action, subject = agenda.pop()
            action(subject)

    def later(self, action: Callable[[Any], None], subject: Any) -> None:
        """Do this once everything that is added to the agenda from now on is done."""
        self._agenda.append((action, subject))

    def open(self, scope: Scope) -> None:
        self._hold(scope)
        self._agenda.append((self._release, scope))
        if not scope.unsettled:
            self._agenda.append((self._close, scope))
        for node in reversed(scope.block.roots):
            self._agenda.append((self._decide, Job(node, scope, scope.prefix + node.name)))

    def _decide(self, job: Job) -> None:
        past = self._past.get(job.path) if self._past else None
        if past is not None and self._settle_as_before(job, past):
            return
        try:
            reason = skip_reason(job)
        except Exception as error:
            self.fail(job, failure_of(error))
            return
        if reason != "upstream_failed" and self._dropping and self.is_dropped(job.scope):
            self.cancel_job(job)
        elif reason is not None:
            if past is None or past.reason != reason:
                self.entries.append(NodeSkipped(job.path, job.attempt, self.now, reason))
            self._settle(job, BLOCKED if reason == "upstream_failed" else SKIPPED)
        elif job.node.body is not None:
            self._enter(job, past)
        else:
            self.jobs[job.path] = job
            job.scope.busy += 1
            if past is None:
                self.ready.append(job)
            else:
                self._carry_on(job, past)

    def _settle_as_before(self, job: Job, past: NodeHistory) -> bool:
        job.attempt = past.attempts
        if past.outputs is not None:
            self._settle(job, past.outputs, past.reused)
            return True
        if past.failed_for_good and past.error is not None:
            self._settle_failure(job, past.error)
            return True
        return False

    def _carry_on(self, job: Job, past: NodeHistory) -> None:
        """Pick up a job where an earlier owner left it."""
        job.failures = past.failures
        if past.wait is not None and past.wait.kind != "budget":
            job.key = past.key
            self._park(job, past.wait, announce=past.state is not NodeState.WAITING)
        elif past.due is not None:
            self.timers.append((past.due, job, job.attempt))
        else:
            self.ready.append(job)

    def _enter(self, job: Job, past: NodeHistory | None) -> None:
        started = past.started_at if past is not None and past.state is NodeState.RUNNING else None
        if started is None:
            job.attempt += 1
            self.entries.append(NodeBegan(job.path, job.attempt, self.now, None))
        try:
            container = self.containers[job.path] = open_container(self, job)
        except Exception as error:
            self.fail(job, failure_of(error))
            return
        if job.node.timeout is not None:
            self.timers.append(((started or self.now) + job.node.timeout, job, job.attempt))
        container.schedule()

    def complete(self, job: Job, outputs: Outputs, reused: bool) -> None:
        self.entries.append(NodeCompleted(job.path, job.attempt, self.now, outputs, job.key, reused, b""))
        self._settle(job, outputs, reused)

    def fail(self, job: Job, cause: Failed | Error) -> None:
        """Record a final failure: the job's own, or that of a node inside it."""
        error = self.describe(cause, job.path) if isinstance(cause, Failed) else cause
        timed_out = isinstance(cause, Failed) and cause.timed_out
        self.entries.append(NodeFailed(job.path, job.attempt, self.now, error, job.node.handled, timed_out))
        self._settle_failure(job, error)

    def cancel_job(self, job: Job) -> None:
        self.entries.append(NodeCancelled(job.path, job.attempt, self.now))
        self._settle(job, SKIPPED)

    def describe(self, failure: Failed, path: str) -> Error:
        if failure.type == StoreError.__name__ and not failure.retryable:  # ours, not a user's of that name
            raise StoreError(failure.message)  # no fault of the node's, so nothing may handle it
        mask = self.root.run.codec.masker.mask
        return {
            "type": failure.type,
            "message": mask(failure.message)[:_LONGEST_MESSAGE],
            "node": path,
            "traceback": mask(failure.traceback)[-4 * _LONGEST_MESSAGE :],
        }

    def _settle_failure(self, job: Job, error: Error) -> None:
        node, scope = job.node, job.scope
        if node.catches:
            self._settle(job, {"error": self.error_value(error)})
            return
        if scope.failure is None or node.index < scope.failure[0]:
            scope.failure = node.index, error
        self._settle(job, BLOCKED)
        if node.stops_up is not None:
            self.drop(scope.outer(node.stops_up), stop=True)

    def error_value(self, error: Error) -> bytes:
        return self.root.run.codec.encode({name: error[name] for name in ("type", "message", "node")})

    def _settle(self, job: Job, outputs: Outputs, reused: bool = False) -> None:
        node, scope = job.node, job.scope
        job.live = False
        (self.jobs if node.body is None else self.containers).pop(job.path, None)
        scope.results[node.index] = outputs
        if not reused and outputs is not SKIPPED:
            scope.fresh.add(node.index)
        waits_for, nodes = scope.waits_for, scope.block.nodes
        for index in reversed(node.dependants):
            waits_for[index] -= 1
            if not waits_for[index]:
                following: PlanNode = nodes[index]
                self._agenda.append((self._decide, Job(following, scope, scope.prefix + following.name)))
        scope.unsettled -= 1
        if not scope.unsettled:
            self._agenda.append((self._close, scope))

    def _close(self, scope: Scope) -> None:
        if scope.container is not None:
            scope.container.closed(scope)
            return
        if self._cancelled:
            self.state = RunState.CANCELLED
            return
        self.error = scope.failure[1] if scope.failure else None
        try:
            self.outputs = self.read_outputs(scope)
        except Exception as error:
            self.error = self.error or self.describe(failure_of(error), "outputs")
        self.state = RunState.FAILED if self.error else RunState.COMPLETED

    def read_outputs(self, scope: Scope) -> dict[str, bytes]:
        codec, secrets = scope.run.codec, scope.run.secrets
        outputs = scope.block.outputs.items()
        return {name: encoded(binding.read(scope) or b"", codec, secrets) for name, binding in outputs}

    # Retries and waits.

    def _attempt_failed(self, job: Job, failure: Failed) -> None:
        node = job.node
        dropped = self._dropping and self.is_dropped(job.scope)
        if failure.lost and not dropped and self._lost.get(job.path, 0) < _MOST_LOST_WORKERS:
            self._lost[job.path] = self._lost.get(job.path, 0) + 1
            self.ready.append(job)
        elif failure.retryable and job.failures < node.retries and not dropped:
            job.failures += 1
            due = self.now + max(self._backoff(job), failure.retry_after or 0)
            self.entries.append(
                NodeRetrying(job.path, job.attempt, self.now, self.describe(failure, job.path), due)
            )
            self.timers.append((due, job, job.attempt))
        else:
            self._agenda.append((self._release, job.scope))
            self.fail(job, failure)

    def _backoff(self, job: Job) -> float:
        """The delay doubles with each retry. Its jitter is a hash, so that equal nodes spread out."""
        first = job.node.retry_delay
        delay = min(first * 2.0 ** min(job.failures - 1, 30), max(first, _LONGEST_BACKOFF_SECONDS))
        seed = f"{job.scope.run.facts['id']}/{job.path}#{job.attempt}".encode(errors="replace")
        return delay * (1 + zlib.crc32(seed) / 2**34)

    def _park(self, job: Job, wait: Waiting, *, announce: bool) -> None:
        self._agenda.append((self._release, job.scope))
        if self._dropping and self.is_dropped(job.scope):
            self.cancel_job(job)
            return
        job.wait = wait
        self.waiting[job.path] = job
        if announce:
            detail = wait.kind, wait.until, wait.details, job.key
            self.entries.append(NodeWaiting(job.path, job.attempt, self.now, *detail))
        if wait.until is not None:
            self.timers.append((wait.until, job, job.attempt))

    def _wake(self, job: Job, outcome: Done | Failed) -> None:
        del self.waiting[job.path]
        self.readmit((job, outcome))
        self._drain()

    def readmit(self, woken: tuple[Job, Done | Failed]) -> None:
        """End a wait, as soon as each loop around it has a slot for it again."""
        job, outcome = woken
        if not job.live:
            return
        for scope in job.scope.lineage():
            if scope.busy:
                break
            if scope.container is not None and scope.container.is_full():
                scope.container.woken.append(woken)
                return
        job.wait = None
        self._hold(job.scope)
        if isinstance(outcome, Failed):
            self._attempt_failed(job, outcome)
        else:
            self._agenda.append((self._release, job.scope))
            self.complete(job, outcome.outputs, False)

    # Slots.

    def _hold(self, innermost: Scope) -> None:
        scope: Scope | None = innermost
        while scope is not None:
            scope.busy += 1
            if scope.busy > 1 or scope.container is None:
                return
            scope.container.holding += 1
            scope = scope.parent

    def _release(self, scope: Scope) -> None:
        scope.busy -= 1
        if not scope.busy and scope.container is not None:
            scope.container.holding -= 1
            self._agenda.append((self._release, scope.parent))
            scope.container.schedule()

    # Stopping part of a run, or all of it.

    def is_dropped(self, scope: Scope) -> bool:
        return self._dropping and any(outer.dropped for outer in scope.lineage())

    def drop(self, scope: Scope, *, stop: bool) -> None:
        """Start nothing more in a scope. With `stop`, what is running there is cancelled too."""
        if not scope.dropped:
            scope.dropped = True
            self._drop(lambda other: other is scope, stop)

    def drop_where(self, chosen: Callable[[Scope], bool]) -> None:
        self._drop(chosen, stop=False)

    def _drop(self, chosen: Callable[[Scope], bool], stop: bool) -> None:
        self._dropping = True
        for job in list(self.jobs.values()):
            scope = next(filter(chosen, job.scope.lineage()), None)
            if scope is not None:
                scope.dropped = True
                if stop or not job.running:
                    self._agenda.append((self._abandon, job))

    def _abandon(self, job: Job) -> None:
        if not job.live:
            return
        if job.running:
            self.stops.append(job)
        if job.wait is not None:
            self.waiting.pop(job.path, None)
            self._hold(job.scope)
        self._agenda.append((self._release, job.scope))
        self.cancel_job(job)
