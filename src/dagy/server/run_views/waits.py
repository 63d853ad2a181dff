"""What runs are waiting for, and the inbox of all their approvals."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import NamedTuple

from dagy.engine.history import History, NodeHistory
from dagy.runs.signals import open_waits
from dagy.runs.views import moment
from dagy.server.models.common import Page
from dagy.server.models.runs import Approval, Waiting
from dagy.server.run_views.outlines import outlined
from dagy.server.run_views.previews import Previews
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store
from dagy.values.jsonform import to_text


def describe_wait(previews: Previews, run: RunRow, path: str, past: NodeHistory) -> Waiting:
    assert past.wait is not None
    shown, message = previews.of(run, {"": past.wait.details})[""], None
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


class _Asked(NamedTuple):
    """How far a run's journal has been read, and the approvals that were open then."""

    stamp: object
    entries: int
    approvals: dict[str, NodeHistory]


class Inbox:
    """It keeps only the open approvals of each run, and reads only what a journal has gained."""

    def __init__(self, store: Store, previews: Previews, is_served: Callable[[RunRow], bool]) -> None:
        self._store, self._previews, self._is_served = store, previews, is_served
        self._known: dict[str, dict[str, _Asked]] = {}  # by organisation and run

    def page(self, org: str, flow: str | None, run_id: str | None, limit: int, offset: int) -> Page[Approval]:
        found = [
            (run, path, past)
            for run, asked in self._unfinished(org)
            if flow in (None, run.flow) and run_id in (None, run.id)
            for path, past in asked.approvals.items()
        ]
        found.sort(key=lambda request: request[2].started_at or 0)
        items = [
            Approval(
                **dict(describe_wait(self._previews, run, path, past)),
                run_id=run.id,
                flow=run.flow,
                environment=run.meta.environment,
                started_by=run.meta.started_by,
                is_served=self._is_served(run),
            )
            for run, path, past in found[offset : offset + limit]
        ]
        return Page(items=items, total=len(found))

    def _unfinished(self, org: str) -> Iterator[tuple[RunRow, _Asked]]:
        before, now = self._known.get(org, {}), {}
        for run in self._store.runs.begun_and_unfinished(org):
            asked = before.get(run.id) or _Asked(None, 0, {})
            # Nothing changes in a waiting run but through a new owner, or an answer, which wakes it.
            is_at_rest = run.state is RunState.WAITING and run.wake_at != 0
            stamp = (run.num, run.token) if is_at_rest else None
            now[run.id] = asked if stamp and stamp == asked.stamp else self._read_on(run, asked, stamp)
            yield run, now[run.id]
        self._known[org] = now

    def _read_on(self, run: RunRow, asked: _Asked, stamp: object) -> _Asked:
        history = History(
            nodes={path: copy(past) for path, past in asked.approvals.items()}, entries=asked.entries
        )
        history.add(outlined(self._store.runs.read(run, asked.entries), asked.entries))
        waits = open_waits(self._store, run, history.nodes)
        approvals = {path: history.nodes[path] for path, wait in waits.items() if wait.kind == "approval"}
        return _Asked(stamp, history.entries, approvals)
