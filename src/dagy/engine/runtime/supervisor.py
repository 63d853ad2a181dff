"""Drive one claimed run until it ends or has only waits left.

The calling thread supervises: it fires timers, delivers signals and cancels, renews the lease, and
commits what no worker is about to. The attempts themselves belong to `dispatch.py`.
"""

from __future__ import annotations

import heapq
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from itertools import count
from queue import Empty
from time import time

from dagy.engine.answers import check_answer
from dagy.engine.executor_choice import default_executor
from dagy.engine.history import History
from dagy.engine.machine.machine import Machine
from dagy.engine.machine.scopes import Job
from dagy.engine.paths import address_of
from dagy.engine.plan.model import Plan
from dagy.engine.reuse.keys import Preparer
from dagy.engine.reuse.lookup import Reuse
from dagy.engine.run_facts import facts_of
from dagy.engine.runtime.attempt_effects import RunEffects
from dagy.engine.runtime.attempts import Attempts
from dagy.engine.runtime.dispatch import GROUP_SECONDS, Dispatcher
from dagy.engine.runtime.ledger import Ledger
from dagy.engine.runtime.options import Control, Options
from dagy.errors import DagyError
from dagy.executors.capture import capturing
from dagy.executors.protocol import Executor, RunFacts
from dagy.store.database import StoreError
from dagy.store.journal import RunChanged
from dagy.store.runs import Claim, LeaseLost, RunRow, RunState, lease_seconds
from dagy.store.store import Store

_ROUND_SECONDS = 0.1  # how often logs are written, and signals and cancels looked for
_STOP_SECONDS = 10.0  # for stopped processes and async tasks to go
_THREAD_STOP_SECONDS = 0.5  # for threads, which may never look


def drive(store: Store, claim: Claim, plan: Plan, options: Options | None = None) -> RunRow:
    """Returns the run as it was released. Ctrl-C cancels the run, and is then raised."""
    options = options or Options()
    try:
        if options.on_start is not None:
            options.on_start(claim.run.id)
        with capturing() if options.capture else nullcontext(), _interrupts(options):
            _Driver(store, claim, plan, options).run()
    except LeaseLost:
        raise
    except Exception as error:
        _give_up(store, claim, error)
        if isinstance(error, StoreError):
            raise StoreError(f"{error} Then `dagy resume {claim.run.id}` continues the run.") from None
        raise
    finally:
        store.runs.abandon(claim)
    return claim.run


def _give_up(store: Store, claim: Claim, error: Exception) -> None:
    """Mark the run failed if the store still takes that. Otherwise it is left as after a crash."""
    run = claim.run
    run.state, run.wake_at = RunState.FAILED, None
    run.error = {"type": type(error).__name__, "message": str(error), "node": None, "traceback": ""}
    with suppress(DagyError):
        store.runs.release(claim, [RunChanged(time(), run.state)])


@contextmanager
def _interrupts(options: Options) -> Iterator[None]:
    """Make the first Ctrl-C a cancel, so that it cannot land in the middle of a commit."""
    ours = threading.current_thread() is threading.main_thread() and options.threads != 0
    if not ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed = []

    def cancel(*_: object) -> None:
        pressed.append(True)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        options.control.cancel()

    signal.signal(signal.SIGINT, cancel)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed:
        raise KeyboardInterrupt


def _open_executor(facts: RunFacts, name: str) -> Executor:
    from dagy.executors.choose import open_executor

    return open_executor(name, facts)


