"""Drive a workflow's run as SW4RM does: prints are left alone, and one worker is the calling thread."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, wait
from copy import copy
from queue import SimpleQueue

from dagy.engine.plan.model import Plan
from dagy.engine.runtime.options import Options
from dagy.engine.runtime.supervisor import cancelling_on_interrupt, supervise
from dagy.engine.runtime.threads import Threads
from dagy.executors.local import start_thread
from dagy.store.runs import Claim, RunRow
from dagy.store.store import Store


class _CallingThread(Threads):
    """Nodes run as if the caller had called them, while another thread supervises."""

    def __init__(self) -> None:
        super().__init__(1)
        self.new_context = None
        self.work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    def start(self, work: Callable[[], None]) -> None:
        self.work.put(work)


def drive_with(workers: int, store: Store, claim: Claim, plan: Plan) -> RunRow:
    if workers > 1:
        options = Options(threads=Threads(workers))
        with cancelling_on_interrupt(options.control):
            return supervise(store, claim, plan, options)
    thread, ended = _CallingThread(), Future[RunRow]()
    options = Options(threads=thread)

    def supervising() -> None:
        try:
            ended.set_result(supervise(store, claim, plan, options))
        except BaseException as error:
            ended.set_exception(error)
        thread.work.put(None)

    start_thread(supervising)
    try:
        while work := thread.work.get():
            work()
    except BaseException:  # Ctrl-C between two nodes
        options.control.cancel()
        wait([ended])
        raise
    return ended.result()


def without_journal(store: Store) -> Store:
    """For a run whose history nobody will read."""
    store = copy(store)
    store.runs = copy(store.runs)
    store.runs.append = lambda claim, entries: None  # type: ignore[method-assign]
    return store
