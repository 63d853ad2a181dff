"""A support agent that talks with a customer until the case is settled."""

import os
from pathlib import Path

from pydantic import BaseModel
from pydantic_ai import Agent, Tool
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from shop import find_order, refund

import dagy
from dagy.integrations.pydantic_ai import DagyDurability


class Outcome(BaseModel):
    summary: str
    refunded_euros: int


server = OpenAIProvider(base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8768/v1"))
agent = Agent(
    OpenAIChatModel(os.environ.get("MODEL", "mock"), provider=server),
    name="support",
    instructions="Help the customer. Check the order and the return policy before any refund.",
    tools=[find_order, Tool(refund, requires_approval=True)],
    toolsets=[MCPToolset(Path(__file__).with_name("policies.py"), id="policies", init_timeout=60)],
    output_type=[str, Outcome],
    capabilities=[DagyDurability()],
)


@dagy.durable(budget={"tokens": 50_000})
async def support(question: str = "My kettle leaks.") -> Outcome:
    result = await agent.run(question)
    while isinstance(result.output, str):  # the agent has asked the customer something
        result = await agent.run(await dagy.areceive("customer"), message_history=result.all_messages())
    return result.output
