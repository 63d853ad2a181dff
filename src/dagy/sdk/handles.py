"""Start a run without waiting for it, and follow or steer it through its handle."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping
from datetime import date, datetime, timedelta
from itertools import islice
from typing import Any, Final, TypeVar

from dagy.errors import DagyError
from dagy.runs.drafts import logical_text
from dagy.runs.events import Event, event_of
from dagy.runs.listeners import LoopListener, commits_of, listening
from dagy.runs.signals import cancel_run, has_to_clean_up, send_message, send_signal
from dagy.runs.submitting import set_turn
from dagy.runs.views import Run
from dagy.sdk.base_flow import BaseFlow
from dagy.sdk.launching import check_is_same, store_at
from dagy.sdk.loading import FlowLike, as_flow, remember
from dagy.sdk.runs import RunFailed
from dagy.sdk.workers import carry_on, check_may_block, queue_maker
from dagy.spec.importing.modules import stop_if_importing
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store, StoreAddress

T = TypeVar("T")

_POLL_SECONDS: Final = (0.02, 0.25)  # for a run that another process has: at first, and at most
_BATCH: Final = 200  # entries read at a time


async def _off_loop(work: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    import asyncio

    return await asyncio.to_thread(work, *args, **kwargs)


def _pauses(run_id: str, timeout_seconds: float | None = None) -> Iterator[float]:
    """How long to wait before each further look."""
    deadline = time.monotonic() + (math.inf if timeout_seconds is None else timeout_seconds)
    pause, longest = _POLL_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        yield min(pause, left)
        pause = min(pause * 1.5, longest)
    raise TimeoutError(f"Run {run_id} has not ended after {timeout_seconds:g} s. It goes on.")


class Handle:
    """A run, wherever it is carried on. Each method has a form for async code, such as `aget`."""

    def __init__(self, store: Store, run_id: str, flow: BaseFlow | None = None) -> None:
        self.id = run_id
        self._store = store
        self._flow = flow

    def get(self) -> Run:
        """The run as it is now."""
        return Run(self._store, self._row())

    def result(self, timeout_seconds: float | None = None) -> Any:
        """Wait for the run's end, and give what its flow returns. Raises RunFailed or TimeoutError."""
        heard, pauses = threading.Event(), _pauses(self.id, timeout_seconds)
        with listening(self.id, heard.set):
            while (outcome := self._outcome()) is None:
                check_may_block("await handle")
                heard.wait(next(pauses))
                heard.clear()
        return outcome[0]

    async def aresult(self, timeout_seconds: float | None = None) -> Any:
        listener, pauses = LoopListener(), _pauses(self.id, timeout_seconds)
        with listening(self.id, listener.wake):
            while (outcome := await _off_loop(self._outcome)) is None:
                await listener.wait(next(pauses))
        return outcome[0]

    def __await__(self) -> Generator[Any, None, Any]:
        return self.aresult().__await__()

    def events(self, after: int = 0) -> Events:
        """Its events after the one with that id, until it ends: for `for` and `async for`."""
        if type(after) is not int or after < 0:
            raise DagyError(f"`after` takes the id of an event, a whole number from 0 on, not {after!r}.")
        return Events(self._store, self.id, after)

    def signal(self, node_path: str, value: Any) -> None:
        """Answer a waiting node. It returns once the answer is stored."""
        run = self._row()
        send_signal(self._store, run, node_path, value)
        carry_on(self._store, run, self._flow)

    def send(self, topic: str, value: Any) -> None:
        """Send a message to the run's `dagy.receive`. It returns once the message is stored."""
        run = self._row()
        send_message(self._store, run, topic, value)
        carry_on(self._store, run, self._flow)

    def cancel(self) -> None:
        """Ask the run to stop. It does not wait for that."""
        run = self._row()
        cleans_up = not run.meta.needs_server and has_to_clean_up(self._store, run)
        cancel_run(self._store, run, by_next_owner=cleans_up)
        if cleans_up:
            carry_on(self._store, run, self._flow)

    async def aget(self) -> Run:
        return await _off_loop(self.get)

    async def asignal(self, node_path: str, value: Any) -> None:
        await _off_loop(self.signal, node_path, value)

    async def asend(self, topic: str, value: Any) -> None:
        await _off_loop(self.send, topic, value)

    async def acancel(self) -> None:
        await _off_loop(self.cancel)

    def _row(self) -> RunRow:
        return self._store.runs.get(self.id)

    def _outcome(self) -> tuple[Any] | None:
        if not (row := self._row()).state.ended:
            return None
        if row.state is not RunState.COMPLETED:
            raise RunFailed(Run(self._store, row))
        outputs = Run(self._store, row, entries=0).outputs
        return (self._flow.returned(outputs) if self._flow else returned_by(outputs),)

    def __repr__(self) -> str:
        return f"<Handle of run {self.id}>"


