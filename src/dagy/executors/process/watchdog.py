"""Stand between a worker and its owner, so that nothing the worker started outlives either of them.

The worker cannot do this for itself: it may crash, or sit in C code that never lets another thread run.
"""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait

import psutil

from dagy.nodes import cleanup

_PR_SET_CHILD_SUBREAPER = 36
_OWNER_CHECK_SECONDS = 0.5
_KILL_SECONDS = 10  # a process that is stuck in the kernel, or is another user's, cannot be waited for
_CLEANUP_SECONDS = 30


def fork_watched(control: Connection, workers_own: Connection) -> None:
    """Split this new, single-threaded process in two. Only the child, which is the worker, returns.

    A message on `control`, or its end, kills the worker. Its exit code is the answer, once all is gone.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        # Orphans become this process's children, so even a daemon stays in the tree.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    cleanups, announce = Pipe(duplex=False)
    worker = os.fork()
    if worker == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        control.close()
        cleanups.close()
        cleanup.report_to(announce.send)
        return
    try:
        workers_own.close()
        code = _Watchdog(worker, control, cleanups).run()
        control.send(code)
    finally:
        os._exit(0)


class _Watchdog:
    def __init__(self, worker: int, control: Connection, cleanups: Connection) -> None:
        self._worker = worker
        self._control = control
        self._cleanups = cleanups
        self._commands: list[cleanup.Cleanup] = []
        self._exit_code: int | None = None

    def run(self) -> int | None:
        self._watch()
        self._kill_all()
        while self._cleanups.poll():
            self._commands = self._cleanups.recv()
        for command, environment in self._commands:
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(command, env=environment, capture_output=True, timeout=_CLEANUP_SECONDS)
        return self._exit_code

    def _watch(self) -> None:
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        owner = os.getppid()
        self._reap()
        # A fork of the owner keeps `control` open, so the owner's death is looked for as well.
        while self._exit_code is None and os.getppid() == owner:
            ready = wait([self._control, self._cleanups, signals], _OWNER_CHECK_SECONDS)
            if self._control in ready or (signals in ready and set(os.read(signals, 512)) - {signal.SIGCHLD}):
                return
            if self._cleanups in ready:
                self._commands = self._cleanups.recv()
            self._reap()

    def _reap(self) -> bool:
        """Collect the children that have ended, and say whether any is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._worker:
                    self._exit_code = os.waitstatus_to_exitcode(ended[1])
        except ChildProcessError:
            return False
        return True

    def _kill_all(self) -> None:
        deadline = time.monotonic() + _KILL_SECONDS
        while time.monotonic() < deadline:
            others = _family()
            # All are frozen first, or one would see another die and go on to its next command.
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for pid in others:
                    with suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, number)
            time.sleep(0.002)
            if not self._reap() and not others:
                return


def _family() -> list[int]:
    """Every live descendant. Where orphans are not adopted, they are still known by their session."""
    me = os.getpid()
    found = [child.pid for child in psutil.Process().children(recursive=True)]
    if sys.platform != "linux":
        for pid in set(psutil.pids()) - {0, me, *found}:
            with suppress(OSError):
                if os.getsid(pid) == me:
                    found.append(pid)
    return found
