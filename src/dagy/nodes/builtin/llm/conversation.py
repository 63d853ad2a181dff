"""Messages and tools as a flow writes them, the same for every provider."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import AfterValidator, AliasChoices, Field, model_validator

from dagy.nodes.builtin._json_schemas import valid_schema
from dagy.nodes.typed import NodeConfig
from dagy.values.jsonform import to_text

JsonSchema = Annotated[dict[str, Any], AfterValidator(valid_schema)]


class Tool(NodeConfig):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str = ""
    parameters: JsonSchema = Field(
        {"type": "object", "properties": {}}, validation_alias=AliasChoices("parameters", "input_schema")
    )
    strict: bool | None = Field(None, exclude=True)  # OpenAI's flag; arguments are always checked here

    @model_validator(mode="before")
    @classmethod
    def _without_openai_wrapper(cls, tool: Any) -> Any:
        return tool.get("function", tool) if isinstance(tool, dict) else tool


class ToolCall(NodeConfig):
    id: str
    name: str
    arguments: dict[str, Any]


class Message(NodeConfig):
    role: Literal["system", "user", "assistant", "tool"]
    content: Any = ""
    tool_calls: list[ToolCall] = Field(default_factory=list)
    tool_call_id: str | None = None
    # Several servers refuse a tool result unless the thinking that led to the call comes back unchanged.
    thinking: list[dict[str, Any]] = Field(default_factory=list)

    @model_validator(mode="after")
    def _settle_content(self) -> Self:
        if self.role == "tool" and not self.tool_call_id:
            raise ValueError("a tool message needs the tool_call_id of the call that it answers")
        if self.role != "user" or not _is_content_parts(self.content):
            self.content = "" if self.content is None and self.role != "tool" else to_text(self.content)
        return self

    def to_dict(self) -> dict[str, Any]:
        return {"role": self.role, "content": self.content} | self.model_dump(exclude_defaults=True)


def _is_content_parts(content: Any) -> bool:
    """Whether this is a provider's own list of parts, such as text and an image, to pass on as it is."""
    kinds = ("text", "image", "image_url", "document", "file", "input_audio")
    return (
        isinstance(content, list)
        and bool(content)
        and all(isinstance(part, dict) and part.get("type") in kinds for part in content)
    )


@dataclass(frozen=True)
class Question:
    messages: list[Message]
    tools: list[Tool] = field(default_factory=list)
    schema: dict[str, Any] | None = None
    tidy: Callable[[str], str] = str.strip  # applied to a reply before it is parsed as JSON

    @classmethod
    def about(cls, text: str, instructions: str) -> Question:
        return cls([Message(role="system", content=instructions), Message(role="user", content=text)])


FinishReason = Literal["stop", "tool_calls", "length", "refusal"]


class RawCall(TypedDict):
    id: str
    name: str
    arguments: str  # as the model wrote them, which may not be JSON


class Reply(TypedDict):
    """One paid reply before it is judged. It is journalled, so it is plain data."""

    model: str
    text: str
    tool_calls: list[RawCall]
    thinking: list[dict[str, Any]]
    finish_reason: FinishReason
    input_tokens: int
    output_tokens: int
