"""The public calls on runs. Each blocking one also works under a running event loop."""

from __future__ import annotations

import contextvars
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any

from dagy.engine.runtime.options import Options
from dagy.errors import DagyError
from dagy.executors.local import start_thread
from dagy.nodes.execution import NodeState
from dagy.runs.drafts import logical_text
from dagy.runs.signals import cancel_run, has_to_clean_up, send_message, send_signal
from dagy.runs.views import Run
from dagy.sdk import launching
from dagy.sdk.base_flow import BaseFlow
from dagy.sdk.in_body import current_body, refuse_in_body
from dagy.sdk.loading import FlowLike, as_flow
from dagy.sdk.tasks import Task
from dagy.sdk.workers import carry_on, is_carried_on_here
from dagy.spec.importing.modules import stop_if_importing
from dagy.store.run_meta import RunMeta
from dagy.store.runs import RunState
from dagy.store.store import Store, StoreAddress

_CANCEL_SECONDS = 15.0


class _Unfinished(DagyError):
    def __init__(self, run: Any) -> None:
        super().__init__(run)
        self.run: Run = run  # from a client, its own record of the run

    def __reduce__(self) -> tuple[Any, ...]:
        return DagyError, (str(self),)  # a Run holds a connection, so only the message leaves the process


class RunFailed(_Unfinished):
    """The run whose result was asked for failed or was cancelled. `run` has the details."""

    def __str__(self) -> str:
        run, error = self.run, self.run.error
        if error is None:
            return f"Run {run.id} of '{run.flow}' was cancelled. dagy.resume({run.id!r}) continues it."
        return (
            f"Run {run.id} of '{run.flow}' failed at node '{error['node']}': "
            f"{error['type']}: {error['message']}\n{error['traceback']}"
            f"After a fix, dagy.rerun({run.id!r}) runs only what has changed or not finished."
        )


class RunWaiting(_Unfinished):
    """A flow that was called as a function waits for a signal or a larger budget. `run` has the details."""

    def __str__(self) -> str:
        paths = [path for path, node in self.run.nodes.items() if node.state is NodeState.WAITING]
        return (
            f"Run {self.run.id} of '{self.run.flow}' is waiting at {', '.join(paths[:10])}. Answer with "
            f"dagy.signal({self.run.id!r}, path, value), or raise a spent budget and call dagy.resume."
        )


def _store_to_run_in(address: StoreAddress) -> Store:
    stop_if_importing()
    refuse_in_body()
    return launching.store_at(address)


def _run(
    options: Options,
    flow: FlowLike,
    params: Mapping[str, Any] | None,
    run_id: str | None,
    store: StoreAddress,
    executor: str | None,
    logical_time: date | str | None,
) -> Run:
    opened, meta = (
        _store_to_run_in(store),
        RunMeta(executor=executor, logical_time=logical_text(logical_time)),
    )
    return launching.start(opened, as_flow(flow), params, options, run_id=run_id, meta=meta)


def run(
    flow_or_path: FlowLike,
    params: Mapping[str, Any] | None = None,
    *,
    run_id: str | None = None,
    store: StoreAddress = None,
    executor: str | None = None,
    logical_time: date | str | None = None,
) -> Run:
    """Run a flow until it ends or waits for a signal. A failed node does not raise: see `Run.state`.

    A known `run_id` resumes that run, or returns its result.
    """
    return _run(Options(), flow_or_path, params, run_id, store, executor, logical_time)


async def arun(
    flow_or_path: FlowLike,
    params: Mapping[str, Any] | None = None,
    *,
    run_id: str | None = None,
    store: StoreAddress = None,
    executor: str | None = None,
    logical_time: date | str | None = None,
) -> Run:
    """`run` for async code. Async tasks run on the caller's loop; cancelling the call cancels the run."""
    import asyncio
    from concurrent.futures import Future

    stop_if_importing()
    options, result = Options(loop=asyncio.get_running_loop()), Future[Run]()

    def work() -> None:
        try:
            result.set_result(_run(options, flow_or_path, params, run_id, store, executor, logical_time))
        except BaseException as error:
            result.set_exception(error)

    # It is cancelled only with all tasks, as when Ctrl-C ends `asyncio.run`.
    canary = asyncio.create_task(asyncio.Event().wait())
    options.loop_is_closing = canary.cancelling
    start_thread(partial(contextvars.copy_context().run, work))
    finished = asyncio.wrap_future(result)
    try:
        return await asyncio.shield(finished)
    except asyncio.CancelledError:
        options.control.cancel()
        await asyncio.wait([finished])
        raise
    finally:
        canary.cancel()


