"""What an agent's calls are known by, with nothing in it that a replay or a rerun would make anew.

Timestamps, run ids and the ids of tool calls are left out. A conversation is kept apart from its setup
(model, instructions, tools, settings): a resume keeps a reply whatever the setup is today, and a rerun
does not.
"""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, Final

from pydantic_ai import ModelMessage, ModelRequest, SystemPromptPart, UserPromptPart
from pydantic_ai.durable_exec import ModelRequestParams
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_core import to_json, to_jsonable_python

_MADE_ANEW: Final = frozenset(
    {"timestamp", "tool_call_id", "run_id", "conversation_id", "origin", "metadata"}
)
_NO_EFFECT_ON_A_REPLY: Final = frozenset({"timeout", "extra_headers"})


def digest(*values: Any) -> str:
    text = to_json(values, bytes_mode="base64", fallback=lambda value: type(value).__qualname__)
    return blake2b(text, digest_size=12).hexdigest()


def conversation(messages: Sequence[ModelMessage]) -> str:
    said: list[Any] = []
    for message in messages:
        for part in message.parts:
            match part.part_kind:
                case "user-prompt" | "text" | "thinking":
                    said += part.part_kind, part.content
                case "tool-call":
                    said += part.tool_name, part.args
                case "tool-return":
                    said += part.tool_name, part.outcome, part.content
                case "system-prompt" | "instruction-baseline" | "instruction-delta":
                    pass
                case _:
                    said.append(lasting(part))
    return digest(said)


def setup(params: ModelRequestParams, model: Model) -> str:
    asked = params.model_request_parameters
    settings = {**(model.settings or {}), **(params.model_settings or {})}
    requests = [message for message in params.messages if isinstance(message, ModelRequest)]
    return digest(
        _named(model),
        sorted(item for item in settings.items() if item[0] not in _NO_EFFECT_ON_A_REPLY),
        [part.content for request in requests for part in request.parts if type(part) is SystemPromptPart],
        [part.content for part in asked.instruction_parts or ()],
        [
            (tool.name, tool.description, tool.parameters_json_schema, tool.strict, tool.return_schema)
            for tool in (*asked.function_tools, *asked.output_tools)
        ],
        (asked.native_tools, asked.output_mode, asked.output_object, asked.allow_text_output),
        (asked.tool_visibility, asked.prompted_output_template, asked.allow_image_output),
    )


def _named(model: Model) -> Any:
    if isinstance(model, FallbackModel):
        return [(_named(each), each.settings) for each in model.models]
    return model.system, model.model_name, model.base_url


def latest_prompt(messages: Sequence[ModelMessage]) -> str:
    """What the user has said since the last reply."""
    said = [part.content for part in messages[-1].parts if isinstance(part, UserPromptPart)]
    items = [item for content in said for item in ([content] if isinstance(content, str) else content)]
    return "\n\n".join(item if isinstance(item, str) else f"({type(item).__name__})" for item in items)


def lasting(value: Any) -> Any:
    """A library object as JSON data, without the fields that are made anew each time."""

    def kept(data: Any) -> Any:
        if isinstance(data, dict):
            is_librarys = data.keys() & {"part_kind", "event_kind", "kind"}
            return {k: kept(v) for k, v in data.items() if not (is_librarys and k in _MADE_ANEW)}
        return list(map(kept, data)) if isinstance(data, list) else data

    return kept(to_jsonable_python(value, bytes_mode="base64", fallback=lambda v: type(v).__qualname__))
