"""The runner processes of a server: start them, choose one for each run, and end those that are stuck.

A runner serves the code of one folder or snapshot of one organisation, since a process has only one module
of each name.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Final

from dagy.engine.plan.definitions import as_found_today
from dagy.runs.runner import STOPPING_SECONDS, Ending
from dagy.server.child_process import Child, Message
from dagy.server.settings import Settings
from dagy.store.runs import RunRow, RunState, lease_seconds
from dagy.store.store import Store
from dagy.store.tables.queue import FlowName

SUSPECT_CRASHES: Final = 2  # After these a run gets a process to itself, and can take no other with it.
_EXTRA_RUNNERS: Final = 8  # for other folders' code, and for suspects
_IDLE_SECONDS: Final = 300
_FAREWELL_SECONDS: Final = 5
_SILENT_SECONDS: Final = 3
_PATIENCE_LEASES: Final = 10  # for a node that holds the interpreter, and with it the runs beside its own
_log = logging.getLogger("dagy.server")


@dataclass(eq=False)
class _Runner:
    child: Child = field(init=False)
    code: tuple[str, str] | None = None  # None while it is the spare
    runs: dict[str, RunRow] = field(default_factory=dict)
    threads: dict[int, str] = field(default_factory=dict)  # the run that each last worked for
    owner: str = ""  # its name in the store, once it is ready
    retiring: bool = False  # to make room for other code
    tainted: bool = False  # A stopped node's thread may live on in it, which only its end can stop.
    silence: float | None = None  # seconds since it was asked for a sign of life; None once it has given one
    idle_since: float = field(default_factory=time.monotonic)

    @property
    def takes_runs(self) -> bool:
        has_suspect = any(run.crashes >= SUSPECT_CRASHES for run in self.runs.values())
        return not (self.retiring or has_suspect or (self.silence or 0) > _SILENT_SECONDS)


def can_run(store: Store, settings: Settings, run: RunRow) -> bool:
    """A run that was started elsewhere is taken up only if its flow is in the served folder."""
    return bool(run.meta.server) or _file_of(store, run).is_relative_to(settings.folder)


def _file_of(store: Store, run: RunRow) -> Path:
    return Path(as_found_today(store, run).meta.source.file or "")


class RunnerPool:
    flows: Collection[FlowName] | None = None

    def __init__(
        self,
        store: Store,
        settings: Settings,
        on_ended: Callable[[RunRow], None],
        on_crash: Callable[[], None],
    ) -> None:
        self._store = store
        self._settings = settings
        self._on_ended = on_ended
        self._on_crash = on_crash
        self._changed = threading.Condition()  # over all below
        self._runners: list[_Runner] = []
        self._suspects: set[str] = set()  # of having held the interpreter for too long
        self._spawn_at = 0.0
        self._checked_at = 0.0
        self._stopping = False

    def count(self) -> int:
        return len(self._runners)

    def start(self, on_done: Callable[[RunRow, Ending], None]) -> None:
        self._on_done = on_done

    def has_code_of(self, run: RunRow) -> bool:
        return can_run(self._store, self._settings, run)

    def is_full(self) -> bool:
        return False  # That depends on the run's code.

    def take(self, run: RunRow) -> bool:
        code = run.org, run.meta.snapshot or os.path.dirname(run.meta.source.file or "")
        if run.id in self._suspects:
            run.crashes = max(run.crashes, SUSPECT_CRASHES)
        with self._changed:
            if (runner := self._runner_for(code, run.crashes >= SUSPECT_CRASHES)) is None:
                return False
            runner.code, runner.runs[run.id] = code, run
            runner.child.send({"run": [run.id, run.org, run.flow, run.token, run.meta.limit]})
        return True

    def tend(self) -> None:
        with self._changed:
            self._tidy(time.monotonic())
            silent = self._silent_runners(time.monotonic())
        for runner, runs in silent:
            if self._must_end(runner, runs):
                _log.warning("A runner has not answered for %.0f s.", runner.silence)
                runner.child.kill()

    def stop(self, grace_seconds: float) -> None:
        with self._changed:
            self._stopping = True
            for runner in self._runners:
                runner.child.send({"let_go": grace_seconds})
            self._changed.wait_for(lambda: not self._runners, grace_seconds + STOPPING_SECONDS)
            for runner in self._runners:
                runner.child.kill()

    def _heard(self, runner: _Runner, message: Message | None) -> None:
        with self._changed:
            if runner not in self._runners:
                return
            if message is None:
                self._bury(runner)
            elif "ready" in message:
                runner.owner, runner.silence = message["ready"], None
            elif "thread" in message:
                runner.threads[message["thread"]] = message["run"]
            elif run := runner.runs.pop(message["run"], None):
                ending = Ending(message["ending"])
                runner.threads = {thread: of for thread, of in runner.threads.items() if of != run.id}
                run.state, runner.idle_since = RunState(message["state"]), time.monotonic()
                runner.tainted |= message["left_threads"]
                if ending is Ending.RELEASED and run.state.ended:
                    self._suspects.discard(run.id)
                    self._on_ended(run)
                self._on_done(run, ending)

    def _bury(self, runner: _Runner) -> None:
        self._runners.remove(runner)
        self._changed.notify_all()
        if not self._stopping:
            _log.warning(
                "A runner %s. Its %d runs go on in another.", runner.child.ending(), len(runner.runs)
            )
            self._spawn_at = 0.0 if runner.owner else time.monotonic() + 1
            self._on_crash()
            for run in runner.runs.values():
                self._on_done(run, Ending.CRASHED)

    def _runner_for(self, code: tuple[str, str], is_suspect: bool) -> _Runner | None:
        peers = [r for r in self._runners if r.code == code and r.takes_runs]
        sound = [runner for runner in peers if not runner.tainted]
        calmest = min(sound or peers, key=lambda runner: len(runner.runs), default=None)
        if sound and calmest is not None and not calmest.runs:
            return calmest
        if (is_suspect or len(sound) < self._settings.runners) and (fresh := self._fresh_runner(not peers)):
            return fresh
        has_room = calmest is not None and len(calmest.runs) < self._settings.runs_per_runner
        return calmest if has_room and not is_suspect else None

    def _fresh_runner(self, make_room: bool) -> _Runner | None:
        if spare := next((runner for runner in self._runners if runner.code is None), None):
            return spare
        if len(self._runners) >= self._settings.runners + _EXTRA_RUNNERS:
            calmest = min(self._runners, key=lambda runner: (len(runner.runs), runner.idle_since))
            if calmest.runs:
                calmest.retiring |= make_room and not any(runner.retiring for runner in self._runners)
                return None
            self._dismiss(calmest)
        return self._spawn()

    def _spawn(self) -> _Runner | None:
        if self._stopping or time.monotonic() < self._spawn_at:
            return None
        runner = _Runner()
        runner.child = Child("dagy.server.runners.process", partial(self._heard, runner))
        runner.child.send({"store": self._store.address})
        self._runners.append(runner)
        return runner

    def _tidy(self, now: float) -> None:
        for runner in list(self._runners):
            is_spent = runner.retiring or runner.tainted or now - runner.idle_since > _IDLE_SECONDS
            if runner.code and not runner.runs and is_spent:
                self._dismiss(runner)
        if not self._runners:  # so that the first run does not wait for a process to start
            self._spawn()

    def _silent_runners(self, now: float) -> list[tuple[_Runner, list[RunRow]]]:
        """Code that never lets go of the interpreter stops its whole runner, which then sees no cancel."""
        passed = min(now - self._checked_at, 1)  # A longer gap was this process's own.
        self._checked_at = now
        for runner in self._runners:
            if runner.silence is not None:
                runner.silence += passed
            elif runner.runs and runner.owner:
                runner.silence = 0.0
                runner.child.send({"ping": True})
        return [(r, list(r.runs.values())) for r in self._runners if (r.silence or 0) > _SILENT_SECONDS]

    def _must_end(self, runner: _Runner, runs: list[RunRow]) -> bool:
        """A run that has the process to itself may take as long as it needs, unless it is cancelled."""
        silence = runner.silence or 0
        if runner.child.is_stopped():
            return silence > lease_seconds()
        if len(runs) > 1 and silence > _PATIENCE_LEASES * lease_seconds():
            return not self._move_bystanders(runner, runs)
        cancelled = map(self._store.runs.find, (run.id for run in runs))
        return bool(runs) and all(now and now.cancel_requested for now in cancelled)

    def _move_bystanders(self, runner: _Runner, runs: list[RunRow]) -> bool:
        """Leave the runner to the run that holds it. If that cannot be told, each is to go on alone."""
        holder = runner.threads.get(runner.child.busiest_thread() or 0)
        if holder is None:
            self._suspects.update(run.id for run in runs)
            return False
        runner.retiring = runner.tainted = True
        for run in runs:
            if run.id != holder:
                self._store.queue.take_from(runner.owner, run)
                with self._changed:
                    if runner.runs.pop(run.id, None):
                        self._on_done(run, Ending.CRASHED)
        return True

    def _dismiss(self, runner: _Runner) -> None:
        """It gets a moment to send its last spans."""
        self._runners.remove(runner)
        runner.child.send({"let_go": 0})
        ending = threading.Timer(_FAREWELL_SECONDS, runner.child.kill)
        ending.daemon = True
        ending.start()
