"""What an agent pays for after a wait, a failure or an edit."""

import threading

import pytest

import dagy
from tests.durable.kit import names, program, result
from tests.support.language_models import KEY, FakeModel, refusal
from tests.support.project import waiting

AGENT = """
from dataclasses import dataclass
from pydantic_ai import Agent, ModelResponse, ModelRetry, RunContext, TextPart, Tool, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from dagy.integrations.pydantic_ai import DagyDurability


def script(messages, info):
    '''Calls each tool in turn, under a random id, and then says what they gave.'''
    results = [str(part.content) for m in messages for part in m.parts if part.part_kind == "tool-return"]
    note(f"model {len(results)}")
    if len(results) < len(info.function_tools):
        return ModelResponse([ToolCallPart(info.function_tools[len(results)].name, {"x": 2})])
    return ModelResponse([TextPart(" ".join(results))])


def double(x: int) -> int:
    note("double")
    return x * 2


def square(x: int) -> int:
    note("square")
    return x * x + 1
"""
MAIN = """
@dagy.durable
async def main(deps=None):
    return (await agent.run("Go", deps=deps)).output
"""


def agent_with(project, tools, more="", instructions="Be brief."):
    agent = f"""
agent = Agent(FunctionModel(script), name="a", instructions={instructions!r}, tools=[{tools}],
              capabilities=[DagyDurability()])
"""
    return program(project, AGENT + more + agent + MAIN)


def paid(project):
    """The calls since the last look."""
    file = project.folder / "calls"
    calls = file.read_text().splitlines() if file.exists() else []
    file.unlink(missing_ok=True)
    return calls


def edit(project, old, new):
    file = project.folder / "program.py"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_rerun_pays_only_for_what_changed(project):
    first = dagy.run(agent_with(project, "double, square").file)
    assert (result(first), names(first)) == ("4 5", ["model", "double", "model", "square", "model"])
    assert first.usage["output_tokens"] > 0
    paid(project)

    assert (result(dagy.rerun(first.id)), paid(project)) == ("4 5", [])
    edit(project, "x * 2", "x + x")
    assert (result(dagy.rerun(first.id)), paid(project)) == ("4 5", ["double"])
    edit(project, "x + x", "x + 1")
    fixed = dagy.rerun(first.id)
    assert (result(fixed), paid(project)) == ("3 5", ["double", "model 1", "model 2"])
    edit(project, "Be brief.", "Be kind.")
    assert (result(dagy.rerun(fixed.id)), paid(project)) == ("3 5", ["model 0", "model 1", "model 2"])


@pytest.mark.parametrize(("answer", "said"), [(True, "4 5"), (False, "4 A person refused this call: No.")])
def test_an_approval_waits_and_what_is_edited_meanwhile_is_not_paid_for_again(project, answer, said):
    clock = "\nimport datetime\ndef today():\n    return str(datetime.datetime.now())\n"
    agent_with(project, "double, Tool(square, requires_approval=True)", clock)
    edit(project, "instructions='Be brief.'", "instructions=['Be brief.', today]")
    run = dagy.run(project.file)
    assert (run.state, paid(project)) == ("waiting", ["model 0", "double", "model 1"])
    assert run.nodes[waiting(run)[0]].inputs == {"message": "Allow square?", "input": {"x": 2}}
    edit(project, "Be brief.", "Be kind.")

    run = dagy.signal(run.id, "confirm", {"approved": answer, "comment": "No."})

    assert (result(run), paid(project)) == (said, ["square"] * answer + ["model 2"])


def test_a_resume_goes_on_from_the_tool_that_failed(project):
    agent_with(project, "double, square")
    edit(project, "x * x + 1", "x / 0")
    failed = dagy.run(project.file)
    assert (failed.error["type"], failed.error["node"][:7]) == ("ZeroDivisionError", "square[")
    edit(project, "x / 0", "x")
    paid(project)
    assert (result(dagy.resume(failed.id)), paid(project)) == ("4 2", ["square", "model 2"])


def test_a_tool_may_be_a_task_or_a_flow(project):
    tools = """
@dagy.task(retries=1, retry_delay_seconds=0)
def flaky(x: int) -> int:
    return x // (dagy.context().attempt - 1)

@dagy.flow
def graph(x: int):
    return echo(x)

@dagy.durable
async def careful(x: int) -> bool:
    return bool(await dagy.aconfirm(f"{x}?"))
"""
    run = dagy.run(agent_with(project, "flaky, graph, careful", tools).file)
    assert run.state == "waiting", run.error
    run = dagy.signal(run.id, waiting(run)[0], {"approved": True})
    assert result(run) == "2 2 True"
    assert [node.attempts for path, node in run.nodes.items() if path.startswith("flaky")] == [2]


