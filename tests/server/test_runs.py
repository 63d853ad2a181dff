"""Starting runs, and acting on them."""

import json
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.server.kit import APPROVAL, DOUBLE, GATED, calling, fields, saved, unique
from tests.support.server import eventually


def test_a_run_is_accepted_and_reads_as_the_command_line_prints_it(server, api):
    response = api.post(f"/flows/{saved(api, DOUBLE)}/runs", json={"params": {"x": 21}})
    assert response.status_code == 202
    run = api.until(response.json()["run_id"])
    assert run["outputs"] == {"y": 42}
    printed = json.loads(server.dagy("show", run["run_id"], "--json").stdout)
    assert {key: printed[key] for key in run} == run


def test_a_bad_request_names_the_field_and_starts_nothing(api):
    name = saved(api, DOUBLE.replace("params:", "params:\n  deep: {default: null}"))
    for request, field, words in [
        ({"json": {"params": {"x": "many"}}}, "params", "'x' takes a whole number"),
        ({"json": {"params": {"z": 1}}}, "params", "has no parameter 'z'"),
        ({"json": {"params": {"deep": json.loads("[" * 150 + "]" * 150)}}}, "params", "Parameter 'deep'"),
        ({"json": {"x": 1}}, "x", "no such field"),
        ({"json": {"params": {"x": {"$dagy": "date", "value": "soon"}}}}, "params.x", "not a valid date"),
        ({"json": {"environment": "prod"}}, "environment", "not deployed"),
        ({"data": {'{"params": {}}': ""}}, "Content-Type", "application/json"),
        ({"content": "{", "headers": {"Content-Type": "application/json"}}, "body", "not JSON"),
        ({"params": {"timeout": "0"}}, "timeout", "greater than 0"),
        ({"params": {"dry_run": "true"}}, "dry_run", "only org_id, wait, timeout"),
    ]:
        response = api.post(f"/flows/{name}/runs", **request)
        assert response.is_client_error and fields(response) == [field]
        assert words in response.json()["message"]
    assert api.runs(flow=name) == []


def test_requests_may_be_spelt_as_the_command_line_and_other_languages_spell_them(api):
    name = saved(api, DOUBLE)
    run_id = api.ok("POST", f"/flows/{name}/runs?wait=true", {"params": None})["run_id"]
    again = api.ok("POST", f"/runs/{run_id}/rerun?wait=true", {"from": "double"})
    assert again["nodes"]["double"]["reused"] is False
    assert len(api.runs(flow=name, state="COMPLETED")) == 2


def test_one_idempotency_key_gives_one_run(api):
    name, key = saved(api, DOUBLE), {"Idempotency-Key": "order-17"}

    def start(x):
        return api.post(f"/flows/{name}/runs", json={"params": {"x": x}}, headers=key)

    with ThreadPoolExecutor(8) as pool:
        ids = {response.json()["run_id"] for response in pool.map(start, [5] * 8)}
    assert ids == {run["run_id"] for run in api.runs(flow=name)} and len(ids) == 1
    assert (start(6).status_code, fields(start(6))) == (422, ["Idempotency-Key"])
    api.ok("DELETE", f"/flows/{name}")
    assert {start(5).json()["run_id"]} == ids


def test_waiting_gives_up_at_its_timeout_and_sits_through_timers(api, marks):
    response = api.post(
        f"/flows/{saved(api, GATED)}/runs?wait=true&timeout=0.1", json={"params": marks.params}
    )
    assert response.status_code == 202
    run = api.run(saved(api, "nodes: {nap: {type: wait, config: {seconds: 3}}}"))
    assert run["state"] == "completed"


