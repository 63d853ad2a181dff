"""The node registry, and running the nodes that are registered in it."""

import json
from pathlib import Path

from tests.server.kit import fields, saved, unique
from tests.support.http_mock import Reply

CASES = Path(__file__).parents[2] / "web/src/components/flow-builder/document/connection-cases.json"
PORTS = [
    {"id": "text", "name": "Text", "direction": "inbound", "data_types": ["string"], "required": True},
    {"id": "score", "name": "Score", "direction": "outbound", "data_types": ["number"]},
]
SETTINGS = [{"name": "weight", "label": "Weight", "type": "number", "required": True}]


def register(api, **changes):
    body = {"node_type": unique("score"), "label": "Score", "connectors": PORTS, "config_schema": SETTINGS}
    return api.ok("POST", "/nodes/registry", body | changes)["node_type"]


def using(node_type, more="", **config):
    node = {"type": node_type, "config": {"weight": 2} | config, "inputs": {"text": "four"}}
    return f"nodes:\n  it: {json.dumps(node)[:-1]}{more}}}\noutputs:\n  score: ${{{{ it.score }}}}\n"


def test_the_registry_lists_counts_and_searches(server):
    api = server.client(server.token("editor", unique("org")))
    mine = register(api, description="Rates the mood", category="transform")
    registry = api.ok("GET", "/nodes/registry")
    assert (registry["custom_count"], registry["total"]) == (1, registry["builtin_count"] + 1)
    assert {"task", "sql_transform", "approval"} < {node["node_type"] for node in registry["items"]}
    assert api.ok("GET", "/nodes/registry/builtin")["total"] == registry["builtin_count"]
    assert (
        sum(kind["count"] for kind in api.ok("GET", "/nodes/registry/categories")["items"])
        == registry["total"]
    )
    for path in ("/nodes/registry/custom", "/nodes/registry/search?q=MOOD"):
        assert [node["node_type"] for node in api.ok("GET", path)["items"]] == [mine]
    assert "Did you mean 'approval'?" in api.get("/nodes/registry/aproval").json()["message"]


def test_a_definition_may_have_upper_case_choices_nulls_and_bare_options(api):
    port = {"id": "text", "name": None, "direction": "INBOUND", "data_types": ["JSON"], "cardinality": "ONE"}
    choice = {"name": "mood", "type": "SELECT", "options": ["glad"]}
    node_type = register(api, category="VECTOR_DB", icon=None, connectors=[port], config_schema=[choice])

    node = api.ok("GET", f"/nodes/registry/{node_type}")
    [port], [choice] = node["connectors"], node["config_schema"]
    assert (node["category"], node["icon"]) == ("vector_db", "box")
    assert (port["direction"], port["data_types"], port["cardinality"]) == ("inbound", ["json"], "one")
    assert (choice["type"], choice["options"]) == ("select", [{"label": "glad", "value": "glad"}])


def test_each_change_keeps_a_version_and_the_history_outlives_the_node(api):
    path = f"/nodes/registry/{register(api)}"
    read = api.ok("GET", path)
    assert api.post("/nodes/registry", json=read).status_code == 409
    api.ok("PUT", path, read | {"label": "Better", "change_summary": "Rename"})
    assert api.ok("PUT", path, {"color": "red"})["label"] == "Better"
    api.ok("DELETE", path)

    assert api.get(path).status_code == 404
    history = api.ok("GET", f"{path}/versions")["items"]
    assert [entry["definition"]["label"] for entry in history[-3:]] == ["Better", "Better", "Score"]
    assert history[-2]["change_summary"] == "Rename"


def test_built_in_nodes_cannot_be_changed(api):
    assert api.post("/nodes/registry", json={"node_type": "task", "label": "Mine"}).status_code == 409
    assert api.put("/nodes/registry/task", json={"label": "Mine"}).status_code == 403
    assert api.delete("/nodes/registry/task").status_code == 403


def test_a_bad_definition_names_its_field_and_registers_nothing(api):
    name = unique()
    for change, field in [
        ({"connectors": [PORTS[0] | {"direction": "sideways"}]}, "connectors.0.direction"),
        ({"connectors": [PORTS[0], PORTS[0]]}, "connectors"),
        ({"import_path": "no function"}, "import_path"),
        ({"lable": "x"}, "lable"),
    ]:
        response = api.post("/nodes/registry", json={"node_type": name, "label": "x"} | change)
        assert (response.status_code, fields(response)) == (422, [field])
    assert api.get(f"/nodes/registry/{name}").status_code == 404


