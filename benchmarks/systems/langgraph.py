"""LangGraph's two APIs. The faster counts, with the SQLite checkpointer and without.

Durability is the default, "async": a step starts while the checkpoint before it is still being written.
"""

import asyncio
import operator
import sqlite3
from typing import Annotated, TypedDict
from uuid import uuid4

from benchmarks import workloads


class _LangGraph:
    compiles = False

    def __init__(self, store, synchronous):
        self._store, self._pragma = store, f"PRAGMA synchronous={synchronous}"
        self._runner = asyncio.Runner()

    def _saver(self):
        if self._store == ":memory:":
            return None
        from langgraph.checkpoint.sqlite import SqliteSaver

        connection = sqlite3.connect(self._store, check_same_thread=False)
        connection.execute(self._pragma)
        return SqliteSaver(connection)

    async def _async_saver(self):
        import aiosqlite
        from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

        connection = await aiosqlite.connect(self._store, check_same_thread=False)
        await connection.execute(self._pragma)
        return AsyncSqliteSaver(connection)


def _config():
    return {"configurable": {"thread_id": uuid4().hex}, "recursion_limit": 1_000_000}


class Functional(_LangGraph):
    def __init__(self, store, synchronous):
        from langgraph.func import entrypoint, task

        super().__init__(store, synchronous)
        self._entrypoint = entrypoint
        self._tasks = [task(getattr(workloads, name)) for name in ("increment", "add", "total", "wait")]

    def _flow(self, body):
        flow = self._entrypoint(self._saver())(body)
        return lambda seed: flow.invoke(seed, _config())

    def chain(self, size):
        increment, *_ = self._tasks
        return self._flow(lambda seed: workloads.chain(size, seed, lambda value: increment(value).result()))

    def fan(self, size):
        increment, add, total, _ = self._tasks

        def body(seed):
            source = increment(seed).result()
            futures = [add(source, number) for number in range(size)]
            return total([future.result() for future in futures]).result()

        return self._flow(body)

    def waits(self, size):
        *_, wait = self._tasks

        @self._entrypoint(self._runner.run(self._async_saver()))
        async def flow(seed):
            return sum(await asyncio.gather(*(wait(number, seed) for number in range(size))))

        return lambda seed: self._runner.run(flow.ainvoke(seed, _config()))


class Counter(TypedDict):
    value: int
    left: int


class Sum(TypedDict):
    seed: int
    value: Annotated[int, operator.add]


class Rows(TypedDict):
    depth: int
    row: Annotated[dict, operator.or_]
    value: int


class StateGraph(_LangGraph):
    """Loops and `Send`, since a checkpoint grows with the number of nodes that a graph declares."""

    def __init__(self, store, synchronous):
        from langgraph import graph
        from langgraph.types import Command, Send

        super().__init__(store, synchronous)
        self._graph, self._command, self._send = graph.StateGraph, Command, Send

    def _flow(self, graph, start):
        flow = graph.compile(self._saver())
        return lambda seed: flow.invoke(start(seed), _config())["value"]

    def chain(self, size, increment=workloads.increment):
        def step(state):
            update = {"value": increment(state["value"]), "left": state["left"] - 1}
            return self._command(update=update, goto="step" if update["left"] else ())

        graph = self._graph(Counter).add_node(step).set_entry_point("step")
        return self._flow(graph, lambda seed: {"value": seed, "left": size})

    def _spread(self, size, first, each):
        def source(state):
            value = first(state["seed"])
            return self._command(goto=[self._send("each", (value, number)) for number in range(size)])

        return self._graph(Sum).add_node(source).add_node("each", each).set_entry_point("source")

    def fan(self, size):
        graph = self._spread(size, workloads.increment, lambda pair: {"value": workloads.add(*pair)})
        return self._flow(graph, lambda seed: {"seed": seed})

    def layers(self, rows):
        def spread(state):
            depth, row = state["depth"], state["row"]
            if depth > len(rows):
                return {"value": workloads.total(list(row.values()))}
            if depth:
                pairs = [(row[left], row[right]) for left, right in rows[depth - 1]]
            else:
                pairs = [(state["value"], column) for column in range(workloads.WIDTH)]
            sends = [self._send("each", (column, *pair)) for column, pair in enumerate(pairs)]
            return self._command(update={"depth": depth + 1}, goto=sends)

        def each(given):
            return {"row": {given[0]: workloads.add(*given[1:])}}

        graph = self._graph(Rows).add_node(spread).add_node(each).add_edge("each", "spread")
        return self._flow(graph.set_entry_point("spread"), lambda seed: {"depth": 0, "value": seed})

    def waits(self, size, first=int):
        async def each(pair):
            return {"value": await workloads.wait(*pair)}

        flow = self._spread(size, first, each).compile(self._runner.run(self._async_saver()))
        return lambda seed: self._runner.run(flow.ainvoke({"seed": seed}, _config()))["value"]

    def list_chain(self, size):
        return self.chain(size, lambda value: workloads.total([value, 1]))

    list_fan = fan  # whose steps are sent a pair already

    def list_waits(self, size):
        return self.waits(size, workloads.increment)
