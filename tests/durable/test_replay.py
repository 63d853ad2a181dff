"""Replays: after a failure, a wait, a cancel or an edit."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import dagy
from tests.durable.kit import names, preview, program, result
from tests.support.project import eventually


def test_a_caught_failure_stays_and_the_one_that_ended_the_run_is_tried_again(project):
    text = """
        @dagy.durable
        def inner():
            return charge.map("bc")

        @dagy.durable
        def main():
            try:
                return charge("a")
            except Declined:
                return inner()
        """
    run = program(project, text).run()
    assert (run.error["type"], project.take_calls()) == ("Declined", ["charge a", "charge b", "charge c"])
    for card in "abc":
        project.touch(f"paid-{card}")

    assert (result(project.resume(run)), project.take_calls()) == (["paid"] * 2, ["charge b", "charge c"])


def test_calls_are_added_removed_and_reordered_in_flight(project):
    text = "@dagy.durable\ndef main():\n got = [echo(x) for x in 'abab']\n dagy.confirm('Go?')\n return got"
    run = program(project, text).run()
    project.take_calls()
    project.edit("program.py", "'abab'", "'cbaaa'")

    assert (result(project.approve(run, "confirm")), project.take_calls()) == (list("cbaaa"), ["a", "c"])


@pytest.mark.parametrize("call", ["echo(uuid.uuid4().hex)", "echo.submit(x=uuid.uuid4().hex)"])
def test_a_body_that_is_not_repeatable_is_stopped_before_its_call_runs(project, call):
    text = f"@dagy.durable\ndef main():\n try:\n  {call}\n except:\n  echo('caught')\n return charge('a')"
    run = program(project, text).run()
    project.take_calls()
    project.edit("program.py", "code=402", "code=403")  # a task's code is not the body's

    error = project.resume(run).error
    assert (error["type"], project.take_calls()) == ("NotRepeatable", [])
    line = (project.folder / "program.py").read_text().splitlines().index(f"  {call}") + 1
    assert f"program.py, line {line}: echo() is called with x='" in error["message"]
    assert "dagy.task(uuid.uuid4)()" in error["message"]

    project.edit("program.py", "uuid.uuid4()", "dagy.task(uuid.uuid4)()")
    project.touch("paid-a")
    assert result(project.resume(run)) == "paid"


def test_a_replay_repeats_no_print_event_or_time(project):
    text = """
        @dagy.durable
        def main():
            print("before")
            dagy.emit("hello")
            dagy.emit("hello")
            began = echo(dagy.now())
            dagy.confirm("Go?")
            print("after")
            return began
        """
    run = project.approve(program(project, text).run(), "confirm")

    assert project.calls == [str(result(run))]
    assert [line.message for line in run.logs] == ["before", "after"]
    assert [event.value for event in dagy.handle(run.id).events() if event.kind == "emit"] == ["hello"] * 2


CLEANING = """
@dagy.task
def stuck():
    note("stuck")
    while not has("go"):
        time.sleep(0.01)

@dagy.durable
{kind}def inner():
    try:
        {wait}
    finally:
        echo("inner")

@dagy.durable
{kind}def main():
    try:
        {await_}inner()
    except Exception:
        echo("never")
    finally:
        echo("outer")
"""


@pytest.mark.parametrize("kind", ["", "async "])
def test_setting_a_body_aside_makes_no_call_but_a_cancel_does(project, kind):
    wait = "await dagy.aconfirm('Go?')" if kind else "dagy.confirm('Go?')"
    run = program(project, CLEANING.format(kind=kind, wait=wait, await_=kind and "await ")).run()
    assert (run.state, project.calls) == ("waiting", [])

    assert (dagy.cancel(run.id).state, project.calls) == ("cancelled", ["inner", "outer"])
    assert project.approve(project.resume(run), "inner/confirm").state == "completed"
    assert project.calls == ["inner", "outer"]


@pytest.mark.parametrize("kind", ["", "async "])
def test_a_cancel_does_not_wait_for_a_thread(project, kind):
    program(project, CLEANING.format(kind=kind, wait="stuck()", await_=kind and "await "))
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(project.run, run_id="run")
        eventually(lambda: project.calls)
        dagy.cancel("run")
        assert (ended.result().state, project.calls) == ("cancelled", ["stuck", "inner", "outer"])
    project.touch("go")


RACE = """
@dagy.durable
async def main():
    racers = [asyncio.create_task(slowly(name, seconds)) for name, seconds in (("slow", 0.3), ("quick", 0))]
    done, _ = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.gather(*racers)
    try:
        await asyncio.wait_for(slowly("never", 600), 0.2)
    except TimeoutError:
        await slowly("late")
    async with asyncio.TaskGroup() as group:
        group.create_task(slowly("grouped"))
    answer = await asyncio.wait_for(dagy.aconfirm(done.pop().result()), 3600)
    return dict(answer), await slowly.map("xy"), await echo.submit("z")
