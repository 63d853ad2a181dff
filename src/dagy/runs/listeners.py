"""Wake whoever in this process waits for a run, or for work. What other processes do is polled for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress

from dagy.forks import ForkSafeLock, after_fork
from dagy.store.store import Store

_listeners: dict[Hashable, dict[object, Callable[[], object]]] = {}
_lock = ForkSafeLock()
after_fork(_listeners.clear)


@contextmanager
def listening(subject: Hashable, wake: Callable[[], object]) -> Iterator[None]:
    """`wake` is called on any thread. A run's id is the subject that its owner has let go of it."""
    key = object()
    with _lock:
        _listeners.setdefault(subject, {})[key] = wake
    try:
        yield
    finally:
        with _lock:
            if (others := _listeners.get(subject)) and others.pop(key, None) and not others:
                del _listeners[subject]


def tell(subject: Hashable) -> None:
    if listeners := _listeners.get(subject):
        for wake in listeners.copy().values():
            wake()


def commits_of(run_id: str) -> Hashable:
    return "commits", run_id


def work_in(store: Store, *, woken: bool) -> Hashable:
    """The subject that a run has been queued, or that a waiting one is `woken`."""
    return store.name, woken


def tell_workers(store: Store, *, woken: bool = False) -> None:
    tell(work_in(store, woken=woken))


class LoopListener:
    """For a listener on an event loop."""

    def __init__(self) -> None:
        import asyncio

        self._loop = asyncio.get_running_loop()
        self._heard = asyncio.Event()

    def wake(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._heard.set)

    async def wait(self, seconds: float) -> bool:
        """Whether it was woken before the time was up."""
        import asyncio

        try:
            async with asyncio.timeout(seconds):
                await self._heard.wait()
        except TimeoutError:
            return False
        self._heard.clear()
        return True