class _Driver:
    def __init__(self, store: Store, claim: Claim, plan: Plan, options: Options) -> None:
        run = claim.run
        self._runs, self._claim, self._options = store.runs, claim, options
        self._control: Control = options.control
        history = History().add(store.runs.read(run)) if claim.entries else History()
        facts, surroundings = facts_of(store, run, plan)
        self._machine = Machine(plan, run.params, surroundings, history.nodes)
        self._ledger = Ledger(self._machine, store, claim, options)
        executor = default_executor(run, plan)
        open_executor = cache(partial(_open_executor, facts))
        if executor != "local":
            open_executor(executor)  # a wrong address fails before anything has run
        budget = plan.spec.budget.get("tokens")
        self._attempts = Attempts(
            RunEffects(self._ledger, history, Reuse(store, run, history), budget, options.echo),
            Preparer(plan, facts, surroundings.secrets, run.meta.renewals),
        )
        self._dispatcher = Dispatcher(self._attempts, options, executor, open_executor)
        self._ledger.launch = self._dispatcher.launch

        self._timers: list[tuple[float, int, Job, int]] = []
        self._order = count()
        self._answers: dict[tuple[str, int], bytes] = {}  # sent, and not yet delivered
        self._known_answers: set[tuple[str, int]] = set()
        self._history = history
        self._round_at = time() + (0 if claim.entries or run.cancel_requested else _ROUND_SECONDS)
        self._renew_at = time() + lease_seconds() / 4
        self._let_go_at: float | None = None

    def run(self) -> None:
        machine, ledger = self._machine, self._ledger
        with ledger.lock:
            try:
                machine.now = time()
                machine.entries.append(RunChanged(machine.now, RunState.RUNNING))
                machine.start()
                if not self._claim.run.cancel_requested:  # the first jobs rest on nothing uncommitted
                    first, machine.ready = machine.ready, []
                    self._dispatcher.launch(first)
                while not self._round():
                    pass
            except BaseException as error:
                ledger.abort(error)
                self._stop_everything()
                raise
            finally:
                ledger.close()
                self._attempts.close()

    def _round(self) -> bool:
        """Do what is due, then sleep until more is. True once the run is released."""
        machine, ledger, dispatcher = self._machine, self._ledger, self._dispatcher
        if ledger.failure is not None:
            raise ledger.failure
        now = machine.now = time()
        before = len(machine.entries)
        is_round = now >= self._round_at
        if is_round:
            self._look_at_store(now)
        if self._control.cancelling:
            machine.cancel()
        if self._answers or self._options.signals:
            self._deliver_answers()
        if machine.timers or self._timers:
            self._fire_timers(now)
        if machine.stops:
            stopping, machine.stops = machine.stops, []
            self._call_unlocked(stopping)
        overdue = ledger.owed_since is not None and now - ledger.owed_since >= GROUP_SECONDS
        if overdue or len(machine.entries) > before or (is_round and machine.entries) or self._owes_start():
            ledger.commit()
        dispatcher.attend()
        if self._control.grace_seconds is not None and self._let_go_at is None:
            self._let_go_at, self._attempts.paused = now + self._control.grace_seconds, True
        state = self._state_to_release(now)
        if state is not None and self._release(state):
            return True
        dispatcher.watched = dispatcher.needs_watching or ledger.owed_since is not None
        wake_at = min(self._round_at, self._timers[0][0]) if self._timers else self._round_at
        self._sleep(0 if machine.timers else GROUP_SECONDS if dispatcher.watched else wake_at - time())
        return False

    def _owes_start(self) -> bool:
        """Whether jobs that a timer made ready wait for a commit that no worker will make."""
        return bool(self._machine.ready) and self._ledger.owed_since is None

    def _sleep(self, seconds: float) -> None:
        wakeups = self._control.wakeups
        self._ledger.lock.release()
        try:
            with suppress(Empty):
                wakeups.get(timeout=max(seconds, 0))
            while not wakeups.empty():
                wakeups.get()
        finally:
            self._ledger.lock.acquire()

    def _call_unlocked(self, stopping: list[Job]) -> None:
        stoppers = list(filter(None, map(self._attempts.active.get, stopping)))
        self._ledger.lock.release()
        try:
            for stop in stoppers:
                stop()
        finally:
            self._ledger.lock.acquire()

    # News from outside.

    def _look_at_store(self, now: float) -> None:
        self._round_at = now + _ROUND_SECONDS
        self._ledger.lock.release()
        try:
            if now >= self._renew_at:
                self._runs.renew(self._claim)
                self._renew_at = now + lease_seconds() / 4
            cancelled, signals = self._runs.news(self._claim)
            if signals != len(self._known_answers):
                self._read_answers()
        finally:
            self._ledger.lock.acquire()
        self._control.cancelling |= cancelled
        self._machine.now = time()

    def _read_answers(self) -> None:
        for wait, value in self._runs.answers(self._claim.run).items():
            if value is not None and wait not in self._known_answers:
                self._known_answers.add(wait)
                past = self._history.nodes.get(wait[0])
                if past is None or past.outputs is None:
                    self._answers[wait] = value

    def _deliver_answers(self) -> None:
        machine, scripted = self._machine, self._options.signals
        for path, attempt in list(self._answers):
            job = machine.waiting.get(path)
            if job is not None and job.attempt == attempt:
                machine.answered(job, self._answers.pop((path, attempt)))
        for path, job in list(machine.waiting.items()) if scripted else ():
            name = path if path in scripted else address_of(path)
            if name in scripted and path in machine.waiting and job.wait and _takes_signal(job):
                check_answer(job.wait.kind, path, scripted[name])
                machine.answered(job, machine.root.run.codec.encode(scripted[name]))

    def _fire_timers(self, now: float) -> None:
        machine = self._machine
        for due, job, attempt in machine.timers:
            skipped = self._options.skip_sleeps and job.node.body is None and not _takes_signal(job)
            heapq.heappush(self._timers, (now if skipped else due, next(self._order), job, attempt))
        machine.timers.clear()
        while self._timers and (self._timers[0][0] <= now or not self._timers[0][2].live):
            _, _, job, attempt = heapq.heappop(self._timers)
            if (
                job.live
                and _takes_signal(job)
                and not self._runs.answer(self._claim.run, job.path, attempt, None)
            ):
                self._read_answers()  # a signal may have beaten the deadline
                self._deliver_answers()
            machine.timer_fired(job, attempt)

    # Letting go.

    def _state_to_release(self, now: float) -> RunState | None:
        machine, ledger = self._machine, self._ledger
        if machine.state is not RunState.RUNNING:
            return machine.state
        if self._let_go_at is not None and (now >= self._let_go_at or not self._attempts.active):
            return RunState.QUEUED
        if len(machine.jobs) != len(machine.waiting) or machine.timers or ledger.committing:
            return None
        if any(path in machine.waiting for path, _ in self._answers):
            return None
        horizon = now + self._options.longest_sleep
        due_soon = (job for due, _, job, _ in self._timers if job.live and due <= horizon)
        sleeping = (job.wait and job.wait.kind == "timer" for job in due_soon)
        return None if any(sleeping) or self._has_scripted_answer() else RunState.WAITING

    def _has_scripted_answer(self) -> bool:
        scripted = self._options.signals
        waits = (path for path, job in self._machine.waiting.items() if _takes_signal(job))
        if scripted and any(path in scripted or address_of(path) in scripted for path in waits):
            self._control.wake()
            return True
        return False

    def _release(self, state: RunState) -> bool:
        machine, ledger, run = self._machine, self._ledger, self._claim.run
        if state is RunState.QUEUED:
            for job in self._attempts.active:
                job.live = False  # its outcome is that of being stopped: the next owner runs it again
        if self._attempts.active:
            self._stop_everything()
        while ledger.committing or ledger.afterwards or self._attempts.chores:
            ledger.commit()
            if ledger.committing or self._attempts.chores:
                self._sleep(GROUP_SECONDS)
        if ledger.failure is not None:
            raise ledger.failure
        run.state, run.outputs, run.error = state, machine.outputs, machine.error
        deadlines = (due for due, _, job, _ in self._timers if job.live)
        run.wake_at = min(deadlines, default=None) if state is RunState.WAITING else None
        entries = [*machine.entries, RunChanged(time(), state)]
        if not self._runs.release(self._claim, entries, len(self._known_answers)):
            run.state, self._round_at = RunState.RUNNING, 0
            return False
        if self._options.on_entries is not None:
            self._options.on_entries(entries)
        return True

    def _stop_everything(self) -> None:
        """Stop the attempts that are under way, and give them a while to go."""
        active, began = self._attempts.active, time()
        self._attempts.paused = True
        self._call_unlocked(list(active))
        while active and time() - began < (_STOP_SECONDS if any(active.values()) else _THREAD_STOP_SECONDS):
            self._sleep(0.01)


def _takes_signal(job: Job) -> bool:
    return job.wait is not None and job.wait.kind in ("signal", "approval")
