"""Make each of an agent's operations, such as a model request or a tool call, one node of the run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import ismethod, unwrap
from typing import Any

from pydantic_ai import ModelResponse, RunContext
from pydantic_ai.durable_exec import (
    DurableOperation,
    DynamicToolsetCallToolParams,
    JournalOperationNamer,
    ModelRequestId,
    ModelRequestParams,
    RegisteredOperationBackend,
    RoleBasedOperationConfig,
    ToolsetCallToolId,
    ToolsetCallToolParams,
    ToolsetGetInstructionsId,
    ToolsetGetToolsId,
    durable_unit_scope,
    record_durable_unit,
)
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from dagy.executors.context import current_attempt
from dagy.integrations.pydantic_ai import identities, tool_sources
from dagy.nodes import NodeError, RetryableError
from dagy.nodes.builtin.llm._client.failures import failure_of, said_by
from dagy.nodes.builtin.llm._client.messages import check_whole
from dagy.nodes.builtin.llm._client.spending import Spending
from dagy.nodes.builtin.llm.replies import CUT_OFF
from dagy.nodes.text_stream import TextStream
from dagy.sdk.in_body import BodyCallable, call_on_loop, current_body
from dagy.sdk.tasks import context
from dagy.values.tables import is_table, to_rows

Operation = DurableOperation[Any, Any, Any]
Work = Callable[[], Awaitable[Any]]
ToolCall = ToolsetCallToolParams | DynamicToolsetCallToolParams


@dataclass(frozen=True)
class _Bound:
    operation: Operation
    run: Callable[[Operation, Any], Awaitable[Any]]

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        return await self.run(self.operation, params)


class Operations(RegisteredOperationBackend[Mapping[str, Any]]):
    def __init__(
        self,
        agent: str,
        model_options: Mapping[str, Any],
        streams: bool,
        is_one_bodys: bool,
        model_for: Callable[[ModelRequestParams], Awaitable[Model]],
    ) -> None:
        config: Any = RoleBasedOperationConfig(model={}, event={}, capability={}, tool={})
        super().__init__(namer=JournalOperationNamer(agent), config=config)
        self._agent, self._model_options, self._streams = agent, model_options, streams
        self._model_for, self._is_one_bodys = model_for, is_one_bodys
        self._is_made_in_body = current_body() is not None
        self._streaming: Operation | None = None

    def execution_attempt(self) -> int:
        return context().attempt

    def register(self, operation: Operation, *, name: str, config: object) -> tuple[Any, Sequence[Any]]:
        kind = operation.operation_id
        if isinstance(kind, ModelRequestId):
            self._streaming = operation if kind.streaming else self._streaming
            return _Bound(operation, self._ask_model), ()
        if isinstance(kind, ToolsetCallToolId):
            return _Bound(operation, self._call_tool), ()
        return _Bound(operation, partial(self._do, name.removeprefix(f"{self._agent}__"))), ()

    async def _ask_model(self, operation: Operation, params: ModelRequestParams) -> Any:
        model = await self._model_for(params)
        is_streamed = operation is self._streaming

        async def ask() -> Any:
            attempt: Any = current_attempt.get()
            spending = Spending(model, attempt.context)
            spending.check()
            streaming = self._streaming if is_streamed or (self._streams and _can_stream(model)) else None
            try:
                result = await (streaming or operation).handler(params)
            except ModelAPIError as error:
                # dagy's error tells the engine whether and when to retry. The agent gets its own back.
                failure: Any = failure_of(error, f"Model '{model.model_name}'", said_by(error))
                failure.model_error = error
                raise failure from None
            response = result if isinstance(result, ModelResponse) else result.response
            attempt.host.is_ending = True
            spending.record(response.usage, response.model_name, response.failed_attempts)
            if streaming is not None and model.base_url and _stopped_short(response):
                raise RetryableError(
                    f"Model '{model.model_name}' broke off its reply. If its server never says how a reply "
                    "has ended, set stream to false."
                )
            if response.parts and response.state == "complete":
                check_whole(response)
            if response.finish_reason == "length":
                attempt.context.log_warning(CUT_OFF)
            if streaming is None:
                with TextStream(attempt) as text:
                    text.add(response.text or "")
            return result if is_streamed else response

        identity = f"{self._agent} {is_streamed} {identities.conversation(params.messages)}"
        shown = {
            "prompt": identities.latest_prompt(params.messages),
            "setup": identities.setup(params, model),
        }
        scripts = _scripts(model)
        work = ask if scripts or self._is_one_bodys else _among_tasks(ask)
        try:
            return await self._recorded(
                operation, "model", identity, work, shown, scripts, self._model_options
            )
        except NodeError as failure:
            if hasattr(failure, "model_error"):
                raise _as_raised(failure.model_error) from failure
            raise

    async def _call_tool(self, operation: Operation, params: ToolCall) -> Any:
        tool, ctx = getattr(params, "tool", None), params.ctx
        toolset = _toolset_of(operation, params)
        function, takes_ctx = tool_sources.source_of(toolset, tool)
        if isinstance(function, BodyCallable) and isinstance(params, ToolsetCallToolParams):
            # It is a node already, with its own options.
            direct = replace(tool, call_func=partial(call_in_body, function))  # type: ignore[type-var]
            return await operation.handler(replace(params, tool=direct))
        arguments = identities.lasting(params.tool_args)
        identity = identities.digest(self._agent, operation.operation_id, arguments, ctx.tool_call_approved)
        rests_on: list[Any] = [tool_sources.seen_of(ctx, function)] if takes_ctx else []
        work = self._work(operation, params)
        if function is None:
            declared = tool and (tool.tool_def.description, tool.tool_def.parameters_json_schema)
            rests_on += declared, tool_sources.of_server(toolset, context().recorder.known_secrets())
            function = await tool_sources.served_here(toolset, params.name)
        elif isinstance(params, ToolsetCallToolParams) and self._may_share_clients(function, takes_ctx, ctx):
            work = _among_tasks(work)
        shown = {"arguments": arguments, "setup": identities.digest(rests_on)}
        code = () if function is None else (function,)
        return await self._recorded(operation, params.name, identity, work, shown, code)

    async def _do(self, name: str, operation: Operation, params: Any) -> Any:
        given = [
            part for part in operation.cache_identity.project(params) if not isinstance(part, RunContext)
        ]
        if isinstance(params, ToolsetCallToolParams | DynamicToolsetCallToolParams):
            given = given[:2]  # a name and arguments to validate
        elif isinstance(params, ModelRequestParams):
            given = [identities.conversation(params.messages)]
        identity = identities.digest(self._agent, identities.lasting(given))
        is_listing = isinstance(operation.operation_id, ToolsetGetToolsId | ToolsetGetInstructionsId)
        name = name.partition("__")[2] or name if is_listing else name
        # What these rest on cannot be seen from here, so a rerun does them again.
        work = self._work(operation, params)
        return await self._recorded(operation, name, identity, work, {}, (), {"reuse": False})

    def _work(self, operation: Operation, params: Any) -> Work:
        kind, work = operation.operation_id, partial(operation.handler, params)
        is_mcp = getattr(kind, "toolset_kind", "") == "mcp" or isinstance(kind, ToolsetGetInstructionsId)
        has_client = is_mcp or operation.config_role == "model"
        return _among_tasks(work) if has_client and not self._is_one_bodys else work

    def _may_share_clients(self, tool: Any, takes_ctx: bool, ctx: RunContext[Any]) -> bool:
        """Not if it has the body's own objects to work with, whose connections belong to the body's loop."""
        if not tool_sources.awaits(tool) or (takes_ctx and tool_sources.is_live(ctx.deps)):
            return False
        is_closure = ismethod(tool) or "<locals>" in getattr(unwrap(tool), "__qualname__", "<locals>")
        return not (is_closure and self._is_made_in_body)

    async def _recorded(
        self,
        operation: Operation,
        name: str,
        identity: str,
        work: Work,
        shown: Mapping[str, Any],
        code: Sequence[Any],
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        has_run = False

        async def unit() -> object:
            nonlocal has_run
            has_run = True
            with durable_unit_scope():
                return operation.result_codec.dump(await work())

        shown = {"agent": self._agent, **shown}
        recorded = await call_on_loop(name, identity, unit, code=code, shown=shown, options=options)
        record_durable_unit(executed=has_run)  # which keeps replayed work out of traces
        return operation.result_codec.load(recorded)


async def call_in_body(target: Any, arguments: dict[str, Any], ctx: object = None) -> Any:
    """A task's or a flow's result, in a form that a model can be told."""
    result = await target.submit(**arguments)
    return to_rows(result) if is_table(result) else result


def _among_tasks(work: Work) -> Work:
    """A module's client serves many runs, each body on its own loop, but its connections belong to one loop.

    So its work is done on the loop of the run's async tasks.
    """
    body = current_body()
    assert body is not None
    dispatcher = body.body.shared.dispatcher  # None in a preview, which does no work
    return work if dispatcher is None else lambda: dispatcher.on_loop.run_for_another_loop(work)


def _stopped_short(streamed: ModelResponse) -> bool:
    """pydantic-ai takes a stream that just closes for a whole reply. A whole one has an ending, or usage."""
    if streamed.state != "complete" or (streamed.provider_details or {}).get("finish_reason"):
        return False
    return not (streamed.finish_reason and streamed.usage.output_tokens)


def _as_raised(stored: Any) -> BaseException:
    """An HTTP error's class has the name of its category, and so comes back from the journal as only that."""
    error: BaseException = stored
    if hasattr(stored, "status_code") and not isinstance(stored, ModelHTTPError):
        category = next(cls for cls in type(stored).__mro__ if cls.__module__ == ModelAPIError.__module__)
        details = {name: getattr(stored, name, None) for name in ("status_code", "model_name", "body")}
        error = ModelHTTPError.for_category(category, **details)  # type: ignore[arg-type]
        vars(error).update(vars(stored))
    return error


def _toolset_of(operation: Operation, call: ToolCall) -> Any:
    tool, agent, leaves = getattr(call, "tool", None), call.ctx.agent, list[Any]()
    for toolset in (*([tool.toolset] if tool else ()), *(agent.toolsets if agent else ())):
        toolset.apply(leaves.append)
    return next(
        (leaf for leaf in leaves if leaf.id == getattr(operation.operation_id, "toolset_id", "")), None
    )


def _unwrapped(model: Model) -> Model:
    return _unwrapped(model.wrapped) if isinstance(model, WrapperModel) else model


def _can_stream(model: Model) -> bool:
    model = _unwrapped(model)
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    # A fallback can judge a reply only when it has all of it.
    return not isinstance(model, FallbackModel) and type(model).request_stream is not Model.request_stream


def _scripts(model: Model) -> tuple[Any, ...]:
    """The code of a model that is only a function."""
    model = _unwrapped(model)
    return (
        tuple(filter(None, (model.function, model.stream_function)))
        if isinstance(model, FunctionModel)
        else ()
    )
