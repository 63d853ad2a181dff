"""Translate between a flow's messages and pydantic-ai's."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any, Final

from pydantic_ai import (
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    PartDeltaEvent,
    PartStartEvent,
    SystemPromptPart,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from dagy.nodes import RetryableError
from dagy.nodes.builtin.llm._client.wire import as_is, part_behind
from dagy.nodes.builtin.llm.conversation import FinishReason, Message, RawCall, Reply, ToolCall

# Servers' own words for how a reply ended, beyond those that pydantic-ai knows.
_ENDINGS: Final[dict[str, FinishReason]] = {
    **dict.fromkeys(("", "stop", "eos", "eos_token", "end", "end_turn", "stop_sequence", "complete"), "stop"),
    **dict.fromkeys(("tool_call", "tool_use"), "stop"),
    **dict.fromkeys(("length", "model_length", "max_tokens"), "length"),
    **dict.fromkeys(("content_filter", "safety", "recitation", "sensitive", "refusal"), "refusal"),
}


class _Call(ToolCallPart):
    def args_as_json_str(self) -> str:
        """Spaced, as models write it: the text is part of a server's cached prompt."""
        return json.dumps(self.args)


def history(messages: Sequence[Message], system: str) -> list[ModelMessage]:
    """`system` is pydantic-ai's name for the server, which alone gets its thinking back."""
    turns: list[ModelMessage] = []
    tools = {call.id: call.name for message in messages for call in message.tool_calls}
    for message in messages:
        content = message.content
        part: ModelRequestPart
        if message.role == "assistant":
            turns.append(ModelResponse(list(_said(message, system)), provider_name=system))
            continue
        if message.role == "tool":
            call = message.tool_call_id or ""
            part = ToolReturnPart(tools.get(call, ""), content, call)
        elif message.role == "system":
            part = SystemPromptPart(content)
        else:
            part = UserPromptPart(content if isinstance(content, str) else list(map(as_is, content)))
        # The results of parallel calls must arrive in one turn.
        earlier = turns.pop().parts if turns and isinstance(turns[-1], ModelRequest) else ()
        turns.append(ModelRequest([*earlier, part]))
    return turns


def flow_messages(turns: Sequence[ModelMessage]) -> Iterator[Message]:
    for turn in turns:
        if isinstance(turn, ModelResponse):
            calls = [
                ToolCall(id=c.tool_call_id, name=c.tool_name, arguments=c.args_as_dict())
                for c in turn.tool_calls
            ]
            yield Message(role="assistant", content=turn.text, tool_calls=calls, thinking=list(_kept(turn)))
            continue
        for part in turn.parts:
            if isinstance(part, ToolReturnPart):
                yield Message(role="tool", content=part.model_response_str(), tool_call_id=part.tool_call_id)
            elif isinstance(part, SystemPromptPart):
                yield Message(role="system", content=part.content)
            elif isinstance(part, UserPromptPart):
                said: Any = part.content
                yield Message(
                    role="user", content=said if isinstance(said, str) else list(map(part_behind, said))
                )


def _said(message: Message, system: str) -> Iterator[ModelResponsePart]:
    calls: dict[str, dict[str, Any]] = {}
    for kept in message.thinking:
        if kept.get("provider", "anthropic") != system:
            continue
        source: Any = {"id": kept.get("id"), "provider_name": system, "provider_details": kept.get("details")}
        if kept.get("type") == "tool_call":
            calls[kept["call"]] = source
        elif kept.get("type") == "redacted_thinking":
            yield ThinkingPart("", id="redacted_thinking", signature=kept["data"], provider_name=system)
        else:
            yield ThinkingPart(kept.get("thinking", ""), signature=kept.get("signature"), **source)
    if message.content:
        yield TextPart(message.content)
    for call in message.tool_calls:
        yield _Call(call.name, call.arguments, call.id, **calls.get(call.id, {}))


def _kept(response: ModelResponse) -> Iterator[dict[str, Any]]:
    """What the server wants back unchanged in the next turn. Anthropic's blocks keep their own form."""
    for part in response.parts:
        if isinstance(part, ThinkingPart) and response.provider_name == "anthropic":
            if part.id == "redacted_thinking":
                yield {"type": "redacted_thinking", "data": part.signature}
            else:
                yield {"type": "thinking", "thinking": part.content, "signature": part.signature}
        elif isinstance(part, ThinkingPart | ToolCallPart):
            kept = {"provider": response.provider_name, "id": part.id, "details": part.provider_details}
            if isinstance(part, ThinkingPart):
                kept |= {"type": "thinking", "thinking": part.content, "signature": part.signature}
            elif part.id or part.provider_details:
                kept |= {"type": "tool_call", "call": part.tool_call_id}
            if "type" in kept:
                yield {key: value for key, value in kept.items() if value is not None}


def _said_ending(response: ModelResponse) -> str:
    said = response.finish_reason or (response.provider_details or {}).get("finish_reason") or ""
    return str(said).partition(":")[0].lower()


def check_whole(response: ModelResponse) -> None:
    """A reply counts only if it ends in a way that is known."""
    if (ending := _said_ending(response)) not in _ENDINGS:
        raise RetryableError(
            f"Model '{response.model_name}' broke off its reply, with the reason '{ending}'."
        )


def reply_of(response: ModelResponse, has_tools: bool) -> Reply:
    calls = [
        RawCall(id=call.tool_call_id, name=call.tool_name, arguments=_as_written(call.args))
        for call in response.tool_calls
    ]
    ending = _ENDINGS[_said_ending(response)]
    text = "".join(part.content for part in response.parts if isinstance(part, TextPart))
    return Reply(
        model=response.model_name or "",
        text=text or (response.provider_details or {}).get("refusal", ""),
        tool_calls=calls,
        thinking=list(_kept(response)) if has_tools or response.provider_name == "anthropic" else [],
        finish_reason="tool_calls" if calls and ending == "stop" else ending,
        input_tokens=response.usage.input_tokens,
        output_tokens=response.usage.output_tokens,
    )


def _as_written(arguments: str | dict[str, Any] | None) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments or {})


def text_in(event: object) -> str:
    """The text that one event of a stream adds."""
    match event:
        case (
            PartStartEvent(part=TextPart(content=text))
            | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
        ):
            return text
    return ""


def texts_of(messages: Sequence[ModelMessage]) -> list[str]:
    """What a server is sure to read of a conversation."""
    parts = (part for message in messages for part in message.parts if not isinstance(part, ThinkingPart))
    return [text for part in parts if isinstance(text := getattr(part, "content", None), str)]
