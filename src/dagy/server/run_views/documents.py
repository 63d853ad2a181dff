"""What the API says of runs, read from their rows and journals. It imports and unpickles nothing."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Final, Literal

from dagy.engine.history import History, NodeHistory
from dagy.engine.paths import address_of
from dagy.engine.plan.definitions import recorded_flow
from dagy.errors import DagyError
from dagy.nodes.execution import NodeState
from dagy.nodes.prices import total_cost
from dagy.runs.views import node_histories, run_document
from dagy.server.errors import Refusal
from dagy.server.limits import MAX_PAGE
from dagy.server.models.common import Page, moment
from dagy.server.models.runs import (
    Attempt,
    NodeDetails,
    NodeRecord,
    NodeTotals,
    RunDetails,
    RunDocument,
    RunSummary,
    Usage,
    Waiting,
)
from dagy.server.run_views.outlines import outlined, restored
from dagy.spec.document import to_document
from dagy.spec.problems import suggest
from dagy.store.runs import RunRow
from dagy.store.store import Store
from dagy.values.codec import has_blobs
from dagy.values.jsonform import preview, to_text

Side = Literal["input", "output"]

_FOLLOWED_RUNS: Final = 16
# A node with several executions shows the first of these states that any of them is in.
_PRECEDENCE: Final = (
    "running", "retrying", "waiting", "queued", "failed",
    "timed_out", "cancelled", "completed", "skipped", "pending",
)  # fmt: skip


@dataclass
class _Followed:
    history: History = field(default_factory=lambda: History(detailed=True))
    lock: threading.Lock = field(default_factory=threading.Lock)
    by_address: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    indexed: int = 0  # how many of the history's paths `by_address` holds


def summary(run: RunRow) -> RunSummary:
    return RunSummary.model_validate(
        {
            "run_id": run.id,
            "flow": run.flow,
            "state": run.state.value,
            "trigger": run.meta.trigger or "manual",
            "environment": run.meta.environment,
            "version": run.meta.server and run.meta.server.version,
            "created_at": moment(run.created_at),
            "started_at": moment(run.started_at),
            "finished_at": moment(run.ended_at),
            "scheduled_at": run.meta.scheduled_at,
            "error": run.error,
            "rerun_of": run.parent,
            "called_by": next(iter(run.meta.called_by), None),
        }
    )


class RunViews:
    def __init__(self, store: Store) -> None:
        self._store = store
        # A console asks again and again while a run goes on, so only the journal's new part is read.
        self._followed = lru_cache(maxsize=_FOLLOWED_RUNS)(lambda num: _Followed())
        self._large_preview = lru_cache(maxsize=256)(self._preview)

    def page(self, limit: int, offset: int, **wanted: Any) -> Page[RunSummary]:
        runs = self._store.runs.latest(limit=limit, offset=offset, **wanted)
        return Page(items=list(map(summary, runs)), total=self._store.runs.count(**wanted))

    def document(self, run: RunRow) -> RunDocument:
        histories = node_histories(self._store, run, History().add(outlined(self._store.runs.read(run), 0)))
        return RunDocument.model_validate(run_document(run, histories, self._store.codec()))

    def is_sleeping(self, run: RunRow) -> bool:
        """Whether a waiting run will go on by itself."""
        if self._store.limits.is_waiting(run):
            return True
        with self._following(run) as followed:
            return any(past.wait and past.wait.kind == "timer" for past in followed.history.nodes.values())

    def details(self, run: RunRow) -> RunDetails:
        answered = self._store.runs.answers(run)
        with self._following(run) as followed:
            history = followed.history
            waits = [
                (path, past)
                for path, past in history.nodes.items()
                if past.wait and past.state is NodeState.WAITING and (path, past.attempts) not in answered
            ]
            unmentioned = {
                path: past
                for path, past in node_histories(self._store, run, History()).items()
                if path not in history.nodes
            }
            nodes = {address: _totals(history.nodes, paths) for address, paths in followed.by_address.items()}
            return RunDetails(
                **dict(summary(run)),
                document=to_document(recorded_flow(self._store, run, masked=True)),
                params=self._previews(run, run.params),
                outputs=self._previews(run, run.outputs),
                usage=_usage([history]),
                reruns=self._store.runs.reruns(run),
                waiting=[self._waiting(run, path, past) for path, past in waits[:MAX_PAGE]],
                nodes={path: _totals(unmentioned, [path]) for path in unmentioned} | nodes,
                last_event_id=history.entries,
            )

    def records(
        self, run: RunRow, node: str | None, prefix: str, state: str | None, limit: int, offset: int
    ) -> Page[NodeRecord]:
        with self._following(run) as followed:
            histories = followed.history.nodes
            paths = histories if node is None else _executions(followed.by_address.get(node, []))
            chosen = [
                path for path in paths if path.startswith(prefix) and state in (None, histories[path].state)
            ]
            page = [
                NodeRecord.model_validate(_record(path, histories[path]))
                for path in chosen[offset : offset + limit]
            ]
            return Page(items=page, total=len(chosen))

    def node(self, run: RunRow, path: str) -> NodeDetails:
        with self._following(run) as followed:
            past = _trace(followed.history, path)
            return NodeDetails.model_validate(
                _record(path, past)
                | {
                    "inputs": self._previews(run, past.inputs or {}),
                    "outputs": self._previews(run, past.outputs or {}),
                    "history": _attempts(past),
                    "waiting": self._waiting(run, path, past)
                    if past.wait and past.state is NodeState.WAITING
                    else None,
                }
            )

    def value(self, run: RunRow, path: str | None, side: Side, port: str) -> Any:
        """A node's value or, with no path, a parameter or output of the run. Secrets in it are masked."""
        if path is None:
            values = run.params if side == "input" else run.outputs
        else:
            with self._following(run) as followed:
                past = _trace(followed.history, path)
                values = dict((past.inputs if side == "input" else past.outputs) or {})
        if port not in values:
            raise Refusal(
                404, f"There is no {side} '{port}'. {suggest(port, values, 'It has none yet.')}", field="port"
            )
        return self._store.codec().view(restored(values[port], self._store.runs, run))

    @contextmanager
    def _following(self, run: RunRow) -> Iterator[_Followed]:
        followed = self._followed(run.num)
        with followed.lock:
            history = followed.history
            history.add(outlined(self._store.runs.read(run, history.entries), history.entries))
            for path in list(history.nodes)[followed.indexed :]:
                followed.by_address[address_of(path)].append(path)
            followed.indexed = len(history.nodes)
            yield followed

    def _previews(self, run: RunRow, values: Mapping[str, bytes]) -> dict[str, Any]:
        shown = {}
        for name, value in values.items():
            try:
                data = restored(value, self._store.runs, run)
                shown[name] = self._large_preview(data) if has_blobs(data) else self._preview(data)
            except DagyError as error:  # One value that is gone must not hide the rest of the run.
                shown[name] = f"… {error}"
        return shown

    def _preview(self, data: bytes) -> Any:
        return preview(self._store.codec().view(data))

    def _waiting(self, run: RunRow, path: str, past: NodeHistory) -> Waiting:
        assert past.wait is not None
        shown, message = self._previews(run, {"": past.wait.details})[""], None
        if past.wait.kind == "approval" and isinstance(shown, dict):
            message, shown = shown.get("message"), shown.get("input")
        return Waiting(
            path=path,
            kind=past.wait.kind,
            message=None if message is None else to_text(message),
            input=shown,
            since=moment(past.started_at),
            deadline=moment(past.wait.until),
        )


