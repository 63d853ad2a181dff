"""What the designer asks of the server: who sees credentials, what a draft lacks, and where a save goes."""

import pytest

from tests.server.kit import saved, unique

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
