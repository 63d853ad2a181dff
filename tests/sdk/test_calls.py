"""A task in a flow gets what it would get in a plain call, whatever its wrappers, names and values."""

import functools
import json
import pickle
from typing import Generic, TypeVar

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

import dagy

T = TypeVar("T")


def wrapped(around):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return around(function, args, kwargs)

        return wrapper

    return decorate


def with_session(function):
    @functools.wraps(function)
    def wrapper(*args, verbose=False, **kwargs):
        return verbose, function(*args, session="s", **kwargs)

    return wrapper


def spelt_out(function):
    @functools.wraps(function)
    def wrapper(number, times=2):
        return function("s", number * times)

    return wrapper


def pair(a: int, b: int = 0):
    return a, b


def query(session: str, n: int):
    return session, n


CALLS = [
    (wrapped(lambda f, args, kwargs: (args, kwargs))(pair), (1, 2), {}),
    (wrapped(lambda f, args, kwargs: (args, kwargs))(pair), (1,), {"b": 2}),
    (wrapped(lambda f, args, kwargs: (args, kwargs))(pair), (), {"a": 1}),
    (wrapped(lambda f, args, kwargs: f("s", *args, **kwargs))(query), (1,), {}),
    (wrapped(lambda f, args, kwargs: f(*args[1:]))(pair), (0, 1, 2), {}),
    (with_session(lambda n, session: (n, session)), (1,), {"verbose": True}),
    (with_session(query), (), {"n": 1}),
    (spelt_out(query), (1,), {"times": 3}),
    (functools.cache(pair), (1,), {}),
    (lambda first, *rest, arg2=0: (first, rest, arg2), (1, 2, 3), {"arg2": 4}),
    (lambda self, cls=0: (self, cls), (), {"self": 1, "cls": 2}),
]


@dagy.task
def echo(value):
    return value


@pytest.mark.parametrize(("function", "args", "kwargs"), CALLS)
def test_arguments_arrive_as_in_a_plain_call(function, args, kwargs):
    task = dagy.task(function)
    assert dagy.flow(lambda: task(*map(echo, args), **kwargs))() == function(*args, **kwargs)


def test_a_wrapper_that_needs_a_name_still_gets_it():
    @functools.wraps(pair)
    def reads_a_name(*args, **kwargs):
        return kwargs["a"], pair(*args, **kwargs)

    only_names = functools.wraps(pair)(lambda **kwargs: pair(**kwargs))
    assert dagy.flow(lambda: (dagy.task(reads_a_name)(1), dagy.task(only_names)(2)))() == (
        (1, (1, 0)),
        (2, 0),
    )


def test_a_file_lists_the_inputs_to_pass_by_position(tmp_path):
    def flow(order):
        node = {"call": "builtins:divmod", "inputs": {"x": 7, "y": 2}, "config": {"positional": order}}
        (tmp_path / "f.json").write_text(
            json.dumps({"nodes": {"a": node}, "outputs": {"result": "${{ a }}"}})
        )
        return dagy.load(tmp_path / "f.json")

    assert flow(["x", "y"])() == (3, 1)
    for wrong in (["y", "x"], ["x", "y", "arg3"], "x"):
        with pytest.raises(dagy.InvalidFlow, match="in their order"):
            flow(wrong)()


def test_positions_hold_in_a_map_and_after_a_resume():
    failures = [OSError()]

    @dagy.task
    @wrapped(lambda f, args, kwargs: f(args[0] * 10))
    def flaky(n):
        if failures:
            raise failures.pop()
        return n

    assert dagy.resume(dagy.run(dagy.flow(lambda: flaky.map([1, 2]))).id).outputs == {"result": [10, 20]}


def test_names_may_be_in_any_script():
    @dagy.task
    def गिनती(सूची):
        return {"कुल": len(सूची)}

    @dagy.flow
    def काम(सूची, self=1):
        counted = गिनती(सूची)
        return {"दुगुना": echo.options(after=counted)(dagy.expr("कुल * 2 + n", कुल=counted.कुल, n=self))}

    assert काम([1, 2], self=3) == dagy.flow(lambda: काम([1, 2], 3))() == {"दुगुना": 7}


