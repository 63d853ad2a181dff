"""Values that outlive a run, and the time that a run is about."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import dagy
from dagy.store.prune import prune
from dagy.store.store import open_store
from dagy.store.tables.state import StateKey
from tests.durable.kit import preview
from tests.support.project import eventually

STEPS = """
def advance(by=1):
    note()
    mark = dagy.state.get("mark", 0)
    dagy.state.set("mark", mark + by)
    dagy.state.set("was", mark)
    return dagy.state.get("mark")

def spoil():
    dagy.state.set("mark", 99)
    raise ValueError("no good")

def day():
    note()
    return dagy.context().logical_time
"""
ADVANCE = """
params: {by: {default: 1}, bad: {default: []}}
nodes:
  advance: {call: "steps:advance", inputs: {by: "${{ params.by }}"}}
  check: {call: "steps:fail_on", inputs: {x: "${{ advance }}", bad: "${{ params.bad }}"}}
outputs: {mark: "${{ check }}"}
"""
MARK = StateKey("default", "default", "flow", "mark")


@pytest.fixture(autouse=True)
def steps(project):
    project.steps(STEPS)


def stored(project, **where):
    store = open_store(project.store)
    return {row.key: store.codec().decode(row.value) for row in store.state.find(org="default", **where)}


@pytest.mark.parametrize(
    "anywhere", [("local", "sqlite"), ("process", "postgres")], indirect=True, ids="-".join
)
def test_only_a_completed_run_writes_and_a_reused_result_writes_again(anywhere):
    anywhere.steps(STEPS)
    assert anywhere.run(ADVANCE).outputs == {"mark": 1}
    failed = anywhere.run(params={"bad": [2]})
    assert (failed.state, stored(anywhere)) == ("failed", {"mark": 1, "was": 0})

    anywhere.take_calls()
    fixed = anywhere.rerun(failed, params={"bad": []})
    assert (anywhere.take_calls(), stored(anywhere)) == (["check"], {"mark": 2, "was": 1})

    assert anywhere.rerun(fixed).outputs == {"mark": 2} and anywhere.take_calls() == []
    again = anywhere.rerun(fixed, params={"by": 10})
    assert again.outputs == {"mark": 11} and stored(anywhere) == {"mark": 11, "was": 1}


def test_a_resumed_run_keeps_its_writes(project):
    failed = project.run(ADVANCE, {"bad": [1]})
    project.edit("steps.py", "if x in bad", "if False")

    assert project.resume(failed).state == "completed" and stored(project)["mark"] == 1


def test_a_preview_reads_the_state_as_a_rerun_does(project):
    first = project.run("nodes: {a: {call: 'steps:advance'}, b: {call: 'steps:advance', after: [a]}}")
    assert preview(project, first) == [("a", "reuse"), ("b", "reuse")]

    project.run()
    assert preview(project, first) == [("a", "run"), ("b", "run")]


def test_a_read_counts_for_reruns_and_the_cache(project):
    first = project.run(ADVANCE.replace('"steps:advance",', '"steps:advance", cache: true,'))
    assert project.run().outputs == {"mark": 2}

    store = open_store()
    store.state.set(MARK, store.codec().encode(40))
    assert project.rerun(first).outputs == {"mark": 41}

    store.state.delete(MARK)
    assert project.run().outputs == {"mark": 1}
    assert project.run().outputs == {"mark": 2}


def test_a_failed_attempt_writes_nothing_even_if_its_failure_is_handled(project):
    run = project.run(
        "nodes: {a: {call: 'steps:spoil'}, b: {call: 'steps:echo', inputs: {x: '${{ a.error }}'}}}"
    )

    assert (run.state, stored(project)) == ("completed", {})


def test_a_write_over_another_runs_change_is_not_applied_and_the_run_says_so(any_store):
    project = any_store
    project.steps(STEPS)
    project.flow(
        ADVANCE.replace("steps:fail_on", "steps:held").replace(
            'bad: "${{ params.bad }}"', 'until: "go${{ params.by }}"'
        )
    )
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(project.run, params={"by": 5})
        eventually(lambda: "check" in project.calls)
        project.touch("go1")
        quick = project.run()
        project.touch("go5")

    assert (slow.result().state, stored(project)["mark"]) == ("completed", 1)
    [warning] = slow.result().logs
    assert f"'mark' was not written. Run {quick.id} changed it" in warning.message


def test_the_nodes_keep_any_value_for_each_environment_through_a_prune(project):
    text = """
    environment: prod
    nodes:
      before: {type: state_get, config: {key: text, default: ""}}
      after: {type: state_set, config: {key: text}, inputs: {value: "${{ before ~ 'x' * 40000 }}"}}
    outputs: {length: "${{ after | length }}"}
    """
    project.run(text)
    assert project.run().outputs == {"length": 80_000}
    prune(open_store(), 0)

    assert project.run().outputs == {"length": 120_000}
    assert project.run(text.replace("prod", "test")).outputs == {"length": 40_000}


def test_a_write_inside_a_step_outlasts_a_retry():
    @dagy.task(retries=1, retry_delay_seconds=0)
    def load():
        dagy.context().step("first", dagy.state.set, "mark", 1)
        dagy.context().step("second", dagy.state.set, "mark", 2)
        assert dagy.context().attempt == 2

    dagy.flow(lambda: load())()
    store = open_store()
    assert [store.codec().decode(row.value) for row in store.state.find(key="mark")] == [2]


def test_the_logical_time_is_kept_by_a_rerun_and_counts_for_the_cache(project):
    text = "nodes: {day: {call: 'steps:day', cache: true}}\noutputs: {days: '${{ [day, run.logical_time] }}'}"
    plain = project.run(text)
    assert plain.outputs["days"] == [plain.logical_time] * 2
    assert abs((datetime.now(UTC) - plain.logical_time).total_seconds()) < 600
    assert project.rerun(plain, from_node="day").outputs == plain.outputs

    project.take_calls()
    for _ in range(2):
        assert (
            project.run(logical_time="2027-05-01").outputs["days"] == [datetime(2027, 5, 1, tzinfo=UTC)] * 2
        )
    assert project.take_calls() == ["day"]
    with pytest.raises(dagy.DagyError, match="Write it as 2027-05-01"):
        project.run(logical_time="01/05/2027")


def test_a_durable_flow_finds_on_a_replay_what_it_found_at_first():
    @dagy.task
    def double():
        dagy.state.set("n", 2 * dagy.state.get("n"))

    @dagy.durable
    async def count():
        before = dagy.state.get("n", 0)
        dagy.state.set("n", before + 1)
        double()
        await dagy.aconfirm("Go on?")
        return before, dagy.state.get("n")

    def once():
        return dagy.signal(dagy.run(count).id, "confirm", {"approved": True})

    assert [once().outputs["result"] for _ in range(2)] == [(0, 2), (2, 6)]
