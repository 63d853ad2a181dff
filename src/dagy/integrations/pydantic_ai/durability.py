"""The capability that puts an agent's requests, tool calls and approvals in a durable flow's journal."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, TypedDict, Unpack

import pydantic_ai
from pydantic_ai import (
    Agent,
    AgentStreamEvent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelResponse,
    RunContext,
    ToolCallPart,
    ToolDenied,
)
from pydantic_ai.agent import EventStreamHandler
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    ModelRequestParams,
    conversation_id_from_run_id,
    replay_scope,
)
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.tools import AgentDepsT

from dagy.executors.context import current_attempt
from dagy.forks import after_fork
from dagy.integrations.pydantic_ai import tool_sources
from dagy.integrations.pydantic_ai.operations import Operations
from dagy.nodes.builtin.llm._client.messages import text_in
from dagy.nodes.builtin.llm._client.spending import Spending
from dagy.nodes.execution import Recorder
from dagy.nodes.text_stream import TextStream
from dagy.sdk import waits
from dagy.sdk.in_body import current_body
from dagy.sdk.options import check_options
from dagy.sdk.tasks import context

pydantic_ai.BANNER_ENABLED = False  # with which it would ask its makers' server for the latest version


class RequestOptions(TypedDict, total=False):
    """As for a task, and for each model request."""

    retries: int
    retry_delay_seconds: float
    timeout_seconds: float | None
    limit: Any
    limit_key: Any
    cache: bool


@dataclass(init=False, kw_only=True)
class DagyDurability(BaseDurabilityCapability[AgentDepsT]):
    """In an async `@dagy.durable` flow, each model request and tool call of the agent is a node."""

    engine_spec = DurabilityEngineSpec(
        engine_name="dagy",
        durable_unit_noun="call",
        durable_container_noun="durable flow",
        codec=JSON_CODEC,
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-outside-durable",
            "dynamic": "enter-never",
        },
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
    )

    _is_one_bodys: ClassVar[bool] = False

    def __init__(
        self,
        *,
        name: str | None = None,
        models: Mapping[str, Model] | None = None,
        event_stream_handler: EventStreamHandler[AgentDepsT] | None = None,
        stream: bool = True,
        **options: Unpack[RequestOptions],
    ) -> None:
        check_options(options, RequestOptions.__annotations__)
        super().__init__(models=models, event_stream_handler=self._relay, name=name)
        self._own_handler, self._streams, self._options = event_stream_handler, stream, options

    @property
    def in_durable_context(self) -> bool:
        return current_body() is not None

    def get_durable_operation_backend(self) -> Operations:
        return Operations(self.name, self._options, self._streams, self._is_one_bodys, self._model_for)

    async def _model_for(self, params: ModelRequestParams) -> Model:
        return await self._resolve_model_for_request(params.model_id, params.run_context)

    def get_default_run_id(self) -> str | None:
        if (body := current_body()) is None:
            return None
        number = body.number_of(b"agent run").rpartition(" ")[2]
        return f"{context().correlation_id}/{body.path}#{number}"

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    async def wrap_run(self, ctx: RunContext[AgentDepsT], *, handler: Any) -> Any:
        if not self.in_durable_context:
            return await handler()
        with replay_scope(), Agent.using_thread_executor(_threads()):
            return await super().wrap_run(ctx, handler=handler)

    async def durable_sleep(self, seconds: float) -> None:
        await waits.asleep(max(seconds, 0))

    async def wrap_model_request(
        self, ctx: RunContext[AgentDepsT], *, request_context: ModelRequestContext, handler: Any
    ) -> ModelResponse:
        if self.in_durable_context or current_attempt.get() is None:
            return await super().wrap_model_request(ctx, request_context=request_context, handler=handler)
        # Inside a task or another agent's tool, requests are no nodes, but they are still paid for.
        spending = Spending(request_context.model, context())
        spending.check()
        response: ModelResponse = await handler(request_context)
        spending.record(response.usage, response.model_name, response.failed_attempts)
        return response

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[AgentDepsT], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        if not self.in_durable_context or not requests.approvals:
            return None
        calls = requests.approvals
        answers = await asyncio.gather(*(_approval(ctx, call) for call in calls))
        return DeferredToolResults(approvals={c.tool_call_id: a for c, a in zip(calls, answers, strict=True)})

    @property
    def has_wrap_run_event_stream(self) -> bool:
        return self._own_handler is not None

    def wrap_run_event_stream(
        self, ctx: RunContext[AgentDepsT], *, stream: AsyncIterable[AgentStreamEvent]
    ) -> AsyncIterable[AgentStreamEvent]:
        # `_relay` alone wants only a model's text, which it gets inside the request's node.
        return stream if self._own_handler is None else super().wrap_run_event_stream(ctx, stream=stream)

    async def _relay(self, ctx: RunContext[AgentDepsT], events: AsyncIterable[AgentStreamEvent]) -> None:
        async def emitting() -> AsyncIterator[AgentStreamEvent]:
            with TextStream(current_attempt.get() or Recorder()) as text:
                async for event in events:
                    text.add(text_in(event))
                    yield event

        stream = emitting()
        if self._own_handler is not None:
            await self._own_handler(ctx, stream)
        async for _ in stream:
            pass


class OneBodyDurability(DagyDurability[AgentDepsT]):
    """For an agent that its body makes. Its clients are the body's own, and keep their sessions."""

    engine_spec = replace(
        DagyDurability.engine_spec,
        toolset_lifecycles={**DagyDurability.engine_spec.toolset_lifecycles, "mcp": "enter-in-durable-unit"},
    )
    _is_one_bodys = True


async def _approval(ctx: RunContext[Any], call: ToolCallPart) -> bool | ToolDenied:
    """A rerun that would run the tool again asks again."""
    code, setup = tool_sources.behind_call(ctx, call.tool_name)
    answer = await waits.confirm_work(f"Allow {call.tool_name}?", call.args_as_dict(), code, setup)
    reason = answer.get("comment") or answer.get("reason")
    return True if answer else ToolDenied("A person refused this call" + (f": {reason}" if reason else "."))


class _Threads(ThreadPoolExecutor):
    """Runs a sync tool on a thread, but the body's own functions in turn, so that a replay is the same."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if current_body() is None:
            return super().submit(function, *args, **kwargs)
        done: Future[Any] = Future()
        try:
            done.set_result(function(*args, **kwargs))
        except Exception as error:
            done.set_exception(error)
        return done


@cache
def _threads() -> _Threads:
    return _Threads(256, "dagy-tool")


after_fork(_threads.cache_clear)  # A child would count on threads that it does not have.