@pytest.mark.parametrize("deps", ["deps", "Shop(deps, __import__('sqlite3').connect(':memory:'))"])
def test_a_tool_that_reads_its_deps_is_rerun_when_they_change(project, deps):
    tool = """
@dataclass
class Shop:
    rate: int
    connection: object

def scaled(ctx: RunContext, x: int) -> int:
    note("scaled")
    return x * getattr(ctx.deps, "rate", ctx.deps)
"""
    agent_with(project, "scaled", tool)
    edit(project, "deps=deps", f"deps={deps}")
    first = dagy.run(project.file, {"deps": 3})
    paid(project)
    assert (result(dagy.rerun(first.id)), paid(project)) == ("6", [])
    assert result(dagy.rerun(first.id, params={"deps": 5})) == "10"


def served(model, toolsets=(), **options):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from dagy.integrations.pydantic_ai import DagyDurability

    provider = OpenAIProvider(base_url=model.config["base_url"], api_key=KEY)
    provider.client.max_retries = 0
    return Agent(
        OpenAIChatModel("small", provider=provider),
        name="a",
        toolsets=toolsets,
        capabilities=[DagyDurability(**options)],
    )


@pytest.fixture
def model(http_mock):
    return FakeModel(http_mock, "openai")


def test_text_is_streamed_once_and_only_a_passing_failure_is_retried(model):
    from pydantic_ai.exceptions import ModelHTTPError

    agent = served(model, retries=3, retry_delay_seconds=0)
    model.says(refusal(503), "Good day.", refusal(401))

    @dagy.durable
    async def main():
        said = (await agent.run("Hi")).output
        try:
            await agent.run("Again")
        except ModelHTTPError as error:
            await dagy.aconfirm("Go on?")
            return said, error.status_code

    run = dagy.run(main)
    assert run.state == "waiting", run.error
    run = dagy.signal(run.id, "confirm", {"approved": True})

    assert (result(run), len(model.requests)) == (("Good day.", 401), 3)
    emitted = [(e.attempt, e.value) for e in dagy.handle(run.id).events() if e.kind == "emit"]
    assert emitted == [(2, {"text": "Good "}), (2, {"text": "day."})]


def test_a_budget_in_dollars_stops_an_agent_between_requests(model):
    agent = served(model)
    model.says("Yes.")

    async def main():
        return [(await agent.run(f"{n}?")).output for n in range(3)]

    run = dagy.run(dagy.durable(main, budget={"usd": 0.2, "prices": {"small": {"input": 10_000}}}))
    assert (run.state, run.cost_usd, len(model.requests)) == ("waiting", 0.2, 2)
    assert "no known price" in dagy.run(dagy.durable(main, budget={"usd": 1})).error["message"]


def test_requests_obey_a_shared_limit(model):
    import asyncio

    agent, lock, overlaps = served(model, limit=dagy.Limit("model", concurrency=1)), threading.Lock(), []

    def answer(text):
        overlaps.append(lock.locked())
        with lock:
            threading.Event().wait(0.05)
        return text

    model.says(answer)

    @dagy.durable
    async def main():
        return [reply.output for reply in await asyncio.gather(*map(agent.run, "abcd"))]

    assert (result(dagy.run(main)), any(overlaps)) == (list("abcd"), False)


def test_inside_a_task_an_agent_is_counted_and_outside_a_run_it_is_plain(model):
    agent = served(model)
    model.says("Yes.")

    @dagy.task
    async def ask():
        return (await agent.run("Well?")).output

    run = dagy.run(dagy.flow(lambda: ask(), name="asking"))
    assert (result(run), run.usage) == ("Yes.", {"input_tokens": 10, "output_tokens": 3})
    assert served(model).run_sync("Well?").output == "Yes."


def test_one_agent_serves_runs_at_once_and_in_turn_over_kept_connections(model, monkeypatch):
    from pydantic_ai.mcp import MCPToolset

    from tests.support import http_mock
    from tests.support.examples import EXAMPLES

    monkeypatch.setattr(http_mock._Handler, "protocol_version", "HTTP/1.1")
    policies = MCPToolset(EXAMPLES / "support" / "policies.py", id="policies", init_timeout=120)
    agent = served(model, [policies])
    model.says(
        lambda text: text if "days" in text else model.reply(calls=[("return_policy", {"item": text})])
    )

    @dagy.durable
    async def main(item):
        return (await agent.run(item)).output

    for items in (["cup", "pan", "pot"], ["jar"]):
        handles = [dagy.start(main, {"item": item}) for item in items]
        assert [handle.result(150).split()[1] for handle in handles] == items
