"""Say what a rerun would reuse and what it would run, by taking the machine through it without any work.

A durable body is replayed up to the first call that must run.
"""

from __future__ import annotations

import threading
from collections import deque
from dataclasses import dataclass
from time import monotonic
from typing import Literal

from dagy.engine.executor_choice import default_executor, executor_of
from dagy.engine.history import History
from dagy.engine.machine.machine import Machine
from dagy.engine.machine.messages import Ended, Notice, Started
from dagy.engine.machine.scopes import Job, Scope
from dagy.engine.plan.model import Plan, PlanNode
from dagy.engine.reuse.lookup import Found, Reuse
from dagy.engine.reuse.preparing import Preparer
from dagy.engine.run_facts import facts_of
from dagy.engine.runtime.attempt_effects import RunEffects
from dagy.engine.runtime.durable.bodies import Bodies
from dagy.engine.runtime.durable.body import SharedByBodies
from dagy.engine.runtime.ledger import Ledger, unlocked
from dagy.engine.runtime.shared_limits import SharedLimits
from dagy.engine.runtime.threads import Threads
from dagy.executors.capture import capturing
from dagy.executors.protocol import Waiting
from dagy.store.journal import Entry, NodeFailed, NodeSkipped
from dagy.store.runs import RunRow
from dagy.store.store import Store
from dagy.values.codec import NULL

_LONGEST_WAIT_SECONDS = 60  # for a durable body to come to its next call

Action = Literal["reuse", "run", "maybe", "skip"]


@dataclass(frozen=True, slots=True)
class Verdict:
    path: str
    action: Action  # "maybe": it follows a node that runs, and is reused if its inputs come out the same
    reason: str


def preview(store: Store, run: RunRow, plan: Plan) -> list[Verdict]:
    """`run` is a rerun that has not been stored. Loops and sub-flows show as the nodes inside them."""
    return _Preview(store, run, plan).verdicts()


class _Preview:
    def __init__(self, store: Store, run: RunRow, plan: Plan) -> None:
        facts, values = facts_of(store, run, plan)
        self._machine = Machine(plan, run.params, values, {}, is_rerun=True, previewing=True)
        self._entries: list[Entry] = []
        self._due: deque[Job | Notice] = deque()
        self._woken = threading.Event()
        self._ledger = Ledger(self._machine, values, self._entries.extend, self._woken.set, is_durable=False)
        self._ledger.launch = self._launch
        self._reuse = Reuse(store, run, plan, facts, History(), previewing=True)
        self._preparer = Preparer(self._reuse.codes, facts, values.secrets)
        self._executor = default_executor(run, plan)
        self._values = values
        self._found: dict[str, Verdict] = {}
        self._name = plan.spec.name
        self._effects = RunEffects(
            self._ledger, History(), self._reuse, SharedLimits(store, run, self._ledger), {}, False
        )
        self._reuse.state.on_read = (
            None  # Journalling a read takes the lock, under which jobs are judged here.
        )
        self._bodies = Bodies(SharedByBodies(self._effects, facts, History(), History, None), Threads())

    def verdicts(self) -> list[Verdict]:
        machine = self._machine
        with capturing(), self._ledger.lock:
            try:
                self._go_as_far_as_known()
            finally:
                self._ledger.close()
                self._bodies.close()
        if machine.error is not None and machine.error["node"] == self._name:  # a body's own failure
            self._note(self._name, "run", f"it will fail: {machine.error['message']}")
        for entry in (*self._entries, *self._ledger.entries):
            if isinstance(entry, NodeSkipped):
                self._note(entry.path, "skip", _SKIPS[entry.reason])
            elif isinstance(entry, NodeFailed) and entry.path not in self._found:
                self._note(entry.path, "run", f"it will fail: {entry.error['message']}")
        scopes = dict.fromkeys(scope for job in machine.waiting.values() for scope in job.scope.lineage())
        for scope in scopes:
            self._judge_undecided(scope)
        return list(self._found.values())

    def _launch(self, commands: list[Job | Notice]) -> None:
        self._due += commands
        self._woken.set()

    def _go_as_far_as_known(self) -> None:
        ledger, deadline = self._ledger, monotonic() + _LONGEST_WAIT_SECONDS
        ledger.handle(Started())
        while ledger.failure is None and monotonic() < deadline:
            if not ledger.committing:
                ledger.launch_now()
            if self._due:
                deadline = monotonic() + _LONGEST_WAIT_SECONDS
            elif self._machine.is_idle and not ledger.committing:
                return
            else:
                self._woken.clear()
                with unlocked(ledger):
                    self._woken.wait(0.1)
            while self._due:
                if isinstance(command := self._due.popleft(), Job):
                    ledger.handle(self._judge(command))
                else:
                    self._bodies.take(command)
        if ledger.failure is not None:
            raise ledger.failure

    def _note(self, path: str, action: Action, reason: str) -> None:
        self._found[path] = Verdict(path, action, reason)

    def _judge(self, job: Job) -> Ended:
        try:
            call = self._preparer.prepare(job, remote=executor_of(job, self._executor) != "local")
        except Exception as error:
            found: Found | str = f"it will fail: {error}"
        else:
            found = self._reuse.find(job, call)
        if isinstance(found, Found):
            self._note(job.path, "reuse", found.reason)
            self._effects.raised[job.path] = found.caught.raised if found.caught else b""
            if not found.caught:  # Later nodes read what it wrote.
                self._reuse.state.take_writes(job.path, job.attempt, found.record)
            return found.ending(job)
        self._note(job.path, "run", self._values.codec.masker.mask(found))
        return Ended(job, Waiting("budget", None, NULL), reused=True)  # so it holds up what depends on it

    def _judge_undecided(self, scope: Scope) -> None:
        nodes, waits_for = scope.block.nodes, list(scope.waits_for)
        order = [node for node in nodes if scope.results[node.index] is None and not waits_for[node.index]]
        for node in order:
            for index in node.dependants:
                waits_for[index] -= 1
                if not waits_for[index]:
                    order.append(nodes[index])
                    self._judge_follower(nodes[index], scope)

    def _judge_follower(self, node: PlanNode, scope: Scope) -> None:
        job, nodes = Job(node, scope), scope.block.nodes
        open_ = [scope.prefix + nodes[i].name for i in sorted(node.upstream) if scope.results[i] is None]
        ordered = [scope.prefix + nodes[edge.source].name for edge in node.after if not edge.up]
        again = [path for path in ordered if path in self._found and self._found[path].action == "run"]
        if self._reuse.is_renewed(job):
            self._note(job.path, "run", "--from asks for it")
        elif again:
            self._note(job.path, "run", f"it comes after {again[0]}, which runs again")
        elif certain := self._reuse.certain_change(job):
            self._note(job.path, "run", certain)
        else:
            self._note(job.path, "maybe", f"it is reused if {open_[0]} gives the same result")


_SKIPS = {
    "when_false": "its condition is false",
    "after_dead": "what it comes after does not happen",
    "input_dead": "its input is not produced",
    "reference_dead": "it reads a value that is not produced",
    "upstream_failed": "a node before it fails",
}
