"""Run a workflow's nodes on dagy's engine, and keep its `WorkflowState` up to date.

The engine decides what runs when. Values go round it, through the state, which passes them by reference.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from dagy.engine.plan.definitions import Definition
from dagy.engine.plan.model import Block, Plan, PlanNode
from dagy.errors import DagyError
from dagy.executors.context import current_attempt
from dagy.executors.protocol import Work
from dagy.runs.drafts import new_run, store_run
from dagy.spec.model import FlowSpec
from dagy.store.runs import RunRow, RunState
from dagy.store.store import MEMORY, open_store
from dagy.workflow.checkpoints import Checkpoints
from dagy.workflow.driving import drive_with, without_journal
from dagy.workflow.errors import WorkflowEngineError
from dagy.workflow.naming import flow_ids
from dagy.workflow.sharing import inputs_of, writes_of
from dagy.workflow.types import Executor, NodeState, NodeStatus, WorkflowNode, WorkflowState

_UNRECORDED = Definition.of(FlowSpec("workflow"))  # stands in for a graph that nobody will read back


class Execution:
    """One `execute` or `resume_from_checkpoint`. `nodes` are those that it is to run, in sort order."""

    def __init__(
        self,
        nodes: Mapping[str, WorkflowNode],
        executor: Executor | None,
        state: WorkflowState,
        checkpoints: Checkpoints | None,
    ) -> None:
        self._nodes, self._executor, self._state, self._checkpoints = nodes, executor, state, checkpoints
        self._paths = flow_ids(nodes)
        self._ids = {path: node_id for node_id, path in self._paths.items()}
        self._lock = threading.Lock()  # over the state and all below
        self._idle = threading.Condition(self._lock)
        self._running = 0
        self._unfinished = len(nodes)
        self._error: BaseException | None = None  # the first that an executor raised

    def run(self, workers: int) -> None:
        """With one worker, the nodes run in their order on the calling thread."""
        paths, serial = self._paths, workers == 1
        after = {
            paths[node_id]: [paths[needed] for needed in node.depends_on if needed in paths]
            for node_id, node in (self._nodes.items() if self._checkpoints or not serial else ())
        }
        waits = _in_turn([paths[node_id] for node_id in self._nodes]) if serial else after
        plan = _plan(self._state.workflow_id, waits, self._run_node)
        try:
            if self._checkpoints is None:
                ended = _drive_in_memory(plan, workers)
            else:
                ended = self._checkpoints.drive(plan, workers, after)
        except DagyError:
            if self._error is None:
                raise
        if self._error is not None:
            raise self._error
        if ended.state is not RunState.COMPLETED:
            cause = f"failed: {ended.error['message']}" if ended.error else "was cancelled"
            raise WorkflowEngineError(f"Run {ended.id} {cause}. Resume from `engine.state` to go on.")

    def _run_node(self) -> None:
        attempt = current_attempt.get()
        assert attempt is not None
        node_id = self._ids[attempt.call.path]
        node, record = self._nodes[node_id], self._state.node_states[node_id]
        with self._lock:
            if wanted := self._error is None:
                self._running += 1
                record.status, record.start_time = NodeStatus.RUNNING, _now()
                record.result = record.error = record.end_time = None
                inputs = inputs_of(node, self._state.shared_data)
        if not wanted:  # another node has failed, which the engine is about to hear
            while not attempt.context.cancelled:
                time.sleep(0.005)
            return
        try:
            record.result = result = self._executor(node, inputs) if self._executor else {}
            writes = writes_of(node, result)
        except BaseException as error:
            self._failed(node, record, error)
            raise
        with self._lock:
            self._state.shared_data.update(writes)
            record.status, record.end_time = NodeStatus.COMPLETED, _now()
            self._ended(node)

    def _failed(self, node: WorkflowNode, record: NodeState, error: BaseException) -> None:
        with self._lock:
            self._error = error if self._error is None else self._error
            if isinstance(error, Exception):  # after Ctrl-C or an exit the node stays `running`
                record.status, record.error, record.end_time = NodeStatus.FAILED, str(error), _now()
            self._ended(node)
            # Once the engine hears of a failure it drops what is in flight, so let that finish first.
            self._idle.wait_for(lambda: not self._running)

    def _ended(self, node: WorkflowNode) -> None:
        self._running -= 1
        self._unfinished -= 1
        stopping = self._error is not None and not self._running
        if stopping:
            self._idle.notify_all()
        if self._checkpoints is not None:
            self._checkpoints.note(node, last=stopping or not self._unfinished)


def _now() -> int:
    return time.time_ns() // 1_000_000


def _in_turn(paths: Sequence[str]) -> dict[str, Sequence[str]]:
    return {path: (paths[position - 1],) if position else () for position, path in enumerate(paths)}


def _plan(name: str, waits: Mapping[str, Sequence[str]], target: Callable[[], None]) -> Plan:
    """Nodes with order and no data. They need no compiler, which would take longer than running them."""
    work = Work(target, "python_function", False, False, name, "", Path())
    nodes: dict[str, PlanNode] = {}
    for index, (path, needs) in enumerate(waits.items()):
        node = nodes[path] = PlanNode(index, path, path, work, stops_up=0, is_plain=True)
        for needed in needs:
            node.upstream.add(nodes[needed].index)
            nodes[needed].dependants.append(index)
    roots = [node for node in nodes.values() if not node.upstream]
    block = Block(list(nodes.values()), roots, [len(needs) for needs in waits.values()])
    return Plan(FlowSpec(name), block, nodes, _UNRECORDED)


def _drive_in_memory(plan: Plan, workers: int) -> RunRow:
    store = open_store(MEMORY)
    run = new_run(store, plan.definition, {})
    claim = store_run(store, run, plan.definition, own=True)
    assert claim is not None  # its id is random
    try:
        return drive_with(workers, without_journal(store), claim, plan)
    finally:
        store.runs.delete(run)
