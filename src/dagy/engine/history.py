"""Fold a journal into what is known of each node. A resumed run and every view start from this."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import Any

from dagy.engine.paths import address_of
from dagy.engine.plan.bindings import Outputs
from dagy.executors.protocol import Waiting
from dagy.nodes.execution import NodeState
from dagy.nodes.prices import total_cost
from dagy.store.journal import (
    BodyBegan,
    BodyCalled,
    BodyEntry,
    BodyMarked,
    BodyUnwound,
    Entry,
    Error,
    LoopSized,
    NodeBegan,
    NodeChanged,
    NodeCompleted,
    NodeFailed,
    NodeRetrying,
    NodeSkipped,
    NodeWaiting,
    RunChanged,
    StateRead,
    StateWritten,
    StepRecorded,
    TokensUsed,
)
from dagy.structs import dataclass

_STATES = {state.value: state for state in NodeState}
_UNFINISHED = (NodeState.QUEUED, NodeState.RUNNING, NodeState.RETRYING, NodeState.WAITING)


@dataclass(slots=True)
class AttemptHistory:
    """One attempt. One that a crash cut short has no end."""

    number: int
    started_at: float
    ended_at: float | None = None
    error: Error | None = None
    outcome: str | None = None  # the state that it ended in, or `budget`


@dataclass(slots=True)
class NodeHistory:
    """What the journal says of one node path. Values are still encoded."""

    state: NodeState = NodeState.PENDING
    attempts: int = 0
    failures: int = 0  # retries used so far
    started_at: float | None = None
    ended_at: float | None = None
    seconds_down: float = 0.0  # of the time between those, for which no process had the run
    is_container: bool = False
    size: int | None = None  # how many items a loop or a map was given
    outputs: Outputs | None = None
    key: bytes = b""
    uses: bytes = b""
    reused: bool = False
    error: Error | None = None
    raised: bytes = b""  # the encoded exception, inside a durable flow
    order: int = 0  # the number of the entry that last changed its state
    handled: bool = False  # by an error port, `keep_going` or a body: what followed rests on the failure
    failed_for_good: bool = False  # until a `resume`, which retries what is not handled
    reason: str | None = None  # why it was skipped
    wait: Waiting | None = None
    due: float | None = None  # of the next retry
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    inputs: dict[str, bytes] | None = None  # this and `tries` only in a detailed history
    tries: list[AttemptHistory] | None = None


@dataclass(slots=True)
class BodyHistory:
    """What the journal says of one durable flow's body."""

    code: bytes = b""
    calls: set[str] = field(default_factory=set)  # that a replay of this code must make
    marks: dict[str, tuple[int, float | None]] = field(default_factory=dict)  # each with its order and time


