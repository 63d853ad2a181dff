"""A run's journal as log lines and as server-sent events. An id is an entry's place in it."""

import json
import time
from collections.abc import AsyncIterator
from itertools import islice
from typing import Any, Final

from starlette.concurrency import run_in_threadpool

from dagy.engine.machine.scopes import address_of
from dagy.server.models.common import moment
from dagy.server.models.runs import LogLine, Logs
from dagy.server.run_views.listeners import RunListeners
from dagy.store.database import StoreError
from dagy.store.journal import Entry
from dagy.store.runs import RunRow, Runs, RunState

_BATCH: Final = 2_000
_BUSY_POLL_SECONDS: Final = 0.1
_IDLE_POLL_SECONDS: Final = 0.5
_KEEP_ALIVE_SECONDS: Final = 15


def logs(runs: Runs, run: RunRow, path: str | None, after: int, limit: int) -> Logs:
    """`path` takes in all that is inside it, and without indexes all its executions."""
    inside = (f"{path}/", f"{path}[")
    lines = (
        LogLine.model_validate(
            {"id": number, "at": moment(at), "path": of, "level": detail[0], "message": detail[1]}
        )
        for number, (kind, of, _, at, detail) in enumerate(runs.read(run, after), after + 1)
        if kind == "log" and (path in (None, of, address_of(of)) or of.startswith(inside))
    )
    found = list(islice(lines, limit + 1))
    return Logs(items=found[:limit], next=found[limit - 1].id if len(found) > limit else None)


async def stream(runs: Runs, listeners: RunListeners, run_id: str, after: int) -> AsyncIterator[str]:
    def read(start: int) -> tuple[RunRow | None, int, str]:
        run = runs.find(run_id)  # first: if it had ended by then, its journal is whole
        entries = list(islice(runs.read(run, start), _BATCH)) if run else []
        events = (
            f"id: {n}\n{_event(entry)}" for n, entry in enumerate(entries, start + 1) if entry[0] != "step"
        )
        return run, len(entries), "".join(events)

    yield "retry: 1000\n\n"
    spoke_at = time.monotonic()
    with listeners.about(run_id) as listener:
        while not listeners.closing:
            try:
                run, count, text = await run_in_threadpool(read, after)
            except StoreError:
                return  # The client comes back with the last id that it saw.
            after += count
            if text or time.monotonic() - spoke_at > _KEEP_ALIVE_SECONDS:
                spoke_at = time.monotonic()
                yield text or ":\n\n"
            if count == _BATCH:
                continue
            if run is None or run.state.ended:
                yield _message("end", {"state": run and run.state.value})  # no entry, and so no id
                return
            await listener.wait(_IDLE_POLL_SECONDS if run.state is RunState.WAITING else _BUSY_POLL_SECONDS)


def _event(entry: Entry) -> str:
    kind, path, attempt, seconds, detail = entry
    at = moment(seconds)
    data: dict[str, Any] = {"at": at and at.isoformat()}
    if kind == "run":
        return _message(kind, data | {"state": detail})
    data |= {"path": path, "attempt": attempt}
    if kind == "log":
        return _message(kind, data | {"level": detail[0], "message": detail[1]})
    if kind == "usage":
        return _message(kind, data | {"input_tokens": detail[0], "output_tokens": detail[1]})
    if kind in ("failed", "timed_out", "retrying"):
        data["error"] = detail[0]
    elif kind == "completed":
        data["reused"] = detail[2]
    elif kind in ("skipped", "waiting"):
        data["reason"] = detail if kind == "skipped" else detail[0]
    return _message("node", data | {"state": kind})


def _message(kind: str, data: dict[str, Any]) -> str:
    return f"event: {kind}\ndata: {json.dumps(data)}\n\n"