def test_connections_are_judged_by_the_table_that_the_designer_shares(server):
    api, table = server.client(server.token("editor", unique("org"))), json.loads(CASES.read_text())
    cases = table["cases"] + [
        {
            "source": {"direction": "outbound", "data_types": [source]},
            "target": {"direction": "inbound", "data_types": [target]},
            "refused": [] if target in allowed else ["type"],
        }
        for source, allowed in table["connects"].items()
        for target in table["connects"]
    ]
    ports = {json.dumps(case[end]): case[end] for case in cases for end in ("source", "target")}
    ids = {key: f"p{number}" for number, key in enumerate(ports)}
    node = register(api, connectors=[port | {"id": ids[key]} for key, port in ports.items()])
    for case in cases:
        body = {name: value for name, value in case.items() if name.startswith("existing_")}
        for end in ("source", "target"):
            body |= {f"{end}_node_type": node, f"{end}_connector_id": ids[json.dumps(case[end])]}
        verdict = api.ok("POST", "/nodes/validate-connection", body)
        assert (verdict["valid"], len(verdict["errors"])) == (not case["refused"], len(case["refused"])), case


def test_a_registered_function_runs_here_and_in_a_worker_and_is_reused(server, api):
    module = unique("scoring")
    server.write(f"{module}.py", "def score(text, weight):\n    return len(text) * weight\n")
    node = register(api, import_path=f"{module}.score")
    run = api.run(saved(api, using(node)))
    assert run["outputs"] == {"score": 8}
    assert api.ok("POST", f"/runs/{run['run_id']}/rerun?wait=true")["nodes"]["it"]["reused"]
    assert api.run(saved(api, using(node, ", executor: process")))["outputs"] == {"score": 8}

    server.write(f"{module}.py", "def score(text, weight):\n    return len(text) + weight\n")
    assert api.ok("POST", f"/runs/{run['run_id']}/rerun?wait=true")["outputs"] == {"score": 6}


def test_a_registered_class_runs(server, api):
    node = unique("score")
    server.write(
        f"{node}.py",
        f"""
        from dagy.nodes import ExecutionResult, FlowNode, NodeMetadata

        class Score(FlowNode):
            @classmethod
            def metadata(cls):
                return NodeMetadata({node!r}, "Score")

            async def execute(self, context):
                return ExecutionResult.from_success({{"score": self.config["weight"] + 0.5}})
        """,
    )
    register(api, node_type=node, import_path=f"{node}:Score")
    assert api.run(saved(api, using(node)))["outputs"] == {"score": 2.5}


FORMS = """
from dagy.nodes import BlockingNode, NodeMetadata, inbound, outbound

def lone(words):
    return len(words)

def whole(inputs, config):
    return len(inputs["text"]) * config["weight"]

def misnamed(words, times):
    return 0

class Own(BlockingNode):
    @classmethod
    def metadata(cls):
        return NodeMetadata("own_ports", "Own")

    @classmethod
    def connectors(cls):
        return [inbound("text", "Text."), outbound("score", "Score.")]

    def process(self, context):
        return {"score": len(context.get_upstream_data("text")) + 1}
"""


def test_code_is_given_its_inputs_in_the_form_that_it_asks_for(server, api):
    server.write("forms.py", FORMS)

    def run(target, **changes):
        return api.run(saved(api, using(register(api, import_path=f"forms:{target}", **changes))))

    assert run("lone")["outputs"] == {"score": 4}
    assert run("whole")["outputs"] == {"score": 8}
    assert run("Own", connectors=[])["outputs"] == {"score": 5}
    assert "needs 'words'" in run("misnamed")["error"]["message"]


def test_a_node_in_another_language_is_posted_its_config_and_inputs(api, http_mock):
    url = http_mock.on("/score", Reply(503), Reply(json={"outputs": {"score": 7}}))
    text = using(register(api), ", retries: 1, retry_delay_seconds: 0", api_url=url, api_key="key-1234567")
    run = api.run(saved(api, text))

    assert run["outputs"] == {"score": 7}
    first, second = http_mock.requests
    assert (second.json()["config"], second.json()["inputs"]) == ({"weight": 2}, {"text": "four"})
    assert second.headers["Authorization"] == "Bearer key-1234567"
    assert first.headers["Idempotency-Key"] == second.headers["Idempotency-Key"]


def test_a_refusal_by_a_nodes_server_is_final_and_shows_only_its_host(api, http_mock):
    url = http_mock.on("/token-in-path", Reply(400, body="no such language"))
    run = api.run(saved(api, using(register(api), ", retries: 2", api_url=url)))

    assert len(http_mock.requests) == 1
    assert "answered 400: no such language" in run["error"]["message"]
    assert "token-in-path" not in run["error"]["message"]


def test_validation_says_why_a_registered_node_cannot_run(api):
    node, name = register(api), unique()

    def messages():
        return " ".join(problem["message"] for problem in api.ok("GET", f"/flows/{name}/details")["problems"])

    api.save(name, using(node))
    assert "has nothing to run" in messages()
    api.ok("PUT", f"/nodes/registry/{node}", {"import_path": "absent:score"})
    assert "there is no module 'absent'" in messages()
    api.ok("PUT", f"/nodes/registry/{node}", {"import_path": "steps:double", "enabled": False})
    assert "is disabled" in messages()
    api.ok("DELETE", f"/nodes/registry/{node}")
    assert f"there is no node type '{node}'" in messages()
    assert api.post(f"/flows/{name}/runs").status_code == 422
