"""`@dagy.durable`: a flow whose function really runs, and whose calls return real values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from dagy.sdk.flows import Flow, define
from dagy.sdk.graphs import Graph, durable_graph
from dagy.sdk.in_body import read_port
from dagy.sdk.options import FlowOptions, check_options
from dagy.sdk.tracing import Trace
from dagy.spec.model import NodeSpec
from dagy.values.classes import module_of
from dagy.values.codec import Codec

P = ParamSpec("P")
R = TypeVar("R")


class DurableFlow(Flow[P, R]):
    """Its graph is one node that calls it, and depends on nothing but its signature."""

    def __init__(self, function: Callable[P, R], settings: FlowOptions) -> None:
        super().__init__(function, settings)
        self._call = f"{module_of(function)}:{function.__qualname__}"
        self._original = self  # without the options of a copy
        self._graphs: list[Graph] = []  # shared with its copies

    @property
    def durable_function(self) -> Callable[..., Any] | None:
        return self.function

    def graph(self) -> Graph:
        if not self._graphs:  # not before it is used, since its annotations may name what comes later
            assert self.function is not None
            self._graphs.append(
                durable_graph(self.function, self.settings, NodeSpec(call=self._call, target=self._original))
            )
        return self._graphs[0]

    def _traced(self, *, to_use: bool) -> Graph:
        return self.graph()

    def _node(self, trace: Trace, mapped: bool) -> NodeSpec:
        return NodeSpec(call=self._call, target=self._original)

    def _variant(self) -> Hashable:
        return self._original

    def _reader(self) -> Callable[[Mapping[str, bytes], Codec], Any]:
        return functools.partial(read_port, "result")


@overload
def durable(function: Callable[P, R], /, **settings: Unpack[FlowOptions]) -> Flow[P, R]: ...
@overload
def durable(**settings: Unpack[FlowOptions]) -> Callable[[Callable[P, R]], Flow[P, R]]: ...
def durable(function: Any = None, /, **settings: Unpack[FlowOptions]) -> Any:
    """Make ordinary Python a flow. Each task that it calls is recorded, and never repeated by a replay."""
    check_options(settings, FlowOptions.__annotations__)
    made = functools.partial(define, DurableFlow, "@dagy.durable", settings)
    return made if function is None else made(function)
