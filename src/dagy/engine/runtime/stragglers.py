"""Keep the store told of a stopped run's threads, so that no second copy starts beside them."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Final

from dagy.engine.runtime.attempts import Attempts
from dagy.executors.local import start_thread
from dagy.store.database import StoreError
from dagy.store.runs import RunRow
from dagy.store.store import Store

_LOOK_SECONDS: Final = 0.5


def follow_stragglers(store: Store, run: RunRow, attempts: Attempts) -> None:
    """Call it with the ledger's lock held, before the run is released."""

    def follow() -> None:
        paths = first
        with suppress(StoreError):  # The note then lapses.
            while paths:
                time.sleep(_LOOK_SECONDS)
                with attempts.ledger.lock:
                    paths = [job.path for job in attempts.active]
                store.stragglers.note(run, paths)

    first = [job.path for job in attempts.active]
    store.stragglers.note(run, first)
    start_thread(follow)
