"""The threads on which a run's sync attempts are carried out."""

from __future__ import annotations

import contextvars
import os
from collections.abc import Callable
from functools import partial

from dagy.errors import DagyError
from dagy.executors.local import start_thread

_USUAL_LIMIT = 64


class Threads:
    """Up to `limit` of this process's reusable threads. Attempts see the context in which this was made."""

    def __init__(self, limit: int | None = None) -> None:
        self.limit = limit or _limit_setting()
        self.context = contextvars.copy_context()
        # For each attempt, so that what one task sets does not reach the next on its thread.
        self.new_context: Callable[[], contextvars.Context] | None = self.context.copy

    def start(self, work: Callable[[], None]) -> None:
        start_thread(partial(self.context.copy().run, work))


def _limit_setting() -> int:
    text = os.environ.get("DAGY_THREADS", "")
    if text and not (text.isdecimal() and int(text) > 0):
        raise DagyError(f"DAGY_THREADS is '{text}'. Give a whole number, 1 or more.")
    return int(text or _USUAL_LIMIT)
