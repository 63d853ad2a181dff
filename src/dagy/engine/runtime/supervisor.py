"""Drive one claimed run until it ends or has only waits left.

The calling thread supervises: it fires timers, delivers answers and cancels, and renews the lease. It runs no
attempt and makes no commit but the last, so nothing keeps it from that.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from math import inf
from queue import Empty
from time import monotonic, time
from typing import TYPE_CHECKING

from dagy.engine.executor_choice import default_executor
from dagy.engine.history import History
from dagy.engine.machine.machine import Machine
from dagy.engine.machine.messages import Cancelled, Started, TimedOut
from dagy.engine.machine.scopes import Job
from dagy.engine.plan.model import Plan
from dagy.engine.reuse.lookup import Reuse
from dagy.engine.reuse.preparing import Preparer
from dagy.engine.run_facts import facts_of
from dagy.engine.runtime.attempt_effects import RunEffects
from dagy.engine.runtime.attempts import Attempts
from dagy.engine.runtime.dispatch import GROUP_SECONDS, Dispatcher
from dagy.engine.runtime.ledger import Ledger, unlocked
from dagy.engine.runtime.options import Control, Options
from dagy.engine.runtime.shared_limits import LOOK_SECONDS, SharedLimits
from dagy.engine.runtime.stragglers import follow_stragglers
from dagy.engine.runtime.waits import Waits, steady
from dagy.errors import DagyError
from dagy.executors.capture import capturing
from dagy.executors.protocol import Executor, RunFacts
from dagy.store.database import StoreError
from dagy.store.journal import Entry, RunChanged
from dagy.store.run_meta import TRIAL
from dagy.store.runs import Claim, LeaseLost, RunRow, RunState, lease_seconds, run_error
from dagy.store.store import MEMORY, Store

if TYPE_CHECKING:
    from dagy.engine.runtime.durable.bodies import Bodies

_ROUND_SECONDS = 0.1  # how often logs are written, and signals and cancels looked for
_REPLAY_SECONDS = 5.0  # for the bodies of a run that is to be stopped
_STOP_SECONDS = 10.0  # for stopped processes and async tasks to go
_THREAD_STOP_SECONDS = 0.5  # for threads, which may never look


def drive(store: Store, claim: Claim, plan: Plan, options: Options | None = None) -> RunRow:
    """Returns the run as it was released. What tasks print is logged. Ctrl-C cancels, and is then raised."""
    options = options or Options()
    with capturing(), cancelling_on_interrupt(options.control):
        return supervise(store, claim, plan, options)


def supervise(store: Store, claim: Claim, plan: Plan, options: Options) -> RunRow:
    """`drive`, leaving the process's streams and signals alone."""
    try:
        store.keep_leases()
        if options.on_start is not None:
            options.on_start(claim.run.id)
        _Supervisor(store, claim, plan, options).run()
    except LeaseLost:
        raise
    except Exception as error:
        if not store.was_away(error):
            with suppress(DagyError):  # Then it is left as after a crash.
                store.runs.release_as(claim, RunState.FAILED, run_error(type(error).__name__, str(error)))
        if isinstance(error, StoreError):
            raise StoreError(f"{error} Then `dagy resume {claim.run.id}` continues the run.") from None
        raise
    finally:
        store.runs.abandon(claim)
    return claim.run


@contextmanager
def cancelling_on_interrupt(control: Control) -> Iterator[None]:
    """Make the first Ctrl-C a cancel, so that it cannot land in the middle of a commit."""
    ours = threading.current_thread() is threading.main_thread()
    if not ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed = []

    def cancel(*_: object) -> None:
        pressed.append(True)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        control.cancel()

    signal.signal(signal.SIGINT, cancel)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if pressed:
        raise KeyboardInterrupt


def _open_executor(facts: RunFacts, opened: dict[str, Executor], name: str) -> Executor:
    if name not in opened:
        from dagy.executors.choose import open_executor

        opened[name] = open_executor(name, facts)
    return opened[name]


def _commit(
    store: Store, claim: Claim, listener: Callable[[Sequence[Entry]], None], entries: Sequence[Entry]
) -> None:
    store.runs.append(claim, entries)
    listener(entries)


