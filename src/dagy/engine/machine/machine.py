"""Decide what a run does next: events go in by `handle`, and commands come out.

There is no clock, thread, randomness or store here. Values stay encoded. Where a condition or a loop must
look inside one, a small value is read on the spot, and anything that needs a blob or a secret comes out as an
`Evaluation`. Carrying commands out belongs to `engine/runtime/`.
"""

from __future__ import annotations

from collections.abc import Mapping

from dagy.engine.history import NodeHistory
from dagy.engine.machine.containers import open_container
from dagy.engine.machine.decisions import Decisions
from dagy.engine.machine.durable import Durable
from dagy.engine.machine.messages import (
    Admitted,
    Answered,
    Began,
    BodyEvent,
    Cancelled,
    Ended,
    Evaluated,
    Event,
    Started,
    TimedOut,
    TimerFired,
)
from dagy.engine.machine.scopes import Job, Scope
from dagy.engine.plan.model import Plan
from dagy.engine.run_values import RunValues
from dagy.store.journal import Error
from dagy.store.runs import RunState


class Machine:
    """Its members but `commands`, and the jobs that it hands out, are there to be read."""

    def __init__(
        self,
        plan: Plan,
        params: dict[str, bytes],
        values: RunValues,
        past: Mapping[str, NodeHistory],
        *,
        is_rerun: bool = False,
        previewing: bool = False,
    ) -> None:
        root = Scope(plan.block, "", params)
        self._decisions = Decisions(root, values.inline(), past, open_container, is_rerun, previewing)
        self.commands = self._decisions.commands
        self.jobs: Mapping[str, Job] = self._decisions.jobs
        self.waiting: Mapping[str, Job] = self._decisions.waiting

    def handle(self, event: Event, now: float) -> None:
        """What is to be done about it is added to `commands`."""
        decisions = self._decisions
        decisions.now = now
        if type(event) is Began:
            decisions.began(event.job, event.inputs, event.key)
            return
        if type(event) is Ended:
            decisions.ended(event.job, event.outcome, event.key, event.reused)
        elif isinstance(event, BodyEvent):
            if (
                isinstance(body := decisions.containers.get(event.job.path), Durable)
                and body.job is event.job
            ):
                body.handle(event)
        elif type(event) is TimerFired:
            decisions.timer_fired(event.timer)
        elif type(event) is Answered:
            decisions.answered(event.job, event.outputs)
        elif type(event) is Evaluated:
            decisions.evaluated(event.evaluation, event.result)
        elif type(event) is Started:
            decisions.open(decisions.root)
        elif type(event) is Cancelled:
            decisions.cancel()
        elif type(event) is Admitted:
            decisions.admitted(event.job)
        elif type(event) is TimedOut:
            decisions.time_out(event.seconds)
        agenda = decisions.agenda
        while agenda:
            action, subject = agenda.pop()
            action(subject)

    @property
    def at_work(self) -> int:
        """How many jobs and evaluations are out."""
        return self._decisions.at_work

    @property
    def is_idle(self) -> bool:
        """Whether all that is left to do is waiting."""
        return not self._decisions.at_work

    @property
    def has_busy_bodies(self) -> bool:
        return self._decisions.bodies_at_work > 0

    @property
    def state(self) -> RunState:
        return self._decisions.state

    @property
    def outputs(self) -> dict[str, bytes]:
        return self._decisions.outputs

    @property
    def handled_failures(self) -> int:
        return len(self._decisions.handled)

    @property
    def error(self) -> Error | None:
        return self._decisions.error
