"""The ways in which people write tasks and flows."""

from __future__ import annotations

import asyncio
import contextvars
import enum
import functools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING
from uuid import UUID

import pydantic
import pytest

import dagy

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd


class Colour(enum.Enum):
    RED = "red"


class Order(pydantic.BaseModel):
    amount: int


@dagy.task
def double(x: int) -> int:
    return 2 * x


@dagy.task
def echo(value):
    return value


@dagy.task
def both() -> tuple[int, str]:
    return 1, "a"


def test_a_run_keeps_its_own_moment_after_a_resume():
    broken = [True]

    @dagy.task
    def step():
        assert not broken

    failed = dagy.run(dagy.flow(lambda: step()))
    looked_up = dagy.get_run(failed.id)
    broken.clear()
    assert dagy.resume(failed.id).nodes["step"].state == "completed"
    assert failed.nodes["step"].state == looked_up.nodes["step"].state == "failed"


def test_a_flow_that_reads_its_surroundings_sees_them_anew_in_each_run(tmp_path, monkeypatch):
    def region():
        return os.environ["REGION"]

    @dagy.flow
    def inner():
        return echo(region())

    @dagy.flow
    def outer():
        return inner()

    @dagy.flow
    def listing():
        return echo.map(sorted(path.name for path in tmp_path.glob("*.txt")))

    for name, files in (("a", ["a.txt"]), ("b", ["a.txt", "b.txt"])):
        monkeypatch.setenv("REGION", name)
        (tmp_path / f"{name}.txt").touch()
        assert (outer(), listing()) == (name, files)


def test_concurrent_callers_each_run_the_graph_that_they_traced():
    tenant, together = contextvars.ContextVar("tenant"), threading.Barrier(8, timeout=60)

    @dagy.flow
    def inner():
        mine = tenant.get()
        together.wait()
        return {"tenant": echo(mine)} if mine % 2 else echo(mine)

    async def outer():
        return inner()

    async def call(flow, number):
        tenant.set(number)
        return await flow()

    async def callers():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(8))
        return await asyncio.gather(*map(functools.partial(call, dagy.flow(outer)), range(8)))

    assert asyncio.run(callers()) == [{"tenant": n} if n % 2 else n for n in range(8)]


def test_a_graph_that_was_looked_at_is_not_the_one_that_runs_later():
    tenant = contextvars.ContextVar("tenant", default="first")
    flow = dagy.flow(lambda: echo(tenant.get()))
    assert flow.spec.nodes["echo"].inputs == {"value": "first"}
    tenant.set("second")
    assert flow() == "second"


def test_a_flow_that_only_calls_tasks_is_compiled_once():
    def chain(size, value):
        for _ in range(size):
            value = double(value)
        return dagy.first(value)

    body = functools.partial(chain, 3)
    flow = dagy.flow(lambda n: body(n))
    assert flow.compiled() is flow.compiled() is flow.compiled()


def test_what_one_task_sets_in_its_context_does_not_reach_the_next():
    tenant = contextvars.ContextVar("tenant")
    tenant.set("the caller's")

    @dagy.task
    def swap(_=None):
        return tenant.set("mine").old_value

    assert dagy.flow(lambda: swap(swap()))() == "the caller's"


def test_a_method_can_be_a_flow():
    @dataclass
    class Job:
        base: int

        @dagy.flow
        def run(self, x: int):
            return double(self.base), double(x)

    assert (Job(1).run(5), Job(2).run(x=5)) == ((2, 10), (4, 10))


def test_a_flow_must_be_a_function():
    with pytest.raises(dagy.DagyError, match="takes a function"):
        dagy.flow(functools.partial(max, 1))


@pytest.mark.parametrize("key", ["total rows", "a-b", "error"])
def test_a_sub_flow_may_return_any_keys(key):
    inner = dagy.flow(name="inner")(lambda: {key: double(1)})
    assert dagy.flow(lambda: [echo(inner()), echo(inner()[key])])() == [{key: 2}, 2]


def test_types_are_checked_through_unpacking_and_sub_flows():
    @dagy.flow
    def unpacked():
        number, text = both()
        return double(number), double(text)

    @dagy.flow
    def inner():
        return {"one": double(1), "many": double.map([1])}

    @dagy.flow
    def outer():
        made = inner()
        return double(made["one"]), double(made["many"])

    for flow in (unpacked, outer):
        with pytest.raises(dagy.InvalidFlow) as invalid:
            flow()
        assert [(p.code, p.node) for p in invalid.value.problems] == [("port-type-mismatch", "double_2")]


