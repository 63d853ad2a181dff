"""What the designer asks of the server: who sees credentials, what a draft lacks, and where a save goes."""

import pytest

from tests.server.kit import DOUBLE, saved, unique
from tests.support.server import eventually

KEY = "key-written-in-the-file"
CHAT = f"nodes:\n  chat:\n    type: llm_chat\n    config:\n      prompt: Hello\n      api_key: {KEY}\n"


@pytest.fixture(scope="module")
def runner(server):
    return server.client(server.token("runner"))


def codes(api, nodes, **settings):
    return [
        problem["code"]
        for problem in api.ok("POST", "/flows/validate", {"nodes": nodes} | settings)["problems"]
    ]


@pytest.mark.parametrize(
    "text",
    [
        CHAT + "  broken: [\n",
        CHAT.replace("llm_chat", "llm_chta"),
        CHAT.replace("      api_key", "    api_key"),
        CHAT.replace("api_key: ", "api_key: *"),
        CHAT.replace("      prompt: Hello\n", "").replace("api_key: ", "api_key:"),
        CHAT.replace("api_key", "# api_key"),
        CHAT.replace(KEY, '"' + KEY[:-1] + '\\\n        e"'),
        f"nodes:\n  a: {{type: llm_router, config: {{prompt: Hello, routes: [{{api_key: {KEY}}}]}}}}",
        f"nodes:\n  a: {{type: webhook, config: {{url: 'http://127.0.0.1', headers: {{X-API-Key: {KEY}}}}}}}",
    ],
)
def test_only_editors_see_a_credential_however_its_file_is_written_or_broken(server, api, runner, text):
    name = unique()
    file = server.write(f"{name}.yaml", text)
    details = api.ok("GET", f"/flows/{name}/details")
    assert details["text"] == text

    answers = [runner.get(f"/flows/{name}{path}") for path in ("", "/details", "/export")]
    if not details["valid"]:
        answers.append(runner.post(f"/flows/{name}/runs", json={}))
    assert [answer.url for answer in answers if KEY[:-1] in answer.text] == []
    file.unlink()


def test_a_credential_in_a_header_is_masked_in_a_version_and_in_a_run(api, runner):
    hook = {
        "type": "webhook",
        "when": False,
        "config": {"url": "http://127.0.0.1", "headers": {"Authorization": KEY}},
    }
    api.ok("PUT", f"/flows/{(name := unique())}", {"nodes": {"hook": hook}})
    version, run = api.ok("POST", f"/flows/{name}/deploy")["id"], api.run(name)["run_id"]
    for path in (f"/flows/{name}/versions/{version}", f"/runs/{run}/details"):
        assert runner.ok("GET", path)["document"]["nodes"]["hook"]["config"]["headers"] == {
            "Authorization": "***"
        }


def test_an_export_names_a_secret_and_a_mask_is_no_key(api):
    name = saved(api, "# Mine.\n" + CHAT)
    exported = api.ok("POST", "/flows/export", {"document": api.ok("GET", f"/flows/{name}"), "flow": name})
    assert exported["text"] == api.get(f"/flows/{name}/export").text
    assert "# Mine." in exported["text"] and "api_key: ${{ secrets.CHAT_API_KEY }}" in exported["text"]
    assert "CHAT_API_KEY" in exported["notes"][0]

    def imported(text):
        answer = api.ok("POST", "/flows/import", {"text": text})
        return answer["valid"], [problem["code"] for problem in answer["problems"]]

    assert imported(exported["text"]) == (True, ["missing-secret"])
    assert imported(CHAT) == (True, ["written-credential"])
    assert imported(CHAT.replace(KEY, '"***"')) == (False, ["masked-credential"])


def test_what_would_fail_or_never_happen_is_a_problem(api):
    secret = unique("KEY")
    chat = {"type": "llm_chat", "config": {"api_key": f"${{{{ secrets.{secret} }}}}", "prompt": " "}}
    assert codes(api, {"chat": chat}) == ["empty-prompt", "missing-secret"]
    api.ok("PUT", f"/secrets/{secret}", {"value": "made-up"})
    chat["config"]["prompt"] = "Greet ${{ run.id }} and {{ params.who }}."
    assert codes(api, {"chat": chat}) == ["bare-reference"]
    assert codes(api, {"chat": {"type": "llm_chat", "config": {"prompt": "Hello"}}}) == ["missing-secret"]

    triggers = [{"type": "event", "flow": "nowhere"}, {"type": "event", "webhook": {"secret": "ABSENT"}}]
    assert codes(api, {}, outputs={"a": 1}, triggers=triggers) == ["missing-secret", "unknown-flow"]


