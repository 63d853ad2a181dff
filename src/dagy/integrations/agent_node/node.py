"""The node that lets a model call tools until it can answer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dagy.integrations.agent_node.settings import AgentConfig, named_code
from dagy.nodes import ConnectorDef, ExecutionContext, ExecutionResult, NodeCategory, NodeMetadata
from dagy.nodes.builtin import official
from dagy.nodes.builtin.llm.chat import chat_ports
from dagy.nodes.traits import Traits
from dagy.nodes.typed import TypedNode


class LlmAgent(TypedNode[AgentConfig]):
    _traits = Traits(is_durable=True, limits_requests=True, named_code=named_code)

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Lets a model call functions, flows and MCP tools until it can answer. Each call is recorded."
        tags = ("agent", "tools", "mcp", "openai", "anthropic", "approval")
        return official("llm_agent", "LLM agent", about, NodeCategory.LLM, "bot", *tags)

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return cls.connectors_for({})

    @classmethod
    def connectors_for(cls, config: Mapping[str, Any]) -> list[ConnectorDef]:
        return [port for port in chat_ports(config) if port.id != "tool_calls_out"]

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return dict.fromkeys(("pydantic_ai", "openai", "anthropic", "fastmcp"), "agents")

    async def execute(self, context: ExecutionContext) -> ExecutionResult:
        from dagy.integrations.agent_node._running import converse  # which takes seconds to import

        return ExecutionResult.from_success(await converse(self.settings, context))
