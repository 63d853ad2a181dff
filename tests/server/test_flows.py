"""Flows as files in the served folder."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from dagy.server.inspector import pool as inspectors
from dagy.server.limits import MAX_FLOW_NODES
from tests.server.kit import DOUBLE, fields, saved, unique
from tests.support.server import eventually

COMMENTED = """\
# Kept by hand.
dagy: 1
name: NAME
nodes:
  each:  # one at a time
    type: loop
    for_each: [1, 2]
    nodes:
      odd: {type: not_installed, config: {when: "10:30", id: 9007199254740993}}
ui:
  positions:
    each: {x: 0, y: 0}
"""


def test_a_save_changes_one_line_and_a_stale_save_changes_nothing(server, api):
    name = unique()
    text = COMMENTED.replace("NAME", name)
    file = server.write(f"team/{name}.yml", text)
    read = api.get(f"/flows/{name}")
    document, condition = read.json(), {"If-Match": read.headers["etag"]}

    document["ui"]["positions"]["each"]["x"] = 40
    answer = api.put(f"/flows/{name}", json=document, headers=condition)
    assert file.read_text() == text.replace("x: 0", "x: 40")
    assert answer.headers["etag"] == api.get(f"/flows/{name}").headers["etag"] != condition["If-Match"]

    stale = api.put(f"/flows/{name}", json=read.json(), headers=condition)
    assert (stale.status_code, fields(stale)) == (412, ["If-Match"])
    assert api.delete(f"/flows/{name}", headers=condition).status_code == 412
    assert file.read_text() == text.replace("x: 0", "x: 40")


def test_of_saves_from_one_version_exactly_one_wins(api):
    name = saved(api, DOUBLE)
    read = api.get(f"/flows/{name}")

    def save(number):
        body = read.json() | {"description": f"by {number}"}
        return api.put(f"/flows/{name}", json=body, headers={"If-Match": read.headers["etag"]}).status_code

    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(save, range(6)))
    assert sorted(statuses) == [200] + [412] * 5
    assert api.ok("GET", f"/flows/{name}")["description"] == f"by {statuses.index(200)}"


def test_a_flow_is_created_renamed_and_deleted(server, api):
    name, other = unique(), unique()
    assert api.put(f"/flows/{name}", json={"nodes": {}, "outputs": {"a": 1}}).status_code == 201
    assert api.put(f"/flows/{name}", json={"nodes": {}}, headers={"If-None-Match": "*"}).status_code == 412
    api.ok("PUT", f"/flows/{name}", api.ok("GET", f"/flows/{name}") | {"name": other})
    assert api.get(f"/flows/{name}").status_code == 404
    assert api.run(other)["outputs"] == {"a": 1}
    api.ok("DELETE", f"/flows/{other}")
    assert not (server.folder / f"{name}.yaml").exists()


def test_a_save_that_is_refused_writes_no_file(server, api):
    before = sorted(server.folder.iterdir())
    too_many = {f"n{number}": {"type": "merge"} for number in range(MAX_FLOW_NODES + 1)}
    for name, body, field in [
        ("fresh", {"name": "another", "nodes": {}}, "name"),
        ("fresh", {"nodes": []}, "nodes"),
        ("fresh", {"name": "fresh"}, "nodes"),
        ("fresh", [], "body"),
        ("fresh", {"nodes": too_many}, "nodes"),
        (".hidden", {"nodes": {}}, "name"),
        ("..%5Cup", {"nodes": {}}, "name"),
    ]:
        response = api.put(f"/flows/{name}", json=body)
        assert (response.status_code, fields(response)) == (422, [field])
    broken = api.put("/flows/fresh", content="nodes: {a: [}", headers={"Content-Type": "application/yaml"})
    assert broken.json()["problems"][0]["line"] == 1
    assert sorted(server.folder.iterdir()) == before


def test_validation_gives_every_problem_and_the_ports_of_what_is_sound(api):
    nodes = {"a": {"call": "steps:double"}, "b": {"type": "aproval"}, "c": {"call": "steps:absent"}}
    verdict = api.ok("POST", "/flows/validate", {"nodes": nodes})
    assert not verdict["valid"]
    assert {problem["node"] for problem in verdict["problems"]} == {"a", "b", "c"}
    assert list(verdict["ports"]) == ["a"]
    assert [(port["id"], port["required"]) for port in verdict["ports"]["a"]["inputs"]] == [("x", True)]


def test_edits_on_disk_are_seen_by_the_next_run(server, api):
    module, name = unique("steps"), unique()
    server.write(f"{module}_helper.py", "N = 1")
    server.write(f"{module}.py", f"def one():\n    import {module}_helper\n    return {module}_helper.N\n")
    flow = server.write(
        f"{name}.yaml", f"nodes:\n  a:\n    call: {module}:one\noutputs:\n  n: ${{{{ a }}}}\n"
    )
    assert [api.run(name)["outputs"] for _ in range(2)] == [{"n": 1}] * 2
    server.write(f"{module}_helper.py", "N = 2")
    assert api.run(name)["outputs"] == {"n": 2}
    flow.write_text(flow.read_text().replace("  n:", "  m:"))
    assert api.run(name)["outputs"] == {"m": 2}


def test_a_sw4rm_workflow_is_served_as_a_flow_and_listing_it_executes_nothing(server, api, tmp_path):
    name, calls = unique(), tmp_path / "calls"
    server.write(
        f"{name}_file.py",
        f"""
        from dagy.workflow import WorkflowBuilder, WorkflowEngine

        def agents(node, inputs):
            with open({str(calls)!r}, "a") as file:
                file.write("call ")
            return {{"by": node.agent_id}}

        builder = WorkflowBuilder({name!r}).add_node("a", "reader").set_output_mapping("a", {{"by": "by"}})
        engine = WorkflowEngine(builder.build(), agents)
        flow = engine.to_flow()
        engine.execute()
        """,
    )
    assert api.ok("GET", f"/flows/{name}/details")["source"] == "python"
    assert not calls.exists()

    assert api.run(name, {})["outputs"] == {"result": {"by": "reader"}}
    assert calls.read_text() == "call "


def test_a_python_flow_is_read_only_and_takes_its_parameters_as_their_classes(server, api):
    name = unique()
    server.write(
        f"{name}_file.py",
        f"""
        import dataclasses, datetime, typing
        import dagy

        @dataclasses.dataclass
        class Order:
            count: int

        @dagy.task
        def due(day: datetime.date, order: Order, mode: str) -> str:
            return f"{{mode}} {{day + datetime.timedelta(order.count)}}"

        @dagy.flow(name={name!r})
        def planned(day: datetime.date, order: Order = Order(1), mode: typing.Literal["air", "sea"] = "air"):
            return due(day, order, mode)

        planned(datetime.date(2020, 1, 1))
        """,
    )
    details = api.ok("GET", f"/flows/{name}/details")
    assert (details["source"], details["read_only"], details["last_run"]) == ("python", True, None)
    assert api.put(f"/flows/{name}", json=details["document"]).status_code == 409
    assert api.delete(f"/flows/{name}").status_code == 409

    assert api.run(name, {"day": "2027-01-31"})["outputs"] == {"result": "air 2027-02-01"}
    assert api.run(name, {"day": "2027-01-31", "order": {"count": 2}})["outputs"] == {
        "result": "air 2027-02-02"
    }
    for wrong, named in [({"day": "soon"}, "'day'"), ({"day": "2027-01-31", "mode": "rail"}, "'mode'")]:
        response = api.post(f"/flows/{name}/runs", json={"params": wrong})
        assert response.status_code == 422 and named in response.json()["message"]
    assert f"call: {name}_file:due" in api.get(f"/flows/{name}/export").text


def test_broken_files_are_listed_with_their_problem_and_other_files_are_not(server):
    org = unique("org")
    api = server.client(server.token("editor", org))
    files = {
        "syntax.yaml": "dagy: 1\nnodes: {a: [}",
        "dies.py": "import dagy, os\nos._exit(9)\n@dagy.flow\ndef dies(): ...",
        "raises.py": "import dagy\n@dagy.flow\ndef traced():\n    return 1 / 0",
        "good.yaml": "nodes: {}",
        "windows.YML": "\ufeffnodes: {}\r\n",
        "plain.json": '{"nodes": {}}',
        "copy/twin.yaml": "name: good\nnodes: {}",
        "compose.yaml": "services: {}",
        "script.py": "raise SystemExit",
    }
    for name, text in files.items():
        server.write(f"_orgs/{org}/{name}", text)

    flows = {flow["name"]: flow for flow in api.ok("GET", "/flows")["items"]}
    assert {name: flow["valid"] for name, flow in flows.items()} == {
        "dies": False,
        "good": True,
        "good (copy:twin.yaml)": False,
        "plain": True,
        "windows": True,
        "syntax": False,
        "traced": False,
    }
    assert "exited with code 9" in flows["dies"]["problems"][0]["message"]
    assert "ZeroDivisionError" in flows["traced"]["problems"][0]["message"]
    assert api.ok("GET", "/flows/syntax/details")["document"] is None
    assert api.save("syntax", "nodes: {}")["valid"]


def test_a_flow_that_was_saved_as_utf16_is_shown_and_saved_again_as_utf8(server, api):
    name = unique()
    file = server.write(f"{name}.yaml", "")
    file.write_text("description: é\nnodes: {}\n", "utf-16")

    assert api.ok("GET", f"/flows/{name}/details")["document"]["description"] == "é"
    assert api.save(name, "description: è\nnodes: {}")["valid"]
    assert "è" in file.read_text("utf-8")


def test_the_servers_own_process_imports_no_flow(server, api, tmp_path):
    name, importers = unique(), tmp_path / "importers"
    server.write(
        f"{name}.py",
        f"""
        import datetime, os, dagy
        with open({str(importers)!r}, "a") as file:
            print(os.getpid(), file=file)

        @dagy.flow
        def {name}(day: datetime.date):
            return day
        """,
    )
    api.ok("POST", f"/flows/{name}/deploy")
    run_id = api.run(name, {"day": "2027-01-01"})["run_id"]
    api.ok("POST", f"/runs/{run_id}/rerun/preview")
    api.ok("GET", f"/runs/{run_id}/details")
    pids = set(map(int, importers.read_text().split()))
    assert pids and server.process.pid not in pids


def test_a_module_that_never_finishes_importing_is_given_up_on(tmp_path, monkeypatch):
    monkeypatch.setattr(inspectors, "INSPECTION_SECONDS", 1)
    (tmp_path / "stuck.py").write_text("while True: pass")
    with pytest.raises(inspectors.InspectionFailed, match="took over 1 s"):
        inspectors.Inspectors("").ask(
            "default", "inspect_file", file=str(tmp_path / "stuck.py"), registered=[]
        )


def test_a_flow_is_mended_when_its_module_appears(server, api):
    name = unique()
    assert not api.save(name, f"nodes:\n  a:\n    call: {name}:one\n")["valid"]
    server.write(f"{name}.py", "def one():\n    return 1")
    eventually(lambda: api.ok("GET", f"/flows/{name}/details")["valid"])


def test_a_flow_goes_out_and_comes_back_in_either_format(api):
    name = saved(api, "# Mine.\n" + DOUBLE)
    document = api.ok("GET", f"/flows/{name}")
    for form in ("yaml", "json"):
        text = api.get(f"/flows/{name}/export", params={"to": form}).text
        imported = api.ok("POST", "/flows/import", {"text": text})
        assert (imported["document"], imported["format"], imported["valid"]) == (document, form, True)
    assert "# Mine." in api.ok("POST", "/flows/export", {"document": document, "flow": name})["text"]


def test_a_flowgram_document_is_imported_or_served_as_it_is(server, api):
    name = unique()
    number = {"type": "object", "properties": {"n": {"type": "integer"}}}
    end = {"inputs": number, "inputsValues": {"n": {"type": "ref", "content": ["start_0", "n"]}}}
    text = json.dumps(
        {
            "nodes": [
                {"id": "start_0", "type": "start", "meta": {}, "data": {"outputs": number}},
                {"id": "end_0", "type": "end", "meta": {}, "data": end},
            ],
            "edges": [{"sourceNodeID": "start_0", "targetNodeID": "end_0"}],
        }
    )
    imported = api.ok("POST", "/flows/import", {"text": text, "filename": "drawn.json"})
    assert (imported["format"], imported["valid"], imported["document"]["name"]) == (
        "flowgram",
        True,
        "drawn",
    )

    server.write(f"{name}.json", text)
    assert api.ok("GET", f"/flows/{name}/details")["read_only"]
    assert api.run(name, {"n": 3})["outputs"] == {"n": 3}


def test_a_credential_written_into_a_flow_is_shown_only_to_editors(server, api, http_mock):
    node, key = unique("remote"), "key-written-in-the-file"
    api.ok("POST", "/nodes/registry", {"node_type": node, "label": "Remote"})
    name = saved(
        api, f"nodes:\n  a: {{type: {node}, config: {{api_url: '{http_mock.url}', api_key: {key}}}}}"
    )
    deployment, run = api.ok("POST", f"/flows/{name}/deploy")["id"], api.run(name)["run_id"]
    viewer = server.client(server.token("viewer"))

    assert key in api.get(f"/flows/{name}").text
    paths = ["", "/details", "/export", "/export?to=json", f"/versions/{deployment}"]
    for path in [*(f"/flows/{name}{path}" for path in paths), f"/runs/{run}/details"]:
        response = viewer.get(path)
        assert "api_key" in response.text and key not in response.text, path
    stored = b"".join(file.read_bytes() for file in (server.folder / ".dagy").glob("dagy.db*"))
    assert key.encode() not in stored
