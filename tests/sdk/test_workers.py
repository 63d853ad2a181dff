"""Starting runs, their handles, and workers inside a program."""

import asyncio
import logging
import os
import sys
import threading
import time
from datetime import timedelta

import pytest

import dagy
from dagy.store.store import open_store
from tests.support.server import eventually
from tests.support.stores import new_address

APPROVED = {"approved": True}


class Shared:
    """What the tasks and the test both see."""

    def __init__(self):
        self.calls, self.gate, self.loops = [], threading.Event(), []


seen = Shared()


@pytest.fixture(autouse=True)
def fresh():
    seen.__init__()
    yield
    seen.gate.set()


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return new_address(request.param, request)


@dagy.task
def note(name: str, after: object = None) -> str:
    seen.calls.append(name)
    dagy.emit({"name": name})
    if name.startswith("held"):
        assert seen.gate.wait(60)
    if name.endswith("bad"):
        raise ValueError("no good")
    return name


@dagy.task
async def pause(name: str) -> str:
    seen.loops.append(asyncio.get_running_loop())
    while not seen.gate.is_set():
        await asyncio.sleep(0.01)
    return name


@dagy.flow
def one(name: str):
    return note(name)


@dagy.flow
def two(name: str):
    return note("second", note(name))


@dagy.flow
def approved(name: str):
    return note("shipped", dagy.node("approval", message="Ship?")(input=note(name)))


@dagy.flow
def paused(name: str):
    return pause(name)


def until_waiting(handle):
    return next(e for e in handle.events() if e.kind == "node" and e.value["state"] == "waiting")


def test_with_no_worker_a_run_goes_on_here_through_its_approval(store):
    handle = dagy.start(approved, {"name": "a"}, store=store)
    waiting = until_waiting(handle)
    with pytest.raises(TimeoutError, match="It goes on"):
        handle.result(0.05)

    handle.signal(waiting.path, APPROVED)

    assert handle.result(60) == dagy.handle(handle.id, store=store).result() == "shipped"
    events = list(handle.events())
    emitted = [(e.path, e.attempt, e.value) for e in events if e.kind == "emit"]
    assert [value for _, _, value in emitted] == [{"name": "a"}, {"name": "shipped"}]
    assert events[-1].value == {"state": "completed"}
    for place, event in enumerate(events, 1):
        assert list(handle.events(after=event.id)) == events[place:]


def test_a_failed_or_cancelled_run_raises_from_its_result():
    with pytest.raises(dagy.RunFailed, match="no good"):
        dagy.start(one, {"name": "bad"}).result(60)
    handle = dagy.start(one, {"name": "late"}, delay_seconds=3600)
    handle.cancel()
    with pytest.raises(dagy.RunFailed, match="was cancelled"):
        handle.result(60)
    assert seen.calls == ["bad"]


def test_a_known_id_gives_the_same_run_and_is_refused_for_other_parameters():
    handles = [dagy.start(one, {"name": "a"}, run_id="once") for _ in range(2)]

    assert [handle.result(60) for handle in handles] == ["a", "a"] and seen.calls == ["a"]
    with pytest.raises(dagy.DagyError, match="other parameters"):
        dagy.start(one, {"name": "b"}, run_id="once")


@pytest.mark.parametrize("wrong", [{"priority": 1.5}, {"delay_seconds": -1}, {"delay_seconds": float("nan")}])
def test_a_wrong_turn_is_refused_and_stores_nothing(wrong):
    with pytest.raises(dagy.DagyError, match=r"priority|delay"):
        dagy.start(one, {"name": "a"}, **wrong)
    assert dagy.list_runs() == []


def test_the_queue_goes_by_priority_and_then_by_age_and_keeps_a_delay(store):
    with dagy.Worker(one, store=store, concurrency=1):
        dagy.start(one, {"name": "held"}, store=store)
        eventually(lambda: seen.calls)
        turns = {"low": -1, "first": 0, "high": 5, "next": 0}
        handles = [dagy.start(one, {"name": name}, store=store, priority=n) for name, n in turns.items()]
        dagy.start(one, {"name": "never"}, store=store, priority=9, delay_seconds=3600)
        seen.gate.set()
        handles[0].result(60)
        began = time.monotonic()
        dagy.start(one, {"name": "soon"}, store=store, delay_seconds=0.3).result(60)

    assert time.monotonic() - began >= 0.3
    assert seen.calls == ["held", "high", "first", "next", "low", "soon"]
    assert [run.params["name"] for run in dagy.list_runs(one, "queued", store=store)] == ["never"]
    assert len(dagy.list_runs("one", since=timedelta(hours=1), limit=3, store=store)) == 3
    assert dagy.list_runs(since=timedelta(hours=-1), store=store) == []


