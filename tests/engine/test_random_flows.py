"""Random graphs with branches, failures, loops and waits, against a naive interpreter of the rules."""

import pytest

import dagy
from tests.engine.naive import Naive, is_approved
from tests.engine.random_flows import write_flow
from tests.support.project import states, waiting


def finish(run, project):
    while run.state == "waiting":
        path = waiting(run)[-1]
        run = project.approve(run, path, is_approved(path))
    return run


def check(project, seed):
    expected = Naive(write_flow(project.folder, seed, approvals=True))
    project.file = project.folder / "flow.json"

    run = finish(project.run(), project)

    assert {path: state for path, state in states(run).items() if expected.is_sure(path)} == expected.states
    called = [call.split()[0] for call in project.take_calls()]
    assert sorted(filter(expected.is_sure, called)) == sorted(expected.calls)
    assert run.outputs == expected.outputs
    assert (run.state, run.error and run.error["node"]) == (
        "failed" if expected.failure else "completed",
        expected.failure,
    )
    return run


@pytest.mark.parametrize("seed", range(80))
def test_a_random_flow_does_what_the_rules_say(project, seed):
    check(project, seed)


@pytest.mark.parametrize("seed", [1001, 1002])
def test_a_random_flow_does_the_same_anywhere(anywhere, seed):
    check(anywhere, seed)


@pytest.mark.parametrize("seed", range(200, 240))
def test_a_rerun_of_an_unchanged_random_flow_repeats_nothing_that_succeeded(project, seed):
    first = check(project, seed)

    second = finish(dagy.rerun(first.id), project)

    assert (second.state, second.outputs) == (first.state, first.outputs)
    has_order = '"after' in project.file.read_text()  # what comes after a node that runs again, runs again
    repeated = [
        path
        for path in (call.split()[0] for call in project.calls)
        if path in first.nodes and first.nodes[path].state == "completed"
    ]
    assert not repeated or (has_order and "failed" in states(first).values())


@pytest.mark.parametrize("seed", range(300, 330))
def test_a_random_flow_does_the_same_in_memory(project, seed):
    project.store = ":memory:"
    check(project, seed)
