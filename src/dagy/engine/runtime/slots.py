"""Concurrency limits, which hold across all the runs of this process."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

Limit = tuple[Hashable, int]  # a name, and how many may run at once

_lock = threading.Lock()
_used: dict[Limit, int] = {}
_queues: dict[Limit, deque[tuple[Callable[[Any], None], Any]]] = {}


def acquire(limit: Limit, grant: Callable[[Any], None], subject: Any) -> bool:
    """Take a slot now, or else have `grant(subject)` called with one later. `grant` must take no lock."""
    with _lock:
        used = _used.get(limit, 0)
        if used < limit[1]:
            _used[limit] = used + 1
            return True
        _queues.setdefault(limit, deque()).append((grant, subject))
        return False


def release(limit: Limit) -> None:
    with _lock:
        if queue := _queues.get(limit):
            grant, subject = queue.popleft()
            grant(subject)
            return
        _queues.pop(limit, None)
        _used[limit] -= 1
        if not _used[limit]:
            del _used[limit]


def withdraw(grant: Callable[[Any], None]) -> None:
    """Forget every request that was made with this function."""
    with _lock:
        for limit, queue in _queues.items():
            _queues[limit] = deque(request for request in queue if request[0] != grant)


def _forget_all() -> None:
    global _lock
    _lock = threading.Lock()
    _used.clear()
    _queues.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