@pytest.mark.parametrize(("name", "calls"), [("held", ["held", "second"]), ("held bad", ["held bad"] * 2)])
def test_a_shutdown_lets_a_step_end_fails_nothing_and_leaves_the_rest_to_the_next(store, name, calls):
    with dagy.Worker(two, store=store):
        handle = dagy.start(two, {"name": name}, store=store)
        eventually(lambda: seen.calls)
        threading.Timer(1, seen.gate.set).start()
    assert (handle.get().state, seen.calls) == ("queued", [name])

    with dagy.Worker(two, store=store):
        eventually(lambda: handle.get().state.ended)
    assert seen.calls == calls


def test_a_worker_leaves_alone_other_flows_and_runs_that_its_code_does_not_fit(caplog):
    with dagy.Worker(one, two):
        unfit, other = (dagy.start(flow, {"name": "a"}, delay_seconds=3600) for flow in (one, two))
    open_store().database.execute("UPDATE runs SET wake_at = NULL")

    def note(renamed: str): ...

    changed = dagy.flow(name="one")(lambda name: dagy.task(note)(name))
    with dagy.Worker(changed):
        eventually(lambda: f"Run {unfit.id} is left for another worker" in caplog.text)
    assert [handle.get().state for handle in (unfit, other)] == ["queued"] * 2


def test_two_workers_fire_each_tick_once_and_a_removed_schedule_goes():
    ticking = dagy.flow(name="ticking", triggers=[{"type": "schedule", "cron": "* * * * * *"}])(
        lambda: note("tick")
    )
    with dagy.Worker(ticking), dagy.Worker(ticking):
        eventually(lambda: len(dagy.list_runs(state="completed")) >= 2)
    ticks = [run.meta.scheduled_at for run in open_store().runs.latest()]
    assert len(set(ticks)) == len(ticks) >= len(seen.calls)

    with dagy.Worker(dagy.flow(name="ticking")(lambda: note("tick"))):
        assert open_store().triggers.find() == []


def test_async_code_awaits_and_streams_and_its_tasks_run_on_its_own_loop():
    async def app():
        async with dagy.Worker(paused):
            handle = await dagy.astart(paused, {"name": "a"})
            with pytest.raises(dagy.DagyError, match="await handle"):
                handle.result()
            async for event in handle.events():
                if event.kind == "node":
                    seen.gate.set()
            assert (await handle, (await handle.aget()).state) == ("a", "completed")
            assert seen.loops == [asyncio.get_running_loop()]

    asyncio.run(app())


def test_a_loop_that_closes_under_its_runs_fails_none():
    async def app():
        await dagy.Worker(paused).__aenter__()
        await dagy.astart(paused, {"name": "a"}, run_id="started")
        calls = [asyncio.create_task(dagy.arun(paused, {"name": "a"})) for _ in range(8)]
        while len(seen.loops) <= len(calls):
            await asyncio.sleep(0.01)

    asyncio.run(app())

    assert sorted(run.state for run in dagy.list_runs()) == ["cancelled"] * 8 + ["queued"]
    seen.gate.set()
    assert dagy.start(paused, {"name": "a"}, run_id="started").result(60) == "a"


def test_the_hosts_output_and_logging_are_as_before(capsys, caplog):
    before = (
        sys.stdout,
        sys.stderr,
        logging.root.handlers[:],
        logging.root.level,
        logging.getLogRecordFactory(),
    )
    with dagy.Worker(one):
        handle = dagy.start(one, {"name": "held"})
        eventually(lambda: seen.calls)
        print("the host's", end="")
        logging.getLogger("host").warning("its %s", "warning")
        seen.gate.set()
        handle.result(60)

    assert (capsys.readouterr().out, caplog.messages, handle.get().logs) == (
        "the host's",
        ["its warning"],
        [],
    )
    assert before == (
        sys.stdout,
        sys.stderr,
        logging.root.handlers,
        logging.root.level,
        logging.getLogRecordFactory(),
    )


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_each_fork_of_a_busy_program_has_a_worker_of_its_own(store):
    def serve(name):
        with worker:
            return all(dagy.start(one, {"name": name}, store=store).result(60) == name for _ in range(3))

    with dagy.Worker(one, store=store) as worker:
        children = []
        for name in "ab":
            dagy.start(one, {"name": "parent"}, store=store)
            if not (pid := os.fork()):
                try:
                    os._exit(0 if serve(name) else 1)
                finally:
                    os._exit(2)
            children.append(pid)
        assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0]
        eventually(lambda: len(dagy.list_runs(state="completed", store=store)) == 8)


@pytest.mark.parametrize("executor", ["process", "dask"])
def test_a_task_emits_from_any_executor(request, monkeypatch, executor):
    monkeypatch.setenv("DAGY_PROCESSES", "1")
    place = request.getfixturevalue("dask_address") if executor == "dask" else executor
    run = dagy.run(dagy.flow(name="far")(lambda: count()), executor=place)

    assert [event.value for event in dagy.handle(run.id).events() if event.kind == "emit"] == [0, 1, 2]


@dagy.task
def count():
    for n in range(3):
        dagy.emit(n)
