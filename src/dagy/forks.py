"""Keep state sound in a forked child. A task may fork at any time, as `multiprocessing` does."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import cached_property


def after_fork(in_child: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):  # not on Windows
        os.register_at_fork(after_in_child=in_child)


class ForkSafeLock:
    """Re-entrant. The thread that held it at a fork does not exist in the child, so there it is free."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _free(self) -> None:
        if self._lock.acquire(blocking=False):  # by nobody, or by the thread that forked and will release it
            self._lock.release()
        else:
            self._lock = threading.RLock()


def _free_all() -> None:
    for lock in _locks:
        lock._free()
    if sys.version_info < (3, 12):  # where a cached property has one lock for all instances of its class
        modules = [
            module for name, module in list(sys.modules.items()) if name.startswith("dagy.") and module
        ]
        for cls in {
            found for module in modules for found in vars(module).values() if isinstance(found, type)
        }:
            for member in vars(cls).values():
                if type(member) is cached_property:
                    vars(member)["lock"] = threading.RLock()


_locks: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()
after_fork(_free_all)