def test_annotations_work_with_local_names_and_those_for_type_checkers(tmp_path, monkeypatch):
    @dataclass
    class Local:
        text: str

    @dagy.task
    def make(rows: pd.DataFrame, file: Path) -> tuple[Local, Path]:
        return Local(type(rows).__name__), file

    @dagy.flow
    def flow(file: Path):
        local, path = make([{"a": 1}], file)
        return local.text, path

    monkeypatch.chdir(tmp_path)
    assert flow("data.csv") == ("DataFrame", tmp_path / "data.csv")


def test_plain_data_becomes_what_a_parameter_is_annotated_as():
    @dagy.flow
    def flow(order: Order, colour: Colour, days: list[date], pair: tuple[int, str], key: UUID):
        return [order, colour, days, pair, key]

    given = [{"amount": 1}, "red", ["2027-01-31"], [1, "a"], str(UUID(int=1))]
    built = [Order(amount=1), Colour.RED, [date(2027, 1, 31)], (1, "a"), UUID(int=1)]
    assert flow(*given) == flow(*built) == built
    with pytest.raises(dagy.InvalidFlow, match=r"'order' takes Order.* at amount"):
        flow({"amount": "many"}, *given[1:])


def test_a_spent_budget_holds_back_a_node_that_has_not_spent_yet():
    def ask():
        dagy.context().record_usage(10, 10)

    draft, review = dagy.task(lambda: ask()), dagy.task(lambda text: ask())

    def steps():
        return review.options(id="review")(echo(draft()))

    run = dagy.run(dagy.flow(steps, budget={"tokens": 15}))
    assert (run.state, run.nodes["echo"].state, run.nodes["review"].attempts) == ("waiting", "completed", 0)
    assert dagy.run(dagy.flow(steps, budget={"tokens": 50}), run_id=run.id).usage["input_tokens"] == 20


def test_a_concurrency_limit_on_a_sub_flow_bounds_its_items():
    running = []

    @dagy.task
    async def count(item):
        running.append(item)
        await asyncio.sleep(0.01)
        most = len(running)
        running.remove(item)
        return most

    limited = dagy.flow(name="one")(lambda item: count(item)).options(concurrency_limit=2)
    assert max(dagy.flow(lambda: limited.map(range(8)))()) <= 2
    with pytest.raises(dagy.InvalidFlow, match="applies to the nodes inside"):
        dagy.flow(lambda: limited(1))()


@pytest.mark.parametrize(("name", "executor"), [("StoreError", "local"), ("ExecutorError", "process")])
def test_a_users_error_that_is_named_like_one_of_ours_is_an_ordinary_failure(name, executor):
    @dagy.task(retries=1, retry_delay_seconds=0, executor=executor)
    def shop():
        raise type(name, (Exception,), {})("closed")

    run = dagy.run(dagy.flow(lambda: shop().port("error")))
    assert (run.outputs["result"]["message"], run.nodes["shop"].attempts) == ("closed", 2)


def test_a_cancelled_sleep_does_not_keep_the_caller():
    def body(item):
        with dagy.when(item):
            dagy.node("wait", seconds=7200)()
        return dagy.node("wait", seconds=0.05)()

    @dagy.flow
    def flow():
        dagy.loop(body, for_each=[0, 1], concurrency=2, break_if="index == 0")
        dagy.node("approval", timeout_seconds=3600)()

    run = dagy.run(flow)
    assert (run.state, run.nodes["loop[1]/wait"].state) == ("waiting", "cancelled")


def test_rerunning_from_an_iteration_that_never_was_is_refused():
    inner = dagy.flow(name="inner")(lambda items: double.map(items))
    run = dagy.run(dagy.flow(lambda: inner.options(id="each").map([[1, 2], [3]])))
    with pytest.raises(dagy.DagyError, match=r"no iteration 'each\[1\]/double\[1\]'"):
        dagy.rerun(run.id, from_node="each[1]/double[1]")
    nodes = dagy.rerun(run.id, from_node="each/double[1]").nodes
    assert [nodes[f"each[0]/double[{index}]"].reused for index in (0, 1)] == [True, False]