class Events:
    def __init__(self, store: Store, run_id: str, after: int, *, masked: bool = False) -> None:
        self._store, self._run_id, self._after = store, run_id, after
        self._decode = store.codec().view if masked else store.codec().decode

    def __iter__(self) -> Iterator[Event]:
        heard, after, pauses = threading.Event(), self._after, _pauses(self._run_id)
        with listening(self._run_id, heard.set), listening(commits_of(self._run_id), heard.set):
            while (found := self._read(after)) is not None:
                events, count = found
                yield from events
                if count:
                    after, pauses = after + count, _pauses(self._run_id)
                else:
                    check_may_block("async for")
                    heard.wait(next(pauses))
                    heard.clear()

    async def __aiter__(self) -> AsyncIterator[Event]:
        listener, after, pauses = LoopListener(), self._after, _pauses(self._run_id)
        with listening(self._run_id, listener.wake), listening(commits_of(self._run_id), listener.wake):
            while (found := await _off_loop(self._read, after)) is not None:
                events, count = found
                for event in events:
                    yield event
                if count:
                    after, pauses = after + count, _pauses(self._run_id)
                else:
                    await listener.wait(next(pauses))

    def _read(self, after: int) -> tuple[list[Event], int] | None:
        """The next events, and how many entries were read for them. None once there will be no more."""
        run = self._store.runs.get(self._run_id)  # first: if it had ended by then, its journal is whole
        entries = list(islice(self._store.runs.read(run, after), _BATCH))
        events = (event_of(number, entry, self._decode) for number, entry in enumerate(entries, after + 1))
        return None if run.state.ended and not entries else (list(filter(None, events)), len(entries))


def start(
    flow_or_path: FlowLike,
    params: Mapping[str, Any] | None = None,
    *,
    run_id: str | None = None,
    store: StoreAddress = None,
    executor: str | None = None,
    priority: int = 0,
    delay_seconds: float = 0,
    logical_time: date | str | None = None,
) -> Handle:
    """Queue a run, and return once it is on disk. A known `run_id` gives that run's handle.

    With no `Worker` for the flow in this process, it runs in the background here.
    """
    stop_if_importing()
    opened, flow = store_at(store), as_flow(flow_or_path).pinned()
    known = opened.runs.find(run_id) if run_id is not None else None
    if known is None:
        draft = queue_maker(opened, flow, executor).draft(
            params or {}, run_id=run_id, logical_time=logical_text(logical_time)
        )
        set_turn(draft.run, priority, delay_seconds)
        if carry_on(opened, draft.run, flow).submit(draft):
            remember(draft.run, flow)
            return Handle(opened, draft.run.id, flow)
        known = opened.runs.get(draft.run.id)  # another process took the id just now
    check_is_same(opened, known, flow.compiled(), params)
    if not known.state.ended:
        carry_on(opened, known, flow)
    return Handle(opened, known.id, flow)


async def astart(
    flow_or_path: FlowLike,
    params: Mapping[str, Any] | None = None,
    *,
    run_id: str | None = None,
    store: StoreAddress = None,
    executor: str | None = None,
    priority: int = 0,
    delay_seconds: float = 0,
    logical_time: date | str | None = None,
) -> Handle:
    """`start` for async code."""
    turn: dict[str, Any] = {
        "priority": priority,
        "delay_seconds": delay_seconds,
        "logical_time": logical_time,
    }
    return await _off_loop(start, flow_or_path, params, run_id=run_id, store=store, executor=executor, **turn)


def handle(run_id: str, *, store: StoreAddress = None) -> Handle:
    """The handle of any run. Raises RunNotFound."""
    opened = store_at(store)
    return Handle(opened, opened.runs.get(run_id).id)


def list_runs(
    flow: BaseFlow | str | None = None,
    state: str | None = None,
    since: datetime | timedelta | None = None,
    limit: int = 100,
    *,
    store: StoreAddress = None,
) -> list[Run]:
    """Newest first. `since` bounds when a run was made: a time, or how long ago."""
    if state is not None and state not in list(RunState):
        raise DagyError(f"A run has no state {state!r}. Give one of {', '.join(RunState)}.")
    if limit < 0:
        raise DagyError(f"`limit` is how many runs to list, so it cannot be {limit}.")
    opened, name = store_at(store), flow.spec.name if isinstance(flow, BaseFlow) else flow
    found = opened.runs.latest(flow=name, state=state and str(state), since=seconds_of(since), limit=limit)
    return [Run(opened, row) for row in found]


def returned_by(outputs: dict[str, Any]) -> Any:
    """What a flow that is not at hand returned, going by its outputs."""
    return outputs if outputs.keys() - {"result"} else outputs.get("result")


def seconds_of(since: datetime | timedelta | None) -> float | None:
    if isinstance(since, timedelta):
        return time.time() - since.total_seconds()
    return None if since is None else since.timestamp()
