"""A durable, typed workflow engine for data and LLM work that runs in your process."""

from dagy import testing
from dagy.engine.answers import SignalRefused
from dagy.errors import DagyError
from dagy.runs.views import Run
from dagy.sdk.catalogue import first, loop, node
from dagy.sdk.flows import flow, load
from dagy.sdk.runs import RunFailed, RunWaiting, arun, cancel, get_run, rerun, resume, run, signal
from dagy.sdk.tasks import context, emit, task
from dagy.sdk.tracing import expr, secret, unless, when
from dagy.spec.problems import InvalidFlow
from dagy.spec.shared_limits import Limit
from dagy.store.runs import RunBusy, RunNotFound

__version__ = "0.1.0"

__all__ = [
    "DagyError",
    "InvalidFlow",
    "Limit",
    "Run",
    "RunBusy",
    "RunFailed",
    "RunNotFound",
    "RunWaiting",
    "SignalRefused",
    "arun",
    "cancel",
    "context",
    "emit",
    "expr",
    "first",
    "flow",
    "get_run",
    "load",
    "loop",
    "node",
    "rerun",
    "resume",
    "run",
    "secret",
    "signal",
    "task",
    "testing",
    "unless",
    "when",
]
