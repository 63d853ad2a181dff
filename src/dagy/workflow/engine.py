"""Plan, execute and resume a workflow."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from dagy.sdk.flows import Flow
from dagy.spec.importing.modules import stop_if_importing
from dagy.store.store import StoreAddress, open_store
from dagy.workflow import checkpoints
from dagy.workflow.errors import CycleDetectedError, WorkflowEngineError, WorkflowValidationError
from dagy.workflow.execution import Execution
from dagy.workflow.flows import flow_of
from dagy.workflow.ordering import sorted_ids, stages
from dagy.workflow.types import (
    Executor,
    NodeState,
    NodeStatus,
    WorkflowDefinition,
    WorkflowNode,
    WorkflowState,
)

__all__ = [
    "CycleDetectedError",
    "WorkflowClient",
    "WorkflowEngine",
    "WorkflowEngineError",
    "WorkflowValidationError",
]


class WorkflowEngine:
    def __init__(
        self,
        workflow: WorkflowDefinition,
        executor: Executor | None = None,
        *,
        max_workers: int | None = None,
        store: StoreAddress = None,
    ) -> None:
        """`executor(node, inputs)` gives a node's result. `store` is opened only for checkpoints."""
        self._sorted = dict(workflow.nodes), sorted_ids(workflow.nodes)
        self.workflow = workflow
        self.executor = executor
        self.state: WorkflowState | None = None
        """That of the latest execution, from its start on, and so also after a failure."""
        self._workers = _checked_workers(max_workers, 1)
        self._store = store

    def topological_sort(self) -> list[str]:
        """Of the nodes that are ready, always the smallest id next."""
        nodes, order = self._sorted
        return list(order) if nodes == self.workflow.nodes else sorted_ids(self.workflow.nodes)

    def get_execution_plan(self) -> list[set[str]]:
        """Stages of nodes that could run together: each node in the earliest after its dependencies."""
        return stages(self.workflow.nodes, self.topological_sort())

    def is_node_ready(self, node_id: str, state: WorkflowState) -> bool:
        """Whether the node is pending, with every dependency completed."""
        node = self.workflow.get_node(node_id)
        return (
            node is not None
            and _status(state, node_id) == NodeStatus.PENDING
            and all(_status(state, needed) == NodeStatus.COMPLETED for needed in node.depends_on)
        )

    def get_runnable_nodes(self, state: WorkflowState) -> list[str]:
        return [node_id for node_id in self.workflow.nodes if self.is_node_ready(node_id, state)]

    def execute(
        self,
        initial_data: dict[str, Any] | None = None,
        checkpoint_interval: float | None = None,
        *,
        max_workers: int | None = None,
    ) -> WorkflowState:
        """Run every node. What the executor raises is raised here, and `state` shows how far it got."""
        nodes = self.workflow.nodes
        states = {node_id: NodeState(node_id) for node_id in nodes}
        state = WorkflowState(self.workflow.workflow_id, states, dict(initial_data or {}))
        to_run = {node_id: nodes[node_id] for node_id in self.topological_sort()}
        return self._run(to_run, state, checkpoint_interval, max_workers)

    def resume_from_checkpoint(
        self,
        state: WorkflowState,
        checkpoint_interval: float | None = None,
        *,
        max_workers: int | None = None,
    ) -> WorkflowState:
        """Run the nodes that have not completed, updating `state`. One that was checkpointed stays so."""
        to_run: dict[str, WorkflowNode] = {}
        for node_id in self.topological_sort():
            node = self.workflow.nodes[node_id]
            status = state.node_states.setdefault(node_id, NodeState(node_id)).status
            if status not in (NodeStatus.COMPLETED, NodeStatus.SKIPPED) and all(
                needed in to_run or _status(state, needed) == NodeStatus.COMPLETED
                for needed in node.depends_on
            ):
                to_run[node_id] = node
        if checkpoint_interval is None:
            checkpoint_interval = checkpoints.interval_of(state)
        return self._run(to_run, state, checkpoint_interval, max_workers)

    def load_checkpoint(self, run_id: str | None = None) -> WorkflowState | None:
        """The last checkpoint of that run, or else of this workflow's latest. None if it has none."""
        return checkpoints.load(open_store(self._store), self.workflow.workflow_id, run_id)

    def to_flow(self) -> Flow[..., Any]:
        """The workflow as a dagy flow, which takes `initial_data` and returns the shared data."""
        # A flow that is made at the top of a file can be found there again, to resume or rerun it.
        caller = sys._getframe(1)
        file = Path(caller.f_code.co_filename).absolute()
        findable = caller.f_locals is caller.f_globals and file.suffix == ".py" and file.is_file()
        return flow_of(self.workflow, self.topological_sort(), self.executor, file if findable else None)

    def _run(
        self,
        nodes: dict[str, WorkflowNode],
        state: WorkflowState,
        interval: float | None,
        max_workers: int | None,
    ) -> WorkflowState:
        stop_if_importing()
        workers = _checked_workers(max_workers, self._workers)
        if interval is not None and not (isinstance(interval, int | float) and interval >= 0):
            raise WorkflowValidationError(
                f"checkpoint_interval is {interval!r}. Give a number of seconds, or 0 for every node."
            )
        self.state = state
        if nodes:
            kept = (
                None
                if interval is None
                else checkpoints.Checkpoints(open_store(self._store), state, interval)
            )
            Execution(nodes, self.executor, state, kept).run(workers)
        return state


WorkflowClient = WorkflowEngine


def _status(state: WorkflowState, node_id: str) -> NodeStatus | None:
    node = state.get_node_state(node_id)
    return None if node is None else node.status


def _checked_workers(given: int | None, usual: int) -> int:
    if given is not None and not (isinstance(given, int) and given > 0):
        raise WorkflowValidationError(f"max_workers is {given!r}. Give a whole number, 1 or more.")
    return given or usual
