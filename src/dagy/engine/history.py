"""Fold a journal into what is known of each node. A resumed run and every view start from this."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dagy.engine.machine.scopes import Error, Outputs, address_of
from dagy.executors.protocol import Waiting
from dagy.nodes.execution import NodeState
from dagy.store.journal import Entry

_STATES = {state.value: state for state in NodeState}
_UNFINISHED = (NodeState.QUEUED, NodeState.RUNNING, NodeState.RETRYING, NodeState.WAITING)


class LogLine(NamedTuple):
    at: float
    path: str
    attempt: int
    level: str
    message: str


@dataclass(slots=True)
class AttemptHistory:
    """One attempt. One that a crash cut short has no end."""

    number: int
    started_at: float
    ended_at: float | None = None
    error: Error | None = None


@dataclass(slots=True)
class NodeHistory:
    """What the journal says of one node path. Values are still encoded."""

    state: NodeState = NodeState.PENDING
    attempts: int = 0
    failures: int = 0  # retries used so far
    started_at: float | None = None
    ended_at: float | None = None
    is_container: bool = False
    outputs: Outputs | None = None
    key: bytes = b""
    reused: bool = False
    error: Error | None = None
    handled: bool = False  # by an error port or `keep_going`, so that what followed rests on the failure
    failed_for_good: bool = False  # until a `resume`, which retries what is not handled
    reason: str | None = None  # why it was skipped
    wait: Waiting | None = None
    due: float | None = None  # of the next retry
    input_tokens: int = 0
    output_tokens: int = 0
    inputs: dict[str, bytes] | None = None  # this and `tries` only in a detailed history
    tries: list[AttemptHistory] | None = None


@dataclass
class History:
    """Feed it entries with `add`, at once or as they come; `entries` is how many it has had."""

    detailed: bool = False  # keep inputs, each attempt and the logs too
    nodes: dict[str, NodeHistory] = field(default_factory=dict)
    steps: dict[str, dict[str, tuple[bytes, bytes]]] = field(default_factory=dict)  # of unfinished nodes
    logs: list[LogLine] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0
    spenders: set[str] = field(default_factory=set)  # addresses of the nodes that have used tokens
    entries: int = 0
    _long_inputs: dict[bytes, bytes] = field(default_factory=dict)

    def add(self, entries: Iterable[Entry]) -> History:
        for kind, path, attempt, at, detail in entries:
            self.entries += 1
            if kind == "run":
                self._run_became(detail, at)
                continue
            past = self.nodes.get(path) or self.nodes.setdefault(path, NodeHistory())
            if kind in _STATES:
                self._node_became(past, kind, attempt, at, detail)
                if kind == "completed":
                    self.steps.pop(path, None)
            elif kind == "step":
                self.steps.setdefault(path, {})[detail[1]] = detail[0], detail[2]
            elif kind == "usage":
                past.input_tokens += detail[0]
                past.output_tokens += detail[1]
                self.input_tokens += detail[0]
                self.output_tokens += detail[1]
                self.spenders.add(address_of(path))
            elif kind == "log" and self.detailed:
                self.logs.append(LogLine(at, path, attempt, *detail))
        return self

    def _node_became(self, past: NodeHistory, kind: str, attempt: int, at: float, detail: Any) -> None:
        if past.state not in _UNFINISHED and kind != "waiting":  # a first start, or a start over
            past.started_at, past.error, past.reason, past.failures = None, None, None, 0
        past.state, past.failed_for_good = _STATES[kind], kind in ("failed", "timed_out")
        past.attempts = max(past.attempts, attempt)
        past.ended_at = None if past.state in _UNFINISHED else at
        if kind == "running":
            past.started_at = past.started_at or at
            past.is_container, past.wait, past.due = detail is None, None, None
            if self.detailed and detail is not None:
                past.inputs = {port: self._input(given) for port, given in detail.items()}
                past.tries = past.tries or []
                past.tries.append(AttemptHistory(attempt, at))
            return
        if kind == "completed":
            past.outputs, past.key, past.reused = detail
            past.error = past.wait = None
        elif kind == "retrying":
            (past.error, past.due), past.wait = detail, None
            past.failures += 1
        elif kind in ("failed", "timed_out"):
            (past.error, past.handled), past.wait = detail, None
        elif kind == "waiting":
            past.wait, past.key = Waiting(*detail[:3]), detail[3]
        elif kind == "skipped":
            past.reason = detail
        if past.tries and past.tries[-1].number == attempt and kind not in ("waiting", "queued"):
            last = past.tries[-1]
            if last.ended_at is None:
                last.ended_at, last.error = at, None if kind == "cancelled" else past.error

    def _input(self, given: Any) -> bytes:
        if isinstance(given, bytes):
            return given
        if len(given) == 2:
            self._long_inputs[given[0]] = given[1]
        return self._long_inputs[given[0]]

    def _run_became(self, state: str, at: float) -> None:
        if state == "resumed":
            for past in self.nodes.values():
                past.failed_for_good, past.failures = past.failed_for_good and past.handled, 0
        elif state in ("completed", "failed", "cancelled"):
            # Such as the nodes of an owner that died, in a run that was then cancelled.
            for past in self.nodes.values():
                if past.state in _UNFINISHED:
                    past.state, past.ended_at = NodeState.CANCELLED, at
