"""The API and the SDK act on a run through one service, and so agree."""

import pytest

import dagy
from dagy.store.store import open_store
from tests.server.kit import fields, saved, unique
from tests.support.server import eventually

LOOP = """
nodes:
  each:
    call: steps:double
    for_each: [1, 2]
    inputs: {x: "${{ item }}"}
"""

TYPED = """
import datetime, dagy

@dagy.task
def show(day, names, data, n):
    return repr([day, names, data, n])

@dagy.flow(name="{name}")
def typed(day: datetime.date, names: dict[int, str], data: bytes, n: int = 1):
    return show(day, names, data, n)
"""

MIXED = """
import datetime, dagy

@dagy.task
def show(n, ids, share, is_new):
    return " ".join(map(repr, [n, ids, share, is_new]))

@dagy.flow(name="{name}")
def mixed(day: datetime.date, n: int, ids: list[int], share: float, is_new: bool):
    return show(n, ids, share, is_new)
"""


@pytest.fixture
def store(server):
    return open_store(server.folder / ".dagy" / "dagy.db")


def test_neither_reruns_from_an_iteration_that_does_not_exist(api, store):
    run_id = api.run(saved(api, LOOP))["run_id"]

    for route in ("rerun", "rerun/preview"):
        refused = api.post(f"/runs/{run_id}/{route}", json={"from_node": "each[99]"})
        assert (refused.status_code, fields(refused)) == (422, ["from_node"])
    with pytest.raises(dagy.DagyError) as raised:
        dagy.rerun(run_id, from_node="each[99]", store=store)
    assert str(raised.value) == refused.json()["message"]
    assert api.ok("POST", f"/runs/{run_id}/rerun?wait=true", {"from_node": "each[1]"})["state"] == "completed"


def test_neither_reruns_a_run_that_is_still_queued(api, store):
    run_id = api.run(saved(api, LOOP))["run_id"]
    store.database.execute("UPDATE runs SET state = 'queued' WHERE id = ?", (run_id,))  # and never due

    refused = api.post(f"/runs/{run_id}/rerun")
    with pytest.raises(dagy.RunBusy) as raised:
        dagy.rerun(run_id, store=store)
    assert (refused.status_code, refused.json()["message"]) == (409, str(raised.value))


def test_neither_resumes_a_run_that_never_got_its_parameters(api, store):
    leader = saved(api, LOOP)
    follower = saved(api, f"params: {{needed: string}}\ntriggers: [{{type: event, flow: {leader}}}]{LOOP}")
    api.ok("POST", f"/flows/{follower}/deploy")
    api.run(leader)
    run_id = eventually(lambda: api.runs(flow=follower))[0]["run_id"]

    assert api.post(f"/runs/{run_id}/resume").status_code == 409
    with pytest.raises(dagy.DagyError, match="never got its parameters"):
        dagy.resume(run_id, store=store)


def test_both_convert_parameters_alike(server, api):
    name = unique()
    file = server.write(f"{name}.py", TYPED.format(name=name))
    params = {"day": "2030-01-02", "names": {"1": "a"}, "data": "abc"}

    assert api.run(name, params)["outputs"] == dagy.run(file, params).outputs
    assert dagy.run(file, params).outputs["result"] == "[datetime.date(2030, 1, 2), {1: 'a'}, b'abc', 1]"


def test_the_api_converts_plain_parameters_too_in_a_flow_that_takes_a_class(server, api):
    name = unique()
    file = server.write(f"{name}.py", MIXED.format(name=name))
    params = {"day": "2030-01-02", "n": "5", "ids": ["1", 2.0], "share": 1, "is_new": "yes"}

    run = api.run(name, params)
    rerun = api.ok("POST", f"/runs/{run['run_id']}/rerun?wait=true", {"params": {"n": "6"}})
    refused = api.post(f"/flows/{name}/runs", json={"params": params | {"ids": ["many"]}})

    assert (run["outputs"], rerun["outputs"]) == (
        {"result": "5 [1, 2] 1.0 True"},
        {"result": "6 [1, 2] 1.0 True"},
    )
    assert (refused.status_code, fields(refused)) == (422, ["params"])
    with pytest.raises(dagy.InvalidFlow, match="whole number"):
        dagy.run(file, params)


def test_what_a_task_emits_is_in_the_stream(api):
    run_id = api.start(saved(api, 'nodes: {say: {call: "steps:say"}}'))

    [emitted] = [data for _, kind, data in api.events(run_id) if kind == "emit"]
    assert (emitted["path"], emitted["attempt"], emitted["value"]) == ("say", 1, {"text": "hi"})
