"""Keep a process's leases while code in it holds the interpreter, when none of its threads can renew them.

A small child process hears a beat from one of those threads. When the beats stop although the process is
neither dead nor stopped, the child renews in its place. Until then it loads nothing and opens no store.
"""

import os
import select
import sys
import threading
import time
from contextlib import suppress
from types import ModuleType

_SHORT_LEASE_SECONDS = 15  # It leaves a busy machine no time to load the store only when that is needed.
_LATE_SECONDS = 0.05  # A thread that wakes this late got the interpreter only between two long calls.


class _Watched:
    """This process's end of the pipe. A line is empty, `idle`, or a lease with what it is to be kept for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pipe: int | None = None
        self._told: set[tuple[str, float]] = set()

    def after_fork(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
        _Watched.__init__(self)

    def watch(self, address: str, owner: str, lease: float, held: set[tuple[str, int]]) -> None:
        with self._lock:
            if (address, lease) in self._told:
                return
            if self._pipe is None:
                self._pipe = _start_keeper()
            if not self._told:
                threading.Thread(target=self._beat, args=(lease, held), name="dagy-beat", daemon=True).start()
            self._told.add((address, lease))
            self._send(f"{lease} {(address, owner)!a}")

    def _beat(self, lease: float, held: set[tuple[str, int]]) -> None:
        while True:
            due = time.monotonic() + lease / 8
            time.sleep(lease / 8)
            with self._lock:
                if not held:
                    self._told.clear()
                    self._send("idle")
                    return
                if time.monotonic() < due + _LATE_SECONDS:
                    self._send("")

    def _send(self, line: str) -> None:
        assert self._pipe is not None
        with suppress(OSError):  # There is no keeper, and leases rest on this process alone.
            os.write(self._pipe, f"{line}\n".encode())


def _start_keeper() -> int:
    reading, writing = os.pipe()
    # In a frozen or embedding program, `sys.executable` would start that program again.
    if hasattr(os, "posix_spawn") and "python" in os.path.basename(sys.executable or "").lower():
        quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
        command = [sys.executable, "-P", "-S", __file__, str(os.getpid())]
        with suppress(OSError):  # in a group of its own, out of the way of Ctrl-C
            actions = [(os.POSIX_SPAWN_DUP2, reading, 0), *quiet]
            os.posix_spawn(sys.executable, command, os.environ, file_actions=actions, setpgroup=0)
    os.close(reading)
    return writing


def _keep(parent: int) -> None:
    os.closerange(3, 65536)
    wanted: dict[bytes, float] = {}
    unread = b""
    while os.getppid() == parent:
        if not select.select([0], [], [], min(wanted.values()) / 4 if wanted else None)[0]:
            _renew(parent, wanted)
        elif data := os.read(0, 65536):
            *lines, unread = (unread + data).split(b"\n")
            for line in filter(None, lines):
                lease, _, subject = line.partition(b" ")
                wanted = wanted | {subject: float(lease)} if subject else {}
                if subject and float(lease) < _SHORT_LEASE_SECONDS:
                    _load(b"://" in subject)
        else:
            return


def _load(postgres: bool) -> ModuleType:
    """By name, since in any other process the store imports this file."""
    if "dagy" not in sys.modules:
        __import__("site").main()
        sys.path.append(__file__.rsplit(os.sep, 3)[0])
    for name in ("psutil", *["dagy.store.postgres"] * postgres, "dagy.store.store"):
        __import__(name)
    return sys.modules["dagy.store.store"]


def _renew(parent: int, wanted: dict[bytes, float]) -> None:
    stores = _load(False)
    import ast

    import psutil

    for subject, lease in wanted.items():
        address, owner = ast.literal_eval(subject.decode())
        with suppress(stores.StoreError, psutil.Error):
            is_stopped = psutil.Process(parent).status() in (
                psutil.STATUS_STOPPED,
                psutil.STATUS_TRACING_STOP,
            )
            if not is_stopped and ("://" in address or os.path.exists(address)):
                stores.open_store(address).queue.restart_leases(lease, owner)


if __name__ == "__main__":
    _keep(int(sys.argv[1]))
else:
    _watched = _Watched()
    watch = _watched.watch
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_watched.after_fork)
