"""One durable body as the run sees it: what has become of its calls, and its line to the machine.

It outlasts any one pass through the body's function, so a pass can be dropped and replayed at any time.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from dagy.engine.history import BodyHistory, History
from dagy.engine.machine.messages import Blocked, BodyEvent, Notice, Unblocked
from dagy.engine.machine.scopes import Job
from dagy.engine.runtime.attempt_effects import RunEffects
from dagy.engine.runtime.dispatch import Dispatcher
from dagy.engine.runtime.durable.calls import Result
from dagy.executors.protocol import RunFacts

INTERRUPT = "\0interrupt"  # among a body's results


@dataclass
class SharedByBodies:
    """What the bodies of one run share."""

    effects: RunEffects
    facts: RunFacts
    history: History
    read_in_detail: Callable[[], History]
    dispatcher: Dispatcher | None  # None in a preview

    @cached_property
    def recorded(self) -> dict[str, set[str]]:
        """The calls that were made before this process took the run, by their paths without the digest."""
        calls: dict[str, set[str]] = {}
        for path in (*self.history.nodes, *self.effects.reuse.earlier_paths()):
            calls.setdefault(path.rpartition("[")[0], set()).add(path)
        return calls


class Body:
    """It changes only under the ledger's lock. Results may be read without."""

    def __init__(self, job: Job, shared: SharedByBodies) -> None:
        self.job, self.shared, self.ledger = job, shared, shared.effects.ledger
        self.prefix = f"{job.path}/" if job.path else ""
        self.past = shared.history.bodies.get(job.path) or BodyHistory()
        self.open: set[str] = set()  # calls that the machine has, and has not answered
        self.arrived: list[str] = []  # results that the pass has yet to look at
        self.is_blocked = False
        self._results: dict[str, Result] = {}
        self._heard = 0
        self._order = count(shared.history.entries + 1)

    def result_of(self, path: str) -> Result | None:
        if (result := self._results.get(path)) is not None:
            return result
        if (past := self.shared.history.nodes.get(path)) is None:
            return None
        if past.outputs is not None:
            return Result(past.order, past.outputs)
        return Result(past.order, None, past.error) if past.failed_for_good else None

    def hear(self, notice: Notice) -> None:
        self._heard += 1
        self.is_blocked = False
        if notice.kind == "result":
            self.settle(notice.path, Result(next(self._order), notice.outputs, notice.error))
        elif notice.kind == "mark":
            self.past.marks[notice.path] = next(self._order), None
            self.arrived.append(notice.path)
        elif notice.kind == "interrupt":
            for path in (INTERRUPT, *self.open):
                self.cancel(path)

    def cancel(self, path: str) -> None:
        self.settle(path, Result(next(self._order)))

    def settle(self, path: str, result: Result) -> None:
        self.open.discard(path)
        self._results[path] = result
        self.arrived.append(path)

    def block(self, until: float | None = None) -> None:
        if not self.is_blocked:
            commands = self.tell(Blocked(self.job, self._heard, until))
            self.is_blocked = True
            self.ledger.launch(commands)

    def unblock(self) -> None:
        if self.is_blocked:
            self.tell(Unblocked(self.job))

    def tell(self, event: BodyEvent) -> list[Job | Notice]:
        """Gives what the caller is to launch. The results that a body has seen are committed already."""
        ledger = self.ledger
        if ledger.failure is not None:
            return []
        self.is_blocked = False
        entries, ready = len(ledger.entries), len(ledger.ready)
        ledger.handle(event)
        if len(ledger.entries) > entries:
            ledger.move_on(may_wait=False)
            return []
        if ledger.timers or ledger.stops or ledger.machine.is_idle:
            ledger.wake()
        started = ledger.ready[ready:]
        del ledger.ready[ready:]
        return started
