"""A flow that is called inside a running task."""

import pytest

import dagy


@dagy.task
def whose() -> str:
    return dagy.context().run_id


@dagy.flow
def inner():
    return whose()


@dagy.task
def calls_a_flow() -> list:
    run_id = inner()
    return [run_id, dagy.get_run(run_id).called_by]


@dagy.task
async def awaits_a_flow() -> list:
    run = await dagy.arun(inner)
    return [run.id, run.called_by]


@dagy.flow
def outer():
    return [calls_a_flow(), awaits_a_flow()]


@pytest.mark.parametrize("executor", ["local", "process"])
def test_it_uses_its_callers_store_and_is_linked_to_it(tmp_path, dagy_home, monkeypatch, executor):
    monkeypatch.setenv("DAGY_PROCESSES", "1")
    run = dagy.run(outer, store=tmp_path / "own.db", executor=executor)

    for run_id, _ in run.outputs["result"]:
        assert dagy.get_run(run_id, store=tmp_path / "own.db").called_by == run.id
    assert not dagy_home.exists()


def test_under_test_it_stays_in_memory(dagy_home):
    run = dagy.testing.run(outer)

    assert [called_by for _, called_by in run.outputs["result"]] == [run.id] * 2
    assert not dagy_home.exists()
