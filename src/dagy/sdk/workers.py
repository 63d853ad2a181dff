"""`dagy.Worker`, and the worker that stands in for one where a program starts runs without any."""

from __future__ import annotations

import logging
import threading
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Self

from dagy.errors import DagyError
from dagy.executors.local import start_thread
from dagy.forks import ForkSafeLock, after_fork
from dagy.runs import worker as any_worker
from dagy.runs.drafts import Draft, RunMaker, store_run
from dagy.runs.listeners import tell_workers
from dagy.runs.submitting import Submitter
from dagy.sdk.base_flow import BaseFlow
from dagy.sdk.flow_runners import AdoptingRunner, FlowRunner
from dagy.sdk.launching import maker_of, store_at
from dagy.sdk.loading import FlowLike, as_flow
from dagy.spec.importing.modules import stop_if_importing
from dagy.store.run_meta import DEFAULT_ENVIRONMENT, RunMeta
from dagy.store.runs import DEFAULT_ORG, RunRow
from dagy.store.store import Store, StoreAddress
from dagy.structs import dataclass

if TYPE_CHECKING:
    import asyncio

    from dagy.runs.triggers.firing import TriggerThread
    from dagy.runs.triggers.registering import Trigger

_CONCURRENCY = 32
_SHUTDOWN_SECONDS = 10.0
_AT_EXIT = "dagy-exit"
_log = logging.getLogger("dagy")


@dataclass(eq=False)
class _Working:
    store: Store
    runner: FlowRunner
    submitter: Submitter
    worker: any_worker.Worker
    shutdown_seconds: float

    def start(self) -> None:
        with _lock:
            self.worker.start()
            _working.append(self)
            if all(thread.name != _AT_EXIT for thread in threading.enumerate()):
                threading.Thread(target=_stop_at_exit, name=_AT_EXIT, daemon=False).start()

    def submit(self, draft: Draft) -> bool:
        """As `Submitter.submit`. A run that would be taken at once is spared the queue."""
        store, run = self.store, draft.run
        if run.wake_at or run.meta.limit or not self.worker.would_take_next():
            return self.submitter.submit(draft)
        if (claim := store_run(store, run, draft.definition, own=True)) is None:
            return False
        if not self.runner.take(run, claim):  # Another was quicker.
            try:
                store.runs.put_back(claim)
            finally:
                store.runs.abandon(claim)
            tell_workers(store)
        store.sync()
        return True

    def stop(self) -> None:
        with _lock:
            if self not in _working:
                return
            _working.remove(self)
        self.worker.stop(self.shutdown_seconds)


_lock = ForkSafeLock()
_working: list[_Working] = []
after_fork(_working.clear)


def _stop_at_exit() -> None:
    """Not by `atexit`, which is too late to start the threads that a commit may need."""
    ours = threading.current_thread()
    while others := [t for t in threading.enumerate() if t is not ours and t.is_alive() and not t.daemon]:
        others[0].join()
    for working in _working[:]:
        working.stop()


class Worker:
    """Carries on the runs of its flows and fires their schedules, for the length of a `with` block.

    Under `async with`, async tasks run on the caller's loop. It drives up to `concurrency` runs at once. On
    exit, running steps get `shutdown_seconds` to end, and unfinished runs are left for the next worker.
    """

    def __init__(
        self,
        *flows: FlowLike,
        store: StoreAddress = None,
        concurrency: int = _CONCURRENCY,
        shutdown_seconds: float = _SHUTDOWN_SECONDS,
    ) -> None:
        if not flows:
            raise DagyError("A worker needs the flows that it is to run, as in dagy.Worker(onboard, report).")
        if concurrency < 1 or not 0 <= shutdown_seconds < threading.TIMEOUT_MAX:
            raise DagyError(
                "A worker takes a `concurrency` of 1 or more, and `shutdown_seconds` of 0 or more."
            )
        self._flows, self._address = flows, store
        self._concurrency, self._shutdown_seconds = concurrency, shutdown_seconds
        self._working: _Working | None = None
        self._canary: asyncio.Task[None] | None = None

    def start(self) -> None:
        """For a program with no place for a `with`. It stops at `stop()`, or when the program ends."""
        self._start(None)

    def stop(self) -> None:
        """Shut down, as leaving the `with` does."""
        if self._working is not None:
            self._working.stop()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        import asyncio

        canary = asyncio.create_task(self._stop_with_loop())
        try:
            await asyncio.to_thread(self._start, canary)
        except BaseException:
            canary.cancel()
            raise
        self._canary = canary
        return self

    async def __aexit__(self, *_: object) -> None:
        import asyncio

        await asyncio.to_thread(self.stop)
        if canary := self._canary:
            canary.cancel()
            await asyncio.wait([canary])

    async def _stop_with_loop(self) -> None:
        """A loop that closes first cancels all its tasks, and waits for them."""
        import asyncio

        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        if (working := self._working) and working.runner.canary is asyncio.current_task():
            await asyncio.to_thread(working.stop)

    def _start(self, canary: asyncio.Task[None] | None) -> None:
        stop_if_importing()
        if self._working in _working:
            raise DagyError("This worker is already running. Make another, or stop it first.")
        flows: dict[str, BaseFlow] = {}
        for flow in map(as_flow, self._flows):
            if flows.setdefault(name := flow.compiled().spec.name, flow) is not flow:
                raise DagyError(f"Two of the worker's flows are named '{name}'. Give one another `name`.")
        store = store_at(self._address)
        runner, submitter = FlowRunner(store, flows, self._concurrency), Submitter(store)
        runner.canary = canary
        worker = any_worker.Worker(store, runner, _triggers(store, submitter, flows))
        self._working = _Working(store, runner, submitter, worker, self._shutdown_seconds)
        self._working.start()


