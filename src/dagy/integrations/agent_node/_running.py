"""Build the agent that a node describes, and hold its conversation."""

from __future__ import annotations

from typing import Any

from pydantic_ai import Agent, ModelRetry, StructuredDict, ToolOutput
from pydantic_ai import exceptions as errors
from pydantic_ai.usage import RunUsage, UsageLimits

from dagy.engine.plan.bindings import value_of
from dagy.engine.runtime.durable.calls import failures_behind
from dagy.integrations.agent_node._tools import function_tool, server_tools
from dagy.integrations.agent_node.settings import AgentConfig
from dagy.integrations.pydantic_ai.durability import OneBodyDurability
from dagy.nodes import ConfigError, ExecutionContext, PermanentError
from dagy.nodes.builtin.llm._client.chat_model import ChatModel
from dagy.nodes.builtin.llm._client.messages import flow_messages, history
from dagy.nodes.builtin.llm._client.schemas import as_object
from dagy.nodes.builtin.llm.chat import user_text
from dagy.nodes.builtin.llm.replies import Repairable, ReplyRejected, checked_value
from dagy.sdk.in_body import current_body
from dagy.sdk.waits import areceive
from dagy.values.jsonform import to_text


async def converse(settings: AgentConfig, context: ExecutionContext) -> dict[str, Any]:
    """The node's outputs."""
    prompt = user_text(settings.prompt, context) or None
    if prompt is None and not settings.messages and not settings.receive:
        raise ConfigError("There is nothing to ask. Set 'prompt' or 'messages', or send text to data_in.")
    model = ChatModel(settings, context)
    agent, messages = _agent(settings, model, context), history(settings.messages, model.system)
    if prompt is None and not messages:
        prompt = to_text(await areceive(str(settings.receive)))
    limits, usage = UsageLimits(request_limit=settings.max_turns), RunUsage()
    try:
        while True:
            result = await agent.run(prompt, message_history=messages, usage_limits=limits)
            messages, usage = result.all_messages(), usage + result.usage
            if not settings.receive or not isinstance(result.output, str):
                break
            if (message := await areceive(settings.receive)) is None:
                break
            prompt = to_text(message)
    except errors.UsageLimitExceeded:
        raise PermanentError(
            f"The agent had no answer after {settings.max_turns} turns. Raise max_turns."
        ) from None
    except errors.UnexpectedModelBehavior as error:
        if failures_behind(error):  # a tool's own
            raise
        raise ReplyRejected(f"Model '{model.model_name}' {_fault(error)}") from None
    finally:
        await model.connection.client.close()
    answer = result.output if settings.reply_schema is None else None
    return {
        "data_out": answer if isinstance(result.output, str) else result.output["value"],
        "messages_out": [message.to_dict() for message in flow_messages(messages)],
        "metadata_out": {
            "model": result.response.model_name,
            "calls": usage.requests,
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
        },
    }


def _fault(error: errors.UnexpectedModelBehavior) -> str:
    if isinstance(error, errors.ContentFilterError):
        return f"refused to answer. {error.message[:300]}"
    if isinstance(error, errors.OutputTokenLimitExceeded):
        return "was cut off before it had a usable reply. Raise max_tokens, and rerun."
    cause = str(error.__cause__ or error.message.partition(". ")[0])[:300].rstrip(".")
    return f"gave no usable reply: {cause}. Raise max_repairs, or change the instructions and rerun."


def _agent(settings: AgentConfig, model: ChatModel, context: ExecutionContext) -> Agent[None, Any]:
    servers = [(tool, tool.mcp) for tool in settings.tools if tool.mcp]
    outputs: list[Any] = [str] if settings.receive or settings.reply_schema is None else []
    if (schema := settings.reply_schema) is not None:
        outputs.append(_final_answer(schema))
    return Agent(
        model,
        name="agent",
        instructions=settings.instructions or None,
        output_type=outputs,
        tools=[function_tool(tool, context.folder) for tool in settings.tools if not tool.mcp],
        toolsets=[server_tools(*pair, number, context.folder) for number, pair in enumerate(servers)],
        retries=settings.max_repairs,
        capabilities=[OneBodyDurability(stream=settings.stream, **_request_options(context))],
    )


def _request_options(context: ExecutionContext) -> Any:
    """The node's `retries` and `limit` are for each of its model requests."""
    body = current_body()
    assert body is not None
    job = body.body.job
    options: dict[str, Any] = {"retries": context.max_retries, "retry_delay_seconds": job.node.retry_delay}
    if (limited := job.node.limited_requests) is not None:
        options["limit"] = list(limited.limits)
        if (key := value_of(limited.key, job.scope, body.body.ledger.values)) is not None:
            options["limit_key"] = key
    return options


def _final_answer(schema: dict[str, Any]) -> ToolOutput[dict[str, Any]]:
    arguments = as_object(schema)

    async def final_answer(given: Any) -> dict[str, Any]:
        try:
            value = given if schema.get("type") == "object" else given.get("value")
            return {"value": checked_value(value, schema)}  # in a dict, to tell it from a reply in text
        except Repairable as fault:
            raise ModelRetry(str(fault)) from None

    final_answer.__annotations__["given"] = StructuredDict(arguments)
    return ToolOutput(
        final_answer, name="final_answer", description="Give the final answer. This ends the conversation."
    )
