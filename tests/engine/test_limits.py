"""Limits that hold across runs, processes and stores' kinds, and a whole flow's timeout."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import pytest

import dagy
from dagy.store.store import open_store
from tests.support.project import eventually, states

STEPS = """
import json

def timed(x=None, seconds=0.03):
    began = time.time()
    time.sleep(seconds)
    note(json.dumps([began, time.time(), x]))
    return x

async def timed_async(x=None):
    return timed(x, 0)
"""


def spans(project, x=...):
    return sorted(span for span in map(json.loads, project.calls) if x in (..., span[2]))


def most_at_once(found):
    changes = sorted(change for began, ended, _ in found for change in ((began, 1), (ended, -1)))
    return max(accumulate(step for _, step in changes))


def report(project, name):
    return next(
        (found for found in open_store(project.store).limits.report("default") if found.name == name), None
    )


def in_threads(*calls):
    with ThreadPoolExecutor(len(calls)) as threads:
        return [future.result() for future in [threads.submit(call) for call in calls]]


def mapped(limit, items, call="timed", more=""):
    return f"""
    limits: {{db: {limit}}}
    nodes:
      work: {{call: "steps:{call}", for_each: {items}, inputs: {{x: "${{{{ item }}}}"}}, limit: db, {more}}}
    """


@pytest.mark.parametrize(
    "anywhere",
    [("local", "postgres"), ("process", "sqlite"), ("dask", "sqlite")],
    indirect=True,
    ids="-".join,
)
def test_concurrency_and_rate_hold_across_runs_and_nothing_is_left_held(anywhere):
    anywhere.steps(STEPS)
    anywhere.flow(mapped("{concurrency: 2, rate: 4/0.4s}", [1, 2, 3, 4, 5]))

    assert [run.state for run in in_threads(anywhere.run, anywhere.run)] == ["completed"] * 2

    found = spans(anywhere)
    assert len(found) == 10 and most_at_once(found) <= 2
    assert all(later[0] - earlier[0] > 0.3 for earlier, later in zip(found, found[4:], strict=False))
    assert report(anywhere, "db").holders == report(anywhere, "db").waiters == []


def test_each_key_has_its_own_allowance(project):
    project.steps(
        "def meet(x):\n    touch(x)\n    wait_for('a')\n    wait_for('b')\n    return timed(x)" + STEPS
    )
    run = project.run(mapped("{concurrency: 1}", ["a", "a", "a", "b"], "meet", "limit_key: '${{ item }}'"))

    assert run.state == "completed" and most_at_once(spans(project, "a")) == 1


HELD = """
params: {x: {default: first}}
limits: {db: {concurrency: 1}}
nodes:
  work: {call: "steps:told", inputs: {x: "${{ params.x }}"}, limit: db}
