"""The thread that fires what is due: schedules' ticks and deadlines, and the followers of other flows."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Final

from dagy.errors import DagyError
from dagy.runs.drafts import RunMaker
from dagy.runs.submitting import Submitter
from dagy.runs.triggers.deadlines import judge_ticks
from dagy.runs.triggers.followers import Followers
from dagy.runs.triggers.registering import Trigger
from dagy.runs.triggers.schedules import Schedules
from dagy.store.store import Store

_ROUND_SECONDS: Final = 0.25
_PAUSE_AFTER_FAILURE_SECONDS: Final = 5.0
_log = logging.getLogger("dagy")


class TriggerThread:
    def __init__(
        self, store: Store, submitter: Submitter, maker_for: Callable[[Trigger], RunMaker | None]
    ) -> None:
        """`maker_for` gives None for a trigger that is another worker's to fire."""
        self._store = store
        self._maker_for = maker_for
        self.schedules = Schedules(store, submitter)
        self._followers = Followers(store, submitter)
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
        for row in self._store.triggers.due(now):
            self._attempt(f"Trigger {row.id} of '{row.flow}'", partial(self._fire, Trigger(*row), now))
        for schedule, since in self._store.deadlines.due(now):
            self._attempt(
                f"The deadline of {schedule}", partial(judge_ticks, self._store, schedule, since, now)
            )
        self._store.queue.clear_lanes()

    def _fire(self, trigger: Trigger, now: float) -> None:
        if maker := self._maker_for(trigger):
            (self.schedules if trigger.kind == "schedule" else self._followers).fire(trigger, maker, now)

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
