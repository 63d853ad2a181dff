"""The threads on which a run's sync attempts are carried out."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from functools import partial

from dagy.executors.local import start_thread
from dagy.executors.protocol import count_setting

_USUAL_LIMIT = 64


class Threads:
    """Up to `limit` of this process's reusable threads. Attempts see the context in which this was made."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit or count_setting("DAGY_THREADS", _USUAL_LIMIT)
        self.context = contextvars.copy_context()
        # For each attempt, so that what one task sets does not reach the next on its thread.
        self.new_context: Callable[[], contextvars.Context] | None = self.context.copy

    def start(self, work: Callable[[], None]) -> None:
        start_thread(partial(self.context.copy().run, work))