"""
TOLD = "def told(x):\n    note(x)\n    wait_for('go')"


@pytest.mark.parametrize("whole", [False, True], ids=["node", "run"])
def test_waiters_go_in_order_once_the_holder_is_killed_and_a_cancelled_one_leaves(any_store, whole):
    project = any_store
    project.steps(TOLD)
    project.flow(HELD.replace(", limit: db", "") + "limit: db" if whole else HELD)
    with ThreadPoolExecutor(3) as threads:
        with project.running_elsewhere():
            eventually(lambda: project.calls)
            runs = {}
            for name in "cab":
                runs[name] = threads.submit(project.run, None, {"x": name}, run_id=name)
                eventually(lambda: len(report(project, "db").waiters) == len(runs))
            assert [party.run_id for party in report(project, "db").holders] == ["run"]
            assert [party.run_id for party in report(project, "db").waiters] == list("cab")
            dagy.cancel("a", store=project.store)
            assert runs["a"].result().state == "cancelled"
        project.touch("go")
    assert project.calls == ["first", "c", "b"]


def test_a_reused_result_takes_no_place(project):
    first = project.run(mapped("{rate: 2/day}", [1, 2], "echo"))

    assert project.rerun(first).state == "completed"
    assert report(project, "db").started == 2


def test_the_definition_used_last_wins_also_for_those_who_wait(project):
    project.steps(TOLD)
    project.flow(HELD)
    with ThreadPoolExecutor(3) as threads:
        for name in "ab":
            threads.submit(project.run, None, {"x": name})
        eventually(lambda: (found := report(project, "db")) and found.waiters)
        project.edit("flow.yaml", "concurrency: 1", "concurrency: 3")
        threads.submit(project.run, None, {"x": "c"})
        eventually(lambda: len(project.calls) == 3)
        project.touch("go")


class Gauge:
    def __init__(self):
        self.now, self.most, self.lock = 0, 0, threading.Lock()

    def add(self, step):
        with self.lock:
            self.now += step
            self.most = max(self.most, self.now)
        time.sleep(0.005)


def test_two_limits_taken_in_either_order_never_deadlock():
    a, b, gauge = dagy.Limit("a", concurrency=1), dagy.Limit("b", concurrency=1), Gauge()

    @dagy.task
    async def work(_):
        gauge.add(1)
        gauge.add(-1)

    @dagy.flow
    def both():
        work.options(limit=[a, b]).map(range(8))
        work.options(limit=[b, a]).map(range(8))

    assert dagy.run(both).state == "completed" and gauge.most == 1


def test_a_flow_keeps_its_limit_as_a_sub_flow_and_lends_its_place_to_what_is_inside():
    one, gauges = dagy.Limit("one", concurrency=1), {"a": Gauge(), "b": Gauge()}

    @dagy.task(limit=one)
    def change(tenant, step):
        gauges[tenant].add(step)

    @dagy.flow
    def called(tenant):
        change.options(limit_key=tenant)(tenant, 0)

    @dagy.task(limit=one)
    def calling(tenant):
        called(tenant)

    @dagy.flow(limit=one, limit_key="${{ params.tenant }}")
    def visit(tenant):
        entered = change.options(limit_key=tenant)(tenant, 1)
        inside = calling.options(limit_key=tenant, after=entered)(tenant)
        change.options(limit_key=tenant, after=inside)(tenant, -1)

    @dagy.flow
    def visits():
        visit.map(list("abab"))

    runs = in_threads(lambda: dagy.run(visits), lambda: dagy.run(visit, {"tenant": "a"}))
    assert [run.error for run in runs] == [None, None]
    assert [gauge.most for gauge in gauges.values()] == [1, 1]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "limits: {warehouse: {concurrency: 1}}\nnodes: {a: {call: 'steps:echo', limit: warehose}}",
            "mean 'warehouse'",
        ),
        ("limits: {db: {rate: 60 a minute}}\nnodes: {a: {call: 'steps:echo', limit: db}}", "60/minute"),
        ("limits: {db: {rate: '1,5/s'}}\nnodes: {}", "cannot have the rate"),
        ("limits: {db: {}}\nnodes: {}", "limits nothing"),
        ("nodes: {a: {call: 'steps:echo', limit_key: x}}", "only together with `limit`"),
        (
            "limits: {db: {rate: 1/s}}\nlimit: db\nlimit_key: ${{ a }}\nnodes: {a: {call: 'steps:echo'}}",
            "only `params`",
        ),
    ],
)
def test_a_wrong_limit_is_explained(project, text, said):
    with pytest.raises(dagy.InvalidFlow, match=said) as raised:
        project.run(text)
    assert len(raised.value.problems) == 1


def test_a_flow_fails_past_its_timeout_and_a_resume_has_the_time_again(project):
    run = project.run("timeout_seconds: 0.2\nnodes: {a: {type: wait, config: {seconds: 600}}}")

    assert (run.state, run.error["type"], states(run)) == ("failed", "TimeoutError", {"a": "cancelled"})
    project.flow("timeout_seconds: 600\nnodes: {a: {type: wait, config: {signal: true}}}")
    waiting = project.run()
    assert 0 < open_store().runs.get(waiting.id).wake_at - time.time() <= 600


def test_a_waiting_run_times_out_even_if_its_answer_comes_later(project):
    run = project.run(
        "timeout_seconds: 1.5\n"
        "nodes: {a: {type: wait, config: {signal: true}}, b: {call: 'steps:echo', after: a}}"
    )
    if run.state == "waiting":
        time.sleep(1.5)
        run = project.signal(run, "a", 1)

    assert (run.state, project.calls) == ("failed", [])
    assert project.resume(run).state != "failed"


def test_a_durable_flow_and_its_calls_take_limits_and_a_waiting_run_is_let_go():
    whole, each = dagy.Limit("whole", concurrency=2), dagy.Limit("each", concurrency=1)
    flows, calls, gate = Gauge(), Gauge(), threading.Event()

    @dagy.task(limit=each)
    def call(step):
        gate.wait(60)
        calls.add(1)
        flows.add(step)
        calls.add(-1)

    @dagy.durable(limit=whole)
    def inner():
        call(1)
        call(-1)

    @dagy.durable
    def outer():
        for future in [inner.submit() for _ in range(2)]:
            future.result()

    with dagy.Worker(inner, outer, concurrency=2):
        handles = [dagy.start(flow) for flow in (inner, outer, inner, inner, outer)]
        eventually(lambda: len(dagy.list_runs(state="waiting")) == 4)  # more than the worker has threads for
        gate.set()
        for handle in handles:
            handle.result(60)
    assert (flows.most, calls.most) == (2, 1)