def test_runs_are_paged_and_filtered(api):
    name = saved(api, DOUBLE.replace("integer", "any"))
    ids = [api.run(name, {"x": x})["run_id"] for x in (1, None, 3)]

    def listed(**filters):
        return [run["run_id"] for run in api.runs(flow=name, **filters)]

    assert listed() == listed(trigger="manual", environment="default") == ids[::-1]
    assert listed(state="failed") == listed(limit=1, offset=1) == [ids[1]]
    assert (
        listed(trigger="schedule") == listed(environment="prod") == listed(until="2020-01-01T00:00:00") == []
    )
    assert api.ok("GET", "/runs", params={"flow": name, "limit": 1})["total"] == 3


def test_the_first_signal_wins(api):
    run = api.run(saved(api, APPROVAL))
    path, approve = f"/runs/{run['run_id']}", {"node_path": "gate", "value": {"approved": True}}
    [waiting] = api.ok("GET", f"{path}/details")["waiting"]
    assert (waiting["kind"], waiting["message"], waiting["input"]) == ("approval", "Ship it?", {"order": 7})
    assert fields(api.post(f"{path}/signal", json=approve | {"value": "yes"})) == ["value"]
    assert fields(api.post(f"{path}/signal", json=approve | {"node_path": "ship"})) == ["node_path"]

    assert api.ok("POST", f"{path}/signal?wait=true", approve)["outputs"] == {"shipped": 42}
    assert api.post(f"{path}/signal", json=approve).status_code == 409


def test_a_waiting_run_survives_a_broken_draft_of_its_flow(api):
    name = saved(api, APPROVAL)
    run_id = api.run(name)["run_id"]
    api.save(name, APPROVAL.replace("steps:double", "steps:half_typed"))
    approve = {"node_path": "gate", "value": {"approved": True}}
    assert api.ok("POST", f"/runs/{run_id}/signal?wait=true", approve)["outputs"] == {"shipped": 42}


def test_a_waiting_run_is_cancelled_and_resumed(api):
    path = f"/runs/{api.run(saved(api, APPROVAL))['run_id']}"
    assert api.ok("POST", f"{path}/cancel?wait=true")["state"] == "cancelled"
    assert api.ok("POST", f"{path}/resume?wait=true")["nodes"]["gate"]["state"] == "waiting"


def test_cancelling_ends_code_that_spins_and_the_api_answers_meanwhile(server, api, marks):
    name = unique()
    server.write(f"{name}/steps.py", (server.folder / "steps.py").read_text())
    server.write(f"{name}/{name}.yaml", calling("spin"))
    run_id = api.start(name, marks.log)
    [pid] = eventually(lambda: marks.pids("spin"))
    assert pid != server.process.pid
    assert api.run(saved(api, DOUBLE))["state"] == "completed"
    assert (
        api.post(f"/runs/{run_id}/resume").status_code == api.post(f"/runs/{run_id}/rerun").status_code == 409
    )

    assert api.ok("POST", f"/runs/{run_id}/cancel?wait=true")["state"] == "cancelled"
    eventually(lambda: not psutil.pid_exists(pid))


