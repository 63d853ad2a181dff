"""Turn a flow file's tools into pydantic-ai's."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import Any

from pydantic_ai import AbstractToolset, ModelRetry, RunContext, Tool, ToolDefinition

from dagy.integrations.agent_node.settings import AgentTool, McpServer
from dagy.integrations.pydantic_ai.operations import call_in_body
from dagy.nodes import ConfigError
from dagy.sdk.base_flow import BaseFlow
from dagy.sdk.flows import Flow
from dagy.sdk.loading import flow_at
from dagy.spec.importing.frozen import as_deployed
from dagy.spec.importing.targets import import_target
from dagy.spec.model import FlowSpec
from dagy.spec.param_schemas import params_schema
from dagy.spec.params import bind_params
from dagy.spec.problems import InvalidFlow, suggest


def function_tool(given: AgentTool, folder: Path) -> Tool[None]:
    target: Any = (
        import_target(given.call, folder) if given.call else flow_at(_flow_file(folder, str(given.flow)))
    )
    if not isinstance(target, BaseFlow):
        return Tool(
            target, name=given.name, description=given.description, requires_approval=bool(given.confirm)
        )
    spec = target.spec
    flow = target if isinstance(target, Flow) else Flow.from_spec(spec)

    async def call(**arguments: Any) -> Any:
        return await call_in_body(flow, _checked(spec, folder, arguments))

    async def check(_: RunContext[None], /, **arguments: Any) -> None:
        """So that no person is asked to approve a call that cannot be made."""
        _checked(spec, folder, arguments)

    name = given.name or re.sub(r"[^A-Za-z0-9_-]", "_", spec.name)[:64]
    tool: Tool[None] = Tool.from_schema(
        call, name, given.description or spec.description, params_schema(spec), args_validator=check
    )
    tool.requires_approval, tool.durable = bool(given.confirm), False  # the flow is a node of its own
    return tool


def _flow_file(folder: Path, name: str) -> Path:
    return as_deployed((folder / name).resolve())


def _checked(spec: FlowSpec, folder: Path, arguments: dict[str, Any]) -> dict[str, Any]:
    """A model's arguments as the flow's parameters. It may name no file outside the flow's folder."""
    for name, value in arguments.items():
        if name in spec.params and spec.params[name].type == "path" and isinstance(value, str):
            arguments[name] = path = (folder / value.replace("\0", "")).resolve()
            if not path.is_relative_to(folder.resolve()):
                raise ModelRetry(f"'{name}' must be a path inside the flow's folder.")
    try:
        return {name: value for name, value in bind_params(spec, arguments).items() if name in arguments}
    except InvalidFlow as invalid:
        raise ModelRetry("; ".join(problem.cause for problem in invalid.problems)) from None


def server_tools(given: AgentTool, server: McpServer, number: int, folder: Path) -> AbstractToolset[None]:
    from fastmcp.client.transports import StdioTransport, StreamableHttpTransport
    from pydantic_ai.mcp import MCPToolset

    transport: Any
    if server.command:
        program, *arguments = server.command
        transport = StdioTransport(program, arguments, server.env, str(folder), keep_alive=False)
    else:
        transport = StreamableHttpTransport(str(server.url), server.headers)
    toolset: AbstractToolset[None] = MCPToolset(
        transport, id=given.name or f"mcp{number or ''}", init_timeout=120
    )
    if isinstance(named := given.confirm, list):
        toolset = toolset.prepared(partial(_having, named)).approval_required(
            lambda _, tool, __: tool.name in named
        )
    elif named:
        toolset = toolset.approval_required()
    return toolset.prefixed(given.name) if given.name else toolset


async def _having(names: list[str], _: RunContext[None], tools: list[ToolDefinition]) -> list[ToolDefinition]:
    """A misspelt name would let the tool that was meant run with no approval."""
    offered = [tool.name for tool in tools]
    for name in set(names) - set(offered):
        fix = suggest(name, offered, "Correct it.")
        raise ConfigError(f"`confirm` names '{name}', and the MCP server has no such tool. {fix}")
    return tools
