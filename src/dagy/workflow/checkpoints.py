"""Keep a `WorkflowState` in the store, as a run, and read it back.

The run's one parameter is the whole state at its start. Each later checkpoint is a durable step that holds
only what has changed, so writing one costs the same however large the workflow is.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, Final

from dagy.engine.plan.definitions import Definition
from dagy.engine.plan.model import Plan
from dagy.runs.drafts import new_run, store_run
from dagy.sdk.tasks import context
from dagy.spec.model import FlowSpec, NodeSpec, ParamSpec
from dagy.store.journal import StepRecorded
from dagy.store.run_meta import RunMeta
from dagy.store.runs import RunRow
from dagy.store.store import Store
from dagy.values.codec import UnstorableValue, pack
from dagy.workflow.driving import drive_with
from dagy.workflow.errors import WorkflowEngineError
from dagy.workflow.sharing import keys_of
from dagy.workflow.types import NodeState, NodeStatus, WorkflowNode, WorkflowState

_VERSION: Final = 1
_STEP: Final = "workflow checkpoint"

_log = logging.getLogger("dagy")


class Checkpoints:
    """Those of one execution. It is called with the state locked."""

    def __init__(self, store: Store, state: WorkflowState, interval: float) -> None:
        self._store, self._state, self._interval = store, state, interval
        self._due = time.monotonic() + interval
        self._count = 0
        self._ended: list[WorkflowNode] = []  # since the last checkpoint
        self._written: dict[str, bytes | None] = {}  # a digest of each shared value

    def drive(self, plan: Plan, workers: int, after: Mapping[str, Sequence[str]]) -> RunRow:
        """Write the first checkpoint, and drive the plan as that run. `after` is the graph to record."""
        store, state = self._store, self._state
        _check_can_resume(store, state)
        call = f"{__name__}:{node_of_another_program.__name__}"
        nodes = {path: NodeSpec(call=call, after=tuple(sorted(needs))) for path, needs in after.items()}
        definition = Definition.of(FlowSpec(state.workflow_id, nodes, {"start": ParamSpec()}))
        start = self._changes(state.node_states, state.shared_data)
        start["metadata"] = state.metadata if _digest(state.metadata, "the state's metadata") else {}
        meta = RunMeta(workflow_checkpoints=_VERSION, interval=self._interval)
        run = new_run(store, definition, {"start": start}, meta=meta)
        claim = store_run(store, run, definition, own=True)
        assert claim is not None  # its id is random
        state.checkpoint_data["dagy"] = _origin(run, ())
        return drive_with(workers, store, claim, plan)

    def note(self, node: WorkflowNode, *, last: bool) -> None:
        """From inside the attempt of a node that has just ended: write a checkpoint if one is due."""
        self._ended.append(node)
        if not last and time.monotonic() < self._due:
            return
        # What a node only reads counts too, since it may have changed that value in place.
        keys = self._state.shared_data if last else [key for each in self._ended for key in keys_of(each)]
        changes = self._changes([each.node_id for each in self._ended], dict.fromkeys(keys))
        self._count += 1
        context().step(f"{_STEP} {self._count}", lambda: changes)
        self._ended, self._due = [], time.monotonic() + self._interval

    def _changes(self, node_ids: Iterable[str], keys: Iterable[str]) -> dict[str, Any]:
        nodes, shared, missing, state = {}, {}, [], self._state
        for node_id in node_ids:
            node = state.node_states[node_id]
            result = node.result if _digest(node.result, f"the result of node {node_id}") else None
            nodes[node_id] = [
                NodeStatus(node.status).value,
                result,
                node.error,
                node.start_time,
                node.end_time,
            ]
        for key in filter(state.shared_data.__contains__, keys):
            known = self._written.get(key, b"")
            place = None if known is None else f"shared_data[{key!r}]"  # one warning is enough
            self._written[key] = digest = _digest(state.shared_data[key], place)
            if digest is None:
                missing.append(key)
            elif digest != known:
                shared[key] = state.shared_data[key]
        return {"nodes": nodes, "shared": shared, "missing": missing}


def _digest(value: Any, place: str | None) -> bytes | None:
    """None if the value cannot be stored. SW4RM takes any object, so that must not stop the workflow."""
    try:
        return blake2b(pack(value), digest_size=16).digest()
    except UnstorableValue as error:
        if place:
            _log.warning("The checkpoint leaves out %s: %s", place, error)
        return None


def load(store: Store, workflow_id: str, run_id: str | None) -> WorkflowState | None:
    """The last checkpoint of that run, or of the workflow's latest run that wrote any."""
    if run_id is not None:
        run = store.runs.get(run_id)
    elif found := store.runs.latest(flow=workflow_id, has_checkpoints=True, limit=1):
        run = found[0]
    else:
        return None
    if run.flow != workflow_id or not run.meta.workflow_checkpoints:
        raise WorkflowEngineError(
            f"Run {run.id} holds no checkpoint of workflow {workflow_id}. `dagy runs` lists the runs."
        )
    if run.meta.workflow_checkpoints != _VERSION:
        raise WorkflowEngineError(
            f"A newer dagy wrote the checkpoints of run {run.id}. Upgrade to read them."
        )
    codec = store.codec()
    start = codec.decode(run.params["start"])
    state, missing = WorkflowState(workflow_id, metadata=start["metadata"]), set[str]()
    _apply(start, state, missing)
    for entry in store.runs.read(run):
        if isinstance(entry, StepRecorded) and entry.key.startswith(_STEP):
            _apply(codec.decode(entry.value), state, missing)
    state.checkpoint_data["dagy"] = _origin(run, missing)
    return state


def _origin(run: RunRow, missing: Iterable[str]) -> dict[str, Any]:
    """It sits under one key of `checkpoint_data`, where programs keep things of their own."""
    return {"run_id": run.id, "interval": run.meta.interval, "missing": sorted(missing)}


def interval_of(state: WorkflowState) -> float | None:
    interval: float | None = state.checkpoint_data.get("dagy", {}).get("interval")
    return interval


def _apply(changes: Mapping[str, Any], state: WorkflowState, missing: set[str]) -> None:
    for node_id, (status, *rest) in changes["nodes"].items():
        state.node_states[node_id] = NodeState(node_id, NodeStatus(status), *rest)
    state.shared_data.update(changes["shared"])
    missing.difference_update(changes["shared"])
    missing.update(changes["missing"])
    for key in changes["missing"]:
        state.shared_data.pop(key, None)


def _check_can_resume(store: Store, state: WorkflowState) -> None:
    if (origin := state.checkpoint_data.get("dagy")) is None:
        return
    run_id = origin["run_id"]
    if lacking := [key for key in origin["missing"] if key not in state.shared_data]:
        raise WorkflowEngineError(
            f"The checkpoint could not store {', '.join(map(repr, lacking))}. "
            "Put each back in `state.shared_data`, then resume."
        )
    if (run := store.runs.find(run_id)) is not None and run.has_live_owner:
        raise WorkflowEngineError(
            f"Run {run_id}, which wrote this checkpoint, is still going, so resuming would repeat its work. "
            f"Wait for it, or stop it with `dagy cancel {run_id}`."
        )


def node_of_another_program() -> None:
    """What the recorded nodes call, for the sake of whoever tries `dagy resume` on such a run."""
    raise WorkflowEngineError(
        "Only the program that has this workflow's executor can continue it. There, call "
        "`engine.resume_from_checkpoint(engine.load_checkpoint())`."
    )
