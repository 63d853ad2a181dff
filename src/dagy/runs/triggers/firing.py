"""The thread that fires what is due: the ticks of schedules, and the followers of runs that have ended."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Final

from dagy.errors import DagyError
from dagy.runs.triggers.followers import Events
from dagy.runs.triggers.schedules import Schedules

_ROUND_SECONDS: Final = 0.25
_PAUSE_AFTER_FAILURE_SECONDS: Final = 5.0
_log = logging.getLogger("dagy.server")


class Clock:
    def __init__(self, schedules: Schedules, events: Events) -> None:
        self._schedules = schedules
        self._events = events
        self._stopping = threading.Event()
        self._retry_at: dict[str, float] = {}

    def start(self) -> None:
        threading.Thread(target=self._work, name="triggers", daemon=True).start()

    def stop(self) -> None:
        """It need not be waited for: a trigger fires in one transaction, or not at all."""
        self._stopping.set()

    def _work(self) -> None:
        while not self._stopping.wait(_ROUND_SECONDS):
            self._attempt("The triggers", self._round)

    def _round(self) -> None:
        now = time.time()
        for armed in self._schedules.due(now):
            self._attempt(f"Trigger {armed.id} of '{armed.flow}'", partial(self._schedules.fire, armed, now))
        for armed in self._events.followers():
            self._attempt(f"Trigger {armed.id} of '{armed.flow}'", partial(self._events.follow, armed, now))
        self._schedules.clear_lanes()

    def _attempt(self, subject: str, work: Callable[[], None]) -> None:
        """One trigger that fails holds up no other."""
        if time.monotonic() < self._retry_at.get(subject, 0):
            return
        try:
            work()
        except Exception as error:
            self._retry_at[subject] = time.monotonic() + _PAUSE_AFTER_FAILURE_SECONDS
            _log.warning(
                "%s will be tried again: %s", subject, error, exc_info=not isinstance(error, DagyError)
            )
