"""The machine alone, with no thread, clock or store: events in random order, its invariants after each."""

import random
from collections import Counter

import pytest

import dagy
from dagy.engine.history import History
from dagy.engine.machine import messages
from dagy.engine.machine.machine import Machine
from dagy.engine.machine.scopes import Job
from dagy.engine.run_values import NeedsStore, RunValues
from dagy.executors.protocol import Call, Done, RunFacts
from dagy.executors.work import perform
from dagy.store.journal import NodeBegan, NodeChanged, RunChanged
from dagy.store.store import MEMORY, Store
from dagy.values.codec import pack
from tests.engine.naive import Naive, is_approved
from tests.engine.random_flows import write_flow

SETTLING = ("completed", "failed", "timed_out", "skipped", "cancelled")


class AllLarge(RunValues):
    """Inline values that behave as if each were in a blob."""

    def decoded(self, argument):
        raise NeedsStore

    encoded = decoded


class Owner:
    """Carries out a machine's commands one at a time, in a seeded order."""

    def __init__(self, plan, seed=0, journal=(), params=None, all_large=False, secrets=None):
        self.chance, self.journal, self.now = random.Random(seed), list(journal), 0.0
        self.store = Store(MEMORY)
        self.values = RunValues(self.store.codec(), (secrets or {}).get, {"id": "run"})
        params = {name: self.values.codec.encode(value) for name, value in (params or {}).items()}
        self.facts = RunFacts("run", "run", "default", params, self.values.codec)
        self.machine = Machine(
            plan, params, self if all_large else self.values, History().add(self.journal).nodes
        )
        self.pending, self.settled = [], Counter()
        self.handle(messages.Started())

    def inline(self):
        inline = self.values.inline()
        return AllLarge(inline.codec, inline.secrets, inline.facts)

    def handle(self, event):
        self.now += 0.001
        self.machine.handle(event, self.now)
        commands = self.machine.commands
        for entry in commands.entries:
            if isinstance(entry, NodeChanged):
                assert not self.settled[entry.path], f"{entry.path} changed after it had settled"
                self.settled[entry.path] += entry.kind in SETTLING
        self.journal += commands.entries
        self.pending += [*commands.ready, *commands.timers, *commands.evaluations]
        for taken in (commands.entries, commands.ready, commands.timers, commands.evaluations):
            taken.clear()
        self.check()

    def check(self):
        state = self.machine._decisions
        scopes = {scope for job in self.unsettled() for scope in job.scope.lineage()}
        scopes |= {scope for evaluation in state.evaluations for scope in evaluation.scope.lineage()}
        holds = Counter(job.scope for job in state.jobs.values() if job.wait is None)
        holds.update(evaluation.scope for evaluation in state.evaluations)
        holds.update(scope.parent for scope in scopes if scope.busy)
        assert not state.agenda
        assert all(job.live for job in self.unsettled())
        assert all(state.jobs[path] is job and job.wait for path, job in state.waiting.items())
        for scope in scopes:
            assert scope.busy == holds[scope]
            assert scope.unsettled == scope.results.count(None)
            for node in scope.block.nodes:
                assert scope.waits_for[node.index] == [scope.results[i] for i in node.upstream].count(None)
        for container in state.containers.values():
            assert container.holding == sum(s.container is container and s.busy > 0 for s in scopes)
            assert container.holding <= (getattr(container.job.node.body, "concurrency", None) or 1e9)
        asked = [command[0] if type(command) is tuple else command for command in self.pending]
        assert set(state.evaluations) == {each for each in asked if isinstance(each, messages.Evaluation)}
        out = Counter(getattr(command, "job", command) for command in asked)
        assert all(out[job] == 1 for job in state.jobs.values() if job.wait is None)
        if self.machine.state != "running":
            assert not self.unsettled() and not state.evaluations
        elif self.machine.is_idle:
            assert state.waiting, "the run is stuck"

    def unsettled(self):
        state = self.machine._decisions
        return [*state.jobs.values(), *(container.job for container in state.containers.values())]

    def step(self):
        gates = [job for job in self.machine.waiting.values() if job.wait.takes_answer]
        pick = self.chance.randrange(len(self.pending) + len(gates))
        if pick >= len(self.pending):
            job = gates[pick - len(self.pending)]
            approved = is_approved(job.path)
            self.handle(
                messages.Answered(job, {"output" if approved else "rejected": pack({"approved": approved})})
            )
            return
        match command := self.pending.pop(pick):
            case Job(live=True):
                call = Call(
                    command.node.work,
                    self.facts,
                    command.path,
                    command.attempt + 1,
                    command.inputs,
                    command.config,
                    b"",
                )
                self.pending.append((command, call))
                self.handle(messages.Began(command, {}))
            case (job, call):
                self.handle(messages.Ended(job, perform(call, self)))
            case messages.Timer():
                self.handle(messages.TimerFired(command))
            case messages.Evaluation():
                self.handle(messages.Evaluated(command, messages.evaluated(command.work, self.values)))

    def secret(self, name):
        return self.values.secrets(name)

    def run(self, events=10**6):
        for _ in range(events):
            if self.machine.state != "running":
                break
            self.step()
        return self

    @property
    def outputs(self):
        return {name: self.values.codec.decode(value) for name, value in self.machine.outputs.items()}


