"""Wake whoever in this process waits for a run, or for work. What other processes do is polled for."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

from dagy.store.store import Store

_listeners: dict[Hashable, dict[object, Callable[[], None]]] = {}
_lock = threading.Lock()


@contextmanager
def listening(subject: Hashable, wake: Callable[[], None]) -> Iterator[None]:
    """`subject` is a run's id, or what `tell_workers` tells. `wake` is called on any thread."""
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


def tell_workers(store: Store, *, woken: bool = False) -> None:
    """A run has been queued, or a waiting one is `woken`."""
    tell((store.address, woken))


def _forget() -> None:
    global _lock
    _lock = threading.Lock()
    _listeners.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
