"""A slip in a durable flow is refused with its fix, and never passes for an answer."""

import asyncio

import pytest

import dagy


@dagy.task
def add(a, b):
    return a + b


def test_an_approval_that_is_not_awaited_does_not_approve():
    @dagy.durable
    async def pay():
        return add(1, 2) if dagy.aconfirm("Pay?") else None

    run = dagy.testing.run(pay)
    assert (run.state, dict(run.nodes)) == ("failed", {})
    assert "await dagy.aconfirm" in run.error.message


def test_an_approval_is_still_a_coroutine_to_asyncio():
    @dagy.durable
    async def pay():
        async with asyncio.TaskGroup() as group:
            first = group.create_task(dagy.aconfirm("First?"))
        rest = await asyncio.gather(dagy.aconfirm("Second?"), asyncio.wait_for(dagy.aconfirm("Third?"), 600))
        return [bool(answer) for answer in (first.result(), *rest)]

    assert dagy.testing.run(pay, signals={"confirm": {"approved": False}}).outputs["result"] == [False] * 3


def test_a_map_over_two_lists_names_the_ways_to_write_it():
    with pytest.raises(dagy.DagyError, match="fixed arguments by name"):
        add.map([1], [2])


def test_a_tasks_option_on_a_flow_is_sent_to_the_task():
    with pytest.raises(dagy.DagyError, match=r"give it to @dagy\.task"):
        dagy.durable(retries=3)