def random_plan(folder, seed):
    expected = Naive(write_flow(folder, seed, approvals=True))
    return dagy.load(folder / "flow.json").compiled(), expected


def assert_ends_as(owner, expected):
    states = {path: str(past.state) for path, past in History().add(owner.journal).nodes.items()}
    assert {path: state for path, state in states.items() if expected.is_sure(path)} == expected.states
    assert owner.outputs == expected.outputs
    assert (owner.machine.error or {}).get("node") == expected.failure


@pytest.mark.parametrize("seed", range(400, 440))
def test_any_order_of_events_gives_what_the_rules_say(tmp_path, seed):
    plan, expected = random_plan(tmp_path, seed)
    for all_large in (False, True):
        assert_ends_as(Owner(plan, seed, params={"n": 7}, all_large=all_large).run(), expected)


@pytest.mark.parametrize("seed", range(500, 520))
def test_a_new_owner_goes_on_from_any_entry_or_from_a_cancel(tmp_path, seed):
    plan, expected = random_plan(tmp_path, seed)
    first = Owner(plan, seed, params={"n": 7}, all_large=seed % 2).run(seed % 23)
    cut = first.journal[: first.chance.randint(0, len(first.journal))]
    assert_ends_as(Owner(plan, seed, cut, {"n": 7}).run(), expected)

    first.handle(messages.Cancelled())
    count = len(first.journal)
    first.run()
    assert not [entry for entry in first.journal[count:] if isinstance(entry, NodeBegan)]
    resumed = [*first.journal, RunChanged(0, "cancelled"), RunChanged(0, "resumed")]
    assert_ends_as(Owner(plan, seed, resumed, {"n": 7}).run(), expected)


@pytest.mark.parametrize(
    ("setting", "given", "is_inline"),
    [
        ("when: ${{ params.x }}", "small", True),
        ("when: ${{ params.x }}", "large" * 10_000, False),
        ("when: ${{ secrets.KEY }}", "small", False),
        ("for_each: ${{ params.x }}", ["small"], True),
        ("for_each: ${{ params.x }}", ["large" * 10_000], False),
    ],
    ids=lambda value: str(value)[:24],
)
def test_only_small_values_are_read_inside_the_machine(project, setting, given, is_inline):
    project.flow(f"params: {{x: any}}\nnodes:\n  a:\n    call: steps:echo\n    {setting}")
    owner = Owner(dagy.load(project.file).compiled(), params={"x": given}, secrets={"KEY": "made-up"})

    assert [type(command) for command in owner.pending] == [Job if is_inline else messages.Evaluation]
    assert owner.run().machine.state == "completed" and len(project.calls) == 1


def test_an_outcome_that_comes_after_a_cancel_changes_nothing(project):
    owner = Owner(dagy.load(project.flow("nodes: {a: {call: 'steps:echo'}}")).compiled()).run(1)
    [(job, _)] = owner.pending

    owner.handle(messages.Cancelled())
    journal = list(owner.journal)
    owner.handle(messages.Ended(job, Done({})))

    assert (owner.machine.commands.stops, journal[-1].kind, owner.journal) == ([job], "cancelled", journal)
    assert owner.machine.state == "cancelled"
