"""A task's report, derived from its run's journal and the flow that it recorded."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from dagy.engine.history import History, NodeHistory
from dagy.engine.paths import address_of
from dagy.engine.plan.definitions import recorded_flow
from dagy.flowgram.nodes.base import RESULT, Lowered, variables_of
from dagy.nodes.exceptions import NodeError
from dagy.nodes.execution import NodeState
from dagy.spec.literals import unwrap
from dagy.spec.ports import node_class
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store
from dagy.values.jsonform import to_json
from dagy.values.redaction import redact
from dagy.values.secrecy import MASK

_ENDED: Final = {"completed": "succeeded", "failed": "failed", "timed_out": "failed", "cancelled": "canceled"}
_NOT_DATA: Final = ("inputs", "inputsValues", "outputs")


@dataclass(slots=True)
class _Execution:
    """One time that a node of the document ran. That of a loop spans three of the flow's nodes."""

    node: Lowered
    path: str
    first: NodeHistory
    last: NodeHistory
    is_whole: bool
    error: str | None = None


class Task:
    def __init__(self, store: Store, run: RunRow) -> None:
        self._run, self._codec = run, store.codec()
        self._specs = {address: node for address, node, _ in recorded_flow(store, run).walk()}
        self._histories = History(detailed=True).add(store.runs.read(run)).nodes
        self._nodes: dict[str, Lowered] = {}
        for address, spec in self._specs.items():
            if (cls := node_class(spec)) and issubclass(cls, Lowered):
                self._nodes[address] = node = cls(unwrap(spec.config))
                for name in ("api_key", "masked_key"):
                    self._codec.masker.add(node.config.get(name, ""))

    def outputs(self) -> Any:
        """What the end node was given, once the task has succeeded."""
        if self._run.state is not RunState.COMPLETED:
            return {}
        end = next(path for path, node in self._nodes.items() if node.kind == "end" and "/" not in path)
        return self._shown((self._histories[end].outputs or {})[RESULT])

    def report(self) -> dict[str, Any]:
        run, now = self._run, time.time()
        executions, errors = self._executions()
        reports: dict[str, dict[str, Any]] = {}
        for execution in executions:
            node_id = execution.node.config["id"]
            snapshots = reports[node_id]["snapshots"] if node_id in reports else []
            snapshots.append(self._snapshot(execution))
            reports[node_id] = {"id": node_id, **self._status_of(execution, now), "snapshots": snapshots}
        if run.error and not errors:
            texts = run.meta.problems or [run.error["message"]]
            errors = [
                _message(f"{run.id}#{n}", text, None, run.ended_at or now) for n, text in enumerate(texts)
            ]
        status = _ENDED.get(run.state, "pending" if run.started_at is None else "processing")
        return {
            "id": os.urandom(16).hex(),
            "inputs": {name: self._shown(value) for name, value in run.params.items()},
            "outputs": self.outputs(),
            "workflowStatus": _status(status, run.created_at, run.ended_at, now),
            "reports": reports,
            "messages": {"log": [], "info": [], "debug": [], "error": errors, "warning": []},
        }

    def _executions(self) -> tuple[list[_Execution], list[dict[str, Any]]]:
        """In the order in which they started, and a message for each failure."""
        by_path: dict[str, _Execution] = {}
        executions, errors = [], []
        for path, past in self._histories.items():
            if past.state is NodeState.SKIPPED or not (past.attempts or past.error or past.reused):
                continue
            address = address_of(path)
            node, after = self._nodes.get(address), self._specs[address].after_any
            kind = node.kind if node else "each"
            if kind in ("globals", "carry"):
                continue
            execution = None
            if kind not in ("each", "loop_end", "fail"):
                assert node is not None
                executions.append(execution := _Execution(node, path, past, past, kind != "loop"))
            elif after:
                scope, slash, _ = path.rpartition("/")
                execution = by_path.get(scope + slash + after[0].partition(".")[0])
                if execution and not execution.is_whole:
                    execution.last, execution.is_whole = past, kind != "each"
            node_id = (node or (execution and execution.node) or self._nodes[address]).config.get("id")
            if execution is not None:
                by_path[path] = execution
            if past.error and past.failed_for_good:
                text = ("An iteration failed: " if kind == "each" else "") + past.error["message"]
                errors.append(_message(path, text, node_id, past.ended_at or 0))
                if execution is not None and execution.node.config["id"] == node_id:
                    execution.error = text
        executions.sort(key=lambda execution: _began(execution.first))
        errors.sort(key=lambda message: (message["timestamp"], -message["id"].count("/")))  # causes first
        return executions, errors

    def _status_of(self, execution: _Execution, now: float) -> dict[str, Any]:
        last, began = execution.last, _began(execution.first)
        if execution.is_whole or last.state is not NodeState.COMPLETED:
            return _status(_ENDED.get(last.state, "processing"), began, last.ended_at, now)
        return _status("canceled" if self._run.state.ended else "processing", began, self._run.ended_at, now)

    def _snapshot(self, execution: _Execution) -> dict[str, Any]:
        node, inputs = execution.node, {}
        if node.data:
            given = {port: self._codec.view(value) for port, value in (execution.first.inputs or {}).items()}
            with suppress(NodeError):
                inputs = node.shown_inputs(variables_of(node.config, given))
        snapshot = {
            "id": execution.path,
            "nodeID": node.config["id"],
            "inputs": self._masked(inputs | ({"apiKey": MASK} if "apiKey" in inputs else {})),
            "data": self._masked({key: value for key, value in node.data.items() if key not in _NOT_DATA}),
        }
        if execution.is_whole and (outputs := execution.last.outputs) is not None:
            snapshot["outputs"] = self._shown(outputs[RESULT])
            for port in node.config.get("branches", {}).keys() & outputs.keys():
                snapshot["branch"] = node.config["branches"][port]
        if execution.error is not None:
            snapshot["error"] = execution.error
        return snapshot

    def _shown(self, data: bytes) -> Any:
        return to_json(self._codec.view(data))

    def _masked(self, value: Any) -> Any:
        return to_json(redact(value, self._codec.masker) if self._codec.masker.secrets else value)


def _began(past: NodeHistory) -> float:
    return past.started_at or past.ended_at or 0


def _status(status: str, began: float, ended: float | None, now: float) -> dict[str, Any]:
    is_over = status not in ("pending", "processing")
    start, end = int(began * 1000), int((ended if is_over and ended else now) * 1000)
    facts = {"status": status, "terminated": is_over, "startTime": start, "timeCost": max(end - start, 0)}
    return facts | {"endTime": end} if is_over else facts


def _message(message_id: str, text: str, node_id: str | None, at: float) -> dict[str, Any]:
    message = {"id": message_id, "type": "error", "message": text, "timestamp": int(at * 1000)}
    return message if node_id is None else message | {"nodeID": node_id}
