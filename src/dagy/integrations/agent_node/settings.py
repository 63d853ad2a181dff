"""What a flow file says of an agent and its tools."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from dagy.nodes import ConfigFieldType
from dagy.nodes.builtin._text_setting import Text
from dagy.nodes.builtin.llm.conversation import JsonSchema, Message
from dagy.nodes.builtin.llm.settings import ModelSettings
from dagy.nodes.typed import NodeConfig, setting


class McpServer(NodeConfig):
    url: str | None = Field(None, pattern="^https?://")
    headers: dict[str, str] = Field(default_factory=dict)
    command: list[str] | None = Field(None, min_length=1)
    env: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_address(cls, given: Any) -> Any:
        return (
            {"url": given}
            if isinstance(given, str)
            else {"command": given}
            if isinstance(given, list)
            else given
        )

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("give either the server's `url` or its `command`")
        return self


class AgentTool(NodeConfig):
    call: str | None = None
    flow: str | None = None
    mcp: McpServer | None = None
    name: str | None = Field(None, pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str | None = None
    confirm: bool | list[str] = False  # for a server, all of its tools or those named

    @model_validator(mode="before")
    @classmethod
    def _from_call(cls, given: Any) -> Any:
        return {"call": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.call, self.flow, self.mcp].count(None) != 2:
            raise ValueError(
                "give a tool one of `call` (module:function), `flow` (a file) or `mcp` (a server)"
            )
        if isinstance(self.confirm, list) and self.mcp is None:
            raise ValueError("`confirm` is true or false, and a list of names only for an `mcp` server")
        return self


class TaskSettings(NodeConfig):
    instructions: Text = setting("", kind=ConfigFieldType.TEXTAREA, description="Standing instructions.")
    prompt: Text = setting(
        "", kind=ConfigFieldType.TEXTAREA, description="The task. Data on data_in is added after it."
    )
    tools: list[AgentTool] = setting(
        [],
        description="A list of {call: module:function}, {flow: file} and {mcp: {command or url}}. "
        "With confirm: true, a person approves each call.",
    )
    reply_schema: JsonSchema | None = setting(
        None, alias="schema", label="Reply schema", description="A JSON Schema for the final answer."
    )
    max_turns: int = setting(20, ge=1, description="The most model requests for one user message.")
    receive: str | None = setting(
        None, description="A topic. After a reply in text, the agent waits there for the user's next message."
    )
    messages: list[Message] = setting(
        [], description="The conversation so far, as a list of {role, content}. A prompt comes after it."
    )


class AgentConfig(ModelSettings, TaskSettings):
    pass


def named_code(config: Mapping[str, Any]) -> Iterator[str]:
    """The functions and files that the tools name, from settings that may not be valid."""
    tools = config.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        given = [tool.get("call"), tool.get("flow")] if isinstance(tool, dict) else [tool]
        yield from (name for name in given if isinstance(name, str))