@dataclass
class History:
    """Feed it entries with `add`, at once or as they come; `entries` is how many it has had."""

    detailed: bool = False  # keep inputs and each attempt too
    nodes: dict[str, NodeHistory] = field(default_factory=dict)
    steps: dict[str, dict[str, tuple[bytes, bytes]]] = field(default_factory=dict)  # of unfinished nodes
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    bodies: dict[str, BodyHistory] = field(default_factory=dict)
    spenders: set[str] = field(default_factory=set)  # addresses of the nodes that have used tokens
    arguments: dict[str, Mapping[str, bytes | None]] = field(default_factory=dict)  # only if detailed
    mentioned: dict[str, None] = field(
        default_factory=dict
    )  # likewise; calls come in the order they were made
    state_reads: dict[str, bytes | None] = field(default_factory=dict)
    state_writes: dict[str, StateWritten] = field(default_factory=dict)
    entries: int = 0
    began_at: float | None = None  # when its first node did, since it was last resumed
    _last_at: float = 0.0
    _is_waiting: bool = False
    _long_inputs: dict[bytes, bytes] = field(default_factory=dict)

    def add(self, entries: Iterable[Entry]) -> History:
        for entry in entries:
            self.entries += 1
            if isinstance(entry, RunChanged):
                self._run_became(entry.state, entry.at)
                continue
            self._last_at = entry.at
            if type(entry) is StateRead:
                self.state_reads[entry.key] = entry.value
                continue
            path = entry.path
            if isinstance(entry, BodyEntry):
                self._note_of_body(entry)
                continue
            if (past := self.nodes.get(path)) is None:
                past = NodeHistory()
                if path:  # the run's own body is no node
                    self.nodes[path] = past
                    if self.detailed:
                        self.mentioned[path] = None
                if path and self.bodies and (caller := self.bodies.get(path.rpartition("/")[0])):
                    caller.calls.add(path)
            if isinstance(entry, NodeChanged):
                self._node_became(past, entry)
            elif isinstance(entry, StepRecorded):
                self.steps.setdefault(path, {})[entry.key] = entry.identity, entry.value
            elif isinstance(entry, LoopSized):
                past.size = entry.size
            elif isinstance(entry, StateWritten):
                self.state_writes[entry.key] = entry
            elif isinstance(entry, TokensUsed):
                past.input_tokens += entry.input_tokens
                past.output_tokens += entry.output_tokens
                self.input_tokens += entry.input_tokens
                self.output_tokens += entry.output_tokens
                past.cost_usd = total_cost([past.cost_usd, entry.cost_usd])
                self.cost_usd = total_cost([self.cost_usd, entry.cost_usd])
                self.spenders.add(address_of(path))
        return self

    def _note_of_body(self, entry: BodyEntry) -> None:
        body = self.bodies.setdefault(entry.path, BodyHistory())
        if isinstance(entry, BodyBegan):
            body.code, body.calls = entry.code, set()
        elif isinstance(entry, BodyMarked):
            body.marks[entry.mark] = self.entries, entry.due
        elif isinstance(entry, BodyCalled) and self.detailed:
            self.arguments[entry.call], self.mentioned[entry.call] = entry.arguments, None
        elif isinstance(entry, BodyUnwound):
            body.calls.difference_update(entry.off_course)
            for path in self.nodes.keys() & entry.uncaught:
                self.nodes[path].handled = False

    def _node_became(self, past: NodeHistory, entry: NodeChanged) -> None:
        kind, attempt, at = entry.kind, entry.attempt, entry.at
        self.began_at = self.began_at or at
        if past.state not in _UNFINISHED and kind != "waiting":  # a first start, or a start over
            past.started_at, past.error, past.reason, past.failures = None, None, None, 0
            past.seconds_down = 0.0
        past.state, past.failed_for_good = _STATES[kind], type(entry) is NodeFailed
        past.order = self.entries
        past.attempts = max(past.attempts, attempt)
        past.ended_at = None if past.state in _UNFINISHED else at
        match entry:
            case NodeBegan(inputs=inputs):
                past.started_at = past.started_at or at
                past.is_container, past.wait, past.due = inputs is None, None, None
                past.key, past.reused = entry.key, False
                if self.detailed and inputs is not None:
                    past.inputs = {port: self._input(given) for port, given in inputs.items()}
                    past.tries = past.tries or []
                    past.tries.append(AttemptHistory(attempt, at))
                return
            case NodeCompleted():
                past.outputs, past.reused, past.uses = entry.outputs, entry.reused, entry.uses
                past.key = entry.key or past.key
                past.error = past.wait = None
                self.steps.pop(entry.path, None)
            case NodeRetrying():
                past.error, past.due, past.wait = entry.error, entry.due, None
                past.failures += 1
            case NodeFailed():
                past.error, past.handled, past.wait = entry.error, entry.handled, None
                past.raised, past.uses, past.reused = entry.raised, entry.uses, bool(entry.reused_key)
                past.key = entry.reused_key or past.key
            case NodeWaiting():
                past.wait, past.key = Waiting(entry.wait_kind, entry.until, entry.details), entry.key
            case NodeSkipped():
                past.reason = entry.reason
        if past.tries and past.tries[-1].number == attempt and kind != "queued":
            last, outcome = past.tries[-1], past.wait.kind if past.wait and kind == "waiting" else kind
            if last.ended_at is None and (kind != "waiting" or outcome == "budget"):
                last.outcome = outcome
                last.ended_at, last.error = at, None if kind in ("cancelled", "waiting") else past.error

    def _input(self, given: Any) -> bytes:
        if isinstance(given, bytes):
            return given
        if len(given) == 2:
            self._long_inputs[given[0]] = given[1]
        return self._long_inputs[given[0]]

    def _run_became(self, state: str, at: float) -> None:
        if state in ("running", "resumed") and not self._is_waiting:
            # A new owner begins. A death leaves no entry, so it counts from the last sign of life.
            for past in self.nodes.values():
                if past.state is NodeState.RUNNING:
                    past.seconds_down += max(at - self._last_at, 0)
        self._last_at, self._is_waiting = at, state == "waiting"
        if state == "resumed":
            self.began_at = None
            for past in self.nodes.values():
                past.failed_for_good, past.failures = past.failed_for_good and past.handled, 0
        elif state in ("completed", "failed", "cancelled"):
            # Such as the nodes of an owner that died, in a run that was then cancelled.
            for past in self.nodes.values():
                if past.state in _UNFINISHED:
                    past.state, past.ended_at = NodeState.CANCELLED, at
