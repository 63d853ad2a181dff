"""The node `llm_agent`."""

import json
import sys
import threading

import pytest

import dagy
from tests.support.examples import EXAMPLES, edit
from tests.support.language_models import KEY, FakeModel, refusal
from tests.support.server import Server

TOOLS = '''
def double(x: int) -> int:
    """Twice the number."""
    return x * 2
'''
ECHO = """
dagy: 1
name: echo back
description: Gives its number back.
params: {n: integer, file: {type: path, default: here}}
nodes: {same: {call: "tools:double", inputs: {x: "${{ params.n }}"}}}
outputs: {twice: "${{ same.output }}"}
"""


@pytest.fixture(params=["openai"])
def model(request, http_mock):
    return FakeModel(http_mock, request.param)


def flow(folder, model, node=None, top=None, **config):
    (folder / "tools.py").write_text(TOOLS)
    (folder / "echo.yaml").write_text(ECHO)
    agent = {"type": "llm_agent", "config": model.config | {"prompt": "Go"} | config, **(node or {})}
    outputs = {"answer": "${{ agent.data_out }}", "messages": "${{ agent.messages_out }}"}
    document = {"dagy": 1, "name": "main", "nodes": {"agent": agent}, "outputs": outputs, **(top or {})}
    (folder / "main.json").write_text(json.dumps(document))
    return folder / "main.json"


def tool_results(run):
    assert run.state == "completed", run.error
    return [message["content"] for message in run.outputs["messages"] if message["role"] == "tool"]


@pytest.mark.parametrize("model", ["openai", "anthropic"], indirect=True)
def test_a_function_and_a_flow_are_tools_and_a_fixed_one_is_all_that_reruns(tmp_path, model, dagy_home):
    model.says(model.reply(calls=[("double", {"x": 2}), ("echo_back", {"n": 5})]), "Done.")
    file = flow(tmp_path, model, tools=["tools:double", {"flow": "echo.yaml"}], instructions="Be brief.")

    run = dagy.run(file)

    assert (tool_results(run), run.outputs["answer"]) == (["4", '{"twice":10}'], "Done.")
    assert run.usage == {"input_tokens": 20, "output_tokens": 6}
    assert all(words in json.dumps(model.requests[0]) for words in ("Twice the", "Gives its", "Be brief"))
    edit(tmp_path / "tools.py", "x * 2", "x + x")
    assert (tool_results(dagy.rerun(run.id))[0], len(model.requests)) == ("4", 2)
    edit(tmp_path / "tools.py", "x + x", "x + 1")
    assert (tool_results(dagy.rerun(run.id)), len(model.requests)) == (["3", '{"twice":6}'], 3)
    assert not any(KEY.encode() in file.read_bytes() for file in dagy_home.rglob("*") if file.is_file())


def test_wrong_arguments_and_a_wrong_answer_go_back_to_the_model(tmp_path, model):
    calls = [("echo_back", {"n": "five"}), ("echo_back", {"n": 5, "file": "../elsewhere"})]
    calls += [("final_answer", {"value": ["a"]}), ("final_answer", {"value": [1]})]
    model.says(*(model.reply(calls=[call]) for call in calls))
    schema = {"type": "array", "items": {"type": "integer"}}

    run = dagy.run(flow(tmp_path, model, tools=[{"flow": "echo.yaml"}], schema=schema))

    told = tool_results(run)
    assert run.outputs["answer"] == [1]
    assert "whole number" in told[0] and "inside the flow's folder" in told[1] and "does not fit" in told[2]


def test_turns_are_bounded(tmp_path, model):
    model.says(model.reply(calls=[("double", {"x": 2})]))
    run = dagy.run(flow(tmp_path, model, tools=["tools:double"], max_turns=3))
    assert ("Raise max_turns" in run.error["message"], len(model.requests)) == (True, 3)


def test_retries_and_a_limit_are_for_each_request_so_a_waiting_agent_holds_no_place(tmp_path, model):
    model.says(refusal(503), "Yes?", refusal(503), "And?")
    node = {"retries": 1, "retry_delay_seconds": 0, "limit": "model", "limit_key": "${{ run.flow }}"}
    file = flow(tmp_path, model, node, {"limits": {"model": {"concurrency": 1}}}, receive="user")

    first, second = dagy.run(file), dagy.run(file)

    assert (first.state, second.state) == ("waiting", "waiting")
    assert dagy.send(first.id, "user", None).outputs["answer"] == "Yes?"
    lock, overlaps = threading.Lock(), []

    def answer(text):
        overlaps.append(lock.locked())
        with lock:
            threading.Event().wait(0.2)
        return text

    model.says(answer)
    file = flow(tmp_path, model, node, {"limits": {"model": {"concurrency": 1}}})
    for handle in [dagy.start(file) for _ in range(3)]:
        handle.result()
    assert overlaps == [False] * 3


def test_a_misspelt_approval_is_never_skipped(tmp_path, model):
    server = {"command": [sys.executable, str(EXAMPLES / "support" / "policies.py")]}
    model.says(model.reply(calls=[("return_policy", {"item": "cup"})]))
    run = dagy.run(flow(tmp_path, model, tools=[{"mcp": server, "confirm": ["return_polcy"]}]))
    assert "Did you mean 'return_policy'" in run.error["message"]
    assert (
        dagy.run(flow(tmp_path, model, tools=[{"mcp": server, "confirm": ["return_policy"]}])).state
        == "waiting"
    )


@pytest.mark.parametrize(
    ("tool", "cause"),
    [
        ("tools:doubel", "Did you mean 'double'"),
        ({"flow": "gone.yaml"}, "no flow file gone.yaml"),
        ({"call": "tools:double", "flow": "echo.yaml"}, "give a tool one of"),
        ({"mcp": {}}, "either the server's"),
    ],
)
def test_a_wrong_tool_is_found_before_the_run(tmp_path, model, tool, cause):
    with pytest.raises(dagy.InvalidFlow, match=cause):
        dagy.run(flow(tmp_path, model, tools=[tool]))


def test_a_deployment_freezes_the_tools_and_the_api_shows_the_conversation(tmp_path, model):
    model.says(model.reply("Let me see.", calls=[("double", {"x": 2}), ("echo_back", {"n": 5})]), "Done.")
    flow(tmp_path, model, tools=[{"call": "tools:double", "confirm": True}, {"flow": "echo.yaml"}])
    with Server(tmp_path) as server:
        assert server.dagy("deploy", "main.json").returncode == 0
        edit(tmp_path / "tools.py", "x * 2", "0")
        edit(tmp_path / "echo.yaml", "twice", "edited")
        run_id = server.api.run("main", environment="default")["run_id"]
        answer = {"node_path": "agent/confirm", "value": {"approved": True}}
        server.api.ok("POST", f"/runs/{run_id}/signal?wait=true", answer)
        turns = server.api.ok("GET", f"/runs/{run_id}/conversation")["items"]

    assert [(turn["kind"], turn["name"], turn["result"]) for turn in turns] == [
        ("model", "agent", None),
        ("tool", "echo_back", {"twice": 10}),
        ("approval", "confirm", {"approved": True}),
        ("tool", "double", 4),
        ("model", "agent", None),
    ]
    assert [(turn["prompt"], turn["text"]) for turn in turns[::4]] == [("Go", "Let me see."), ("", "Done.")]
    assert turns[3]["arguments"] == {"x": 2}
