"""Keep the store told of a stopped run's threads, so that no second copy starts beside them."""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from typing import Final

from dagy.engine.runtime.attempts import Attempts
from dagy.executors.local import start_thread
from dagy.store.database import StoreError
from dagy.store.runs import RunRow
from dagy.store.store import Store
from dagy.values.text import first_few

_LOOK_SECONDS: Final = 0.5
_log = logging.getLogger("dagy")
_followed_here: list[str] = []  # run ids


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
        _followed_here.remove(run.id)

    first = [job.path for job in attempts.active]
    store.stragglers.note(run, first)
    _followed_here.append(run.id)
    start_thread(follow)


def wait_for_stragglers(store: Store, run: RunRow) -> None:
    """Only for another process's. One of this process may be waiting for the caller, as in a notebook."""
    if run.id in _followed_here or run.parent in _followed_here or not (paths := store.stragglers.of(run)):
        return
    _log.warning(
        "Another process is still running %s of run %s. Waiting until that returns, or the process ends.",
        first_few(paths, 8),
        run.id,
    )
    while store.stragglers.of(run):
        time.sleep(_LOOK_SECONDS)
