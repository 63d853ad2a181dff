"""What tasks, flows and catalogue nodes share when a flow calls them: options, arguments and `map`."""

from __future__ import annotations

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self, Unpack

from dagy.sdk.options import NodeOptions, check_options
from dagy.sdk.refs import USE_DURABLE, FlowDefinitionError, Ref
from dagy.sdk.tracing import Trace
from dagy.spec.model import NodeSpec


class NodeMaker(ABC):
    node_options: Mapping[str, Any]
    __name__: str

    @abstractmethod
    def _node(self, trace: Trace, mapped: bool) -> NodeSpec: ...

    @abstractmethod
    def _positional(self, count: int, keywords: Collection[str]) -> Sequence[str]:
        """The inputs that a call with so many arguments, and these keywords, can give by position."""

    @abstractmethod
    def _result(self, trace: Trace, node_id: str, node: NodeSpec, mapped: bool) -> Ref: ...

    def options(self, /, **options: Unpack[NodeOptions]) -> Self:
        """A copy with other options, such as `id`, `after` or `retries`."""
        check_options(options, NodeOptions.__annotations__)
        adjusted = copy.copy(self)
        adjusted.node_options = {**self.node_options, **options}
        return adjusted

    def _cannot_submit(self) -> FlowDefinitionError:
        return FlowDefinitionError(
            f"{self.__name__}.submit() works only in a durable flow. In a graph, independent calls already "
            f"run together: drop the `.submit`. {USE_DURABLE}"
        )

    def _inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = self._positional(len(args), kwargs)
        if len(args) > len(names):
            raise FlowDefinitionError(
                f"{self.__name__}() takes {len(names)} inputs by position, but is given {len(args)}. "
                "An input needs a name of its own: pass several values as one list."
            )
        inputs = dict(zip(names, args, strict=False))
        for name in inputs.keys() & kwargs.keys() if kwargs else ():
            raise FlowDefinitionError(f"{self.__name__}() is given '{name}' twice.")
        return inputs | dict(kwargs) if kwargs else inputs

    def _refuse_others(self, others: Sequence[Any]) -> None:
        if others:
            raise FlowDefinitionError(
                f"{self.__name__}.map() goes over one list. Give fixed arguments by name, as in "
                "map(items, size=3), or `zip` several lists into one."
            )

    def _bind(self, node: NodeSpec, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The inputs of the node for one call."""
        return self._inputs(args, kwargs)

    def _add(self, trace: Trace, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        node, node_id = self._node(trace, False), trace.new_id(self.__name__, self.node_options.get("id"))
        trace.add(node_id, node, self._bind(node, args, kwargs), self.node_options)
        result = self._result(trace, node_id, node, False)
        if "for_each" in self.node_options:  # A map whose inputs say themselves what they take of the item.
            node.for_each = trace.setting(self.node_options["for_each"], f"Node '{node_id}', for_each")
            trace.iteration_options(node, self.node_options, Ref(trace, "item"), result)
            result._annotation = Any
        return result

    def _add_map(self, trace: Trace, items: Any, fixed: Mapping[str, Any]) -> Any:
        if "for_each" in self.node_options:
            raise FlowDefinitionError(f"{self.__name__} has both `for_each` and `.map`. Keep one.")
        node, node_id = self._node(trace, True), trace.new_id(self.__name__, self.node_options.get("id"))
        if type(items) is not Ref and inspect.isgenerator(items) | isinstance(items, _VIEWS):
            items = list(items)
        node.for_each = trace.setting(items, f"Node '{node_id}', the items of its map")
        item = Ref(trace, "item")
        trace.add(node_id, node, self._bind(node, [item], fixed), self.node_options)
        result = self._result(trace, node_id, node, True)
        trace.iteration_options(node, self.node_options, item, result)
        return result


_VIEWS: tuple[type, ...] = (map, filter, zip, enumerate, type({}.keys()), type({}.values()), type({}.items()))


class _Definitions:
    """Counts tasks and flows as they are defined, so that a trace made before a redefinition is not used."""

    count = 0


definitions = _Definitions()
