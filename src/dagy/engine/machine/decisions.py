"""The machine's rules: when a node runs, settles, retries, waits or is dropped.

A node decides once, when all the nodes that it reads have settled. Work is kept on a stack, the agenda, and
never recurses over the graph. A resumed run starts from the top like a new one, and settles at once each node
whose result is in its history.

Every decision is made while its scope is *held* (`Scope.busy`), so an iteration keeps its loop's slot from
one node to the next, and gives it up only when all that is left in it is waiting.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

from dagy.engine.history import NodeHistory
from dagy.engine.machine.joins import Joined, join
from dagy.engine.machine.messages import Commands, Evaluation, Timer, evaluated
from dagy.engine.machine.scopes import BLOCKED, SKIPPED, Container, Job, Scope
from dagy.engine.paths import iterations_in
from dagy.engine.plan.bindings import Outputs
from dagy.engine.run_values import NeedsStore, RunValues
from dagy.executors.protocol import Done, Failed, Outcome, Waiting
from dagy.nodes.execution import NodeState
from dagy.store.journal import (
    Entry,
    Error,
    NodeBegan,
    NodeCancelled,
    NodeCompleted,
    NodeFailed,
    NodeRetrying,
    NodeSkipped,
    NodeWaiting,
)
from dagy.store.runs import RunState, run_error
from dagy.values.codec import pack

T = TypeVar("T")

_LONGEST_BACKOFF_SECONDS = 300
_MOST_LOST_WORKERS = 5
# A container opens no more scopes while the run has this many jobs out, which bounds its memory.
_MOST_JOBS = 2048
_FEWEST_SCOPES = 16  # so that one map cannot starve another


class Decisions:
    """What has no underscore is used by the machine's door and by containers."""

    def __init__(
        self,
        root: Scope,
        values: RunValues,
        past: Mapping[str, NodeHistory],
        open_container: Callable[[Decisions, Job], Container],
        is_rerun: bool,
        previewing: bool,
    ) -> None:
        self.root = root
        self.is_rerun = is_rerun
        self.previewing = previewing
        self._values = values
        self._past = past
        self._open_container = open_container
        self.is_dropping = False
        self._cancelled = False
        self._lost: dict[str, int] = {}

        self.now = 0.0
        self.commands = Commands()
        self.agenda: list[tuple[Callable[[Any], None], Any]] = []  # the last is done first

        self.jobs: dict[str, Job] = {}  # all that are not settled, but open containers
        self.waiting: dict[str, Job] = {}
        self.containers: dict[str, Container] = {}
        self.evaluations: dict[Evaluation, None] = {}
        self.bodies_at_work = 0

        self.state = RunState.RUNNING
        self.outputs: dict[str, bytes] = {}
        self.error: Error | None = None
        # The nodes whose own failure the run went on after.
        self.handled = {
            path for path, was in past.items() if was.handled and was.error and was.error["node"] == path
        }

    @property
    def at_work(self) -> int:
        return len(self.jobs) - len(self.waiting) + len(self.evaluations) + self.bodies_at_work

    def is_crowded(self, container: Container) -> bool:
        return container.holding >= _FEWEST_SCOPES and self.at_work >= _MOST_JOBS

    @cached_property
    def begun_iterations(self) -> dict[str, set[str]]:
        """The names of the iterations that earlier owners began, by their loop's path."""
        begun: dict[str, set[str]] = {}
        for path in self._past:
            for loop, name in iterations_in(path):
                begun.setdefault(loop, set()).add(name)
        return begun

    def is_recorded(self, path: str) -> bool:
        return path in self._past

    # Events.

    def began(self, job: Job, inputs: dict[str, Any], key: bytes) -> None:
        job.attempt += 1
        job.running = True
        self.commands.entries.append(NodeBegan(job.path, job.attempt, self.now, inputs, key))

    def ended(self, job: Job, outcome: Outcome, key: bytes, reused: bool) -> None:
        had_begun, job.running = job.running, False
        if not job.live:
            return  # a thread can outlive its cancellation
        job.key = key
        if type(outcome) is Done:
            if job.scope.container is None:
                job.scope.busy -= 1  # the run's own scope has no slot to give up
            else:
                self.agenda.append((self.release, job.scope))
            self.complete(job, outcome.outputs, reused, outcome.uses)
        elif type(outcome) is Failed:
            job.attempt += not (had_begun or reused)
            self._attempt_failed(job, outcome, reused)
        elif type(outcome) is Waiting:
            if outcome.has_deadline and job.node.timeout is not None:
                outcome = replace(outcome, until=self.now + job.node.timeout)
            self._park(job, outcome, announce=True)

    def answered(self, job: Job, outputs: dict[str, bytes]) -> None:
        if self.waiting.get(job.path) is job:
            self._wake(job, Done(outputs))

    def timer_fired(self, timer: Timer) -> None:
        job = timer.job
        if not job.live or job.attempt != timer.attempt or job.running:
            return
        if job.node.body is not None:
            container = self.containers[job.path]
            container.on_timer()
            self.drop_where(lambda scope: scope.container is container, stop=True)
        elif job.wait is None:
            self.commands.ready.append(job)
        elif job.path in self.waiting:
            slept = job.wait.kind == "timer"
            self._wake(
                job, Done({"output": job.wait.details}) if slept else Failed.timeout(job.node.timeout or 0)
            )

    def cancel(self) -> None:
        if self.state is RunState.RUNNING:
            self._cancelled = True
            self.drop(self.root)

    def time_out(self, seconds: float) -> None:
        if self.state is RunState.RUNNING and not self._cancelled:
            self.error = run_error("TimeoutError", f"The run did not finish within {seconds:g} s.")
            self.cancel()

    def admitted(self, job: Job) -> None:
        if job.live:
            del self.jobs[job.path]
            self.agenda.append((self.release, job.scope))
            self._enter(job, self._past.get(job.path))

    # Looking inside values.

    def evaluate(
        self,
        scope: Scope,
        work: Callable[[RunValues], T],
        then: Callable[[T | Failed], None],
        large: bool = False,
    ) -> None:
        """Go on with the work's result: at once if small values suffice, and otherwise in a later event."""
        try:
            if large:
                raise NeedsStore
            result = evaluated(work, self._values)
        except NeedsStore:
            self.hold(scope)
            evaluation = Evaluation(work, scope, then)
            self.evaluations[evaluation] = None
            self.commands.evaluations.append(evaluation)
        else:
            then(result)

    def evaluated(self, evaluation: Evaluation, result: Any) -> None:
        del self.evaluations[evaluation]
        self.agenda.append((self.release, evaluation.scope))
        evaluation.then(result)

    # Deciding and settling.

    def open(self, scope: Scope) -> None:
        self.hold(scope)
        self.agenda.append((self.release, scope))
        if not scope.unsettled:
            self.agenda.append((self._close, scope))
        for node in reversed(scope.block.roots):
            self.agenda.append((self._decide, Job(node, scope)))

    def _decide(self, job: Job) -> None:
        past = self._past.get(job.path) if self._past else None
        if past is not None and self._settle_as_before(job, past):
            return
        try:  # as `evaluate` does, but with no closure on the path of every node
            joined = join(job, self._values)
        except (NeedsStore, Exception):
            self.evaluate(job.scope, partial(join, job), partial(self._joined, job, past))
            return
        if type(joined) is tuple and past is None and job.node.body is None and not self.is_dropping:
            job.inputs, job.config, job.stale = joined  # the usual case of `_joined`
            self.jobs[job.path] = job
            job.scope.busy += 1
            self.commands.ready.append(job)
        else:
            self._joined(job, past, joined)

    def _joined(self, job: Job, past: NodeHistory | None, joined: Joined | str | Failed) -> None:
        if isinstance(joined, Failed):
            self.fail(job, joined)
        elif self.is_dropping and joined != "upstream_failed" and self.is_dropped(job.scope):
            self.cancel_job(job)
        elif isinstance(joined, str):
            if past is None or past.reason != joined:
                self.commands.entries.append(NodeSkipped(job.path, job.attempt, self.now, joined))
            self._settle(job, BLOCKED if joined == "upstream_failed" else SKIPPED)
        else:
            job.inputs, job.config, job.stale = joined
            if job.node.body is not None and (job.node.limited is None or self.previewing):
                self._enter(job, past)
                return
            self.jobs[job.path] = job
            job.scope.busy += 1
            if past is None:
                self.commands.ready.append(job)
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
        is_withdrawn = past.state is NodeState.CANCELLED and past.wait and past.wait.kind == "message"
        if past.wait is not None and past.wait.kind != "budget" and not is_withdrawn:
            job.key = past.key
            self._park(job, past.wait, announce=past.state is not NodeState.WAITING)
        elif past.due is None:
            self.commands.ready.append(job)
        else:
            self.commands.timers.append(Timer(past.due, job, job.attempt))

    def _enter(self, job: Job, past: NodeHistory | None) -> None:
        started = past.started_at if past is not None and past.state is NodeState.RUNNING else None
        if started is None:
            job.attempt += 1
            self._record(NodeBegan(job.path, job.attempt, self.now, None))
        if job.node.timeout is not None:
            self.commands.timers.append(Timer((started or self.now) + job.node.timeout, job, job.attempt))
        container = self.containers[job.path] = self._open_container(self, job)
        container.schedule()

    def _record(self, entry: Entry) -> None:
        if entry.path:  # a run's own body is no node
            self.commands.entries.append(entry)

    def complete(self, job: Job, outputs: Outputs, reused: bool, uses: bytes = b"") -> None:
        if job.path:
            self.commands.entries.append(
                NodeCompleted(job.path, job.attempt, self.now, outputs, job.key, reused, uses)
            )
        self._settle(job, outputs, reused)

    def fail(self, job: Job, cause: Failed | Error, reused: bool = False) -> None:
        """Record a final failure: the job's own, or that of a node inside it."""
        error = cause.at(job.path) if isinstance(cause, Failed) else cause
        timed_out = isinstance(cause, Failed) and cause.timed_out
        more = (
            (cause.raised, cause.uses, job.key * reused)
            if isinstance(cause, Failed) and (cause.raised or reused)
            else ()
        )
        self._record(NodeFailed(job.path, job.attempt, self.now, error, job.node.handled, timed_out, *more))
        if job.node.handled and error["node"] == job.path:
            self.handled.add(job.path)
        self._settle_failure(job, error)

    def cancel_job(self, job: Job) -> None:
        self._record(NodeCancelled(job.path, job.attempt, self.now))
        self._settle(job, SKIPPED)

    def _settle_failure(self, job: Job, error: Error) -> None:
        node, scope = job.node, job.scope
        if node.catches:
            self._settle(job, {"error": error_value(error)})
            return
        if scope.failure is None or node.index < scope.failure[0]:
            scope.failure = node.index, error
        self._settle(job, BLOCKED)
        if node.stops_up is not None:
            self.drop(scope.outer(node.stops_up))

    def _settle(self, job: Job, outputs: Outputs, reused: bool = False) -> None:
        node, scope = job.node, job.scope
        job.live = False
        if self.jobs.pop(job.path, None) is None:
            self.containers.pop(job.path, None)
        scope.results[node.index] = outputs
        if not reused and outputs is not SKIPPED:
            scope.fresh.add(node.index)
        waits_for, nodes = scope.waits_for, scope.block.nodes
        for index in reversed(node.dependants):
            waits_for[index] -= 1
            if not waits_for[index]:
                self.agenda.append((self._decide, Job(nodes[index], scope)))
        scope.unsettled -= 1
        if not scope.unsettled:
            self.agenda.append((self._close, scope))

    def _close(self, scope: Scope) -> None:
        if scope.container is not None:
            scope.container.closed(scope)
        elif self._cancelled:
            self.state = RunState.FAILED if self.error else RunState.CANCELLED
        else:
            self.evaluate(scope, partial(outputs_of, scope), self._end_run)

    def _end_run(self, outputs: dict[str, bytes] | Failed) -> None:
        self.error = self.root.failure[1] if self.root.failure else None
        if isinstance(outputs, Failed):
            self.error = self.error or outputs.at("outputs")
        else:
            self.outputs = outputs
        self.state = RunState.FAILED if self.error else RunState.COMPLETED

    # Retries and waits.

    def _attempt_failed(self, job: Job, failure: Failed, reused: bool = False) -> None:
        dropped = self.is_dropped(job.scope)
        if failure.lost and not dropped and self._lost.get(job.path, 0) < _MOST_LOST_WORKERS:
            self._lost[job.path] = self._lost.get(job.path, 0) + 1
            self.commands.ready.append(job)
        elif failure.retryable and job.failures < job.node.retries and not dropped:
            job.failures += 1
            due = self.now + max(self._backoff(job), failure.retry_after or 0)
            self.commands.entries.append(
                NodeRetrying(job.path, job.attempt, self.now, failure.at(job.path), due)
            )
            self.commands.timers.append(Timer(due, job, job.attempt))
        else:
            self.agenda.append((self.release, job.scope))
            self.fail(job, failure, reused)

    def _backoff(self, job: Job) -> float:
        """The delay doubles with each retry. Its jitter is a hash, so that equal nodes spread out."""
        first = job.node.retry_delay
        delay = min(first * 2.0 ** min(job.failures - 1, 30), max(first, _LONGEST_BACKOFF_SECONDS))
        seed = f"{self._values.facts['id']}/{job.path}#{job.attempt}".encode(errors="replace")
        return delay * (1 + zlib.crc32(seed) / 2**34)

    def _park(self, job: Job, wait: Waiting, *, announce: bool) -> None:
        self.agenda.append((self.release, job.scope))
        if self.is_dropped(job.scope):
            self.cancel_job(job)
            return
        job.wait = wait
        self.waiting[job.path] = job
        if announce:
            detail = wait.kind, wait.until, wait.details, job.key
            self.commands.entries.append(NodeWaiting(job.path, job.attempt, self.now, *detail))
        if wait.until is not None:
            self.commands.timers.append(Timer(wait.until, job, job.attempt))

    def _wake(self, job: Job, outcome: Done | Failed) -> None:
        del self.waiting[job.path]
        self.readmit((job, outcome))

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
        self.hold(job.scope)
        if isinstance(outcome, Failed):
            self._attempt_failed(job, outcome)
        else:
            self.agenda.append((self.release, job.scope))
            self.complete(job, outcome.outputs, False)

    # Slots.

    def hold(self, innermost: Scope) -> None:
        scope: Scope | None = innermost
        while scope is not None:
            scope.busy += 1
            if scope.busy > 1 or scope.container is None:
                return
            scope.container.holding += 1
            scope = scope.parent

    def release(self, scope: Scope) -> None:
        scope.busy -= 1
        if not scope.busy and scope.container is not None:
            scope.container.holding -= 1
            parent = scope.container.job.scope
            if parent.container is None:
                parent.busy -= 1
            else:
                self.agenda.append((self.release, parent))
            scope.container.schedule()

    # Stopping part of a run, or all of it.

    def is_dropped(self, scope: Scope) -> bool:
        return self.is_dropping and any(outer.dropped for outer in scope.exposed_to())

    def drop(self, scope: Scope, only: Job | None = None) -> None:
        """`only` is all that the scope holds, if that is known."""
        if not scope.dropped:
            scope.dropped = self.is_dropping = True
            if only is None:
                self.drop_where(lambda other: other is scope, stop=True)
            else:
                self.agenda.append((self._abandon, only))

    def drop_where(self, chosen: Callable[[Scope], bool], *, stop: bool) -> None:
        """Start nothing more in these scopes. With `stop`, what is running there is cancelled too."""
        self.is_dropping = True
        subjects: list[Job | Evaluation] = [*self.jobs.values(), *self.evaluations]
        for subject in subjects:
            scope = next(filter(chosen, subject.scope.exposed_to()), None)
            if scope is not None:
                scope.dropped = True
                if isinstance(subject, Job) and (stop or not subject.running):
                    self.agenda.append((self._abandon, subject))
        for container in self.containers.values():
            if (scope := next(filter(chosen, container.job.scope.exposed_to()), None)) is not None:
                scope.dropped = True
                container.on_drop()

    def _abandon(self, job: Job) -> None:
        if not job.live:
            return
        if job.running:
            self.commands.stops.append(job)
        if job.wait is not None:
            self.waiting.pop(job.path, None)
            self.hold(job.scope)
        self.agenda.append((self.release, job.scope))
        self.cancel_job(job)


def outputs_of(scope: Scope, values: RunValues) -> dict[str, bytes]:
    outputs = scope.block.outputs.items()
    return {name: values.encoded(binding.read(scope, values) or b"") for name, binding in outputs}


def error_value(error: Error) -> bytes:
    """What an error port gives. Its texts are masked and cut, so it needs neither a seal nor a blob."""
    return pack({name: error[name] for name in ("type", "message", "node")})
