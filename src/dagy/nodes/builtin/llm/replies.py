"""Decide whether a model's reply answers its question."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any, NoReturn

from dagy.nodes import PermanentError
from dagy.nodes.builtin._json_schemas import schema_checker
from dagy.nodes.builtin.llm.conversation import Message, Question, RawCall, Reply, ToolCall

CUT_OFF = "The reply was cut off at the token limit. Raise max_tokens for all of it."
_FENCED = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)


class ReplyRejected(PermanentError):
    """The model gave no usable reply. `retries` do not apply: `max_repairs` is the layer that asks again."""


class InputRefused(PermanentError):
    """The server will not take this request. It may take others."""


class InputTooLong(InputRefused):
    pass


class Repairable(Exception):
    """What is wrong with a reply, in words that the model can act on."""


@dataclass(frozen=True)
class Answer:
    value: Any  # the text, or the JSON that a schema asked for
    message: Message
    reply: Reply


def judge(question: Question, reply: Reply) -> Answer:
    text = reply["text"]
    if reply["finish_reason"] == "refusal":
        raise ReplyRejected(
            f"Model '{reply['model']}' refused to answer: {text[:300] or 'it gave no reason'}"
        )
    try:
        calls = [_checked_call(question, call) for call in reply["tool_calls"]]
        if not calls and not text.strip():
            raise Repairable("it is empty")
        value: Any = text
        if question.schema is not None:
            value = None if calls else _checked_json(question.tidy(text), question.schema)
    except Repairable:
        if reply["finish_reason"] == "length":
            raise ReplyRejected(
                f"The reply of model '{reply['model']}' was cut off after {reply['output_tokens']} tokens. "
                "Raise max_tokens."
            ) from None
        raise
    message = Message(role="assistant", content=text, tool_calls=calls, thinking=reply["thinking"])
    return Answer(value, message, reply)


def repair_turns(reply: Reply, fault: Repairable) -> list[Message]:
    """Show the model what it said and why that will not do."""
    calls = [f"{call['name']}({call['arguments']})" for call in reply["tool_calls"]]
    said = "\n".join([reply["text"], *calls]).strip() or "(nothing)"
    return [
        Message(role="assistant", content=said),
        Message(role="user", content=f"That reply cannot be used: {fault}. Give a corrected reply."),
    ]


def _checked_call(question: Question, call: RawCall) -> ToolCall:
    tools = {tool.name: tool for tool in question.tools}
    if call["name"] not in tools:
        raise Repairable(f"there is no tool '{call['name']}' (the tools are: {', '.join(tools) or 'none'})")
    try:
        schema = tools[call["name"]].parameters | {"type": "object"}
        arguments = _checked_json(call["arguments"] or "{}", schema)
    except Repairable as fault:
        raise Repairable(f"in the arguments of '{call['name']}', {fault}") from None
    return ToolCall(id=call["id"], name=call["name"], arguments=arguments)


def _checked_json(text: str, schema: dict[str, Any]) -> Any:
    return checked_value(_parsed(text), schema)


def checked_value(value: Any, schema: dict[str, Any]) -> Any:
    try:
        errors = list(schema_checker(schema).iter_errors(value))
        if errors and schema_checker(schema).is_valid(value := _without_nulls(value, errors)):
            return value
    except ValueError as error:  # a lone surrogate, or nesting without end
        raise Repairable(f"it is not usable JSON ({error})") from None
    faults = [f"at {'.'.join(map(str, e.instance_path)) or 'its top'}, {e.message[:300]}" for e in errors[:3]]
    if faults:
        raise Repairable(f"the JSON does not fit the schema: {'; '.join(faults)}")
    return value


def _without_nulls(value: Any, errors: list[Any]) -> Any:
    """Where a schema is enforced strictly, null is how a model leaves an optional property out."""
    for error in errors:
        if error.instance is None and error.instance_path:
            *path, name = error.instance_path
            if isinstance(holder := reduce(getitem, path, value), dict):
                holder.pop(name, None)
    return value


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, parse_constant=_not_json)
    except (ValueError, RecursionError) as error:
        if fenced := _FENCED.search(text):
            return _parsed(fenced[1])
        raise Repairable(f"it is not valid JSON ({error})") from None


def _not_json(constant: str) -> NoReturn:
    raise ValueError(f"JSON has no {constant}")
