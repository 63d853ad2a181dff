"""A run's journal as server-sent events. An id is an entry's place in it."""

import json
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any, Final

from starlette.concurrency import iterate_in_threadpool, run_in_threadpool

from dagy.runs.events import Event, event_of
from dagy.server.run_views.listeners import RunListeners
from dagy.store.database import StoreError
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store
from dagy.values.jsonform import to_json

_BATCH_CHARACTERS: Final = 128 << 10
_BUSY_POLL_SECONDS: Final = 0.1
_IDLE_POLL_SECONDS: Final = 0.5
_KEEP_ALIVE_SECONDS: Final = 15


async def stream(store: Store, listeners: RunListeners, run_id: str, after: int) -> AsyncIterator[str]:
    """It reads no more until the client has taken a batch, so a stalled one holds only that."""
    runs, view = store.runs, store.codec().view

    def batches(run: RunRow) -> Iterator[str]:
        nonlocal after
        events, size = [], 0
        for entry in runs.read(run, after):
            after += 1
            if event := event_of(after, entry, view):
                events.append(_sent(event))
                size += len(events[-1])
            if size >= _BATCH_CHARACTERS:
                yield "".join(events)
                events, size = [], 0
        if events:
            yield "".join(events)

    yield "retry: 1000\n\n"
    spoke_at = time.monotonic()
    with listeners.about(run_id) as listener:
        while not listeners.closing:
            try:
                run = await run_in_threadpool(runs.find, run_id)  # first: if ended, its journal is whole
                async for text in iterate_in_threadpool(batches(run) if run else ()):
                    if listeners.closing:
                        return
                    spoke_at = time.monotonic()
                    yield text
            except StoreError:
                return  # The client comes back with the last id that it saw.
            if time.monotonic() - spoke_at > _KEEP_ALIVE_SECONDS:
                spoke_at = time.monotonic()
                yield ":\n\n"
            if run is None or run.state.ended:
                yield _message("end", {"state": run and run.state.value})  # no entry, and so no id
                return
            await listener.wait(_IDLE_POLL_SECONDS if run.state is RunState.WAITING else _BUSY_POLL_SECONDS)


def _sent(event: Event) -> str:
    data = {"at": event.at.isoformat()} | (
        {} if event.kind == "run" else {"path": event.path, "attempt": event.attempt}
    )
    details = {"value": to_json(event.value)} if event.kind == "emit" else event.value
    return f"id: {event.id}\n{_message(event.kind, data | details)}"


def _message(kind: str, data: dict[str, Any]) -> str:
    return f"event: {kind}\ndata: {json.dumps(data)}\n\n"
