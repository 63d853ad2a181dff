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
class Try:
    """One attempt. One that a crash cut short has no end."""

    number: int
    started_at: float
    ended_at: float | None = None
    error: Error | None = None


@dataclass(slots=True)
class Trace:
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
    tries: list[Try] | None = None


@dataclass
class History:
    """Feed it entries with `add`, at once or as they come; `entries` is how many it has had."""

    detailed: bool = False  # keep inputs, each attempt and the logs too
    nodes: dict[str, Trace] = field(default_factory=dict)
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
            trace = self.nodes.get(path) or self.nodes.setdefault(path, Trace())
            if kind in _STATES:
                self._node_became(trace, kind, attempt, at, detail)
                if kind == "completed":
                    self.steps.pop(path, None)
            elif kind == "step":
                self.steps.setdefault(path, {})[detail[1]] = detail[0], detail[2]
            elif kind == "usage":
                trace.input_tokens += detail[0]
                trace.output_tokens += detail[1]
                self.input_tokens += detail[0]
                self.output_tokens += detail[1]
                self.spenders.add(address_of(path))
            elif kind == "log" and self.detailed:
                self.logs.append(LogLine(at, path, attempt, *detail))
        return self

    def _node_became(self, trace: Trace, kind: str, attempt: int, at: float, detail: Any) -> None:
        if trace.state not in _UNFINISHED and kind != "waiting":  # a first start, or a start over
            trace.started_at, trace.error, trace.reason, trace.failures = None, None, None, 0
        trace.state, trace.failed_for_good = _STATES[kind], kind in ("failed", "timed_out")
        trace.attempts = max(trace.attempts, attempt)
        trace.ended_at = None if trace.state in _UNFINISHED else at
        if kind == "running":
            trace.started_at = trace.started_at or at
            trace.is_container, trace.wait, trace.due = detail is None, None, None
            if self.detailed and detail is not None:
                trace.inputs = {port: self._input(given) for port, given in detail.items()}
                trace.tries = trace.tries or []
                trace.tries.append(Try(attempt, at))
            return
        if kind == "completed":
            trace.outputs, trace.key, trace.reused = detail
            trace.error = trace.wait = None
        elif kind == "retrying":
            (trace.error, trace.due), trace.wait = detail, None
            trace.failures += 1
        elif kind in ("failed", "timed_out"):
            (trace.error, trace.handled), trace.wait = detail, None
        elif kind == "waiting":
            trace.wait, trace.key = Waiting(*detail[:3]), detail[3]
        elif kind == "skipped":
            trace.reason = detail
        if trace.tries and trace.tries[-1].number == attempt and kind not in ("waiting", "queued"):
            last = trace.tries[-1]
            if last.ended_at is None:
                last.ended_at, last.error = at, None if kind == "cancelled" else trace.error

    def _input(self, given: Any) -> bytes:
        if isinstance(given, bytes):
            return given
        if len(given) == 2:
            self._long_inputs[given[0]] = given[1]
        return self._long_inputs[given[0]]

    def _run_became(self, state: str, at: float) -> None:
        if state == "resumed":
            for trace in self.nodes.values():
                trace.failed_for_good, trace.failures = trace.failed_for_good and trace.handled, 0
        elif state in ("completed", "failed", "cancelled"):
            # Such as the nodes of an owner that died, in a run that was then cancelled.
            for trace in self.nodes.values():
                if trace.state in _UNFINISHED:
                    trace.state, trace.ended_at = NodeState.CANCELLED, at
