"""Make each of an agent's operations, such as a model request or a tool call, one node of the run."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from inspect import unwrap
from typing import Any

from pydantic_ai import FunctionToolset, ModelResponse, RunContext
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
from pydantic_ai.toolsets.function import FunctionToolsetTool

from dagy.executors.local import enter_loop, shared_loop
from dagy.integrations.pydantic_ai import identities
from dagy.nodes import NodeError
from dagy.nodes.builtin.llm._client.failures import failure_of, said_by
from dagy.nodes.builtin.llm._client.messages import check_whole
from dagy.nodes.builtin.llm._client.spending import Spending
from dagy.nodes.text_stream import TextStream
from dagy.sdk.in_body import BodyCallable, call_on_loop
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
        shares_clients: bool,
        model_for: Callable[[ModelRequestParams], Awaitable[Model]],
    ) -> None:
        config: Any = RoleBasedOperationConfig(model={}, event={}, capability={}, tool={})
        super().__init__(namer=JournalOperationNamer(agent), config=config)
        self._agent, self._model_options, self._streams = agent, model_options, streams
        self._model_for, self._shares_clients = model_for, shares_clients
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
            spending = Spending(model, context())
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
            spending.record(response.usage, response.model_name)
            if response.parts and response.state == "complete":
                check_whole(response)
            if streaming is None:
                with TextStream(context().recorder) as text:
                    text.add(response.text or "")
            return result if is_streamed else response

        identity = f"{self._agent} {is_streamed} {identities.conversation(params.messages)}"
        shown = {
            "prompt": identities.latest_prompt(params.messages),
            "setup": identities.setup(params, model),
        }
        scripts = _scripts(model)
        work = ask if scripts else self._by_client(ask)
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
        function, takes_ctx = _source_of(toolset, tool)
        if isinstance(function, BodyCallable) and isinstance(params, ToolsetCallToolParams):
            # It is a node already, with its own options.
            direct = replace(tool, call_func=partial(call_in_body, function))  # type: ignore[type-var]
            return await operation.handler(replace(params, tool=direct))
        arguments = identities.lasting(params.tool_args)
        identity = identities.digest(self._agent, operation.operation_id, arguments, ctx.tool_call_approved)
        rests_on: list[Any] = [_seen_of(ctx, function)] if takes_ctx else []
        if function is None:
            declared = tool and (tool.tool_def.description, tool.tool_def.parameters_json_schema)
            rests_on += declared, identities.of_server(toolset)
        shown = {"arguments": arguments, "setup": identities.digest(rests_on)}
        code = () if function is None else (function,)
        work = self._work(operation, params)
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
        return self._by_client(work) if is_mcp or operation.config_role == "model" else work

    def _by_client(self, work: Work) -> Work:
        """A module's agent serves many runs, each on its own loop, but its connections belong to one loop."""

        async def awaited() -> Any:
            enter_loop()
            return await work()

        def on_shared_loop() -> Awaitable[Any]:
            return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(awaited(), shared_loop()))

        return on_shared_loop if self._shares_clients else work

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


def _source_of(toolset: Any, tool: Any) -> tuple[Any, bool]:
    """The function that is or makes a tool, if it is here, and whether it may look at the run's context."""
    if isinstance(toolset, FunctionToolset) and isinstance(tool, FunctionToolsetTool):
        source = toolset.tools[tool.original_name or tool.tool_def.name]
        return source.function, source.takes_ctx
    return getattr(toolset, "toolset_func", None), True


def _seen_of(ctx: RunContext[Any], function: Any) -> list[Any]:
    """What of its context a tool's result may rest on."""
    names = getattr(getattr(unwrap(function), "__code__", None), "co_names", ())
    return [
        None if ctx.deps is None else identities.of_deps(ctx.deps),
        ctx.prompt if "prompt" in names else None,
        identities.conversation(ctx.messages) if "messages" in names else None,
    ]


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