@pytest.mark.parametrize("fate", ["broken", "renamed", "deleted"])
def test_a_save_goes_to_the_file_that_the_flow_was_read_from(server, api, fate):
    name, folder = unique(), unique("team")
    text = f"# Ours.\nname: {name}\nnodes: {{}}\n"
    file = server.write(f"{folder}/flow.yaml", text)
    document = api.ok("GET", f"/flows/{name}")
    before = set(server.folder.iterdir())
    if fate == "deleted":
        file.unlink()
    else:
        file.write_text(text + "[" if fate == "broken" else text.replace(name, unique()))

    draft = api.ok("POST", "/flows/text", {"document": document | {"version": "two"}, "text": text})["text"]
    params, yaml = {"file": f"{folder}/flow.yaml"}, {"Content-Type": "application/yaml"}
    assert api.ok("PUT", f"/flows/{name}", content=draft, params=params, headers=yaml)["name"] == name
    assert file.read_text() == text + "version: two\n"
    assert set(server.folder.iterdir()) == before


def test_a_document_saved_over_a_broken_file_keeps_its_place_and_comments(server, api):
    name = unique()
    text = f"name: {name}\nnodes: {{}}  # none yet\n"
    file = server.write(f"{unique('team')}/flow.yaml", text)
    document = api.ok("GET", f"/flows/{name}")
    file.write_text(text + "[")
    api.ok("PUT", f"/flows/{name}", document)
    assert file.read_text() == text


@pytest.mark.parametrize("file", ["../out.yaml", "/out.yaml", "_orgs/other/a.yaml", ".dagy/a.yaml", "a.py"])
def test_a_save_stays_among_the_organisations_flow_files(api, file):
    assert api.put(f"/flows/{unique()}", json={"nodes": {}}, params={"file": file}).status_code == 422


def test_a_flow_is_exported_as_python_that_the_server_runs(server, api):
    name = saved(api, DOUBLE)
    source = api.get(f"/flows/{name}/export", params={"to": "python"}).text
    copy = unique()
    server.write(f"{copy}.py", source.replace(name, copy))
    assert api.run(copy, {"x": 4})["outputs"] == api.run(name, {"x": 4})["outputs"]


def test_a_trial_runs_one_node_and_reuses_what_is_before_it(api):
    def double(of):
        return {"call": "steps:double", "inputs": {"x": f"${{{{ {of} }}}}"}}

    body = {"inner": double("b"), "later": double("inner")}
    each = {"type": "loop", "for_each": [1], "nodes": body, "outputs": {"all": "${{ later }}"}}
    nodes = {"a": double("params.x"), "b": double("a"), "each": each, "aside": double("a + 5")}
    name, follower = unique(), unique()
    document = {"params": {"x": "integer"}, "nodes": nodes, "outputs": {"all": "${{ each.all }}"}}
    api.ok("PUT", f"/flows/{name}", document | {"nodes": nodes | {"unfinished": {"type": "file_read"}}})
    api.ok("PUT", f"/flows/{follower}", {"nodes": {}, "triggers": [{"type": "event", "flow": name}]})
    api.ok("POST", f"/flows/{follower}/deploy")

    def outcomes(run_id):
        return {
            path: node["reused"]
            for path, node in api.until(run_id, "completed")["nodes"].items()
            if path != "each"
        }

    def trial(node, **body):
        return api.ok("POST", f"/flows/{name}/trials", {"node": node, **body})["run_id"]

    assert outcomes(trial("b", including=False, params={"x": 1})) == {"a": False}
    assert outcomes(trial("b")) == {"a": True, "b": False}
    assert outcomes(trial("aside")) == {"a": True, "aside": False}
    assert api.post(f"/flows/{name}/trials", json={"node": "unfinished"}).status_code == 422
    api.ok("PUT", f"/flows/{name}", document)
    last = trial("each/inner")
    assert outcomes(last) == {"a": True, "b": True, "each[0]/inner": False}
    assert api.ok("GET", f"/flows/{name}/details")["last_run"] is None

    whole = api.ok("POST", f"/runs/{last}/rerun")["run_id"]
    assert [path for path, reused in outcomes(whole).items() if not reused] == ["each[0]/later"]
    assert len(eventually(lambda: api.runs(flow=follower))) == 1

    api.ok("PUT", f"/flows/{name}", document | {"params": {"x": {"type": "integer", "default": 9}}})
    assert outcomes(trial("b", including=False)) == {"a": False}
