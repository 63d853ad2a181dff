"""What the API says of runs, read from their rows and journals. It imports and unpickles nothing."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Final, Literal

from dagy.engine.history import History, NodeHistory
from dagy.engine.paths import AmbiguousPath, address_of, full_path
from dagy.engine.plan.definitions import recorded_flow
from dagy.nodes.execution import NodeState
from dagy.runs.calls import call_arguments, call_name, call_tree
from dagy.runs.signals import open_waits
from dagy.runs.views import moment, node_histories, run_document
from dagy.server.errors import Refusal
from dagy.server.limits import MAX_PAGE
from dagy.server.models.common import Document, Page
from dagy.server.models.runs import (
    Attempt,
    Call,
    NodeDetails,
    NodeRecord,
    RunAction,
    RunDetails,
    RunDocument,
    RunSummary,
)
from dagy.server.run_views.conversations import has_conversation
from dagy.server.run_views.outlines import outlined, restored
from dagy.server.run_views.previews import Previews
from dagy.server.run_views.totals import Totals, decision_of, executions, usage_of
from dagy.server.run_views.waits import Inbox, describe_wait
from dagy.spec.credentials import masked_document
from dagy.spec.model import FlowSpec
from dagy.spec.problems import suggest
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store

Side = Literal["input", "output"]

_FOLLOWED_RUNS: Final = 16
_ATTEMPT_STATES: Final = {None: "interrupted", "budget": "out_of_budget", "retrying": "failed"}


@dataclass
class _Followed:
    history: History = field(default_factory=lambda: History(detailed=True))
    lock: threading.Lock = field(default_factory=threading.Lock)
    by_address: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    indexed: int = 0  # how many of the history's paths `by_address` holds
    calls: list[tuple[str, str | None, int]] = field(default_factory=list)  # made when it is asked for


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
            "logical_time": run.logical_time,
            "error": run.error,
            "rerun_of": run.parent,
            "called_by": next(iter(run.meta.called_by), None),
            "started_by": run.meta.started_by,
            "interrupted": run.state is RunState.RUNNING and not run.has_live_owner,
            "handled_failures": run.meta.handled_failures,
        }
    )


class RunViews:
    def __init__(self, store: Store, is_served: Callable[[RunRow], bool]) -> None:
        self._store, self._is_served = store, is_served
        # A console asks again and again while a run goes on, so only the journal's new part is read.
        self._followed = lru_cache(maxsize=_FOLLOWED_RUNS)(lambda num: _Followed())
        self._previews = Previews(store)
        self.inbox = Inbox(store, self._previews, is_served)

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
        store, spec = self._store, recorded_flow(self._store, run, masked=True)
        versions = store.deployments.find(id=run.meta.deployment) if run.meta.deployment else []
        with self._following(run) as followed:
            history = followed.history
            unmentioned = node_histories(store, run, History())
            before = Totals(spec, unmentioned, {path: [path] for path in unmentioned})
            totals = Totals(spec, history.nodes, followed.by_address)
            nodes = {address: totals.of(address) for address in followed.by_address}
            waits = list(open_waits(store, run, history.nodes))[:MAX_PAGE]
            firsts = {
                address: history.nodes[paths[0]] for address, paths in followed.by_address.items() if paths
            }
            return RunDetails(
                **dict(summary(run)),
                document=_with_subflows(spec),
                params=self._previews.of(run, run.params),
                outputs=self._previews.of(run, run.outputs),
                usage=usage_of([history]),
                reruns=store.runs.reruns(run),
                waiting=[describe_wait(self._previews, run, path, history.nodes[path]) for path in waits],
                nodes={path: nodes.get(path) or before.of(path) for path in unmentioned} | nodes,
                last_event_id=history.entries,
                is_durable=spec.is_durable,
                has_calls=spec.is_durable or bool(history.bodies),
                has_conversation=has_conversation(spec, firsts),
                deployed_by=next((version.created_by for version in versions), None),
                actions=[RunAction(**action._asdict()) for action in store.runs.actions(run)[-MAX_PAGE:]],
                is_served=self._is_served(run),
                is_due=_is_due(run),
                is_stopping=run.cancel_requested and not run.state.ended,
                still_running=store.stragglers.of(run),
            )

    def records(
        self, run: RunRow, node: str | None, prefix: str, state: str | None, limit: int, offset: int
    ) -> Page[NodeRecord]:
        """`state` may also be an approval's decision."""
        describer = _Describer(self._store, run)
        with self._following(run) as followed:
            histories = followed.history.nodes
            paths = histories if node is None else executions(followed.by_address.get(node, []))
            chosen = [
                path
                for path in paths
                if path.startswith(prefix)
                and (
                    state in (None, histories[path].state)
                    or state == describer.decision(path, histories[path])
                )
            ]
            page = [
                NodeRecord.model_validate(describer.record(path, histories[path]))
                for path in chosen[offset : offset + limit]
            ]
            return Page(items=page, total=len(chosen))

    def calls(self, run: RunRow, limit: int, offset: int) -> Page[Call]:
        describer, view = _Describer(self._store, run), self._store.codec().view
        whole = partial(restored, runs=self._store.runs, run=run)
        with self._following(run) as followed:
            history = followed.history
            if len(followed.calls) != len(history.nodes):
                followed.calls = call_tree(path for path in history.mentioned if path in history.nodes)
            page = [
                Call(
                    **describer.record(path, history.nodes[path]),
                    name=call_name(path, parent),
                    depth=depth,
                    arguments=call_arguments(history, path, view, whole),
                )
                for path, parent, depth in followed.calls[offset : offset + limit]
            ]
            return Page(items=page, total=len(followed.calls))

    def node(self, run: RunRow, path: str) -> NodeDetails:
        with self._following(run) as followed:
            path = _reached(followed.history, path)
            past = followed.history.nodes[path]
            is_waiting = past.wait and past.state is NodeState.WAITING
            return NodeDetails.model_validate(
                _Describer(self._store, run).record(path, past)
                | {
                    "inputs": self._previews.of(run, past.inputs or {}),
                    "outputs": self._previews.of(run, past.outputs or {}),
                    "history": _attempts(past, run.has_live_owner),
                    "waiting": describe_wait(self._previews, run, path, past) if is_waiting else None,
                }
            )

    def value(self, run: RunRow, path: str | None, side: Side, port: str) -> Any:
        """A node's value or, with no path, a parameter or output of the run. Secrets in it are masked."""
        if path is None:
            values = run.params if side == "input" else run.outputs
        else:
            with self._following(run) as followed:
                past = followed.history.nodes[_reached(followed.history, path)]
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


