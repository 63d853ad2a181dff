"""Who did what, the approvals that wait, and tokens that expire."""

import subprocess
import sys

import pytest

from dagy.store.actions import local_user
from dagy.store.store import open_store
from tests.server.kit import APPROVAL, GATED, saved
from tests.support.server import eventually


def person(server, name, **token):
    return server.client(server.api.ok("POST", "/tokens", {"role": "editor", "name": name} | token)["token"])


def test_each_action_is_recorded_with_its_person(server, api):
    ada, bo, name = person(server, "ada"), person(server, "bo"), saved(api, APPROVAL)
    bo.ok("POST", f"/flows/{name}/deploy")
    run_id = ada.run(name, environment="default")["run_id"]
    bo.ok("POST", f"/runs/{run_id}/cancel?wait=true")
    ada.ok("POST", f"/runs/{run_id}/resume?wait=true")
    bo.ok("POST", f"/runs/{run_id}/signal?wait=true", {"node_path": "gate", "value": {"approved": False}})
    late = ada.post(f"/runs/{run_id}/signal", json={"node_path": "gate", "value": {"approved": True}})
    assert late.status_code == 409
    api.until(run_id)

    details = api.ok("GET", f"/runs/{run_id}/details")
    assert (details["started_by"], details["deployed_by"]) == ("ada", "bo")
    done = [(action["by"], action["action"], action["path"]) for action in details["actions"]]
    assert done == [("bo", "cancelled", None), ("ada", "resumed", None), ("bo", "rejected", "gate")]
    gate = api.ok("GET", f"/runs/{run_id}/node?path=gate")
    assert (gate["decision"], gate["answered_by"]) == ("rejected", "bo")
    shown = server.dagy("show", run_id).stdout
    assert all(words in shown for words in ("by ada", "deployed by bo", "bo cancelled", "bo rejected gate"))

    again = bo.ok("POST", f"/runs/{run_id}/rerun?wait=true", {"from": "gate"})["run_id"]
    server.dagy("cancel", again)
    details = api.ok("GET", f"/runs/{again}/details")
    assert (details["started_by"], details["actions"][0]["by"]) == ("bo", local_user())


def test_the_inbox_pages_through_every_run_oldest_first(server, api):
    name = saved(api, "nodes: {gate: {type: approval, for_each: [a, b], inputs: {input: '${{ item }}'}}}")
    first, second = (api.run(name)["run_id"] for _ in range(2))

    def waiting(client=api, **query):
        page = client.ok("GET", "/approvals", params={"flow": name} | query)
        return [(item["run_id"], item["input"]) for item in page["items"]], page["total"]

    everything, _ = waiting()  # The items of one map may begin in either order.
    assert [run_id for run_id, _ in everything] == [first, first, second, second]
    assert sorted(item for _, item in everything) == ["a", "a", "b", "b"]
    assert waiting(limit=2, offset=1) == (everything[1:3], 4)
    api.ok("POST", f"/runs/{first}/signal", {"node_path": "gate[0]", "value": {"approved": True}})
    api.ok("POST", f"/runs/{second}/cancel?wait=true")
    assert waiting() == ([(first, "b")], 1)
    assert waiting(server.client(server.token("viewer", "other"))) == ([], 0)


def test_an_expired_token_ends_its_sessions_too(server, api):
    made = api.ok("POST", "/tokens", {"role": "viewer", "expires_in_seconds": 3600})
    browser, program = server.client(), server.client(made["token"])
    browser.ok("POST", "/session", {"token": made["token"]})
    assert [client.get("/session").status_code for client in (browser, program)] == [200, 200]

    database = open_store(server.folder / ".dagy/dagy.db").database
    database.execute(
        "UPDATE tokens SET expires_at = expires_at - 3600 WHERE hash LIKE ?", (made["id"] + "%",)
    )
    assert [client.get("/session").status_code for client in (browser, program)] == [401, 401]
    assert api.post("/tokens", json={"role": "viewer", "expires_in_seconds": 0}).status_code == 422


def test_a_resume_starts_no_second_copy_beside_a_thread_that_goes_on(api, marks):
    name = saved(api, GATED)
    run_id, _neighbour = (api.start(name, marks.params) for _ in range(2))  # which keeps the runner alive
    eventually(lambda: len(marks.runs("held")) == 2)
    api.ok("POST", f"/runs/{run_id}/cancel?wait=true")
    assert api.ok("GET", f"/runs/{run_id}/details")["still_running"] == ["held"]

    api.ok("POST", f"/runs/{run_id}/resume")
    assert api.run(saved(api, "nodes: {}"))["state"] == "completed"  # It was queued later.
    assert api.ok("GET", f"/runs/{run_id}")["state"] == "queued"
    marks.open_gate()
    assert api.until(run_id)["state"] == "completed"


@pytest.mark.parametrize("command", ["resume", "rerun"])
def test_nor_does_a_command(server, api, marks, command):
    name = saved(api, GATED)
    run_id, _neighbour = (api.start(name, marks.params) for _ in range(2))
    eventually(lambda: len(marks.runs("held")) == 2)
    api.ok("POST", f"/runs/{run_id}/cancel?wait=true")

    words = [sys.executable, "-P", "-m", "dagy", command, run_id]
    with subprocess.Popen(words, cwd=server.folder, env=server.env, stderr=subprocess.PIPE) as process:
        try:
            assert any(b"still running held" in line for line in process.stderr)
            assert len(marks.runs("held")) == 2
        finally:
            marks.open_gate()
        process.communicate()
    assert (process.returncode, len(marks.runs("held"))) == (0, 3)
