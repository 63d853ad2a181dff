"""Work out a node's ports: from a function's signature, a node class, a loop's body or a sub-flow."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import Any, Final, get_args, get_origin, get_type_hints

from dagy.nodes.base import FlowNode
from dagy.nodes.connectors import ERROR_PORT, ConnectorDirection
from dagy.nodes.registry import node_registry
from dagy.spec.calls import listed_positional, signature_of, wrappers_of
from dagy.spec.expressions.references import LETTER
from dagy.spec.importing.targets import import_target
from dagy.spec.model import UNSET, FlowSpec, NodeSpec, ParamSpec
from dagy.spec.problems import InvalidFlow, Problem, suggest
from dagy.structs import dataclass
from dagy.values.annotations import port_types
from dagy.values.types import DataType

CONSTRUCTS: Final = frozenset({"python_function", "loop", "subflow"})
"""The node types whose ports come from the flow and not from a class."""

PARAM_TYPES: Final[dict[str, tuple[DataType, ...]]] = {
    **{str(kind): (kind,) for kind in DataType},
    "integer": (DataType.NUMBER,),
    "path": (DataType.FILE, DataType.STRING),
}


@dataclass(frozen=True, slots=True)
class Port:
    types: tuple[DataType, ...] = (DataType.ANY,)
    required: bool = False
    many: bool = False  # an input that takes several edges
    annotation: Any = Any
    single_reader: bool = False  # an output that may feed only one edge


@dataclass(frozen=True, slots=True)
class Ports:
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    first_output: str | None
    open_input: Port | None = None  # stands for any input that is not declared, if the node takes such

    def input(self, name: str) -> Port | None:
        return self.inputs.get(name, self.open_input)


ANY_PORT: Final = Port()
_EDGE: Final = re.compile(rf"\$\{{\{{ *({LETTER}+)(?:\.({LETTER}+))? *\}}\}}")
_TABLE_MODULES: Final = {"pd": "pandas", "pl": "polars", "pa": "pyarrow"}
_LIST: Final = Port((DataType.LIST,))
_ERROR: Final = {ERROR_PORT.id: Port(tuple(ERROR_PORT.data_types))}


def node_class(node: NodeSpec) -> type[FlowNode] | None:
    """The class that carries out a node. None for a function, a loop, a sub-flow or an unknown type."""
    if isinstance(node.target, type) and issubclass(node.target, FlowNode):
        return node.target
    return None if node.type in CONSTRUCTS else node_registry.get(node.type)


def is_durable(node: NodeSpec) -> bool:
    """Whether it calls a durable flow, once its target is known."""
    return type(node.target) is not FunctionType and hasattr(type(node.target), "durable_function")


def is_map(node: NodeSpec) -> bool:
    return node.for_each is not UNSET and node.type != "loop"


def ports_of(node: NodeSpec, flow: FlowSpec) -> Ports:
    """The ports of one execution of a node of `flow`. Imports its `call`. Raises InvalidFlow."""
    if node.target is None and node.call is not None:
        node.target = import_target(node.call, flow.folder)
    if (cls := node_class(node)) is not None:
        return _class_ports(cls, node)
    if node.type == "python_function":
        if not callable(node.target):
            cause = f"'{node.call}' is not a function" if node.call else "it has neither `type` nor `call`"
            raise InvalidFlow([Problem("bad-call", cause, "Name a function with `call: module:function`.")])
        read = _cached_function_ports if isinstance(node.target, Hashable) else _function_ports
        ports = read(node.target)
        if is_durable(node):
            return replace(
                ports, outputs={"result": ports.outputs["output"], **_ERROR}, first_output="result"
            )
        if unnamed := node.config and [name for name in listed_positional(node) if name not in ports.inputs]:
            return replace(ports, inputs=ports.inputs | dict.fromkeys(unnamed, Port(required=True)))
        return ports
    if node.type == "loop":
        if node.for_each is UNSET:
            return Ports({}, {"output": Port((DataType.JSON,)), **_ERROR}, "output")
        outputs = dict.fromkeys([*node.outputs, "failed"], _LIST)
        if node.state is not None:
            outputs["state"] = Port((DataType.JSON,))
        return Ports({}, outputs | _ERROR, next(iter(node.outputs), None))
    if node.type == "subflow":
        if node.flow is None:
            fix = "Give it `config: {path: FILE}`, or write the flow in place under `flow:`."
            raise InvalidFlow([Problem("missing-subflow", "the sub-flow has no flow", fix)])
        inputs = {name: param_port(param) for name, param in node.flow.params.items()}
        outputs = _output_ports(node.flow)
        return Ports(inputs, outputs | _ERROR, next(iter(outputs), None))
    known = [definition["node_type"] for definition in node_registry.list_all()]
    fix = suggest(node.type, known, "`dagy nodes` lists the types. Install the package that adds this one.")
    raise InvalidFlow([Problem("unknown-type", f"there is no node type '{node.type}'", fix)])


def _output_ports(flow: FlowSpec) -> dict[str, Port]:
    """An output that is just an annotated function's result has that function's type."""
    outputs = dict.fromkeys(flow.outputs, ANY_PORT)
    known: dict[str, Ports] = {}
    for name, value in flow.outputs.items():
        edge = _EDGE.fullmatch(value) if type(value) is str else None
        node = flow.nodes.get(edge[1]) if edge else None
        if edge and node and node.type in ("python_function", "subflow") and node_class(node) is None:
            with suppress(InvalidFlow):  # reported when the sub-flow itself is checked
                if edge[1] not in known:
                    known[edge[1]] = ports_outside(node, ports_of(node, flow))
                ports = known[edge[1]]
                port = ports.outputs.get(edge[2] or ports.first_output or "", ANY_PORT)
                outputs[name] = ANY_PORT if port.annotation is Any else port
    return outputs


def member_port(port: Port, position: int) -> Port:
    """The port for one member of a tuple of fixed length."""
    members = get_args(port.annotation) if get_origin(port.annotation) is tuple else ()
    if ... in members or position >= len(members):
        return ANY_PORT
    return Port(port_types(members[position]), annotation=members[position])


def ports_outside(node: NodeSpec, ports: Ports) -> Ports:
    """A node's ports as other nodes see them: each output of a map is a list."""
    if not is_map(node):
        return ports
    lists = {name: Port(_LIST.types, annotation=_list_of(port)) for name, port in ports.outputs.items()}
    return replace(ports, outputs={**lists, "failed": _LIST, **_ERROR})