def resume(run_id: str, *, store: StoreAddress = None) -> Run:
    """Continue a run: finished results are kept, and the rest get fresh retries with today's code."""
    opened = _store_to_run_in(store)
    return launching.resume(opened, opened.runs.get(run_id), Options())


def rerun(
    run_id: str,
    flow: FlowLike | None = None,
    params: Mapping[str, Any] | None = None,
    from_node: str | None = None,
    *,
    only_failed: bool = False,
    store: StoreAddress = None,
) -> Run:
    """Run the flow as it is now, reusing each result whose code, config and inputs are the same.

    With `only_failed`, finished results are kept although their code has changed.
    """
    opened = _store_to_run_in(store)
    chosen = None if flow is None else as_flow(flow)
    return launching.Rerun(
        opened, opened.runs.get(run_id), chosen, params, from_node, only_failed=only_failed
    ).start(Options())


def signal(run_id: str, node_path: str, value: Any, *, store: StoreAddress = None) -> Run:
    """Answer a waiting node, and continue the run here unless another process, or a worker, has it."""
    opened = _store_to_run_in(store)
    row = opened.runs.get(run_id)
    if not is_carried_on_here(opened, row):
        return launching.answer(opened, row, node_path, value, Options())
    send_signal(opened, row, node_path, value)
    return Run(opened, opened.runs.get(run_id))


def send(run_id: str, topic: str, value: Any, *, store: StoreAddress = None) -> Run:
    """Send a message to a run's `dagy.receive`, and continue the run as `signal` does."""
    if current_body() is not None:  # as a call, so that a replay does not send it again
        _SEND(run_id, topic, value, None if store is None else launching.store_at(store).name)
        return get_run(run_id, store=store)
    opened = _store_to_run_in(store)
    row = opened.runs.get(run_id)
    send_message(opened, row, topic, value)
    if is_carried_on_here(opened, row):
        return Run(opened, opened.runs.get(run_id))
    return launching.carry_on_here(opened, row, Options())


def _send(run_id: str, topic: str, value: Any, store: str | None) -> None:
    opened = launching.store_at(store)
    send_message(opened, opened.runs.get(run_id), topic, value)
    if not (row := opened.runs.get(run_id)).has_live_owner and not row.meta.needs_server:
        carry_on(opened, row)


_SEND = Task(_send, {"executor": "local"}).options(id="send")


def cancel(run_id: str, *, store: StoreAddress = None) -> Run:
    """Stop a run, in whichever process it is, and wait a while for that to take effect."""
    opened, deadline = _store_to_run_in(store), time.monotonic() + _CANCEL_SECONDS
    row = opened.runs.get(run_id)
    if not row.meta.needs_server and has_to_clean_up(opened, row):
        cancel_run(opened, row, by_next_owner=True)
        with suppress(DagyError):  # without its code, it is cancelled all the same
            launching.carry_on_here(opened, row, Options())
        row, deadline = opened.runs.get(run_id), time.monotonic() + _CANCEL_SECONDS
    while not row.state.ended and time.monotonic() < deadline:
        if row.cancel_requested and row.has_live_owner:
            time.sleep(0.02)
        else:
            cancel_run(opened, row)
        row = opened.runs.get(run_id)
    return Run(opened, row)


def get_run(run_id: str, *, store: StoreAddress = None) -> Run:
    """A run as it is now. Raises RunNotFound."""
    opened = launching.store_at(store)
    return Run(opened, opened.runs.get(run_id))


def call(flow: BaseFlow, params: Mapping[str, Any]) -> Any:
    stop_if_importing()
    flow = flow.pinned()
    return _returned(flow, run(flow, params))


async def acall(flow: BaseFlow, params: Mapping[str, Any]) -> Any:
    import asyncio

    stop_if_importing()
    flow = await asyncio.to_thread(flow.pinned)
    return _returned(flow, await arun(flow, params))


def _returned(flow: BaseFlow, finished: Run) -> Any:
    if finished.state is RunState.COMPLETED:
        return flow.returned(finished.outputs)
    raise RunWaiting(finished) if finished.state is RunState.WAITING else RunFailed(finished)