class Item(BaseModel):
    name: str


class Page(BaseModel, Generic[T]):
    items: list[T]


def test_a_generic_model_made_in_a_worker_is_read_back():
    @dagy.task(timeout_seconds=120)
    def pages():
        return Page[int](items=[1]), Page[list[Item]](items=[[Item(name="a")]])

    plain, nested = dagy.flow(lambda: echo.options(executor="process")(pages()))()
    assert (type(plain), plain.items) == (Page[int], [1])
    assert (type(nested), nested.items) == (Page[list[Item]], [[Item(name="a")]])


@pytest.mark.parametrize(
    "items",
    [
        pd.Series(["a", "b", "a"]).unique(),
        pd.Series([1, 2, 1]).unique(),
        pd.Series([1, 2], dtype="Int64").unique(),
        pd.Series(["a", "b"], dtype="category").unique(),
        pd.Series(pd.to_datetime(["2026-01-01"], utc=True)).unique(),
        pd.Index(["a", "b"]),
        pd.Series([1.5], index=["x"]),
        np.array(["a", "b"]),
    ],
    ids=lambda items: type(items).__name__,
)
def test_a_map_goes_over_any_array(items):
    @dagy.task
    def source():
        return items

    source.plain_function.__annotations__["return"] = type(items)
    assert dagy.flow(lambda: (echo.map(items), echo.map(source())))() == (list(items), list(items))


def test_an_error_has_attributes_and_is_still_a_dict():
    run = dagy.run(dagy.flow(lambda: dagy.task(lambda: 1 / 0)()))
    error, [node] = run.error, run.nodes.values()
    assert error.message == error["message"] == node.error.message == "division by zero"
    assert error == json.loads(json.dumps(error)) == pickle.loads(pickle.dumps(error))
    assert dagy.flow(lambda failure: echo(failure))(error) == error


def test_a_notebook_shows_a_graph_and_a_table_with_text_as_text():
    flow = dagy.flow(lambda: echo(echo("<b>x")), name="<i>")
    graph, table = flow._repr_html_(), dagy.run(flow)._repr_html_()
    assert (graph.count("<rect"), graph.count("<path"), table.count("&lt;b&gt;x")) == (2, 1, 2)
    assert "<i>" not in graph + table


def test_one_task_is_tested_with_a_context_of_its_own():
    @dagy.task
    def fetch():
        dagy.context().log_info("fetching")
        return dagy.context().get_secret("KEY"), dagy.context().attempt

    with dagy.testing.context(secrets={"KEY": "x"}, attempt=2) as context:
        assert fetch() == ("x", 2)
    assert context.logs == [{"level": "info", "message": "fetching"}]
    with pytest.raises(dagy.DagyError, match=r"dagy\.testing\.context"):
        fetch()


def test_a_step_warns_of_dropped_options_and_of_a_key_used_for_other_arguments():
    @dagy.task
    def agent():
        step, said = dagy.context().step, []
        for turn in range(3):
            step("same", len, [1, {"a": 2.5}])
            step(f"own {turn}", echo, turn)
            said.append(step("grows", len, said))
            step("closure", lambda: turn)  # noqa: B023
            step(f"retried {turn}", echo.options(retries=2), turn)

    retried, grows, closure = [line.message for line in dagy.run(dagy.flow(lambda: agent())).logs]
    assert "task echo as a plain function, without its retries" in retried
    assert "'grows' is used again" in grows and "'closure' is used again" in closure


def test_a_flow_is_loaded_by_its_module(tmp_path, monkeypatch):
    (package := tmp_path / "nightly_jobs").mkdir()
    (package / "__init__.py").write_text("N = 4")
    (package / "load.py").write_text("import dagy\nfrom . import N\njob = dagy.flow(lambda: N, name='job')")
    monkeypatch.chdir(tmp_path)
    assert dagy.rerun(dagy.run("nightly_jobs.load:job").id).outputs == {"result": 4}
    with pytest.raises(dagy.InvalidFlow, match="Did you mean 'job'"):
        dagy.load("nightly_jobs.load:jobs")
