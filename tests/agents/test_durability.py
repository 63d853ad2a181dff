"""What an agent pays for after a wait, a failure or an edit."""

import asyncio
import threading

import pytest

import dagy
from tests.durable.kit import names, program, result
from tests.support.language_models import KEY, FakeModel, refusal, streamed
from tests.support.project import eventually, waiting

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


def test_a_rerun_pays_only_for_what_changed(project, monkeypatch):
    # A body that waited for a call to be reused, though it must run, would now hang.
    monkeypatch.setattr("dagy.engine.runtime.durable.passes._MOST_SECONDS_TO_REUSE", 3600)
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


def test_a_rerun_asks_again_only_if_the_approved_tool_would_run_again(project):
    tool = "\ndef pay(ctx: RunContext, x: int) -> int:\n    note('pay')\n    return x * ctx.deps\n"
    agent_with(project, "Tool(pay, requires_approval=True)", tool)
    first = dagy.signal(dagy.run(project.file, {"deps": 3}).id, "confirm", {"approved": True})
    assert (result(dagy.rerun(first.id)), paid(project).count("pay")) == ("6", 1)

    assert dagy.rerun(first.id, params={"deps": 5}).state == "waiting"
    edit(project, "x * ctx.deps", "x + ctx.deps")
    edited = dagy.rerun(first.id)
    assert (edited.state, paid(project)) == ("waiting", [])
    assert result(dagy.signal(edited.id, "confirm", {"approved": True})) == "5"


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


@pytest.mark.parametrize(
    ("read", "is_called_again"),
    [("ctx.prompt", True), ("asked(ctx)", True), ("(lambda: ctx.prompt)()", True), ("ctx.run_step", False)],
)
def test_a_tool_is_rerun_for_another_prompt_only_if_it_may_have_read_it(project, read, is_called_again):
    tool = f"""
def asked(context):
    return context.prompt

def peek(ctx: RunContext, x: int):
    note("peek")
    return {read}
"""
    first = dagy.run(agent_with(project, "peek", tool).file)
    paid(project)
    edit(project, '"Go"', '"Stop"')
    said = result(dagy.rerun(first.id))
    assert (said, "peek" in paid(project)) == ("Stop" if is_called_again else "1", is_called_again)


@pytest.mark.parametrize("server", ["fastmcp import FastMCP", "mcp.server.mcpserver import MCPServer"])
def test_a_tool_of_an_mcp_server_in_this_process_is_rerun_when_it_is_edited(project, server):
    more = f"""
from pydantic_ai.mcp import MCPToolset
from {server} as Server
server = Server("sums")
server.tool()(double)
"""
    agent_with(project, "", more)
    edit(project, "tools=[]", "toolsets=[MCPToolset(server, id='sums')]")
    first = dagy.run(project.file)
    assert (result(first), paid(project)) == ("4", ["model 0", "double", "model 1"])
    assert (result(dagy.rerun(first.id)), paid(project)) == ("4", [])
    edit(project, "x * 2", "x * 3")
    assert result(dagy.rerun(first.id)) == "6"


LOOPS = """
loops = []

@dagy.task
async def task():
    loops.append(asyncio.get_running_loop())

async def shared(x: int):
    await asyncio.sleep(0)
    return asyncio.get_running_loop() is loops[-1]

async def given(ctx: RunContext, x: int):
    await asyncio.sleep(0)
    return asyncio.get_running_loop() is ctx.deps
"""


def test_an_async_tool_runs_on_the_loop_of_the_clients_that_it_can_reach(project):
    agent_with(project, "shared, given", LOOPS)
    edit(project, "    return (await agent.run", "    await task()\n    return (await agent.run")
    edit(project, "deps=deps", "deps=asyncio.get_running_loop()")
    assert result(dagy.run(project.file)) == result(asyncio.run(dagy.arun(project.file))) == "True True"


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


@pytest.mark.parametrize("fault", ["closed", "error"])
def test_a_reply_that_breaks_off_is_asked_for_again(model, fault):
    half = model.reply("One two three")
    if fault == "closed":
        half = streamed(half)
        half.body = half.body[: half.body.rindex("\n\n", 0, half.body.index("three")) + 2]
    else:
        half.json["choices"][0]["finish_reason"] = fault
    model.says(half, "Whole.")
    agent = served(model, retries=1, retry_delay_seconds=0)

    @dagy.durable
    async def main():
        return (await agent.run("Count")).output

    assert result(dagy.run(main)) == "Whole."


def test_a_request_that_its_callers_loop_closes_on_is_left_to_be_resumed(model):
    asked, let_go = threading.Event(), threading.Event()
    model.says(lambda _: asked.set() or (let_go.wait(60) and "Late."), "Yes.")
    agent = served(model)

    @dagy.durable
    async def main():
        return (await agent.run("Well?")).output

    async def leave():
        async with dagy.Worker(main):
            await dagy.astart(main, run_id="left")
            await asyncio.to_thread(asked.wait, 60)
            for task in asyncio.all_tasks():  # as `asyncio.run` does on its way out
                task.cancel()
            await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(leave())
    let_go.set()
    eventually(lambda: dagy.get_run("left").state != "running")
    assert dagy.get_run("left").error is None
    assert result(dagy.resume("left")) == "Yes."


def test_a_fallback_is_priced_as_the_model_that_answered(model):
    from pydantic_ai import Agent
    from pydantic_ai.models.fallback import FallbackModel

    from dagy.integrations.pydantic_ai import DagyDurability

    small = served(model).model
    large = type(small)("large", provider=small.provider)
    agent = Agent(FallbackModel(small, large), name="a", capabilities=[DagyDurability()])
    model.says(refusal(503), "Yes.")

    async def main():
        return (await agent.run("Well?")).output

    def run_with(**prices):
        return dagy.run(dagy.durable(main, budget={"usd": 9, "prices": prices}))

    assert "'large' has no known price" in run_with(small={"input": 1}).error["message"]
    assert run_with(small={"input": 1}, large={"input": 10_000}).cost_usd == 0.1


def test_a_budget_in_dollars_stops_an_agent_between_requests(model):
    agent = served(model)
    model.says("Yes.")

    async def main():
        return [(await agent.run(f"{n}?")).output for n in range(3)]

    run = dagy.run(dagy.durable(main, budget={"usd": 0.2, "prices": {"small": {"input": 10_000}}}))
    assert (run.state, run.cost_usd, len(model.requests)) == ("waiting", 0.2, 2)
    assert "no known price" in dagy.run(dagy.durable(main, budget={"usd": 1})).error["message"]


def test_requests_obey_a_shared_limit(model):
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
