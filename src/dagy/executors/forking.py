"""Let a task fork, as `multiprocessing` does. Its children print to the run's log through a pipe.

A child has copies of the run's locks and connections but none of its threads, so it must use none of them.
"""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from typing import Any

from dagy.errors import DagyError
from dagy.executors.context import RunningAttempt, current_attempt
from dagy.executors.streams import echo, reopen_streams
from dagy.forks import ForkSafeLock

_LEVELS = ("stdout", "stderr", "info", "warning", "error")
_END = b"\0end\n"
_lock = ForkSafeLock()


class _Relay:
    """Reads what one attempt's children write: lines that each start with their level."""

    def __init__(self, attempt: RunningAttempt) -> None:
        self.reading, self.writing = os.pipe()
        self._attempt, self._drained = attempt, threading.Event()
        threading.Thread(target=self._read, name="dagy-forks", daemon=True).start()

    def _read(self) -> None:
        with open(self.reading, "rb") as lines:
            for line in lines:
                level, _, text = line.decode(errors="replace").removesuffix("\n").partition(" ")
                if line.endswith(_END):
                    self._drained.set()
                    continue
                if level not in _LEVELS:  # long lines of two children may be mixed
                    level, text = "stdout", f"{level} {text}"
                with suppress(OSError, ValueError):  # a closed stream must not leave the children blocked
                    (echo if self._drained.is_set() else self._attempt.log)(level, text)

    def close(self) -> None:
        """Returns once all is logged. Children that live on print to this process's streams."""
        os.write(self.writing, _END)
        os.close(self.writing)
        self._drained.wait()


class _ChildHost:
    """The `Host` of an attempt, in a child of the process that runs it."""

    def __init__(self, attempt: RunningAttempt, pipe: int) -> None:
        self.secret = attempt.host.secret
        self._masker, self._pipe = attempt.call.run.codec.masker, pipe

    def log(self, level: str, message: str) -> None:
        with suppress(OSError):
            for line in self._masker.mask(message, in_lines=True).split("\n"):
                os.write(self._pipe, f"{level} {line}\n".encode(errors="backslashreplace"))

    def add_usage(self, *_: Any, **__: Any) -> None:
        self.log("warning", "Usage that a forked process records is not counted. Record it in the task.")

    def is_cancelled(self) -> bool:
        return False

    budget_spent = is_cancelled

    def __getattr__(self, name: str) -> Any:
        raise DagyError("A forked process cannot record anything in the run. Do that in the task itself.")


def _before() -> None:
    if (attempt := current_attempt.get()) is not None and not attempt.is_forked:
        with _lock:
            attempt.relay = attempt.relay or _Relay(attempt)


def _in_child() -> None:
    reopen_streams()
    if (attempt := current_attempt.get()) is not None:
        attempt.unfinished_lines = None
        if (relay := attempt.relay) is not None:
            os.close(relay.reading)
            attempt.host, attempt.relay, attempt.is_forked = _ChildHost(attempt, relay.writing), None, True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_child=_in_child)
