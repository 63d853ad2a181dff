"""Turn what an attempt raised into its outcome, keeping only the traceback lines that the user wrote."""

from __future__ import annotations

import signal
import sysconfig
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from dagy.errors import DagyError, message_of
from dagy.executors.protocol import ExecutorError, Failed, Waiting
from dagy.nodes.exceptions import NodeError, Suspended
from dagy.store.database import StoreError
from dagy.values.codec import Codec

T = TypeVar("T")

_PLUMBING = (
    f"{Path(__file__).parent.parent}/",
    *(f"{sysconfig.get_path('stdlib')}/{part}" for part in ("asyncio/", "concurrent/", "contextlib.py")),
)


class OwnStoreError(StoreError):
    """The run's own store failed under an attempt, as opposed to one that the node's code opened."""


def in_own_store(work: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    try:
        return work(*args, **kwargs)
    except StoreError as error:
        raise OwnStoreError(str(error)) from None


def outcome_of(error: BaseException, codec: Codec) -> Failed | Waiting:
    """For what came out of a node's code."""
    if isinstance(error, BaseExceptionGroup):
        suspended, others = error.split(Suspended)
        cause: BaseException | None = others or suspended
        while isinstance(cause, BaseExceptionGroup) and (others is None or len(cause.exceptions) == 1):
            cause = cause.exceptions[0]
        error = cause or error
    if isinstance(error, Suspended):
        try:
            return Waiting(error.kind, error.until, codec.encode(error.details, pickle=True))
        except DagyError as problem:
            return failure_of(problem)
    failure = failure_of(error)
    failure.origin = "store" if type(error) is OwnStoreError else "node"
    # Ctrl-C in a terminal also reaches a task's subprocesses, before their host has begun to stop.
    failure.lost = failure.type == "CalledProcessError" and vars(error).get("returncode") == -signal.SIGINT
    return failure


def failure_of(error: BaseException) -> Failed:
    """For what dagy's own code raised."""
    failure = Failed(type(error).__name__, message_of(error))
    with suppress(Exception):  # an exception's class can break any of what a traceback asks of it
        failure.traceback = _users_traceback(error)
    if isinstance(error, NodeError):
        failure.retryable, failure.retry_after = error.retryable, error.retry_after
    elif isinstance(error, DagyError):
        failure.retryable = False  # a bad expression, conversion or value stays bad
    if isinstance(error, StoreError | ExecutorError):
        failure.origin = "store" if isinstance(error, StoreError) else "executor"
    return failure


def _users_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    # Behind one of our own errors, a library's frames add nothing to the message.
    chain = not isinstance(error, DagyError)
    pending, has_frames = [report], False
    while pending:
        link = pending.pop()
        link.stack[:] = [f for f in link.stack if not f.filename.startswith(_PLUMBING)]
        has_frames |= bool(link.stack)
        if chain:
            pending.extend(filter(None, [link.__cause__, link.__context__, *(link.exceptions or ())]))
    return "".join(report.format(chain=chain)) if has_frames else ""
