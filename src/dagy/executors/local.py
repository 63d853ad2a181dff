"""This process's own places to run attempts: reusable threads, and one background event loop."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from dagy.forks import after_fork

if TYPE_CHECKING:
    import asyncio

_IDLE_SECONDS = 30
_loop_depth = ContextVar("dagy_loop_depth", default=0)


class _Local:
    """ThreadPoolExecutor joins its threads at exit, so a stuck task would outlast Ctrl-C."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue[Callable[[], None]]] = []
        self._loops: list[asyncio.AbstractEventLoop] = []

    def start_thread(self, job: Callable[[], None]) -> None:
        with self._lock:
            if self._idle:
                self._idle.pop().put(job)
                return
        inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        inbox.put(job)
        threading.Thread(target=self._serve, args=(inbox,), name="dagy-worker", daemon=True).start()

    def _serve(self, inbox: SimpleQueue[Callable[[], None]]) -> None:
        while True:
            try:
                inbox.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with self._lock:
                    if inbox in self._idle:
                        self._idle.remove(inbox)
                        return
            else:
                with self._lock:
                    self._idle.append(inbox)

    def event_loop(self) -> asyncio.AbstractEventLoop:
        """One loop for all blocking calls, so that a module's async clients work from run to run."""
        import asyncio

        # An async task that makes a blocking call holds up its own loop, so that call gets the next one.
        depth = _loop_depth.get()
        with self._lock:
            while len(self._loops) <= depth:
                self._loops.append(asyncio.new_event_loop())
                threading.Thread(target=self._loops[-1].run_forever, name="dagy-loop", daemon=True).start()
            return self._loops[depth]


def enter_loop() -> None:
    """Note that the current context runs on the shared loop."""
    _loop_depth.set(_loop_depth.get() + 1)


_local = _Local()
start_thread = _local.start_thread
shared_loop = _local.event_loop

after_fork(_local.reset)