def _reached(history: History, path: str) -> str:
    try:
        path = path if path in history.nodes else full_path(path, history.nodes)
    except AmbiguousPath as error:
        raise Refusal(422, str(error), field="path") from None
    if path not in history.nodes:
        raise Refusal(404, f"The run has not reached '{path}', or has no such node.", field="path")
    return path


def _is_due(run: RunRow) -> bool:
    if run.state is RunState.RUNNING:
        return not run.has_live_owner
    if run.wake_at is None:
        return run.state is RunState.QUEUED
    return not run.state.ended and run.wake_at <= time.time()


def _with_subflows(spec: FlowSpec) -> Document:
    """A sub-flow is written out in place of its file's name, since the run has its nodes."""
    for node in [node for _, node, _ in spec.walk() if node.flow and "path" in node.config]:
        del node.config["path"]
        spec.ui = {}  # Its positions leave no room for them.
    return masked_document(spec)


class _Describer:
    """Makes the records of one run's node paths."""

    def __init__(self, store: Store, run: RunRow) -> None:
        nodes = recorded_flow(store, run, masked=True).walk()
        self._approvals = {address for address, node, _ in nodes if node.type == "approval"}
        self._answers = {action.path: action for action in store.runs.actions(run)}

    def decision(self, path: str, past: NodeHistory) -> str | None:
        """An answer counts from when it is given, before the run has taken it."""
        if (answer := self._answers.get(path)) and answer.action != "answered":
            return answer.action
        return decision_of(past) if self._approvals and address_of(path) in self._approvals else None

    def record(self, path: str, past: NodeHistory) -> dict[str, Any]:
        return {
            "path": path,
            "node": address_of(path),
            "state": past.state.value,
            "attempts": past.attempts,
            "reused": past.reused,
            "reason": past.reason,
            "decision": self.decision(path, past),
            "answered_by": answer.by if (answer := self._answers.get(path)) else None,
            "error": past.error,
            "started_at": moment(past.started_at),
            "finished_at": moment(past.ended_at),
            "usage": usage_of([past]),
        }


def _attempts(past: NodeHistory, has_owner: bool) -> list[Attempt]:
    """One with no outcome was cut short with its process, unless it is still under way."""
    tries = past.tries or []
    goes_on = past.wait is not None or (past.state is NodeState.RUNNING and has_owner)
    return [
        Attempt.model_validate(
            {
                "number": each.number,
                "state": past.state.value
                if each is tries[-1] and each.outcome is None and goes_on
                else _ATTEMPT_STATES.get(each.outcome, each.outcome),
                "started_at": moment(each.started_at),
                "finished_at": moment(each.ended_at),
                "error": each.error,
            }
        )
        for each in tries
    ]
