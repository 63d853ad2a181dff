"""What a run is made from: a flow's function or fixed graph, and the rule for when it is traced again."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, Self

from dagy.engine.plan.model import Plan
from dagy.fingerprints.code import Fingerprints
from dagy.nodes.registry import node_registry
from dagy.sdk.callables import definitions
from dagy.sdk.graphs import Graph, trace_flow
from dagy.sdk.options import FlowOptions
from dagy.sdk.staleness import reads_outside
from dagy.sdk.tasks import Task
from dagy.spec.model import FlowSpec
from dagy.structs import dataclass


class _Stamp:
    """Tells whether a flow function, or anything but a task's code that it uses, has changed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._defined = definitions.count, node_registry.replacements
        self._prints = Fingerprints(_task_identity)
        self._digest = self._prints.of(function).digest

    def holds(self) -> bool:
        if self._defined != (definitions.count, node_registry.replacements):
            return False
        if not self._prints.hold():
            prints = Fingerprints(_task_identity)
            if prints.of(self._function).digest != self._digest:
                return False
            self._prints = prints
        return True


def _task_identity(value: object) -> int | None:
    return id(value) if issubclass(type(value), Task) else None


@dataclass(slots=True)
class _Traced:
    graph: Graph
    stamp: _Stamp  # of the code that gave it
    reads_outside: bool | None = None  # not worked out for a flow that is used only once


class BaseFlow:
    """`Flow` adds the ways to call one."""

    __name__: str

    def __init__(self, function: Callable[..., Any] | None, settings: FlowOptions) -> None:
        self.function = function
        self.settings = settings
        self._fixed: Graph | None = None
        self._last: list[_Traced | None] = [None]  # shared with its copies
        self._pinned_from: Self | None = None

    @classmethod
    def from_spec(cls, spec: FlowSpec) -> Self:
        made = cls(None, {})
        made._fixed = Graph(spec, Any if spec.outputs.keys() == {"result"} else dict)
        made.__name__ = spec.name
        return made

    def graph(self) -> Graph:
        """The graph for one use. A function that may read the clock or a file is traced anew for each."""
        return self._fixed or self._traced(to_use=True)

    def pinned(self) -> Self:
        """A copy that keeps one graph, for a caller that looks at a flow and also runs it."""
        if self._fixed:
            return self
        pinned = copy.copy(self)
        pinned._fixed, pinned._pinned_from = self.graph(), self
        return pinned

    def unpinned(self) -> Self:
        return self._pinned_from or self

    def compiled(self) -> Plan:
        return self.graph().plan()

    @property
    def spec(self) -> FlowSpec:
        """The graph as data. A flow function is traced again only when something that it uses has changed."""
        return (self._fixed or self._traced(to_use=False)).spec

    def returned(self, outputs: Mapping[str, Any]) -> Any:
        """A run's outputs in the shape that the flow function returned them."""
        returns = (self._fixed or self._traced(to_use=False)).returns
        return dict(outputs) if returns is dict else outputs.get("result")

    def _traced(self, *, to_use: bool) -> Graph:
        function, last = self.function, self._last[0]  # read once, as other threads trace too
        assert function is not None
        is_current = last is not None and last.stamp.holds()
        if last is not None and is_current:
            if to_use and last.reads_outside is None:
                last.reads_outside = reads_outside(function)
            if not (to_use and last.reads_outside):
                return last.graph
        graph = self._build(function)
        self._last[0] = _Traced(graph, _Stamp(function), True if is_current else None)
        return graph

    def _build(self, function: Callable[..., Any]) -> Graph:
        return trace_flow(function, self.settings)
