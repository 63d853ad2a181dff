"""`@dagy.task`: a function that stays a function, and becomes a node when a flow calls it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Coroutine, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, Unpack, overload

from dagy.errors import DagyError
from dagy.executors.context import current_attempt
from dagy.nodes.execution import ExecutionContext
from dagy.sdk.callables import definitions
from dagy.sdk.identities import function_identity
from dagy.sdk.in_body import BodyCallable, current_body, read_port
from dagy.sdk.options import TaskOptions, check_options
from dagy.sdk.refs import FlowDefinitionError, Ref
from dagy.sdk.tracing import Trace, current_trace
from dagy.spec.calls import (
    POSITIONAL,
    is_async,
    name_arguments,
    positional_names,
    sees_positions,
    wants_names,
)
from dagy.spec.model import NodeSpec
from dagy.spec.ports import ports_of
from dagy.values.classes import module_of
from dagy.values.codec import Codec

if TYPE_CHECKING:
    from dagy.engine.runtime.durable.passes import Future, Pass

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

context_for_test: ContextVar[ExecutionContext | None] = ContextVar("dagy_context_for_test", default=None)


class Task(BodyCallable, Generic[P, R]):
    def __init__(self, function: Callable[P, R], options: TaskOptions) -> None:
        if not callable(function):
            raise FlowDefinitionError("@dagy.task takes its options by name, as in @dagy.task(retries=3).")
        self.__name__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self.plain_function = function
        self.node_options = options
        self._call = f"{module_of(function)}:{getattr(function, '__qualname__', self.__name__)}"
        self._names = positional_names(function)
        self._sees_positions = sees_positions(function)
        self._returns: Any = None
        self._is_async = is_async(function)
        self._is_made_in_body = current_body() is not None
        definitions.count += not self._is_made_in_body

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R
        if (trace := current_trace.get()) is not None:
            result = self._add(trace, args, kwargs)
        elif (body := current_body()) is not None:
            result = self._call_in(body, args, kwargs)
        else:
            result = self.plain_function(*args, **kwargs)
        return result

    @overload
    def submit(self: Task[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...
    @overload
    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Future[R]: ...
    def submit(self, /, *args: Any, **kwargs: Any) -> Any:
        """In a durable flow, start the call and go on. The future has `result()`, and can be awaited."""
        return self._submit(args, kwargs)

    @overload
    def map(self: Task[P, Coroutine[Any, Any, T]], items: Iterable[Any], /, **fixed: Any) -> list[T]: ...
    @overload
    def map(self, items: Iterable[Any], /, **fixed: Any) -> list[R]: ...
    def map(self, items: Iterable[Any], /, *others: Any, **fixed: Any) -> Any:
        """Run once for each item, passed as the first argument. In a flow the items run concurrently."""
        self._refuse_others(others)
        if (trace := current_trace.get()) is not None:
            return self._add_map(trace, items, fixed)
        if (body := current_body()) is not None:
            return self._map_in(body, items, fixed)
        function: Callable[..., R] = self.plain_function
        return [function(item, **fixed) for item in items]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        options: Any = self.node_options
        return Task(MethodType(self.plain_function, instance), options)

    def _node(self, trace: Trace, mapped: bool) -> NodeSpec:
        return NodeSpec(call=self._call, target=self.plain_function)

    def _positional(self, count: int, keywords: Collection[str]) -> Sequence[str]:
        return name_arguments(self.plain_function, count, keywords) if self._sees_positions else self._names

    def _bind(self, node: NodeSpec, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        inputs = self._inputs(args, kwargs)
        if self._sees_positions and args:
            listed = list(inputs)[: len(args)]
            if tuple(listed) != self._names[: len(args)] or not wants_names(self.plain_function, listed):
                node.config[POSITIONAL] = listed
        return inputs

    def _result(self, trace: Trace, node_id: str, node: NodeSpec, mapped: bool) -> Ref:
        if self._returns is None:
            self._returns = ports_of(node, trace.spec).outputs["output"].annotation
        return Ref(trace, f"{node_id}.output", node_id, Any if mapped else self._returns)

    def _variant(self) -> Hashable:
        function = self.plain_function
        return function if type(function) is FunctionType else self

    def _identity(self, body: Pass) -> bytes:
        return function_identity(self.plain_function, body.function)

    def _reader(self) -> Callable[[Mapping[str, bytes], Codec], Any]:
        return functools.partial(read_port, "output")

    def __repr__(self) -> str:
        return f"<task {self._call}>"


@overload
def task(function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
@overload
def task(**options: Unpack[TaskOptions]) -> Callable[[Callable[P, R]], Task[P, R]]: ...
def task(function: Any = None, /, **options: Unpack[TaskOptions]) -> Any:
    """Make a function usable as a node. Its parameters are its inputs, and its result the port `output`."""
    check_options(options, TaskOptions.__annotations__)
    return functools.partial(Task, options=options) if function is None else Task(function, options)


def context() -> ExecutionContext:
    """The context of the running task: its ids, secrets, log, durable steps and usage."""
    attempt = current_attempt.get()
    if attempt is None:
        if (given := context_for_test.get()) is not None:
            return given
        raise DagyError(
            "dagy.context() works only inside a task that a flow is running. To test such a task, call it in "
            "`with dagy.testing.context():`; to use it on another thread, get it first and pass it along."
        )
    return attempt.context


def emit(value: Any) -> None:
    """Add a value to the run's events, for whoever follows them. It does not wait for the disk."""
    attempt = current_attempt.get()
    if attempt is None:
        raise DagyError("dagy.emit() works only inside a task or a durable flow that is being run.")
    attempt.emit(value)
