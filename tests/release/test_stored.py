"""What each release wrote opens whole in this one."""

import shutil
from pathlib import Path

import pytest

import dagy
from tests.support.server import Server

VERSIONS = sorted(Path(__file__).parent.glob("v*"))
OUTPUTS = {"numbers": [[2, 4, 6], 8], "signed": "by made-up-word"}


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def version(request, tmp_path, dagy_home):
    shutil.copytree(request.param / "home", dagy_home)
    shutil.copytree(request.param / "project", tmp_path, dirs_exist_ok=True)
    return request.param


def test_a_finished_run_reads_as_a_new_one_does(version, tmp_path):
    flow = dagy.load(tmp_path / "flow.yaml")
    new = dagy.signal(dagy.run(flow).id, "gate", {"approved": True})
    old = dagy.get_run("completed")

    assert old.outputs == new.outputs == OUTPUTS
    assert old.nodes.keys() == new.nodes.keys()
    steps = flow.spec.nodes["plain"].target.__globals__
    for name in ("plain", "tables"):
        assert repr(old.nodes[name].outputs["output"]) == repr(steps[name]())
    assert (old.nodes["broken"].attempts, old.nodes["broken"].error["type"]) == (2, "TypeError")
    assert [line.message for line in old.logs] == ["signing"]


def test_a_waiting_run_goes_on_where_it_stopped(version):
    run = dagy.signal("waiting", "gate", {"approved": True})
    assert run.outputs == OUTPUTS
    assert run.nodes["inner/sign"].attempts == run.nodes["tables"].attempts == 1


def test_the_server_finds_its_tokens_nodes_schedules_and_deployments(version, tmp_path):
    with Server(tmp_path) as server:
        viewer = server.client((version / "viewer-token.txt").read_text())
        assert viewer.ok("GET", "/nodes/registry/doubler")["import_path"] == "steps:double"
        assert viewer.ok("GET", "/schedules")["items"][0]["cron"] == "30 1 29 2 *"
        (tmp_path / "steps.py").unlink()
        assert server.api.run("everything", environment="production")["state"] == "waiting"


@pytest.mark.parametrize("version", VERSIONS[1:], indirect=True, ids=lambda folder: folder.name)
def test_a_durable_run_replays_and_is_rerun_without_repeating_a_call(version):
    before = dagy.get_run("durable-waiting").nodes
    run = dagy.signal("durable-waiting", "confirm", {"approved": True})
    assert run.outputs == dagy.get_run("durable-completed").outputs == {"result": ["visa", 3, "ann", True]}
    assert {path: node.attempts for path, node in run.nodes.items()} == {
        path: node.attempts for path, node in before.items()
    }

    again = dagy.rerun("durable-completed")
    answers = [node for path, node in again.nodes.items() if "answer[" in path]
    assert again.outputs == run.outputs and [node.reused for node in answers] == [True] * 3