class _Supervisor:
    def __init__(self, store: Store, claim: Claim, plan: Plan, options: Options) -> None:
        run, self._store = claim.run, store
        self._runs, self._claim, self._options, self._control = store.runs, claim, options, options.control
        history = History().add(store.runs.read(run)) if claim.entries else History()
        facts, values = facts_of(store, run, plan)
        self._machine = Machine(plan, run.params, values, history.nodes, is_rerun=run.parent is not None)
        append = (
            partial(_commit, store, claim, options.on_entries)
            if options.on_entries
            else partial(store.runs.append, claim)
        )
        is_durable = store.address != MEMORY
        self._ledger = Ledger(self._machine, values, append, options.control.wake, is_durable=is_durable)
        executor = default_executor(run, plan)
        open_executor = partial(_open_executor, facts, {})
        if executor != "local":
            open_executor(executor)  # a wrong address fails before anything has run
        budget = plan.spec.budget
        reuse = Reuse(store, run, plan, facts, history)
        self._limits = SharedLimits(store, run, self._ledger)
        self._attempts = Attempts(
            RunEffects(self._ledger, history, reuse, self._limits, budget, options.echo),
            Preparer(reuse.codes, facts, values.secrets),
            options.skip_commit_actions or run.meta.trigger == TRIAL,
        )
        self._dispatcher = Dispatcher(self._attempts, options, executor, open_executor)
        self._ledger.launch = self._dispatcher.launch
        self._bodies: Bodies | None = None
        if plan.has_bodies:
            from dagy.engine.runtime.durable import bodies, body

            def in_detail() -> History:
                return History(detailed=True).add(store.runs.read(run))

            shared = body.SharedByBodies(self._attempts.effects, facts, history, in_detail, self._dispatcher)
            self._bodies = bodies.Bodies(shared, self._dispatcher.threads)
            self._dispatcher.to_bodies = self._bodies.take
        self._waits = Waits(self._ledger, store.runs, run, history, options)

        self._round_at = monotonic() + (0 if claim.entries or run.cancel_requested else _ROUND_SECONDS)
        self._renew_at = monotonic() + lease_seconds() / 4
        self._let_go_at: float | None = None
        self._plan, self._began_at = plan, history.began_at
        self._has_started = False
        self._deadline = inf  # of the flow's `timeout_seconds`, by the steady clock

    def run(self) -> None:
        ledger = self._ledger
        with ledger.lock:
            try:
                ledger.entries.append(RunChanged(time(), RunState.RUNNING))
                self._start()
                while not self._round():
                    pass
            except BaseException as error:
                ledger.abort(error)
                self._stop_everything()
                raise
            finally:
                ledger.close()
                self._attempts.close()
                if self._bodies is not None:
                    self._bodies.close()
                self._limits.close(self._attempts.active)

    def _start(self) -> None:
        """Unless the whole run must wait for its turn under a shared limit."""
        plan, run, ledger = self._plan, self._claim.run, self._ledger
        is_cancelled = run.cancel_requested or self._control.cancelling
        if plan.limited and not is_cancelled and not self._limits.admit_run(plan, self._began_at is not None):
            return
        self._has_started = True
        if seconds := plan.spec.timeout_seconds:
            self._deadline = steady() + seconds - (time() - self._began_at if self._began_at else 0)
        ledger.handle(Started())
        if not is_cancelled and self._deadline > steady():
            ledger.launch_now()
        elif self._bodies is not None:
            self._replay_bodies()

    def _replay_bodies(self) -> None:
        """Up to where they were left, with no attempt begun, so that they can clean up from there."""
        deadline, self._attempts.paused = monotonic() + _REPLAY_SECONDS, True
        self._ledger.launch_now()
        while self._machine.has_busy_bodies and monotonic() < deadline and self._ledger.failure is None:
            self._sleep(0.005)
        if self._claim.run.cancel_requested or self._control.cancelling:
            self._ledger.handle(Cancelled())
        else:
            self._ledger.handle(TimedOut(self._plan.spec.timeout_seconds or 0))
        self._attempts.paused = False

    def _round(self) -> bool:
        """Do what is due, then sleep until more is. True once the run is released."""
        ledger, dispatcher = self._ledger, self._dispatcher
        if ledger.failure is not None:
            raise ledger.failure
        now = monotonic()
        if is_round := now >= self._round_at:
            self._look_at_store(now)
        before = len(ledger.entries)
        if self._limits.is_in_use:
            dispatcher.launch(self._limits.tend())
        if not self._has_started:
            self._start()
        if self._control.cancelling and self._has_started:
            ledger.handle(Cancelled())
        if self._deadline < inf and steady() >= self._deadline:
            self._deadline = inf
            ledger.handle(TimedOut(self._plan.spec.timeout_seconds or 0))
        self._waits.end_those_due()
        if ledger.stops:
            stopping = ledger.stops[:]
            ledger.stops.clear()
            self._stop(stopping)
        if self._control.grace_seconds is not None and self._let_go_at is None:
            self._let_go_at, self._attempts.paused = now + self._control.grace_seconds, True
        state = self._state_to_release(now)
        if state is not None and self._release(state):
            return True
        since = ledger.uncommitted_since
        is_due = bool(ledger.ready) if since is None else now - since >= GROUP_SECONDS
        if is_due or len(ledger.entries) > (0 if is_round else before):
            ledger.request_commit()
        dispatcher.attend()
        dispatcher.watched = dispatcher.needs_watching or ledger.uncommitted_since is not None
        seconds = min(self._round_at - monotonic(), min(self._waits.next_timer, self._deadline) - steady())
        seconds = min(seconds, LOOK_SECONDS) if self._limits.has_waiters else seconds
        self._sleep(0 if ledger.timers else GROUP_SECONDS if dispatcher.watched else seconds)
        return False

    def _sleep(self, seconds: float) -> None:
        wakeups, lock = self._control.wakeups, self._ledger.lock
        lock.release()
        try:
            wakeups.get(timeout=max(seconds, 0))
            while not wakeups.empty():
                wakeups.get()
        except Empty:
            pass
        finally:
            lock.acquire()

    def _stop(self, jobs: Iterable[Job]) -> None:
        stoppers = list(filter(None, map(self._attempts.active.get, jobs)))
        with unlocked(self._ledger):
            for stop in stoppers:
                stop()

    def _look_at_store(self, now: float) -> None:
        self._round_at = now + _ROUND_SECONDS
        with unlocked(self._ledger):
            if now >= self._renew_at:
                self._runs.renew(self._claim)
                self._renew_at = now + lease_seconds() / 4
            cancelled, answers = self._runs.requests(self._claim)
        self._control.cancelling |= cancelled
        if answers != len(self._waits.known_answers):
            self._waits.read_answers()

    # Letting go.

    def _state_to_release(self, now: float) -> RunState | None:
        machine, ledger = self._machine, self._ledger
        if machine.state is not RunState.RUNNING:
            return machine.state
        if self._let_go_at is not None and (now >= self._let_go_at or not self._attempts.active):
            return RunState.QUEUED
        if self._limits.has_waiters:
            is_idle = self._options.longest_sleep < inf and self._limits.is_all_that_waits(
                self._claim.entries
            )
        else:
            is_idle = machine.is_idle and self._has_started
        if not is_idle or ledger.timers or ledger.committing or self._waits.will_end_soon():
            return None
        return RunState.WAITING

    def _release(self, state: RunState) -> bool:
        machine, ledger, run = self._machine, self._ledger, self._claim.run
        self._attempts.effects.abandoned = state is RunState.QUEUED
        if self._attempts.active:
            self._stop_everything()
        while ledger.committing or ledger.afterwards or self._attempts.chores:
            if ledger.afterwards:
                ledger.request_commit()
            self._sleep(GROUP_SECONDS)
        if ledger.failure is not None:
            raise ledger.failure
        if self._attempts.active and state.ended:
            follow_stragglers(self._store, run, self._attempts)
        if state.ended and machine.handled_failures != run.meta.handled_failures:
            run.meta.handled_failures = machine.handled_failures
            self._runs.save_meta(run)
        run.state, run.outputs, run.error = state, machine.outputs, machine.error
        run.wake_at = self._wake_at() if state is RunState.WAITING else None
        entries = [*ledger.entries, RunChanged(time(), state)]
        flow_state = self._attempts.effects.reuse.state

        def write_state() -> None:
            entries[len(ledger.entries) : -1] = flow_state.apply()

        also = write_state if flow_state.writes and state is RunState.COMPLETED else None
        if not self._runs.release(self._claim, entries, len(self._waits.known_answers), also):
            run.state, self._round_at = RunState.RUNNING, 0
            return False
        if self._options.on_entries is not None:
            self._options.on_entries(entries)
        return True

    def _wake_at(self) -> float | None:
        times = [self._waits.wake_at or inf, time() + self._deadline - steady(), self._limits.ask_again_at]
        return min(times) if min(times) < inf else None

    def _stop_everything(self) -> None:
        """Stop the attempts that are under way, and give them a while to go."""
        active, began = self._attempts.active, monotonic()
        self._attempts.paused = True
        self._stop(list(active))
        while active and monotonic() - began < (
            _STOP_SECONDS if any(active.values()) else _THREAD_STOP_SECONDS
        ):
            self._sleep(0.01)
