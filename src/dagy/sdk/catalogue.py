"""Use registered node types, joins and loops in a Python flow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Unpack

from dagy.executors.work import is_blocking
from dagy.nodes.base import FlowNode
from dagy.nodes.connectors import ConnectorDirection
from dagy.nodes.registry import node_registry
from dagy.sdk.in_body import BodyCallable, current_body, read_port
from dagy.sdk.options import NodeOptions, check_options
from dagy.sdk.refs import FlowDefinitionError, Ref
from dagy.sdk.tracing import Trace, current_trace, inside, tracing
from dagy.spec.literals import write_setting
from dagy.spec.model import FlowSpec, NodeSpec
from dagy.spec.ports import ports_of
from dagy.spec.problems import InvalidFlow
from dagy.values.classes import module_of
from dagy.values.codec import Codec, pack

if TYPE_CHECKING:
    from dagy.engine.runtime.durable.passes import Future, Pass


class CatalogueNode(BodyCallable):
    def __init__(
        self, kind: str | type[FlowNode], config: Mapping[str, Any], name: str | None = None
    ) -> None:
        self._target = None if isinstance(kind, str) else kind
        self._type = kind if isinstance(kind, str) else kind.metadata().node_type
        self.__name__ = name or self._type
        self._class = self._target or node_registry.get(self._type)
        self._is_async = self._class is not None and not is_blocking(self._class)
        fields = {field.name for field in self._class.config_schema()} if self._class else set()
        names = (config.keys() & NodeOptions.__annotations__.keys()) - fields
        self.node_options = {name: config[name] for name in names}
        self._config = {name: value for name, value in config.items() if name not in names}

    def __call__(self, /, *args: Any, **inputs: Any) -> Any:
        """Add the node with these inputs. Gives its first output; `.port(name)` on that gives another."""
        if current_trace.get() is None and (body := current_body()) is not None:
            return self._call_in(body, args, inputs)
        return self._add(tracing(f"The node {self.__name__}"), args, inputs)

    def map(self, items: Any, /, **fixed: Any) -> Any:
        """Run once for each item, passed on the first input."""
        if current_trace.get() is None and (body := current_body()) is not None:
            return self._map_in(body, items, fixed)
        return self._add_map(tracing(f"The node {self.__name__}"), items, fixed)

    def submit(self, /, *args: Any, **inputs: Any) -> Future[Any]:
        """In a durable flow, start the node and go on."""
        return self._submit(args, inputs)

    @cached_property
    def _settings(self) -> bytes:
        """A secret counts by its name."""
        config = self._node(Trace(FlowSpec(""), {}), False).config
        return pack([self._type, [(name, write_setting(config[name])) for name in sorted(config)]])

    def _variant(self) -> Hashable:
        return self._class, self._settings

    def _identity(self, body: Pass) -> bytes:
        return self._settings

    def _reader(self) -> Callable[[Mapping[str, bytes], Codec], Any]:
        ports = self._class.connectors_for(self._config) if self._class else []
        return partial(
            read_port,
            next((port.id for port in ports if port.direction is not ConnectorDirection.INBOUND), ""),
        )

    def _node(self, trace: Trace, mapped: bool) -> NodeSpec:
        place = f"Node '{self.__name__}', setting"
        config = {name: trace.setting(value, f"{place} '{name}'") for name, value in self._config.items()}
        return NodeSpec(self._type, call=_import_path(self._target), config=config, target=self._target)

    def _positional(self, count: int, keywords: Collection[str]) -> Sequence[str]:
        ports = self._class.connectors_for(self._config) if self._class else FlowNode.connectors()
        return [port.id for port in ports if port.direction is ConnectorDirection.INBOUND]

    def _result(self, trace: Trace, node_id: str, node: NodeSpec, mapped: bool) -> Ref:
        try:
            port = ports_of(node, trace.spec).first_output
        except InvalidFlow:  # validation reports it, with all else that is wrong
            port = None
        return Ref(trace, f"{node_id}.{port}" if port else node_id, node_id)


def _import_path(cls: type[FlowNode] | None) -> str | None:
    """How an exported flow finds a class of the user's own."""
    if cls is None or cls.__module__.startswith("dagy.") or "<" in cls.__qualname__:
        return None
    return f"{module_of(cls)}:{cls.__qualname__}"


