"""`@dagy.flow`: a flow that can be called to run it, called inside another, or mapped."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Collection, Coroutine, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from types import MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from dagy.sdk import runs
from dagy.sdk.base_flow import BaseFlow
from dagy.sdk.callables import definitions
from dagy.sdk.identities import function_identity
from dagy.sdk.in_body import BodyCallable, current_body, read_port
from dagy.sdk.loading import flow_at
from dagy.sdk.options import FlowOptions, check_options
from dagy.sdk.refs import FlowDefinitionError, Ref
from dagy.sdk.tracing import Trace, current_trace
from dagy.spec.calls import positional_names
from dagy.spec.model import NodeSpec
from dagy.spec.validation.levels import is_name
from dagy.values.codec import Codec

if TYPE_CHECKING:
    from dagy.engine.runtime.durable.passes import Future, Pass

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
T = TypeVar("T")


class Flow(BaseFlow, BodyCallable, Generic[P, R]):
    def __init__(self, function: Callable[P, R] | None, settings: FlowOptions) -> None:
        if function is not None:
            functools.update_wrapper(self, function, updated=())
        super().__init__(function, settings)
        self.node_options = {}
        self._is_async = inspect.iscoroutinefunction(function)
        self._is_made_in_body = current_body() is not None

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run the flow and return what it returns. Inside another flow, add it as a sub-flow."""
        result: R
        if (trace := current_trace.get()) is not None:
            result = self.pinned()._add(trace, args, kwargs)
        elif (body := current_body()) is not None:
            result = self.pinned()._call_in(body, args, kwargs)
        else:
            call: Any = runs.acall if self._is_async else runs.call
            result = call(self, self._inputs(args, kwargs))
        return result

    @overload
    def submit(self: Flow[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...
    @overload
    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Future[R]: ...
    def submit(self, /, *args: Any, **kwargs: Any) -> Any:
        """In a durable flow, start the call and go on. The future has `result()`, and can be awaited."""
        return (self.pinned() if current_body() else self)._submit(args, kwargs)

    @overload
    def map(self: Flow[P, Coroutine[Any, Any, T]], items: Iterable[Any], /, **fixed: Any) -> list[T]: ...
    @overload
    def map(self, items: Iterable[Any], /, **fixed: Any) -> list[R]: ...
    def map(self, items: Iterable[Any], /, *others: Any, **fixed: Any) -> Any:
        """Run once for each item, passed as the first argument. In a flow the items run concurrently."""
        self._refuse_others(others)
        if (trace := current_trace.get()) is not None:
            return self.pinned()._add_map(trace, items, fixed)
        if (body := current_body()) is not None:
            return self.pinned()._map_in(body, items, fixed)
        call: Callable[..., R] = self
        return [call(item, **fixed) for item in items]

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Flow[Concatenate[Any, Rest], R], instance: object, owner: type | None = None
    ) -> Flow[Rest, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or self.function is None:
            return self
        bound = type(self)(MethodType(self.function, instance), self.settings)
        bound.node_options = self.node_options
        return bound

    def _node(self, trace: Trace, mapped: bool) -> NodeSpec:
        spec = self.spec
        if self._is_one_value(mapped):
            spec = replace(spec, outputs={"result": spec.outputs if self.graph().returns else None})
        return NodeSpec("subflow", flow=spec)

    def _is_one_value(self, mapped: bool) -> bool:
        """Whether a mapping leaves the sub-flow whole: a map gives one list, and a port needs a name."""
        has_ports = not mapped and all(is_name(name) and name != "error" for name in self.spec.outputs)
        return self.graph().returns in (dict, None) and not has_ports

    def _positional(self, count: int, keywords: Collection[str]) -> Sequence[str]:
        return positional_names(self.function) if self.function else list(self.spec.params)

    def _result(self, trace: Trace, node_id: str, node: NodeSpec, mapped: bool) -> Ref:
        returns = self.graph().returns
        if returns not in (dict, None) or self._is_one_value(mapped):
            return Ref(trace, f"{node_id}.result", node_id, Any if mapped else returns)
        names = tuple(self.spec.outputs)
        source = f"{{{', '.join(f'{name!r}: {node_id}.{name}' for name in names)} }}" if returns else "none"
        return Ref(trace, source, node_id, fields=names)

    def _variant(self) -> Hashable:
        return self.graph()

    def _identity(self, body: Pass) -> bytes:
        return function_identity(self.function, body.function) if self.function else self.spec.name.encode()

    def _reader(self) -> Callable[[Mapping[str, bytes], Codec], Any]:
        if self.graph().returns is dict and not self._is_one_value(False):
            return lambda outputs, codec: {name: codec.decode(value) for name, value in outputs.items()}
        return functools.partial(read_port, "result")

    def _repr_html_(self) -> str:
        from dagy.runs.notebook import graph_html

        return graph_html(self.spec)

    def __repr__(self) -> str:
        return f"<flow {self.__name__}>"


def load(path: str | os.PathLike[str]) -> Flow[..., Any]:
    """Read a YAML or JSON flow file, a FlowGram document, `file.py`, `file.py:flow` or `module:flow`."""
    found = flow_at(path)
    return found if isinstance(found, Flow) else Flow.from_spec(found.spec)


def define(kind: Any, decorator: str, settings: FlowOptions, function: Any) -> Any:
    if not callable(function):
        raise FlowDefinitionError(f'{decorator} takes its options by name, as in {decorator}(name="orders").')
    if not hasattr(inspect.unwrap(function), "__code__"):
        raise FlowDefinitionError(f"{decorator} takes a function, not {function!r}. Call that from a `def`.")
    definitions.count += 1
    return kind(function, settings)


@overload
def flow(function: Callable[P, R], /, **settings: Unpack[FlowOptions]) -> Flow[P, R]: ...
@overload
def flow(**settings: Unpack[FlowOptions]) -> Callable[[Callable[P, R]], Flow[P, R]]: ...
def flow(function: Any = None, /, **settings: Unpack[FlowOptions]) -> Any:
    """Make a function a flow: the tasks that it calls become its nodes, and what it returns its outputs."""
    check_options(settings, FlowOptions.__annotations__)
    made = functools.partial(define, Flow, "@dagy.flow", settings)
    return made if function is None else made(function)
