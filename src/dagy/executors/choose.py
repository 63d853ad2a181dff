"""Find the executor that a name stands for. Each is loaded on first use, and kept between runs."""

from __future__ import annotations

import os
import re
import threading
from importlib.util import find_spec
from typing import TYPE_CHECKING

from dagy.executors.protocol import Executor, ExecutorError, RunFacts, count_setting
from dagy.forks import after_fork

if TYPE_CHECKING:
    from dagy.executors.dask.executor import DaskExecutor

_SCHEDULER_ADDRESS = re.compile(r"((tcp|tls|wss?|ucxx?|inproc)://\S+|[\w.-]+:\d+)")


class _Opened:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.locks: dict[str, threading.Lock] = {}  # one a name: a slow connection holds up no other
        self.process: Executor | None = None
        self.dask: dict[str, DaskExecutor] = {}


_opened = _Opened()

after_fork(_opened.reset)


def open_executor(name: str, run: RunFacts) -> Executor:
    """`process`, `dask` or a scheduler's address, ready for this run. May block while it connects."""
    if name not in ("process", "dask") and not _SCHEDULER_ADDRESS.fullmatch(name):
        raise ExecutorError(
            f"There is no executor '{name}'. "
            "Use local, process, dask, or a Dask scheduler's address such as tcp://10.0.0.5:8786."
        )
    with _opened.locks.setdefault(name, threading.Lock()):
        if name == "process":
            return _open_process()
        executor = _open_dask(name)
    executor.check_workers(run)
    return executor


def _open_process() -> Executor:
    _require_fork()
    from dagy.executors.process.executor import ProcessExecutor

    if not isinstance(_opened.process, ProcessExecutor):
        _opened.process = ProcessExecutor()
    _opened.process.pool.limit = count_setting("DAGY_PROCESSES", max(16, os.cpu_count() or 1))
    return _opened.process


def _open_dask(name: str) -> DaskExecutor:
    if find_spec("distributed") is None:
        raise ExecutorError(f"The executor '{name}' needs Dask. Install it with: pip install 'dagy[dask]'")
    if name == "dask":
        _require_fork()
    from dagy.executors.dask.executor import DaskExecutor

    if name not in _opened.dask or not _opened.dask[name].is_connected():
        _opened.dask[name] = DaskExecutor(name)
    return _opened.dask[name]


def _require_fork() -> None:
    if not hasattr(os, "fork"):
        raise ExecutorError("Worker processes need Linux or macOS. On Windows, run dagy under WSL.")
