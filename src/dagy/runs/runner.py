"""Claim the runs that a worker proposes, and drive each on a thread of this process."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import partial
from typing import Final

from dagy.engine.plan.definitions import as_found_today
from dagy.engine.plan.model import Plan
from dagy.engine.runtime.options import Control, Options
from dagy.engine.runtime.supervisor import drive
from dagy.errors import DagyError
from dagy.executors.local import start_thread
from dagy.runs.listeners import commits_of, tell
from dagy.store.database import StoreError
from dagy.store.journal import Entry, NodeCompleted
from dagy.store.runs import Claim, RunBusy, RunNotFound, RunRow, RunState, run_error
from dagy.store.store import Store

MAX_CRASHES: Final = 5  # of a run's owners, with no node finishing in between
STOPPING_SECONDS: Final = 15  # for the nodes that a shutdown cuts short to go
_LONGEST_SLEEP_SECONDS: Final = 2.0  # A run that sleeps for longer gives up its place meanwhile.
_log = logging.getLogger("dagy")


class Ending(StrEnum):
    """How a runner came to be done with a run."""

    RELEASED = "released"  # in the state that its row has
    TAKEN = "taken"  # by another owner
    HELD_BACK = "held back"  # by its flow's limit, or by the store
    CRASHED = "crashed"  # with its runner's process


class Runner:
    """A subclass says where plans come from."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._controls: dict[str, Control] = {}
        self._changed = threading.Condition()
        self._stopping = False

    def plan_for(self, claim: Claim) -> Plan:
        raise NotImplementedError

    def options_for(self, run: RunRow) -> Options:
        return Options()

    def start(self, on_done: Callable[[RunRow, Ending], None]) -> None:
        self._on_done = on_done

    def take(self, run: RunRow, claim: Claim | None = None) -> bool:
        """It claims the run, unless that is done already."""
        with self._changed:
            if self._stopping:
                return False
            control = self._controls[run.id] = Control()
        start_thread(partial(self._attend, run, claim, control))
        return True

    def stop(self, grace_seconds: float) -> None:
        """Returns once every run has ended or is back in the queue."""
        with self._changed:
            self._stopping = True
            for control in self._controls.values():
                control.let_go(grace_seconds)
            self._changed.wait_for(lambda: not self._controls, grace_seconds + STOPPING_SECONDS)

    def _attend(self, run: RunRow, claim: Claim | None, control: Control) -> None:
        ending = Ending.HELD_BACK
        try:
            if claim := claim or self._store.queue.claim(run):
                run = claim.run
                self._drive(claim, control)
            elif not run.meta.limit:
                ending = Ending.TAKEN
        except (RunBusy, RunNotFound) as error:
            ending = Ending.TAKEN
            if claim:
                _log.warning("%s", error)
        except Exception as error:
            _log.warning("Run %s stopped: %s", run.id, error, exc_info=not isinstance(error, DagyError))
            if claim and self._store.was_away(error):
                self._put_back(claim)
        finally:
            if claim:
                self._store.runs.abandon(claim)
            with self._changed:
                del self._controls[run.id]
                self._on_done(run, Ending.RELEASED if claim and run.owner is None else ending)
                self._changed.notify_all()

    def _put_back(self, claim: Claim) -> None:
        """However long the store is away: were the run left as after a crash, it would count as one."""
        while not self._stopping:
            with suppress(StoreError):
                self._store.runs.put_back(claim)
                return
            time.sleep(0.25)

    def _drive(self, claim: Claim, control: Control) -> None:
        runs, run = self._store.runs, claim.run
        if run.crashes and run.meta.inline:  # Its caller died with it, and would now wait for another.
            runs.release_as(claim, RunState.CANCELLED)
            return
        if run.crashes >= MAX_CRASHES:
            message = (
                f"The process that ran it died {run.crashes} times with no node finishing in between. "
                "Look for a node that runs out of memory or ends its process, give it `executor: process`, "
                "and resume the run."
            )
            runs.release_as(claim, RunState.FAILED, run_error("TooManyCrashes", message))
            return
        self._store.keep_leases()
        try:
            plan = self.plan_for(claim)
        except (StoreError, RunBusy):
            raise
        except Exception as error:
            runs.release_as(claim, RunState.FAILED, run_error(type(error).__name__, str(error)))
            return
        run.params = as_found_today(self._store, run).params
        options = self.options_for(run)
        pass_on = options.on_entries

        def on_entries(entries: Sequence[Entry]) -> None:
            tell(commits_of(run.id))
            # Only crashes without progress between them count.
            if run.crashes and any(type(entry) is NodeCompleted for entry in entries):
                with suppress(StoreError):
                    runs.forget_crashes(claim)
            if pass_on:
                pass_on(entries)

        options.control, options.on_entries = control, on_entries
        options.longest_sleep = _LONGEST_SLEEP_SECONDS
        drive(self._store, claim, plan, options)
