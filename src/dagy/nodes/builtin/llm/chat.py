"""The node that asks a model one question."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dagy.nodes import (
    ConfigError,
    ConnectorDef,
    DataType,
    ExecutionContext,
    ExecutionResult,
    NodeCategory,
    NodeMetadata,
    inbound,
    outbound,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin.llm.conversation import Message, Question
from dagy.nodes.builtin.llm.replies import CUT_OFF, Answer
from dagy.nodes.builtin.llm.session import Session
from dagy.nodes.builtin.llm.settings import LLM_EXTRA, ModelSettings, PromptSettings
from dagy.nodes.traits import Traits
from dagy.nodes.typed import TypedNode
from dagy.values.jsonform import to_text


class ChatConfig(ModelSettings, PromptSettings):
    pass


class LlmChat(TypedNode[ChatConfig]):
    _traits = Traits(limits_requests=True)

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Asks a language model, and gives its text, its tool calls, or JSON checked against a schema."
        tags = ("openai", "anthropic", "prompt", "agent", "extract", "json")
        return official("llm_chat", "LLM chat", about, NodeCategory.LLM, "message-square", *tags)

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return chat_ports({})

    @classmethod
    def connectors_for(cls, config: Mapping[str, Any]) -> list[ConnectorDef]:
        return chat_ports(config)

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return LLM_EXTRA

    async def execute(self, context: ExecutionContext) -> ExecutionResult:
        question = question_from(self.settings, context)
        async with Session(context) as session:
            model = await session.model(self.settings, streams=True)
            answer = await model.ask("chat", question)
        return chat_result(context, question, answer, session.usage)


def chat_ports(config: Mapping[str, Any]) -> list[ConnectorDef]:
    schema = config.get("schema")
    reply_types = [DataType.STRING if schema is None else DataType.JSON]
    if isinstance(schema, Mapping) and schema.get("type") == "array":
        reply_types.insert(0, DataType.LIST)
    return [
        inbound("data_in", "Added after the prompt: text as it is, anything else as JSON."),
        outbound("data_out", "The reply's text, or with a schema its JSON.", *reply_types),
        outbound(
            "tool_calls_out", "The calls that the model asks for: {id, name, arguments}.", DataType.LIST
        ),
        outbound("messages_out", "The conversation with the reply added, for the next turn.", DataType.LIST),
        outbound("metadata_out", "The model, why it stopped, and the calls and tokens used.", DataType.JSON),
    ]


def user_text(prompt: str, context: ExecutionContext) -> str:
    data = context.get_upstream_data("data_in")
    asked = "\n\n".join(filter(None, [prompt, None if data is None else to_text(data)]))
    return asked if asked.strip() else ""


def question_from(settings: PromptSettings, context: ExecutionContext) -> Question:
    asked = user_text(settings.prompt, context)
    messages = [*settings.messages, *([Message(role="user", content=asked)] if asked else [])]
    if all(message.role == "system" for message in messages):
        raise ConfigError("There is nothing to ask. Set 'prompt' or 'messages', or send text to data_in.")
    if settings.system:
        system = Message(role="system", content=settings.system)
        if messages[0] != system:  # a conversation from an earlier turn has it already
            messages.insert(0, system)
    return Question(messages, settings.tools, settings.reply_schema)


def chat_result(
    context: ExecutionContext, question: Question, answer: Answer, details: Mapping[str, Any]
) -> ExecutionResult:
    finish_reason = answer.reply["finish_reason"]
    if finish_reason == "length":
        context.log_warning(CUT_OFF)
    return ExecutionResult.from_success(
        {
            "data_out": answer.value,
            "tool_calls_out": [call.model_dump() for call in answer.message.tool_calls],
            "messages_out": [message.to_dict() for message in (*question.messages, answer.message)],
            "metadata_out": {"model": answer.reply["model"], "finish_reason": finish_reason, **details},
        }
    )
