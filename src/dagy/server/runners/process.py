"""The child process in which a server's runs are driven.

server to runner    {"store": address} first, then {"run": [id, org, flow, token, limit]}, {"ping": true}
                    or {"let_go": seconds}
runner to server    {"ready": owner} at first and for each ping; {"run", "ending", "state", "left_threads"};
                    {"thread", "run"} when a thread begins to work for a run
"""

import threading
from collections.abc import Callable, Sequence

from dagy.engine.plan.model import Plan
from dagy.engine.runtime.options import Options
from dagy.engine.runtime.threads import Threads
from dagy.executors.capture import logging_to_runs
from dagy.runs.runner import Ending, Runner
from dagy.server.child_process import Parent
from dagy.server.monitoring.otlp import open_tracing
from dagy.server.runners.plans import Plans
from dagy.store.journal import Entry, NodeCancelled
from dagy.store.owners import this_process
from dagy.store.run_meta import RunMeta
from dagy.store.runs import Claim, RunRow
from dagy.store.store import Store, open_store


class _ReportedThreads(Threads):
    """The server cannot ask later whose thread it is that holds the interpreter."""

    def __init__(self, parent: Parent, run_id: str) -> None:
        super().__init__()
        self._parent, self._run_id = parent, run_id

    def start(self, work: Callable[[], None]) -> None:
        def reported() -> None:
            self._parent.send({"thread": threading.get_native_id(), "run": self._run_id})
            work()

        super().start(reported)


class _ServersRunner(Runner):
    def __init__(self, parent: Parent, store: Store) -> None:
        super().__init__(store)
        self._parent = parent
        self._plans = Plans(store)
        self._stopped_work = False
        self.tracing = open_tracing()
        self.start(self._report)

    def plan_for(self, claim: Claim) -> Plan:
        return self._plans.for_claim(claim)

    def options_for(self, run: RunRow) -> Options:
        spans = self.tracing and self.tracing.of(run)

        def on_entries(entries: Sequence[Entry]) -> None:
            if any(type(entry) is NodeCancelled for entry in entries):
                self._stopped_work = True
            if spans:
                spans.add(entries)

        return Options(threads=_ReportedThreads(self._parent, run.id), echo=False, on_entries=on_entries)

    def _report(self, run: RunRow, ending: Ending) -> None:
        left_threads = self._stopped_work or run.owner is not None
        self._parent.send({"run": run.id, "ending": ending, "state": run.state, "left_threads": left_threads})


def main() -> None:
    parent = Parent()
    messages = parent.messages()
    if first := next(messages, None):
        runner = _ServersRunner(parent, open_store(first["store"]))
        parent.send({"ready": this_process()})
        for message in messages:
            if "let_go" in message:
                runner.stop(message["let_go"])
                if runner.tracing:
                    runner.tracing.close()
                break
            if "ping" in message:
                parent.send({"ready": this_process()})
            else:
                run_id, org, flow, token, limit = message["run"]
                runner.take(RunRow(run_id, flow, {}, org, meta=RunMeta(limit=limit), token=token))
    parent.leave()


if __name__ == "__main__":
    with logging_to_runs():
        main()
