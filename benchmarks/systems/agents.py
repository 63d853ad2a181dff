"""One agent on each system: an instant model that calls one tool a turn. Prints a trial's figures as JSON.

python -m benchmarks.systems.agents {dagy,dbos,langgraph} {time,size} TURNS STORE
"""

import asyncio
import json
import sqlite3
import statistics
import sys
import time
from contextlib import closing
from pathlib import Path

ROUNDS = 30
REMARK = "That page does not have it, so I will look at the next one."


async def read_page(number: int) -> str:
    """Read a page of the manual."""
    return f"Page {number}. " + "The hinge is fixed with four screws. " * 5


def _agent(tool, *capabilities):
    import pydantic_ai
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models import Model
    from pydantic_ai.usage import RequestUsage, UsageLimits

    pydantic_ai.BANNER_ENABLED = False

    class Instant(Model):
        """No `FunctionModel`, which dagy would spare the trip to the loop where a real model's client is."""

        model_name = system = "instant"

        async def request(self, messages, model_settings, model_request_parameters):
            turn, usage = len(messages) // 2, RequestUsage(input_tokens=10, output_tokens=3)
            if turn == int(messages[0].parts[0].content):
                return ModelResponse([TextPart(str(turn))], usage=usage)
            call = ToolCallPart("read_page", {"number": turn}, f"call-{turn}")
            return ModelResponse([TextPart(REMARK), call], usage=usage)

    agent = Agent(Instant(), name="reader", tools=[tool], capabilities=capabilities)

    async def converse(turns: int) -> int:
        return int((await agent.run(str(turns), usage_limits=UsageLimits(request_limit=None))).output)

    return converse


def _awaited(converse):
    runner = asyncio.Runner()
    return lambda turns: runner.run(converse(turns))


def _dagy(store):
    import dagy
    from dagy.integrations.pydantic_ai import DagyDurability

    flow = dagy.durable(_agent(read_page, DagyDurability()))
    return lambda turns: dagy.run(flow, {"turns": turns}, store=store).outputs["result"]


def _dbos(store):
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    from benchmarks.systems.dbos import InTurn

    # DBOS records a function tool only if it is a step.
    workflow = DBOS.workflow()(_agent(DBOS.step()(read_page), DBOSDurability()))
    InTurn(store, "NORMAL")
    return _awaited(workflow)


def _langgraph(store):
    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, MessagesState, StateGraph

    def model(state):
        turn = len(state["messages"]) // 2
        if turn == int(state["messages"][0].content):
            return {"messages": [AIMessage(str(turn))]}
        call = {"name": "read_page", "args": {"number": turn}, "id": f"call-{turn}"}
        return {"messages": [AIMessage(REMARK, tool_calls=[call])]}

    def tools(state):
        [call] = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(asyncio.run(read_page(**call["args"])), tool_call_id=call["id"])]}

    graph = StateGraph(MessagesState).add_node(model).add_node(tools).add_edge("tools", "model")
    graph.add_conditional_edges("model", lambda state: "tools" if state["messages"][-1].tool_calls else END)
    flow = graph.set_entry_point("model").compile(
        SqliteSaver(sqlite3.connect(store, check_same_thread=False))
    )
    config = {"configurable": {"thread_id": "one"}, "recursion_limit": 1_000_000}
    return lambda turns: int(
        flow.invoke({"messages": [("user", str(turns))]}, config)["messages"][-1].content
    )


def _seconds(converse, turns):
    began = time.perf_counter()
    if converse(turns) != turns:
        raise AssertionError("The agent took the wrong number of turns.")
    return time.perf_counter() - began


def added_time(durable, turns):
    """The two alternate, so that a busy moment falls on both."""
    plain = _awaited(_agent(read_page))
    pairs = [(_seconds(plain, turns), _seconds(durable, turns)) for _ in range(ROUNDS + 1)][1:]
    return {
        "plain": statistics.median(alone for alone, _ in pairs) / turns,
        "added": statistics.median(recorded - alone for alone, recorded in pairs) / turns,
    }


def stored_size(durable, turns, store):
    _seconds(durable, turns)
    with closing(sqlite3.connect(store)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return {"bytes": sum(file.stat().st_size for file in Path(store).parent.rglob("*") if file.is_file())}


if __name__ == "__main__":
    system, what, turns, store = sys.argv[1:]
    durable = {"dagy": _dagy, "dbos": _dbos, "langgraph": _langgraph}[system](store)
    figures = added_time(durable, int(turns)) if what == "time" else stored_size(durable, int(turns), store)
    print(json.dumps(figures), flush=True)
