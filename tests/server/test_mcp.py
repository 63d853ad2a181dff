"""Flows as MCP tools, through the mcp package's own client."""

import asyncio
import sys
import textwrap
from contextlib import asynccontextmanager

import pytest

from tests.support.server import TOKEN, Server
from tests.support.services import require_module

mcp = require_module("mcp")

FLOWS = '''
    from typing import Literal

    from pydantic import BaseModel

    import dagy

    print("noise from an import")


    class Address(BaseModel):
        city: str


    @dagy.task
    def price(address: Address, boxes: int, speed: str) -> dict:
        print("noise from a task")
        return {"city": address.city, "each": 10 // boxes, "speed": speed}


    @dagy.flow
    def quote(address: Address, boxes: int, speed: Literal["slow", "fast"] = "slow"):
        """What a delivery costs."""
        return price(address, boxes, speed)
'''
REFUND = """
    dagy: 1
    name: refund
    params:
      amount: {type: number, description: In euros}
    nodes:
      ask: {type: approval, config: {message: "Refund it?"}}
    outputs:
      amount: ${{ params.amount }}
"""
OSLO = {"address": {"city": "Oslo"}, "boxes": 2}
LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
ACCEPT = {"Accept": "application/json, text/event-stream"}


def with_flows(server):
    server.write("flows.py", FLOWS)
    server.write("refund.yaml", REFUND)
    server.write("broken.yaml", "dagy: 1\nnodes: {a: {type: nothing}}")
    server.write("_orgs/acme/own.yaml", textwrap.dedent(REFUND).replace("refund", "get_run"))
    return server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with with_flows(Server(tmp_path_factory.mktemp("mcp"))) as server:
        yield server


@asynccontextmanager
async def over_http(server, token=TOKEN):
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        mcp.Client(streamable_http_client(f"{server.url}/mcp", http_client=http)) as client,
    ):
        yield client


async def settled(client, tool, arguments):
    """On a busy machine, a call can come back before its run has got anywhere."""
    result = await client.call_tool(tool, arguments)
    while (result.structured_content or {}).get("state") in ("queued", "running"):
        result = await client.call_tool("get_run", {"run_id": result.structured_content["run_id"]})
    return result


async def list_call_wait_and_look_up(client, server):
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert list(tools) == ["quote", "refund", "get_run"]
    schema = tools["quote"].input_schema
    assert (tools["quote"].description, schema["required"]) == (
        "What a delivery costs.",
        ["address", "boxes"],
    )
    assert schema["properties"]["address"]["properties"]["city"]["type"] == "string"
    assert schema["properties"]["speed"] == {"enum": ["slow", "fast"], "type": "string", "default": "slow"}
    assert tools["refund"].input_schema["properties"] == {
        "amount": {"type": "number", "description": "In euros"}
    }

    done = (await settled(client, "quote", OSLO)).structured_content
    assert done["outputs"] == {"result": {"city": "Oslo", "each": 5, "speed": "slow"}}
    for tool, arguments, cause in [
        ("quote", OSLO | {"boxes": 0}, "ZeroDivisionError"),
        ("quote", OSLO | {"boxes": "many"}, "Parameter 'boxes' takes"),
        ("quota", {}, "Did you mean 'quote'"),
        ("get_run", {"run_id": "none"}, "There is no run"),
    ]:
        refused = await settled(client, tool, arguments)
        assert refused.is_error and cause in refused.content[0].text

    waiting = (await settled(client, "refund", {"amount": 5})).structured_content
    assert waiting["waiting"] == [{"path": "ask", "kind": "approval", "message": "Refund it?"}]
    answer = server.dagy("signal", waiting["run_id"], "ask", "--value", '{"approved": true}')
    assert answer.returncode == 0, answer.stderr
    later = (await settled(client, "get_run", {"run_id": waiting["run_id"]})).structured_content
    assert (later["state"], later["outputs"]) == ("completed", {"amount": 5})


def test_a_client_lists_and_calls_flows_over_http(server):
    async def use():
        async with over_http(server) as client:
            await list_call_wait_and_look_up(client, server)

    asyncio.run(use())


def test_a_client_lists_and_calls_flows_on_standard_input(tmp_path):
    place = with_flows(Server(tmp_path))  # never started: it only gives the folder and the environment
    command = mcp.StdioServerParameters(
        command=sys.executable, args=["-P", "-m", "dagy", "mcp", str(tmp_path)], env=place.env
    )
    stray = []

    async def note(message):
        stray.append(message)

    async def use():
        async with mcp.Client(command, message_handler=note) as client:
            await list_call_wait_and_look_up(client, place)

    asyncio.run(use())
    assert not stray


def test_a_token_keeps_to_its_role_and_its_organisation(server):
    run_id = server.api.run("quote", OSLO)["run_id"]

    async def use():
        async with over_http(server, server.token("viewer")) as viewer:
            assert "needs the role runner" in (await viewer.call_tool("quote", OSLO)).content[0].text
            assert not (await viewer.call_tool("get_run", {"run_id": run_id})).is_error
        async with over_http(server, server.token("admin", "acme")) as stranger:
            assert [tool.name for tool in (await stranger.list_tools()).tools] == ["get_run_", "get_run"]
            assert (await stranger.call_tool("quote", OSLO)).is_error
            assert (await stranger.call_tool("get_run", {"run_id": run_id})).is_error

    before = len(server.api.runs())
    asyncio.run(use())
    assert len(server.api.runs()) == before


def test_the_gate_stands_before_the_endpoint(server):
    def status(token=TOKEN, **headers):
        return server.client(token).post("/mcp", json=LIST, headers=ACCEPT | headers).status_code

    assert status() == 200
    assert (status(None), status("wrong")) == (401, 401)
    assert (status(Host="elsewhere.test"), status(Origin="http://elsewhere.test")) == (403, 403)
    assert status(server.token("runner", "acme"), **{"X-Org-Id": "default"}) == 403
