"""Hand the runs that are due to runner processes, and keep those processes alive.

New, woken and orphaned runs take the same path. This only proposes: a run belongs to whichever runner, of
whichever server, claims it in the store.

A runner serves the code of one folder or snapshot of one organisation, since a process has only one module
of each name.
"""

import json
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Final

from dagy.errors import DagyError
from dagy.server.child_process import Child, Message
from dagy.server.settings import Settings
from dagy.store.run_meta import RunMeta
from dagy.store.runs import lease_seconds
from dagy.store.store import Store

SUSPECT_CRASHES: Final = 2  # After these a run gets a process to itself, and can take no other with it.
_EXTRA_RUNNERS: Final = 8  # for other folders' code, and for suspects
_SWEEP_SECONDS: Final = 0.25
_IDLE_SECONDS: Final = 300
_STOPPING_SECONDS: Final = 15
_FAREWELL_SECONDS: Final = 5
_SILENT_SECONDS: Final = 3
_BEHIND_IN_ITS_LANE: Final = (
    "EXISTS (SELECT 1 FROM lanes mine JOIN lanes other ON other.lane = mine.lane AND other.run < mine.run "
    "JOIN runs earlier ON earlier.num = other.run WHERE mine.run = runs.num AND earlier.ended_at IS NULL)"
)
_log = logging.getLogger("dagy.server")


@dataclass(frozen=True, slots=True)
class Due:
    id: str
    org: str
    flow: str
    crashes: int
    meta: RunMeta

    @property
    def code(self) -> tuple[str, str]:
        return self.org, self.meta.snapshot or os.path.dirname(self.meta.source.file or "")


@dataclass(eq=False)
class _Runner:
    child: Child = field(init=False)
    code: tuple[str, str] | None = None  # None while it is the spare
    runs: dict[str, Due] = field(default_factory=dict)
    ready: bool = False
    retiring: bool = False  # to make room for other code
    tainted: bool = False  # A stopped node's thread may live on in it, which only its end can stop.
    silence: float | None = None  # seconds since it was asked for a sign of life; None once it has given one
    idle_since: float = field(default_factory=time.monotonic)

    @property
    def takes_runs(self) -> bool:
        has_suspect = any(run.crashes >= SUSPECT_CRASHES for run in self.runs.values())
        return not (self.retiring or has_suspect or (self.silence or 0) > _SILENT_SECONDS)


def can_run(settings: Settings, meta: RunMeta) -> bool:
    """A run that was started elsewhere is taken up only if its flow is in the served folder."""
    return bool(meta.server) or Path(meta.source.file or "").is_relative_to(settings.folder)