def test_resume_and_rerun_take_mended_code_and_keep_what_is_done(server, api, marks):
    module = unique("mended")
    server.write(f"{module}.py", "def last(n):\n    return n / 0")
    name = saved(
        api,
        f"""
        params: {{log: string, n: {{type: integer, default: 1}}}}
        nodes:
          first: {{call: "steps:mark", inputs: {{log: "${{{{ params.log }}}}", name: first}}}}
          last: {{call: "{module}:last", inputs: {{n: "${{{{ first + params.n }}}}"}}}}
        outputs: {{n: "${{{{ last }}}}"}}
        """,
    )
    failed = api.run(name, marks.log)
    path = f"/runs/{failed['run_id']}"
    assert (failed["error"]["node"], "return n / 0" in failed["error"]["traceback"]) == ("last", True)
    server.write(f"{module}.py", "def last(n):\n    return (")
    assert "SyntaxError" in api.post(f"{path}/resume").text
    assert api.ok("GET", path) == failed

    server.write(f"{module}.py", "def last(n):\n    return n * 10")
    steps = api.ok("POST", f"{path}/rerun/preview")["items"]
    assert [(step["path"], step["action"]) for step in steps] == [("first", "reuse"), ("last", "run")]
    rerun = api.ok("POST", f"{path}/rerun?wait=true", {"params": {"n": 2}})
    assert rerun["outputs"] == {"n": 30}
    assert api.ok("POST", f"{path}/resume?wait=true")["outputs"] == {"n": 20}
    assert len(marks.runs("first")) == 1
    assert api.ok("GET", f"{path}/details")["reruns"] == [rerun["run_id"]]

    server.write(f"{module}.py", "def last(n):\n    return 10 * n")
    kept = api.ok("POST", f"{path}/rerun/preview", {"only_failed": True})["items"][1]
    assert (kept["action"], kept["reason"]) == ("reuse", "--only-failed keeps it")
    assert api.ok("POST", f"{path}/rerun?wait=true", {"only_failed": True})["nodes"]["last"]["reused"]

    assert fields(api.post(f"{path}/rerun", json={"from_node": "frist"})) == ["from_node"]
    api.ok("POST", f"{path}/rerun?wait=true", {"from_node": "first"})
    assert len(marks.runs("first")) == 2

    api.ok("DELETE", f"/flows/{name}")
    assert api.ok("POST", f"{path}/rerun?wait=true", {"params": {"n": 3}})["outputs"] == {"n": 40}


def test_a_resume_warns_of_the_edits_that_it_does_not_take_up(api):
    text = """
        nodes:
          nap: {type: wait, config: {seconds: 0}}
          sum: {type: task, config: {code: "def main(inputs): return 1"}}
          gate: {type: approval, after: [sum, nap]}
        """
    name = saved(api, text)
    path = f"/runs/{api.run(name)['run_id']}"
    assert "warnings" not in api.ok("POST", f"{path}/resume?wait=true")

    api.save(name, text.replace("return 1", "return 2").replace("[sum, nap]", "[sum]"))
    for query in ("?wait=true", ""):
        code, wiring = api.ok("POST", f"{path}/resume{query}")["warnings"]
        assert code.startswith("The code of sum has") and wiring.startswith("The wiring of gate has")


def test_a_spent_budget_is_raised_on_resume(server, api):
    module = unique("spender")
    server.write(
        f"{module}.py", "import dagy\ndef ask(n):\n    dagy.context().record_usage(6, 4)\n    return n"
    )
    node = f"{{call: '{module}:ask', for_each: [1, 2, 3], concurrency: 1, inputs: {{n: '${{{{ item }}}}'}}}}"
    path = "/runs/" + api.run(saved(api, f"budget: {{tokens: 10}}\nnodes:\n  ask: {node}"))["run_id"]
    assert api.ok("GET", f"{path}/details")["waiting"][0]["kind"] == "budget"

    assert api.ok("POST", f"{path}/resume?wait=true", {"budget": {"tokens": 100}})["state"] == "completed"
    assert api.ok("GET", f"{path}/details")["usage"] == {"input_tokens": 18, "output_tokens": 12}


def test_a_run_from_the_command_line_is_carried_on_only_if_its_flow_is_served(server, api, tmp_path):
    text = "nodes: {gate: {type: wait, config: {signal: true}}}\noutputs: {got: '${{ gate }}'}"
    (tmp_path / "elsewhere.yaml").write_text(text)
    files = server.folder / f"{saved(api, text)}.yaml", tmp_path / "elsewhere.yaml"
    ours, foreign = (json.loads(server.dagy("run", str(file), "--json").stdout)["run_id"] for file in files)

    api.ok("POST", f"/runs/{foreign}/signal", {"node_path": "gate", "value": 1})
    answered = api.ok("POST", f"/runs/{ours}/signal?wait=true", {"node_path": "gate", "value": 1})
    assert answered["outputs"] == {"got": 1}
    assert api.ok("GET", f"/runs/{foreign}")["state"] == "waiting"
    assert f"dagy resume {foreign}" in api.post(f"/runs/{foreign}/resume").json()["message"]
