"""The node `llm_agent`."""

import json
import re
import sys
import threading

import pytest

import dagy
from tests.support.examples import EXAMPLES, edit
from tests.support.language_models import KEY, FakeModel, refusal
from tests.support.project import waiting
from tests.support.server import TOKEN, Server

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


@pytest.mark.parametrize("change", [{"temperature": 1}, {"max_tokens": 9}, {"extra_body": {"seed": 1}}])
def test_a_rerun_asks_again_under_a_setting_that_shapes_the_reply(tmp_path, model, change):
    model.says("Old.", "New.")
    run = dagy.run(flow(tmp_path, model))
    flow(tmp_path, model, max_turns=5, request_timeout_seconds=9)
    assert dagy.rerun(run.id).outputs["answer"] == "Old."
    flow(tmp_path, model, **change)
    assert dagy.rerun(run.id).outputs["answer"] == "New."


def test_an_mcp_server_counts_by_its_settings_and_its_code_but_not_by_its_keys(tmp_path):
    from dagy.integrations.agent_node._tools import server_tools
    from dagy.integrations.agent_node.settings import AgentTool
    from dagy.integrations.pydantic_ai.tool_sources import of_server

    def known(**server):
        tool = AgentTool(mcp=server)
        return of_server(server_tools(tool, tool.mcp, 0, tmp_path), ["old-secret", "new-secret"])

    def ways_to_start():
        return {known(command=["python", *words]) for words in (["shop.py"], ["-m", "shop"])}

    (tmp_path / "shop.py").write_text("import rules\n\ndef policy():\n    return rules.DAYS\n")
    (tmp_path / "rules.py").write_text("DAYS = 30")
    before = ways_to_start()
    assert ways_to_start() == before
    (tmp_path / "rules.py").write_text("DAYS = 365")
    assert not ways_to_start() & before

    for server, field, key in [
        ({"command": ["shop"]}, "env", "SHOP_TOKEN"),
        ({"url": "http://127.0.0.1/mcp"}, "headers", "Authorization"),
    ]:
        old, new, other = (
            known(**server, **{field: {"SHOP": shop, key: age, "LOGIN": f"me:{age}-secret"}})
            for shop, age in [("north", "old"), ("north", "new"), ("south", "old")]
        )
        assert old == new != other


def test_a_reply_that_is_cut_off_refused_or_never_right_says_so(tmp_path, model):
    model.says(model.reply("Half", stop="length"))
    run = dagy.run(flow(tmp_path, model))
    assert any("cut off" in str(event.value) for event in dagy.handle(run.id).events() if event.kind == "log")
    for reply, cause in [
        (model.reply("Never.", stop="refusal"), "refused to answer.*Never..$"),
        (model.reply("", stop="length"), "Raise max_tokens"),
        (model.reply(calls=[("triple", {})]), "'triple'.*Raise max_repairs"),
    ]:
        model.says(reply)
        assert re.search(cause, dagy.run(flow(tmp_path, model)).error["message"])


def test_no_person_is_asked_about_a_call_that_cannot_be_made_and_no_message_is_an_approval(tmp_path, model):
    model.says(*(model.reply(calls=[("echo_back", {"n": n})]) for n in ("five", 5)), "Done.")
    run = dagy.run(flow(tmp_path, model, tools=[{"flow": "echo.yaml", "confirm": True}]))
    assert [run.nodes[path].inputs["input"] for path in waiting(run) if "confirm" in path] == [{"n": 5}]
    assert dagy.send(run.id, "confirm", {"approved": True}).state == "waiting"
    assert tool_results(dagy.signal(run.id, "agent/confirm", {"approved": True}))[1] == '{"twice":10}'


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


def test_an_agent_calls_flows_at_a_servers_mcp_and_cannot_answer_their_approvals(tmp_path, model):
    server = Server(tmp_path / "served")
    server.write("pay.yaml", "dagy: 1\nname: pay\nnodes: {ask: {type: approval, config: {message: Pay it}}}")

    def approve(told):
        return model.reply(calls=[("signal", json.loads(told) | {"path": "ask", "approved": True})])

    model.says(model.reply(calls=[("pay", {})]), approve, "It waits.")
    with server:
        mcp = {"url": f"{server.url}/mcp", "headers": {"Authorization": f"Bearer {TOKEN}"}}
        started, refused = tool_results(dagy.run(flow(tmp_path, model, tools=[{"mcp": mcp}])))
        assert [run["state"] for run in server.api.runs()] == [json.loads(started)["state"]] == ["waiting"]
    assert "Unknown tool" in refused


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