class Dispatcher:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        on_released: Callable[[Due, Message], None],
        on_crash: Callable[[], None],
    ) -> None:
        self._store = store
        self._settings = settings
        self._on_released = on_released
        self._on_crash = on_crash
        self._news: SimpleQueue[tuple[_Runner, Message | None] | None] = SimpleQueue()
        self._runners: list[_Runner] = []
        self._assigned: set[str] = set()
        self._continuing: list[Due] = []
        self._foreign: set[str] = set()
        self._at_limit: set[tuple[str, str]] = set()  # flows, until the next sweep or one of their runs ends
        self._sweep_at = 0.0
        self._spawn_at = 0.0
        self._checked_at = 0.0
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="dispatcher", daemon=True)

    @property
    def runner_count(self) -> int:
        return len(self._runners)

    def start(self) -> None:
        self._thread.start()

    def look(self, *, everywhere: bool = False) -> None:
        """Look at the queue now, and with `everywhere` at waiting and orphaned runs too."""
        if everywhere:
            self._sweep_at = 0.0
        self._news.put(None)

    def stop(self) -> None:
        """Let running nodes finish for a while, and put unfinished runs back in the queue."""
        self._stopping = True
        self.look()
        self._thread.join()

    def _work(self) -> None:
        while not self._stopping:
            try:
                self._dispatch()
            except Exception as error:
                _log.warning(
                    "No run can start: %s", error, exc_info=not isinstance(error, DagyError | OSError)
                )
                time.sleep(1)
            self._hear(max(0.0, self._sweep_at - time.monotonic()))
        for runner in self._runners:
            runner.child.send({"let_go": self._settings.shutdown_seconds})
        deadline = time.monotonic() + self._settings.shutdown_seconds + _STOPPING_SECONDS
        while self._runners and time.monotonic() < deadline:
            self._hear(0.1)
        for runner in self._runners:
            runner.child.kill()

    def _hear(self, timeout: float) -> None:
        with suppress(Empty):
            news = self._news.get(timeout=timeout)
            while True:
                if news is not None and news[0] in self._runners:
                    self._heard(*news)
                news = self._news.get_nowait()

    def _heard(self, runner: _Runner, message: Message | None) -> None:
        if message is None and self._stopping:
            self._runners.remove(runner)
        elif message is None:
            _log.warning(
                "A runner %s. Its %d runs go on in another.", runner.child.ending(), len(runner.runs)
            )
            self._runners.remove(runner)
            self._assigned -= runner.runs.keys()
            self._sweep_at = 0.0
            self._spawn_at = 0.0 if runner.ready else time.monotonic() + 1
            self._on_crash()
        elif "ready" in message:
            runner.ready, runner.silence = True, None
        else:
            run = runner.runs.pop(message["run"])
            runner.idle_since = time.monotonic()
            self._assigned.discard(run.id)
            runner.tainted |= message["left_threads"]
            if message["state"] is None:  # It could not be claimed, or was lost.
                self._at_limit.add((run.org, run.flow))
                return
            self._at_limit.discard((run.org, run.flow))
            self._on_released(run, message)

    def _dispatch(self) -> None:
        if (now := time.monotonic()) >= self._sweep_at:
            self._sweep_at = now + _SWEEP_SECONDS
            self._at_limit.clear()
            self._tidy(now)
            self._look_for_stuck_runners(now)
            self._continuing = self._woken_and_orphaned()
        self._offer_continuing()
        # A flow that can start nothing more must not hide the runs that are queued behind its own.
        passed_over = set(self._at_limit)
        while len(self._assigned) < self._capacity:
            refused = {(run.org, run.flow) for run in self._queued(passed_over) if not self._offer(run)}
            if not refused:
                break
            passed_over |= refused

    def _offer_continuing(self) -> None:
        """Runs that have begun get each free place first, or a long queue would starve them."""
        left, refused = [], set()
        for run in self._continuing:
            kind = run.org, run.flow, run.crashes
            if kind in refused or not (run.id in self._assigned or self._offer(run)):
                refused.add(kind)
                left.append(run)
        self._continuing = left

    @property
    def _capacity(self) -> int:
        return (self._settings.runners + _EXTRA_RUNNERS) * self._settings.runs_per_runner

    def _queued(self, but: set[tuple[str, str]]) -> list[Due]:
        rows = self._store.database.query(
            "SELECT id, org, flow, crashes, meta FROM runs WHERE ended_at IS NULL AND state = 'queued' "
            f"{'AND NOT (org = ? AND flow = ?) ' * len(but)} AND NOT {_BEHIND_IN_ITS_LANE} "
            "ORDER BY num LIMIT ?",
            (
                *(part for flow in but for part in flow),
                self._settings.runners * self._settings.runs_per_runner + len(self._foreign) + 1,
            ),
        )
        return self._ours(rows)

    def _woken_and_orphaned(self) -> list[Due]:
        rows = self._store.database.query(
            "SELECT id, org, flow, crashes, meta FROM runs WHERE state = 'waiting' AND wake_at <= ? "
            "ORDER BY wake_at",
            (time.time(),),
        )
        running = self._store.runs.select("ended_at IS NULL AND state = 'running' ORDER BY num")
        orphans = [run for run in running if run.id not in self._assigned and not run.has_live_owner]
        return self._ours(
            [(r.id, r.org, r.flow, r.crashes + 1, json.dumps(r.meta.to_json())) for r in orphans] + rows
        )

    def _ours(self, rows: list[tuple[Any, ...]]) -> list[Due]:
        unseen = (row for row in rows if row[0] not in self._assigned and row[0] not in self._foreign)
        runs = [Due(row[0], row[1], row[2], row[3], RunMeta.from_json(json.loads(row[4]))) for row in unseen]
        self._foreign.update(run.id for run in runs if not can_run(self._settings, run.meta))
        return [run for run in runs if run.id not in self._foreign]

    def _offer(self, run: Due) -> bool:
        if (run.org, run.flow) in self._at_limit:
            return False
        if limit := run.meta.limit:
            here = Counter((r.org, r.flow) for runner in self._runners for r in runner.runs.values())
            if here[run.org, run.flow] >= limit:
                return False
        if (runner := self._runner_for(run)) is None:
            return False
        runner.code, runner.runs[run.id] = run.code, run
        self._assigned.add(run.id)
        runner.child.send({"run": run.id})
        return True

    def _runner_for(self, run: Due) -> _Runner | None:
        code, is_suspect = run.code, run.crashes >= SUSPECT_CRASHES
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
        if time.monotonic() < self._spawn_at:
            return None
        runner = _Runner()
        runner.child = Child("dagy.server.runners.process", lambda message: self._news.put((runner, message)))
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

    def _look_for_stuck_runners(self, now: float) -> None:
        """Code that never lets go of the interpreter stops its whole runner, which then sees no cancel."""
        passed = min(now - self._checked_at, 1)  # A longer gap was this process's own.
        self._checked_at = now
        for runner in self._runners:
            if runner.silence is not None:
                runner.silence += passed
                if runner.silence > _SILENT_SECONDS and self._must_end(runner, runner.silence):
                    _log.warning("A runner has not answered for %.0f s.", runner.silence)
                    runner.child.kill()
            elif runner.runs and runner.ready:
                runner.silence = 0.0
                runner.child.send({"ping": True})

    def _must_end(self, runner: _Runner, silence: float) -> bool:
        """A run that has the process to itself may take as long as it needs, unless it is cancelled."""
        if len(runner.runs) > 1:
            return silence > lease_seconds()
        return any((run := self._store.runs.find(run_id)) and run.cancel_requested for run_id in runner.runs)

    def _dismiss(self, runner: _Runner) -> None:
        """It gets a moment to send its last spans."""
        self._runners.remove(runner)
        runner.child.send({"let_go": 0})
        ending = threading.Timer(_FAREWELL_SECONDS, runner.child.kill)
        ending.daemon = True
        ending.start()