def _list_of(port: Port) -> Any:
    return Any if port.annotation is Any else list.__class_getitem__(port.annotation)


def param_port(param: ParamSpec) -> Port:
    required = param.default is UNSET
    if param.annotation is UNSET or param.annotation is Any:
        return Port(PARAM_TYPES.get(param.type, ANY_PORT.types), required)
    return Port(port_types(param.annotation), required, annotation=param.annotation)


def _class_ports(cls: type[FlowNode], node: NodeSpec) -> Ports:
    inputs, outputs = {}, {}
    for connector in cls.connectors_for(node.config):
        types = tuple(connector.data_types)
        if connector.direction is ConnectorDirection.INBOUND:
            inputs[connector.id] = Port(types, connector.needs_connection, connector.many)
        else:
            outputs[connector.id] = Port(types, single_reader=not connector.many)
    return Ports(inputs, outputs | _ERROR, next(iter(outputs), None), ANY_PORT if cls.open_inputs else None)


def _function_ports(function: Callable[..., Any]) -> Ports:
    try:
        signature = signature_of(function)
    except (TypeError, ValueError):  # Some built-in functions do not tell.
        return Ports({}, {"output": ANY_PORT, **_ERROR}, "output", ANY_PORT)
    names = _globals_of(function)
    inputs, open_input = dict[str, Port](), None
    for wrapper in wrappers_of(function):  # It may take keywords of its own.
        own = inspect.signature(wrapper, follow_wrapped=False).parameters.values()
        inputs |= {p.name: ANY_PORT for p in own if p.default is not p.empty}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            open_input = _annotated(parameter.annotation, names)
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            inputs[name] = _annotated(parameter.annotation, names, parameter.default is parameter.empty)
    returned = function if isinstance(function, type) else signature.return_annotation
    return Ports(inputs, {"output": _annotated(returned, names), **_ERROR}, "output", open_input)


_cached_function_ports: Final = lru_cache(maxsize=4096)(_function_ports)


def _globals_of(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(function.func if isinstance(function, partial) else function)
    module = sys.modules.get(getattr(function, "__module__", ""))
    names: dict[str, Any] = getattr(function, "__globals__", vars(module) if module else {})
    return names


def _annotated(annotation: Any, names: dict[str, Any], required: bool = False) -> Port:
    if annotation is inspect.Parameter.empty:
        return Port(required=required)
    holder = SimpleNamespace(__annotations__={"it": annotation})
    stand_ins: dict[str, Any] = {}
    with suppress(Exception):
        while True:
            try:
                annotation = get_type_hints(holder, names, stand_ins)["it"]
                return Port(port_types(annotation), required, annotation=annotation)
            except NameError as error:
                if not error.name or error.name in stand_ins:
                    raise
                stand_ins[error.name] = _stand_in(error.name)
    return Port(required=required)


def _stand_in(name: str) -> Any:
    """For a name that is local to a function, or imported only for type checkers.

    Tables and paths decide the form in which a value arrives, so their usual names keep their meaning.
    """
    if (module := _TABLE_MODULES.get(name, name)) in _TABLE_MODULES.values():
        return import_module(module)
    return Path if name == "Path" else Any
