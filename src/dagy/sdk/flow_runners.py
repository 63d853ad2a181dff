"""The runners of a worker that lives in the program whose flows it runs."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from dagy.engine.plan.definitions import as_found_today
from dagy.engine.plan.model import Plan
from dagy.engine.runtime.options import Options
from dagy.runs.resuming import plan_to_continue
from dagy.runs.runner import Ending, Runner
from dagy.sdk.base_flow import BaseFlow
from dagy.sdk.loading import flow_today
from dagy.store.database import StoreError
from dagy.store.runs import DEFAULT_ORG, Claim, RunRow
from dagy.store.store import Store
from dagy.store.tables.queue import FlowName

if TYPE_CHECKING:
    import asyncio

_MOST_DEFINITIONS = 256
_log = logging.getLogger("dagy")


class FlowRunner(Runner):
    """Drives the runs of the flows that it is given, by their names."""

    def __init__(self, store: Store, flows: dict[str, BaseFlow], concurrency: int) -> None:
        super().__init__(store)
        self.by_name = flows
        self.flows: Collection[FlowName] | None = [(DEFAULT_ORG, name) for name in flows]
        self.canary: asyncio.Task[None] | None = None  # on the loop for async tasks, and cancelled with it
        self._concurrency = concurrency
        self._recorded: dict[str, str] = {}  # by digest, the definitions that today's code can carry on

    def flow_of(self, run: RunRow) -> BaseFlow | None:
        is_ours = run.org == DEFAULT_ORG and not (run.meta.needs_server or run.meta.workflow_checkpoints)
        return self.by_name.get(run.flow) if is_ours else None

    def has_code_of(self, run: RunRow) -> bool:
        """A run that this code does not fit is left for a worker that has older, or newer."""
        try:
            if (flow := self.flow_of(run)) is not None and run.definition not in self._recorded:
                self._plan(flow, run)
        except StoreError:
            raise
        except Exception as error:
            _log.warning("Run %s is left for another worker: %s", run.id, error)
            return False
        return flow is not None

    def is_full(self) -> bool:
        return len(self._controls) >= self._concurrency

    def take(self, run: RunRow, claim: Claim | None = None) -> bool:
        return not self.is_full() and super().take(run, claim)

    def tend(self) -> None:
        pass

    def plan_for(self, claim: Claim) -> Plan:
        flow = self.flow_of(claim.run)
        assert flow is not None
        return self._plan(flow, claim.run)

    def options_for(self, run: RunRow) -> Options:
        if self.canary is None:
            return Options()
        return Options(loop=self.canary.get_loop(), loop_is_closing=self.canary.cancelling)

    def _plan(self, flow: BaseFlow, run: RunRow) -> Plan:
        store, graph = self._store, flow.graph()
        text = self._recorded.get(run.definition) or store.codec().decode(store.runs.definition(run))
        if (plan := graph.plan()).definition.text != text or run.meta.budget:
            plan = plan_to_continue(store, run, graph.spec)
        if len(self._recorded) > _MOST_DEFINITIONS:
            self._recorded.clear()
        self._recorded[run.definition] = text
        return plan


class AdoptingRunner(FlowRunner):
    """Drives only the runs that it is told of, for a program that has no worker for them."""

    def __init__(self, store: Store, concurrency: int, on_idle: Callable[[], None]) -> None:
        super().__init__(store, {}, concurrency)
        self.adopted: dict[str, BaseFlow | None] = {}
        self._on_idle = on_idle
        self._checked = 0

    def adopt(self, run: RunRow, flow: BaseFlow | None) -> None:
        if run.id not in self.adopted:
            self.adopted[run.id] = flow
            self.flows = {*(self.flows or ()), (run.org, run.flow)}

    def start(self, on_done: Callable[[RunRow, Ending], None]) -> None:
        def done(run: RunRow, ending: Ending) -> None:
            if run.state.ended:
                self.adopted.pop(run.id, None)
            on_done(run, ending)

        super().start(done)

    def flow_of(self, run: RunRow) -> BaseFlow | None:
        if run.id in self.adopted and self.adopted[run.id] is None and not run.meta.needs_server:
            self.adopted[run.id] = flow_today(as_found_today(self._store, run))
        return self.adopted.get(run.id)

    def has_code_of(self, run: RunRow) -> bool:
        if not (has_code := super().has_code_of(run)):
            self.adopted.pop(run.id, None)
        return has_code

    def tend(self) -> None:
        """Forget, a few at a time, the runs that have ended elsewhere."""
        idle = [run_id for run_id in list(self.adopted) if run_id not in self._controls]
        self._checked = (self._checked + 2) % max(len(idle), 1)
        for run_id in (idle * 2)[self._checked : self._checked + 2]:
            if (run := self._store.runs.find(run_id)) and run.state.ended:
                self.adopted.pop(run_id, None)
        if not self.adopted:
            self._on_idle()
