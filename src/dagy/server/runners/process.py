"""The child process that claims the runs which the dispatcher proposes, and drives each on a thread.

server to runner    {"store": address} first, then {"run": id}, {"ping": true} or {"let_go": seconds}
runner to server    {"ready": true} at first and for each ping; {"run", "state", "seconds", "left_threads"}
                    for each run, with a null state if it could not be claimed or kept
"""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Final

from dagy.engine.runtime.options import Control, Options
from dagy.engine.runtime.supervisor import drive
from dagy.errors import DagyError
from dagy.executors.local import start_thread
from dagy.server.child_process import Parent
from dagy.server.limits import MAX_CRASHES
from dagy.server.monitoring.otlp import open_tracing
from dagy.server.runners.plans import Plans
from dagy.store.database import StoreError
from dagy.store.journal import Entry, RunChanged
from dagy.store.runs import Claim, RunBusy, RunNotFound, RunRow, RunState
from dagy.store.store import Store, open_store

_LONGEST_SLEEP_SECONDS: Final = 2.0  # A run that sleeps for longer gives up its place meanwhile.
_log = logging.getLogger("dagy.server")


class _Watcher:
    """Learns from a run's commits what the runner needs to know of it."""

    def __init__(self, store: Store, run: RunRow) -> None:
        self._store = store
        self._run = run
        self.stopped_work = False

    def __call__(self, entries: Sequence[Entry]) -> None:
        run, kinds = self._run, {entry.kind for entry in entries}
        self.stopped_work |= "cancelled" in kinds
        if run.crashes and "completed" in kinds:  # Only crashes without progress between them count.
            run.crashes = 0
            with suppress(StoreError):
                sql = "UPDATE runs SET crashes = 0 WHERE num = ? AND token = ?"
                self._store.database.execute(sql, (run.num, run.token))


class Runner:
    def __init__(self, parent: Parent, store: Store) -> None:
        self._parent = parent
        self._store = store
        self._plans = Plans(store)
        self._tracing = open_tracing()
        self._controls: dict[str, Control] = {}
        self._changed = threading.Condition()

    def take(self, run_id: str) -> None:
        with self._changed:
            control = self._controls[run_id] = Control()
        start_thread(partial(self._attend, run_id, control))

    def let_go(self, grace_seconds: float) -> None:
        """Returns once every run has ended or is back in the queue."""
        with self._changed:
            for control in self._controls.values():
                control.let_go(grace_seconds)
            self._changed.wait_for(lambda: not self._controls)
        if self._tracing:
            self._tracing.close()

    def _attend(self, run_id: str, control: Control) -> None:
        report = {"run": run_id, "state": None, "seconds": 0.0, "left_threads": False}
        claim = watcher = None
        try:
            if claim := self._claim(run_id):
                watcher = _Watcher(self._store, claim.run)
                self._drive(claim, control, watcher)
        except (RunBusy, RunNotFound) as error:
            if claim:
                _log.warning("%s", error)
        except DagyError as error:
            _log.warning("Run %s stopped: %s", run_id, error)
        except Exception:
            _log.exception("Run %s stopped.", run_id)
        finally:
            if claim and watcher:
                run = claim.run
                self._store.runs.abandon(claim)
                report["left_threads"] = watcher.stopped_work or run.owner is not None
                if run.owner is None:
                    report |= {"state": run.state.value, "seconds": time.time() - run.created_at}
            with self._changed:
                del self._controls[run_id]
                self._parent.send(report)
                self._changed.notify_all()

    def _claim(self, run_id: str) -> Claim | None:
        """None if the run has ended, or its flow has as many running as it allows."""
        runs, claim = self._store.runs, None
        run = runs.get(run_id)
        if not (limit := run.meta.limit):
            return runs.claim(run_id)
        try:
            with self._store.database.transaction(lock=f"runs of {run.org}/{run.flow}"):
                condition = "ended_at IS NULL AND state = 'running' AND org || '' = ? AND flow = ?"
                # An orphan keeps its place until it is taken over, since its owner may only be slow.
                holders = {
                    other.id
                    for other in runs.select(condition, (run.org, run.flow))
                    if other.meta.limit or other.has_live_owner
                }
                if run_id in holders or len(holders) < limit:
                    claim = runs.claim(run_id)
        except StoreError:
            if claim:
                runs.abandon(claim)
            raise
        return claim

    def _drive(self, claim: Claim, control: Control, watcher: _Watcher) -> None:
        run = claim.run
        if run.crashes >= MAX_CRASHES:
            message = (
                f"The process that ran it died {run.crashes} times with no node finishing in between. "
                "Look for a node that runs out of memory or ends its process, give it `executor: process`, "
                "and resume the run."
            )
            self._fail(claim, "TooManyCrashes", message)
            return
        try:
            plan = self._plans.for_claim(claim)
        except (StoreError, RunBusy):
            raise
        except Exception as error:
            self._fail(claim, type(error).__name__, str(error))
            return
        spans = self._tracing and self._tracing.of(run)

        def on_entries(entries: Sequence[Entry]) -> None:
            watcher(entries)
            if spans:
                spans.add(entries)

        options = Options(control, longest_sleep=_LONGEST_SLEEP_SECONDS, echo=False, on_entries=on_entries)
        drive(self._store, claim, plan, options)

    def _fail(self, claim: Claim, kind: str, message: str) -> None:
        run = claim.run
        run.state, run.wake_at = RunState.FAILED, None
        run.error = {"type": kind, "message": message, "node": None, "traceback": ""}
        self._store.runs.release(claim, [RunChanged(time.time(), run.state)])


def main() -> None:
    parent = Parent()
    messages = parent.messages()
    if first := next(messages, None):
        runner = Runner(parent, open_store(first["store"]))
        parent.send({"ready": True})
        for message in messages:
            if "let_go" in message:
                runner.let_go(message["let_go"])
                break
            if "ping" in message:
                parent.send({"ready": True})
            else:
                runner.take(message["run"])
    parent.leave()


if __name__ == "__main__":
    main()
