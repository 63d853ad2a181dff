"""Who owns a run, and whether that process is known to be gone before its lease says so."""

from __future__ import annotations

import os
import platform
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

held: set[tuple[str, int]] = set()
"""The (run id, token) of every claim that this process is working on."""

_claiming: list[str] = []


@contextmanager
def claiming(run_id: str) -> Iterator[None]:
    """Around a lone statement that claims a run, which others see before it can be added to `held`."""
    _claiming.append(run_id)
    try:
        yield
    finally:
        _claiming.remove(run_id)


@cache
def _machine() -> str:
    # Containers on one host can share a name without sharing their process ids.
    namespace = "/proc/self/ns/pid"
    return f"{platform.node()}:{os.stat(namespace).st_ino if os.path.exists(namespace) else ''}"


@cache
def _name_of(pid: int) -> str:
    # The time since the machine started stays true when its clock is set.
    uptime = f"+{time.clock_gettime(time.CLOCK_BOOTTIME):.3f}" if sys.platform == "linux" else ""
    return f"{pid} {time.time():.3f} {_machine()}{uptime}"


def this_process() -> str:
    return _name_of(os.getpid())


def describe(owner: str) -> str:
    pid, _, machine = owner.split(" ", 2)
    return f"process {pid} on {machine.rpartition(':')[0]}"


def is_gone(owner: str, run_id: str, token: int) -> bool:
    if owner == this_process():
        return run_id not in _claiming and (run_id, token) not in held  # it could not write its release
    pid, alive_at, machine = owner.split(" ", 2)
    machine, _, uptime = machine.partition("+")
    if machine != _machine():
        return False
    import psutil

    try:
        process = psutil.Process(int(pid))
        id_was_reused = (
            process.create_time() > (psutil.boot_time() + float(uptime) if uptime else float(alive_at)) + 2
        )
        return id_was_reused or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False
