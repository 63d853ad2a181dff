"""A run and its nodes as users see them."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from dagy.engine.history import History, NodeHistory
from dagy.engine.paths import full_path
from dagy.engine.plan.definitions import recorded_flow
from dagy.nodes.execution import NodeState
from dagy.store.journal import Logged
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store
from dagy.values.codec import Codec, has_blobs
from dagy.values.jsonform import to_json, to_text
from dagy.values.shapes import ErrorDetails
from dagy.values.text import shortened

# What a node that the journal does not mention is doing, by the state of its run.
_UNMENTIONED = {
    RunState.QUEUED: NodeState.PENDING,
    RunState.RUNNING: NodeState.QUEUED,
    RunState.WAITING: NodeState.QUEUED,
}


def node_histories(store: Store, run: RunRow, history: History) -> dict[str, NodeHistory]:
    """Every node path: each of the flow's own nodes in its order, followed by the paths inside it."""
    spec = recorded_flow(store, run, masked=True)
    if spec.is_durable:
        return dict(history.nodes)  # its calls, in their order
    groups: dict[str, dict[str, NodeHistory]] = {name: {} for name in spec.nodes}
    for path, past in history.nodes.items():
        groups.setdefault(path.partition("/")[0].partition("[")[0], {})[path] = past
    state = _UNMENTIONED.get(run.state, NodeState.CANCELLED)
    return {
        path: t for name, group in groups.items() for path, t in (group or {name: NodeHistory(state)}).items()
    }


def run_document(run: RunRow, histories: Mapping[str, NodeHistory], codec: Codec) -> dict[str, Any]:
    """The run as strict JSON data, with secrets masked. It unpickles and imports nothing."""
    return {
        "run_id": run.id,
        "state": run.state.value,
        "outputs": {name: to_json(codec.view(value)) for name, value in run.outputs.items()},
        "error": run.error,
        "nodes": {
            path: {"state": past.state.value, "attempts": past.attempts, "reused": past.reused}
            for path, past in histories.items()
        },
    }


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


class LogLine(NamedTuple):
    at: float
    path: str
    attempt: int
    level: str
    message: str

    @classmethod
    def of(cls, entry: Logged) -> LogLine:
        return cls(entry.at, entry.path, entry.attempt, entry.level, entry.message)


class NodeRecord:
    """What became of one node path."""

    __slots__ = ("_codec", "_past", "path")

    def __init__(self, path: str, past: NodeHistory, codec: Codec) -> None:
        self.path = path
        self._past = past
        self._codec = codec

    @property
    def state(self) -> NodeState:
        return self._past.state

    @property
    def attempts(self) -> int:
        return self._past.attempts

    @property
    def reused(self) -> bool:
        """Whether the result came from an earlier run or from the cache."""
        return self._past.reused

    @property
    def reason(self) -> str | None:
        """Why it was skipped."""
        return self._past.reason

    @property
    def error(self) -> ErrorDetails | None:
        """`type`, `message`, `node` and `traceback`."""
        return ErrorDetails(self._past.error) if self._past.error else None

    @property
    def inputs(self) -> dict[str, Any]:
        return {port: self._codec.decode(value) for port, value in (self._past.inputs or {}).items()}

    @property
    def outputs(self) -> dict[str, Any]:
        return {port: self._codec.decode(value) for port, value in (self._past.outputs or {}).items()}

    @property
    def usage(self) -> dict[str, int]:
        return {"input_tokens": self._past.input_tokens, "output_tokens": self._past.output_tokens}

    @property
    def cost_usd(self) -> float | None:
        return self._past.cost_usd

    @property
    def started_at(self) -> datetime | None:
        return moment(self._past.started_at)

    @property
    def ended_at(self) -> datetime | None:
        return moment(self._past.ended_at)

    def _row(self) -> tuple[object, ...]:
        """For a notebook. A large result is not fetched."""
        past = self._past
        seconds = f"{past.ended_at - past.started_at:.3f}" if past.started_at and past.ended_at else ""
        stored = next(iter((past.outputs or {}).values()), None)
        if self.error or stored is None:
            result = f"{self.error.type}: {self.error.message}" if self.error else past.reason or ""
        else:
            result = "…" if has_blobs(stored) else to_text(self._codec.view(stored))
        state = "reused" if past.reused else past.state.value
        return self.path, state, past.attempts, seconds, shortened(result, 120)

    def __repr__(self) -> str:
        return f"<NodeRecord {self.path}: {self.state}>"


class _ByPath(dict[str, NodeRecord]):
    def __missing__(self, name: str) -> NodeRecord:
        if not isinstance(name, str) or (path := full_path(name, self)) == name:
            raise KeyError(name)
        return self[path]


class Run:
    """A run at one moment. `dagy.get_run(run.id)` gives a later one."""

    def __init__(self, store: Store, row: RunRow, entries: int | None = None) -> None:
        """`entries` is how many the journal holds at this moment, if that is known."""
        self._entries = store.runs.length(row) if entries is None else entries
        self._store = store
        self._row = row
        self.id = row.id
        self.flow = row.flow
        self.state = row.state
        self.error = ErrorDetails(row.error) if row.error else None
        """`type`, `message`, `node` and `traceback` of the failure that failed the run."""
        self.rerun_of = row.parent
        self.logical_time = row.logical_time
        self.called_by = row.meta.called_by[0] if row.meta.called_by else None
        """The id of the run whose task started this one."""
        self.changed: list[str] = []
        """After a `resume`: the finished nodes that were kept although their code has changed."""

    @cached_property
    def _codec(self) -> Codec:
        return self._store.codec()

    @cached_property
    def _history(self) -> History:
        return History(detailed=True).add(islice(self._store.runs.read(self._row), self._entries))

    @cached_property
    def _histories(self) -> dict[str, NodeHistory]:
        return node_histories(self._store, self._row, self._history)

    @cached_property
    def params(self) -> dict[str, Any]:
        return {name: self._codec.decode(value) for name, value in self._row.params.items()}

    @cached_property
    def outputs(self) -> dict[str, Any]:
        return {name: self._codec.decode(value) for name, value in self._row.outputs.items()}

    @cached_property
    def nodes(self) -> dict[str, NodeRecord]:
        """By node path, such as `fetch[3]` or `outer[1]/inner[0]/embed`. Read when first asked for."""
        return _ByPath((path, NodeRecord(path, past, self._codec)) for path, past in self._histories.items())

    @cached_property
    def logs(self) -> list[LogLine]:
        entries = islice(self._store.runs.read(self._row), self._entries)
        return [LogLine.of(entry) for entry in entries if isinstance(entry, Logged)]

    @property
    def usage(self) -> dict[str, int]:
        return {"input_tokens": self._history.input_tokens, "output_tokens": self._history.output_tokens}

    @property
    def cost_usd(self) -> float | None:
        """What the tokens with a known price cost, or None if there are none."""
        return self._history.cost_usd

    def to_json(self) -> dict[str, Any]:
        """What `dagy run --json` prints."""
        return run_document(self._row, self._histories, self._codec)

    def _repr_html_(self) -> str:
        from dagy.runs.notebook import table_html

        title = f"Run {self.id} of {self.flow}: {self.state}"
        rows = (node._row() for node in self.nodes.values())
        return table_html(title, ("node", "state", "attempts", "seconds", "result"), rows, len(self.nodes))

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.flow}: {self.state}>"
