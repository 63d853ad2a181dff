"""The client, and the commands that queue runs and carry them on without HTTP."""

import asyncio
import json
import signal
import subprocess
import sys
from datetime import timedelta

import pytest

import dagy
from tests.server.kit import APPROVAL, DOUBLE, saved, unique
from tests.support.server import TOKEN, Server
from tests.support.services import free_port


@pytest.fixture
def client(server):
    with dagy.Client(server.url, TOKEN) as client:
        yield client


def test_a_run_is_started_followed_answered_and_listed(client, api):
    name = saved(api, APPROVAL)
    handle = client.start(name)
    waiting = next(event for event in handle.events() if event.value.get("state") == "waiting")
    with pytest.raises(TimeoutError):
        handle.result(0.05)
    with pytest.raises(dagy.SignalRefused, match="is an approval"):
        handle.signal(waiting.path, "yes")

    handle.signal(waiting.path, {"approved": True})

    assert client.handle(handle.id).result(60) == {"shipped": 42}
    assert [run.id for run in client.list_runs(name, "completed", timedelta(hours=1))] == [handle.id]
    assert (client.handle(handle.id).get().flow, handle.get().nodes["ship"]["state"]) == (name, "completed")


def test_its_events_are_those_that_the_store_gives(client, server, api):
    handle = client.start(saved(api, 'nodes: {say: {call: "steps:say"}}'))
    local = dagy.handle(handle.id, store=server.folder / ".dagy" / "dagy.db")

    assert list(handle.events(after=1)) == list(local.events(after=1))
    assert handle.result() is local.result() is None


def test_an_id_names_one_request_and_a_delayed_run_can_be_cancelled(server, api):
    name, run_id = saved(api, DOUBLE), unique()

    async def use():
        async with dagy.AsyncClient(server.url, TOKEN) as client:
            for _ in range(2):
                assert await (await client.start(name, {"x": 4}, run_id=run_id)) == {"y": 8}
            with pytest.raises(dagy.DagyError, match="Another request"):
                await client.start(name, {"x": 5}, run_id=run_id)
            delayed = await client.start(name, delay_seconds=3600, priority=3)
            await delayed.cancel()
            with pytest.raises(dagy.RunFailed, match="was cancelled"):
                await delayed
            assert (await delayed.get()).nodes["double"]["attempts"] == 0

    asyncio.run(use())


def test_refusals_say_what_is_wrong(client, server, api):
    with pytest.raises(dagy.RunNotFound):
        client.handle("nope").result()
    with pytest.raises(dagy.DagyError, match="takes a whole number"):
        client.start(saved(api, DOUBLE), {"x": "many"})
    with dagy.Client(server.url, "wrong") as stranger, pytest.raises(dagy.DagyError, match="token"):
        stranger.list_runs()
    with (
        dagy.Client(f"http://127.0.0.1:{free_port()}", TOKEN) as lost,
        pytest.raises(dagy.DagyError, match="reached"),
    ):
        lost.list_runs()


def test_a_worker_command_carries_on_what_the_start_command_queues(folder):
    place = Server(folder)  # for its folder and environment; it is never started
    place.write("double.yaml", DOUBLE)
    run_id = place.dagy("start", "double.yaml", "-p", "x=2", "--priority", "3").stdout.strip()
    command = [sys.executable, "-P", "-m", "dagy", "worker"]
    with subprocess.Popen(command, cwd=folder, env=place.env) as worker:
        try:
            events = [json.loads(line) for line in place.dagy("events", run_id).stdout.splitlines()]
        finally:
            worker.send_signal(signal.SIGINT)

    assert (worker.returncode, events[-1]["value"]) == (0, {"state": "completed"})
    assert {"level": "stdout", "message": "doubling 2"} in [event["value"] for event in events]