def _triggers(store: Store, submitter: Submitter, flows: dict[str, BaseFlow]) -> TriggerThread | None:
    """Put the flows' triggers in force, unless a deployment's are."""
    places = set()
    for name, flow in flows.items():
        spec = flow.spec
        environment = spec.environment or DEFAULT_ENVIRONMENT
        with store.deployments.changing():
            if store.deployments.find(org=DEFAULT_ORG, flow=name, environment=environment, active=1):
                if spec.triggers:
                    _log.warning("Flow '%s' is deployed, so its triggers are left to the servers.", name)
            elif spec.triggers:
                from dagy.runs.triggers.registering import register_triggers
                from dagy.runs.triggers.unknown_flows import unknown_flows

                register_triggers(store, DEFAULT_ORG, environment, "", spec)
                for problem in unknown_flows(spec, store, DEFAULT_ORG, flows):
                    _log.warning("%s", problem)
                places.add((DEFAULT_ORG, name, environment))
            else:
                store.triggers.replace(DEFAULT_ORG, name, environment, [])
    if not places:
        return None
    from dagy.runs.triggers.firing import TriggerThread

    def maker_for(trigger: Trigger) -> RunMaker | None:
        if trigger.deployment or (trigger.org, trigger.flow, trigger.environment) not in places:
            return None
        return queue_maker(store, flows[trigger.flow])

    return TriggerThread(store, submitter, maker_for)


def queue_maker(store: Store, flow: BaseFlow, executor: str | None = None) -> RunMaker:
    plan = flow.compiled()
    maker = maker_of(store, flow, plan, RunMeta(limit=plan.spec.max_concurrent_runs, executor=executor))
    maker.meta.inline = False
    return maker


def is_carried_on_here(store: Store, run: RunRow) -> bool:
    return any(working.store.name == store.name and working.runner.flow_of(run) for working in _working[:])


def carry_on(store: Store, run: RunRow, flow: BaseFlow | None = None) -> _Working:
    """See to it that a worker in this process carries the run on. It need not be stored yet."""
    with _lock:
        here = [working for working in _working if working.store.name == store.name]
        for working in here:
            if type(working.runner) is FlowRunner and working.runner.flow_of(run):
                return working
        working = next((w for w in here if w.store is store and type(w.runner) is AdoptingRunner), None) or (
            _start_adopting(store)
        )
        assert isinstance(working.runner, AdoptingRunner)
        working.runner.adopt(run, flow)
        if run.num:
            working.worker.reconsider(run.id)
        return working


def _start_adopting(store: Store) -> _Working:
    def retire() -> None:
        with _lock:
            if not runner.adopted and working in _working:
                _working.remove(working)
                start_thread(partial(working.worker.stop, _SHUTDOWN_SECONDS))

    runner = AdoptingRunner(store, _CONCURRENCY, retire)
    working = _Working(store, runner, Submitter(store), any_worker.Worker(store, runner), _SHUTDOWN_SECONDS)
    working.start()
    return working


def check_may_block(instead: str) -> None:
    """A worker's async tasks could not run while their own loop waits for them."""
    if any(
        working.runner.canary and working.runner.canary.get_loop() is running_loop()
        for working in _working[:]
    ):
        raise DagyError(
            f"This call would block the event loop that the worker's tasks run on. Use `{instead}`."
        )


def running_loop() -> asyncio.AbstractEventLoop | None:
    import asyncio

    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