def node(node_type: str | type[FlowNode], /, **config: Any) -> CatalogueNode:
    """A registered node type with its settings. Call the result with the node's inputs."""
    return CatalogueNode(node_type, config)


def first(*values: Any) -> Any:
    """The first of these that is not skipped: the way to join branches."""
    return CatalogueNode("merge", {}, "first")(data_in=list(values))


def loop(
    body: Callable[..., Any],
    /,
    *,
    state: Mapping[str, Any] | None = None,
    while_: Any = None,
    max_iterations: int | None = None,
    ports: bool = False,
    **options: Unpack[NodeOptions],
) -> Any:
    """Repeat the nodes that `body` adds.

    With `for_each`, `body` gets the item, one at a time unless `concurrency` is set, and the loop gives the
    list of what it returns. With `state`, it gets the state and returns the values to change; the loop
    goes on while `while_` holds, and gives the last state. With both, it gets the item and the state, and
    returns its result and the values to change; the last state is the port `state`.

    With `ports`, the result is a dict, and each of its keys is a port with the list of its values.
    """
    check_options(options, NodeOptions.__annotations__)
    has_items = "for_each" in options
    if not has_items and state is None:
        raise FlowDefinitionError("dagy.loop needs either `for_each` or `state`.")
    outer = tracing("dagy.loop")
    node_id, spec = outer.new_id("loop", options.get("id")), NodeSpec("loop", max_iterations=max_iterations)
    trace = Trace(outer.spec, spec.nodes, outer)
    trace.keys = (*outer.keys, node_id, "nodes")
    given = []
    if has_items:
        spec.for_each = outer.setting(options["for_each"], f"Loop '{node_id}', for_each")
        spec.as_ = f"{node_id}_item"  # so that an inner map's `item` does not hide it
        given.append(Ref(trace, spec.as_))
    if state is not None:
        spec.state, trace.has_state = outer.setting(dict(state), f"Loop '{node_id}', state"), True
        given.append(Ref(trace, "state"))
    with inside(trace):
        if while_ is not None:
            spec.while_ = trace.condition(while_, "while_", given[-1], {})
        result = changes = body(*given)
        if len(given) == 2:
            if not isinstance(result, tuple) or len(result) != 2:
                raise FlowDefinitionError(
                    f"The body of loop '{node_id}' must return its result and the state's new values."
                )
            result, changes = result
        if has_items:
            outputs = trace.setting(result, f"Loop '{node_id}', its result", dead_is_null=True)
            if ports and not (outputs and isinstance(outputs, dict)):
                raise FlowDefinitionError(f"With `ports`, the body of loop '{node_id}' must return a dict.")
            spec.outputs = outputs if ports else {"output": outputs}
        if state is not None:
            spec.next = _next_state(trace, node_id, changes, state)
        trace.iteration_options(spec, options, given[0], result)
    outer.add(node_id, spec, {}, options)
    return Ref(outer, f"{node_id}.{next(iter(spec.outputs), 'output')}", node_id)


def _next_state(trace: Trace, node_id: str, result: Any, state: Mapping[str, Any]) -> dict[str, Any]:
    if type(result) is Ref:  # a task or flow that returns the whole state
        result = {name: result[name] for name in result._fields or state}
    if not isinstance(result, Mapping | None):
        raise FlowDefinitionError(
            f"The body of loop '{node_id}' must return a dict of the state's new values."
        )
    return {name: trace.setting(value, f"Loop '{node_id}', next") for name, value in (result or {}).items()}
