"""`@dagy.flow`: a flow that can be called to run it, called inside another, or mapped."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Collection, Coroutine, Iterable, Sequence
from dataclasses import replace
from types import MethodType
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from dagy.runs.notebook import graph_html
from dagy.sdk import runs
from dagy.sdk.base_flow import BaseFlow
from dagy.sdk.callables import NodeMaker, definitions
from dagy.sdk.loading import flow_at
from dagy.sdk.options import FlowOptions, check_options
from dagy.sdk.refs import FlowDefinitionError, Ref
from dagy.sdk.tracing import Trace, current_trace
from dagy.spec.calls import positional_names
from dagy.spec.model import NodeSpec
from dagy.spec.validation.levels import is_name

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
T = TypeVar("T")


class Flow(BaseFlow, NodeMaker, Generic[P, R]):
    def __init__(self, function: Callable[P, R] | None, settings: FlowOptions) -> None:
        if function is not None:
            functools.update_wrapper(self, function, updated=())
        super().__init__(function, settings)
        self.node_options = {}

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run the flow and return what it returns. Inside another flow, add it as a sub-flow."""
        result: R
        if (trace := current_trace.get()) is not None:
            result = self.pinned()._add(trace, args, kwargs)
        else:
            call: Any = runs.acall if inspect.iscoroutinefunction(self.function) else runs.call
            result = call(self, self._inputs(args, kwargs))
        return result

    @overload
    def map(self: Flow[P, Coroutine[Any, Any, T]], items: Iterable[Any], /, **fixed: Any) -> list[T]: ...
    @overload
    def map(self, items: Iterable[Any], /, **fixed: Any) -> list[R]: ...
    def map(self, items: Iterable[Any], /, **fixed: Any) -> Any:
        """Run once for each item, passed as the first argument. In a flow the items run concurrently."""
        if (trace := current_trace.get()) is None:
            call: Callable[..., R] = self
            return [call(item, **fixed) for item in items]
        return self.pinned()._add_map(trace, items, fixed)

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

    def _repr_html_(self) -> str:
        return graph_html(self.spec)

    def __repr__(self) -> str:
        return f"<flow {self.__name__}>"


def load(path: str | os.PathLike[str]) -> Flow[..., Any]:
    """Read a YAML or JSON flow file, a FlowGram document, `file.py`, `file.py:flow` or `module:flow`."""
    found = flow_at(path)
    return found if isinstance(found, Flow) else Flow.from_spec(found.spec)


def _define(function: Callable[P, R], settings: FlowOptions) -> Flow[P, R]:
    if not callable(function):
        raise FlowDefinitionError('@dagy.flow takes its options by name, as in @dagy.flow(name="orders").')
    if not hasattr(inspect.unwrap(function), "__code__"):
        raise FlowDefinitionError(f"@dagy.flow takes a function, not {function!r}. Call that from a `def`.")
    definitions.count += 1
    return Flow(function, settings)


@overload
def flow(function: Callable[P, R], /, **settings: Unpack[FlowOptions]) -> Flow[P, R]: ...
@overload
def flow(**settings: Unpack[FlowOptions]) -> Callable[[Callable[P, R]], Flow[P, R]]: ...
def flow(function: Any = None, /, **settings: Unpack[FlowOptions]) -> Any:
    """Make a function a flow: the tasks that it calls become its nodes, and what it returns its outputs."""
    check_options(settings, FlowOptions.__annotations__)
    return functools.partial(_define, settings=settings) if function is None else _define(function, settings)