def _trace(history: History, path: str) -> NodeHistory:
    if path not in history.nodes:
        raise Refusal(404, f"The run has not reached '{path}', or has no such node.", field="path")
    return history.nodes[path]


def _executions(paths: list[str]) -> list[str]:
    """A map has a path of its own beside those of its items."""
    return [path for path in paths if path.endswith("]")] or paths


def _totals(histories: Mapping[str, NodeHistory], paths: list[str]) -> NodeTotals:
    every = [histories[path] for path in paths]
    executions = [histories[path] for path in _executions(paths)]
    states = {histories[path].state for path in paths if not path.endswith("]")} or {t.state for t in every}
    counts = Counter(past.state for past in executions)
    ends = [past.ended_at for past in every]
    return NodeTotals.model_validate(
        {
            "state": next(state for state in _PRECEDENCE if state in states),
            "counts": {state.value: count for state, count in counts.items()},
            "total": len(executions),
            "reused": sum(past.reused for past in executions),
            "started_at": moment(min(filter(None, (past.started_at for past in every)), default=None)),
            "finished_at": None if None in ends else moment(max(filter(None, ends))),
            "usage": _usage(every),
        }
    )


def _usage(histories: Sequence[NodeHistory | History]) -> Usage:
    return Usage(
        input_tokens=sum(past.input_tokens for past in histories),
        output_tokens=sum(past.output_tokens for past in histories),
        cost_usd=total_cost(past.cost_usd for past in histories),
    )


def _record(path: str, past: NodeHistory) -> dict[str, Any]:
    return {
        "path": path,
        "node": address_of(path),
        "state": past.state.value,
        "attempts": past.attempts,
        "reused": past.reused,
        "reason": past.reason,
        "error": past.error,
        "started_at": moment(past.started_at),
        "finished_at": moment(past.ended_at),
        "usage": _usage([past]),
    }


def _attempts(past: NodeHistory) -> list[Attempt]:
    tries = past.tries or []
    return [
        Attempt.model_validate(
            {
                "number": each.number,
                "state": past.state.value
                if each is tries[-1] and past.state is not NodeState.RETRYING
                else ("failed" if each.error else "cancelled"),
                "started_at": moment(each.started_at),
                "finished_at": moment(each.ended_at),
                "error": each.error,
            }
        )
        for each in tries
    ]