"""


def test_races_and_timeouts_come_out_the_same_in_a_replay(project):
    run = program(project, RACE).run()
    assert (run.state, run.nodes["confirm"].inputs["message"]) == ("waiting", "quick")
    assert set(project.take_calls()) - {"never"} == {"grouped", "late", "quick", "slow"}
    project.edit("program.py", "600), 0.2)", "600), 0.2)  # a replay does not wait for it")

    assert result(project.approve(run, "confirm")) == ({"approved": True}, ["x", "y"], "z")
    assert project.take_calls() == ["x", "y", "z"]


def test_a_message_is_not_lost_to_a_wait_that_lost_its_race():
    import asyncio

    @dagy.durable
    async def main():
        got = []
        while len(got) < 4:
            waits = [asyncio.create_task(dagy.areceive(topic)) for topic in "ab"]
            done, others = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for other in others:
                other.cancel()
            got += [wait.result() for wait in done]
        return sorted(got)

    assert result(dagy.testing.run(main, messages={"a": [1, 2], "b": [3, 4]})) == [1, 2, 3, 4]
    run = dagy.run(main)
    for topic, value in zip("abba", range(4), strict=True):
        run = dagy.send(run.id, topic, value)
    assert result(run) == [0, 1, 2, 3]


STEPS = """
@dagy.task
def shout(x):
    note(f"shout {x}")
    return x.upper()

@dagy.durable
def main():
    try:
        charge("a")
    except Declined as error:
        first = echo(f"declined {error.code}")
    beside = slowly.submit("beside")
    loud = shout(first)
    return [echo(loud), beside.result(), echo("last")]
"""


def test_a_rerun_repeats_only_what_changed(project):
    run = program(project, STEPS).run()
    project.take_calls()
    project.edit("program.py", 'echo("last")]', 'echo("last"), 1]')
    run = project.rerun(run)
    assert (result(run)[-1], project.take_calls()) == (1, [])

    project.edit("program.py", "x.upper()", "x.title()")
    assert preview(project, run) == [
        ("charge", "reuse"),
        ("echo", "reuse"),
        ("slowly", "reuse"),
        ("shout", "run"),
    ]
    assert project.calls == []
    run = project.rerun(run)
    assert project.take_calls() == ["Declined 402", "shout declined 402"]

    project.edit("program.py", "code=402", "code=403")
    project.rerun(run)
    assert project.take_calls() == ["Declined 403", "charge a", "declined 403", "shout declined 403"]


def test_from_covers_a_call_and_all_that_began_after_it_ended(project):
    run = program(project, STEPS).run()
    project.take_calls()
    with pytest.raises(dagy.DagyError, match="'echo' fits 3 calls"):
        project.rerun(run, from_node="echo")
    with pytest.raises(dagy.DagyError, match="no call 'shuot'"):
        project.rerun(run, from_node="shuot")

    run = project.rerun(run, from_node="shout")
    assert project.take_calls() == ["DECLINED 402", "last", "shout declined 402"]
    assert sorted(names(project.rerun(run))) == sorted(names(run)) and project.calls == []


def test_a_rerun_of_a_race_has_the_same_winner(project):
    text = RACE.partition("    try:")[0] + "    return await slowly(done.pop().result() + ' won')"
    run = program(project, text).run()
    project.take_calls()
    assert (result(project.rerun(run)), project.calls) == ("quick won", [])


def test_a_rerun_of_a_race_among_flows_has_the_same_winner(project):
    text = """
        @dagy.durable
        async def short():
            return await slowly("short", 0.5)

        @dagy.durable
        async def long():
            return [echo(number) for number in range(10)]

        @dagy.durable
        async def main():
            return echo([await each for each in asyncio.as_completed([short(), long()])])
        """
    run = program(project, text).run()
    project.take_calls()
    assert (result(project.rerun(run)), project.calls) == (result(run), [])
