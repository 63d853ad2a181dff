"""pydantic-ai's own suite for durable engines. No cell is declared, so each must pass as `supported`."""

import asyncio

import pytest
from pydantic_ai.durable_exec import conformance

import dagy
from dagy.integrations.pydantic_ai import DagyDurability
from dagy.store.journal import NodeCompleted
from dagy.store.store import open_store


class Engine:
    name = "dagy"

    def durability(self):
        return DagyDurability()

    async def run(self, agent, prompt):
        @dagy.durable
        async def converse():
            return (await agent.run(prompt)).output

        self.flow = converse
        return report(await asyncio.to_thread(dagy.run, converse))

    async def recover(self, run, *, after=None):
        leave_as_if_killed(run.id, len(run.units) if after is None else after)
        return report(await asyncio.to_thread(dagy.resume, run.id))


def leave_as_if_killed(run_id, calls):
    store = open_store()
    row = store.runs.get(run_id)
    entries = list(store.runs.read(row))
    ends = [n for n, entry in enumerate(entries) if isinstance(entry, NodeCompleted) and entry.path]
    store.database.execute("DELETE FROM journal")
    store.database.execute("UPDATE runs SET state = 'queued', ended_at = NULL")
    claim = store.runs.claim(run_id)
    store.runs.append(claim, entries[: ends[calls - 1] + 1])
    store.runs.put_back(claim)


def report(run):
    def paths(state):
        return [path for path, node in run.nodes.items() if node.state == state]

    output = run.outputs["result"] if run.state == "completed" else RuntimeError(run.state, run.error)
    return conformance.EngineRun(run.id, output, paths("completed"), failed=paths("failed"))


class TestDagy(conformance.DurableEngineSuite):
    @pytest.fixture
    def engine(self, monkeypatch):
        monkeypatch.setenv("PYDANTIC_AI_REQUIRE_CONFORMANCE_EXTRAS", "1")
        return Engine()
