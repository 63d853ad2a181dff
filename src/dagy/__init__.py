"""A durable, typed workflow engine for data and LLM work that runs in your process."""

from typing import TYPE_CHECKING

from dagy import state, testing
from dagy.engine.answers import SignalRefused
from dagy.errors import DagyError
from dagy.runs.events import Event
from dagy.runs.views import Run
from dagy.sdk.catalogue import first, loop, node
from dagy.sdk.durable import durable
from dagy.sdk.flows import flow, load
from dagy.sdk.handles import Handle, astart, handle, list_runs, start
from dagy.sdk.runs import RunFailed, RunWaiting, arun, cancel, get_run, rerun, resume, run, send, signal
from dagy.sdk.tasks import context, emit, task
from dagy.sdk.tracing import expr, secret, unless, when
from dagy.sdk.waits import aconfirm, areceive, asleep, confirm, now, receive, sleep
from dagy.sdk.workers import Worker
from dagy.spec.problems import InvalidFlow
from dagy.spec.shared_limits import Limit
from dagy.store.runs import RunBusy, RunNotFound

if TYPE_CHECKING:
    from dagy.sdk.client import AsyncClient, Client

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "Client",
    "DagyError",
    "Event",
    "Handle",
    "InvalidFlow",
    "Limit",
    "Run",
    "RunBusy",
    "RunFailed",
    "RunNotFound",
    "RunWaiting",
    "SignalRefused",
    "Worker",
    "aconfirm",
    "areceive",
    "arun",
    "asleep",
    "astart",
    "cancel",
    "confirm",
    "context",
    "durable",
    "emit",
    "expr",
    "first",
    "flow",
    "get_run",
    "handle",
    "list_runs",
    "load",
    "loop",
    "node",
    "now",
    "receive",
    "rerun",
    "resume",
    "run",
    "secret",
    "send",
    "signal",
    "sleep",
    "start",
    "state",
    "task",
    "testing",
    "unless",
    "when",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in ("AsyncClient", "Client"):
            raise AttributeError(f"module 'dagy' has no attribute {name!r}")
        from dagy.sdk import client  # which loads httpx

        return getattr(client, name)
