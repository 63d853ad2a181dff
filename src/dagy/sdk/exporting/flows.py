"""Write a flow, its sub-flows and its loops as Python functions that trace to the same graph."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

from dagy.nodes.base import FlowNode
from dagy.sdk.callables import NodeMaker
from dagy.sdk.exporting.layout import (
    INDENT,
    Brackets,
    Code,
    call,
    dictionary,
    flat,
    is_identifier,
    lines,
    quoted,
)
from dagy.sdk.exporting.module import Module, NotExportable, free_name
from dagy.sdk.exporting.settings import LoopVariable, Namespace, Written
from dagy.sdk.options import FlowOptions, NodeOptions
from dagy.spec.calls import listed_positional, positional_names
from dagy.spec.document import changed_options
from dagy.spec.expressions.templates import Edge, Reference, code_fields, parse
from dagy.spec.files.flow_file import parse_flow
from dagy.spec.graph import dependencies_among
from dagy.spec.importing.targets import import_target
from dagy.spec.literals import OPEN, unwrap
from dagy.spec.model import TASK_OPTIONS, UNSET, FlowSpec, NodeSpec, ParamSpec
from dagy.spec.ordering import in_order
from dagy.spec.ports import node_class, ports_of
from dagy.spec.problems import InvalidFlow
from dagy.spec.shared_limits import GivenLimits, limits_in
from dagy.spec.validation.levels import is_name

_ANNOTATIONS: Final = {
    "string": "str",
    "integer": "int",
    "number": "int | float",
    "boolean": "bool",
    "list": "list",
    "binary": "bytes",
    "path": "Path",
    "dataframe": "pyarrow.Table",
}
_IMPORTS: Final = {"path": "from pathlib import Path", "dataframe": "import pyarrow"}
_READ_PER_TURN: Final = ("key", "break_if", "continue_if")
_WRITTEN_APART: Final = ("after", "after_any", "for_each", "limit", "limit_key", *_READ_PER_TURN)


def python_source(document: dict[str, Any], file: Path | None) -> str:
    """A module to be saved beside the flow's `file`. The flow must be valid. Raises NotExportable."""
    spec = parse_flow(document, file)
    if spec.is_durable:
        raise NotExportable("it is a durable flow, which is Python already", "Use its own file.")
    flows = [spec, *(node.flow for _, node, _ in spec.walk() if node.flow)]
    module = Module({name for flow in flows for name in flow.params})
    _Function(module, spec).define()
    return module.source()


class _Function:
    def __init__(self, module: Module, spec: FlowSpec) -> None:
        self._module, self._spec = module, spec
        self._ids: set[str] = set()

    def define(self, *, is_inner: bool = False) -> str:
        """Add the function to the module, and give its name."""
        spec, module = self._spec, self._module
        namespace = self._with_nodes(Namespace(module), spec.nodes, {})
        result = namespace.setting(spec.outputs, "result") if spec.outputs else None
        body = list(self._body(namespace, spec.nodes, result, INDENT))
        name = free_name(spec.name)
        name = module.new_name(name if module.is_free(name) else f"{name}_flow")
        options = {
            key: value
            for key in FlowOptions.__annotations__
            if (value := getattr(spec, key)) not in (UNSET, None) and value
        }
        if name == spec.name or is_inner:
            del options["name"]
        about = spec.description
        if about and about.isprintable() and about == about.strip() and not {'"', "\\"} & set(about):
            body.insert(0, f'{INDENT}"""{options.pop("description")}"""')
        written = {key: module.literal(value) for key, value in options.items()}
        if spec.limit:
            written["limit"] = self._limits(spec.limit)
        head = lines(call("@dagy.flow", (), written) if written else "@dagy.flow", "")
        module.define("\n".join([*head, *self._signature(name), *body]))
        return name

    def _limits(self, given: GivenLimits) -> Code:
        names = [self._module.limit(limit) for limit in limits_in(given, self._spec.limits)]
        return names[0] if len(names) == 1 else Brackets("[", tuple(names), "]")

    def _signature(self, name: str) -> list[str]:
        params = self._spec.params
        parts = [self._parameter(name, param) for name, param in params.items()]
        optional = [param.default is not UNSET for param in params.values()]
        star = ["*"] if optional != sorted(optional) else []
        if not any(param.description for param in params.values()):
            return lines((call(f"def {name}", [*star, *parts]), ":"), "")
        notes = [
            f"  # {' '.join(param.description.split())}" if param.description else ""
            for param in params.values()
        ]
        described = (f"{INDENT}{flat(part)},{note}" for part, note in zip(parts, notes, strict=True))
        return [f"def {name}(", *(f"{INDENT}*," for _ in star), *described, "):"]

    def _parameter(self, name: str, param: ParamSpec) -> Code:
        if not is_identifier(name) or name in ("dagy", "Path", "Decimal", "datetime", "float"):
            raise NotExportable(f"'{name}' cannot name a function's parameter", "Rename that parameter.")
        if param.type in _IMPORTS:
            self._module.needs(_IMPORTS[param.type])
        annotation = _ANNOTATIONS.get(param.type)
        head = f"{name}: {annotation}{' | None' if param.default is None else ''}" if annotation else name
        if param.default is UNSET:
            return head
        default = unwrap(param.default)
        spelt = self._module.literal(default)
        return (
            head,
            " = " if annotation else "=",
            call("Path", [spelt]) if annotation == "Path" and type(default) is str else spelt,
        )

    def _with_nodes(
        self, namespace: Namespace, nodes: dict[str, NodeSpec], variables: dict[str, LoopVariable]
    ) -> Namespace:
        written = {}
        for node_id, node in nodes.items():
            # A Python flow has each id once, where a file may repeat one in another loop.
            own_id = free_name(node_id, self._ids, nodes) if node_id in self._ids else node_id
            self._ids.add(own_id)
            is_one_value = node.is_loop and node.for_each is not UNSET and len(node.outputs) == 1
            written[node_id] = Written(
                own_id, self._module.new_name(own_id), self._first_output(node), is_one_value
            )
        return namespace.with_names(written, variables)

    def _first_output(self, node: NodeSpec) -> str | None:
        with suppress(InvalidFlow):  # A type that only a server knows.
            return ports_of(node, self._spec).first_output
        return None

    def _body(
        self, namespace: Namespace, nodes: dict[str, NodeSpec], result: Code | None, margin: str
    ) -> Iterator[str]:
        order = in_order(dependencies_among(nodes, frozenset(namespace.variables)))
        # Last first, since a node gets a variable only if a later one uses it.
        blocks = [self._statement(namespace, node_id, nodes[node_id], margin) for node_id in reversed(order)]
        written = [line for block in reversed(blocks) for line in block]
        if result is not None or not written:
            written += lines(("return ", "None" if result is None else result), margin)
        yield from written[1:] if written[0] == "" else written

    def _statement(self, namespace: Namespace, node_id: str, node: NodeSpec, margin: str) -> list[str]:
        own, before = namespace.nodes[node_id], list[str]()
        if node.is_loop:
            code, before = self._loop(namespace, node_id, node, margin)
        else:
            code = self._call(namespace, node_id, node)
        if node.flow and own.is_used and own.first_output:  # Called, it gives the mapping of all its outputs.
            code = call((code, ".port"), [quoted(own.first_output)])
        if node.when is not UNSET:
            before += lines((call("with dagy.when", [namespace.setting(node.when, node_id)]), ":"), margin)
            margin += INDENT
        return before + lines((f"{own.variable} = ", code) if own.is_used else code, margin)

    def _options(
        self, namespace: Namespace, turn: Namespace, end: Namespace, node: NodeSpec
    ) -> dict[str, Code]:
        """`turn` holds as an iteration starts, and `end` as it ends."""
        given = changed_options(node) | {
            key: getattr(node, key) for key in TASK_OPTIONS if key in node.stated
        }
        given |= {"description": node.description} if node.description else {}
        known = NodeOptions.__annotations__.keys() - set(_WRITTEN_APART)
        options = {key: self._module.literal(value) for key, value in given.items() if key in known}
        for key in ("after", "after_any"):
            edges = (entry.partition(".") for entry in given.get(key, ()))
            if named := [namespace.nodes[name].edge(port or None) for name, _, port in edges]:
                options[key] = self._module.literal(named)
        if node.limit:
            options["limit"] = self._limits(node.limit)
        if node.limit_key is not UNSET:
            options["limit_key"] = _by_id(turn, node.limit_key)
        for key in _READ_PER_TURN:
            if key in given:
                options[key] = ("lambda _: ", _by_id(turn if key == "key" else end, given[key]))
        return options

    def _call(self, namespace: Namespace, node_id: str, node: NodeSpec) -> Code:
        is_map = node.for_each is not UNSET
        turn = namespace.with_names(
            {}, {node.as_: LoopVariable("item"), "index": LoopVariable("index")} if is_map else {}
        )
        options = self._options(namespace, turn, turn, node)
        inputs = {name: turn.setting(value, f"{node_id}_{name}") for name, value in node.inputs.items()}
        by_position = [
            inputs.pop(name)
            for name in listed_positional(node)
            if node.type == "python_function" and name in inputs
        ]
        method, first = "", self._first_input(node)
        if is_map:
            items = namespace.setting(node.for_each, f"{node_id}_items")
            if first in inputs and parse(node.inputs[first], frozenset([node.as_])) == Edge(
                Reference(node.as_)
            ):
                method, by_position = ".map", [items]
                del inputs[first]
            else:
                options["for_each"] = items
        return call((self._maker(turn, node_id, node, options), method), by_position, inputs)

    def _first_input(self, node: NodeSpec) -> str:
        """The input on which `.map` passes the item, where that is plain to see."""
        if (
            node.type == "python_function"
            and not node.config
            and node_class(node) is None
            and callable(node.target)
        ):
            function = getattr(node.target, "plain_function", node.target)
            with suppress(TypeError, ValueError, StopIteration):
                return "" if isinstance(function, NodeMaker) else next(iter(positional_names(function)))
        return "input" if node.type == "task" else ""

    def _maker(self, namespace: Namespace, node_id: str, node: NodeSpec, options: dict[str, Code]) -> Code:
        """What is called to add the node."""
        own_id = namespace.nodes[node_id].id
        named = {"id": quoted(own_id), **options}
        if node.flow is not None:
            return _with_options(self._subflow(node_id, node, node.flow), named)
        kind, target = (quoted(node.type), None) if node.call is None else self._imported(node.call)
        if node.call is not None and not (isinstance(target, type) and issubclass(target, FlowNode)):
            function = kind if isinstance(target, NodeMaker) else call("dagy.task", [kind])
            return _with_options(function, options if own_id == getattr(target, "__name__", "") else named)
        code, config = code_fields(node), {}
        for name, value in node.config.items():
            if name in code and isinstance(text := unwrap(value), str):
                config[name] = self._module.text(text, f"{node_id}_{name}")
            else:
                config[name] = (
                    self._module.literal(unwrap(value))
                    if name in code
                    else namespace.setting(value, f"{node_id}_{name}")
                )
        cls = target or node_class(node)
        if cls is None or any(field.name in named for field in cls.config_schema()):
            return _with_options(call("dagy.node", [kind], config), named)
        return call("dagy.node", [kind], named | config)

    def _subflow(self, node_id: str, node: NodeSpec, flow: FlowSpec) -> Code:
        if not all(is_name(name) and name != "error" for name in flow.outputs):
            raise NotExportable(f"an output of '{node_id}' has no plain name", "Rename that output.")
        if "path" not in node.config:
            return _Function(self._module, flow).define(is_inner=True)
        self._module.needs(_IMPORTS["path"])
        return call("dagy.load", [f"Path(__file__).parent / {quoted(str(node.config['path']))}"])

    def _imported(self, written: str) -> tuple[str, Any]:
        source, _, attribute = written.rpartition(":")
        module = source.removesuffix(".py").replace("/", ".") if source.endswith(".py") else source
        if not all(map(is_identifier, [*module.split("."), *attribute.split(".")])):
            raise NotExportable(f"no import can name {written}", "Move it to a module beside the flow.")
        return f"{self._module.imported(module)}.{attribute}", import_target(written, self._spec.folder)

    def _loop(
        self, namespace: Namespace, node_id: str, node: NodeSpec, margin: str
    ) -> tuple[Code, list[str]]:
        """The call of `dagy.loop`, and the function that is its body."""
        own, variables, names = namespace.nodes[node_id], {"index": LoopVariable("index")}, []
        keywords: dict[str, Code] = {"id": quoted(own.id)}
        if node.for_each is not UNSET:
            names.append(self._module.new_name(f"{node_id}_item" if node.as_ == "item" else node.as_))
            variables[node.as_] = LoopVariable(f"{own.id}_item", names[-1])
            keywords["for_each"] = namespace.setting(node.for_each, f"{node_id}_items")
        if node.state is not None or node.for_each is UNSET:
            names.append(self._module.new_name(f"{node_id}_state"))
            variables["state"] = LoopVariable("state", names[-1])
            keywords["state"] = namespace.setting(node.state or {}, f"{node_id}_state")
        turn, inside = namespace.with_names({}, variables), self._with_nodes(namespace, node.nodes, variables)
        if node.while_ is not UNSET:
            keywords["while_"] = ("lambda _: ", _by_id(turn, node.while_))
            keywords["max_iterations"] = repr(node.max_iterations)

        results: list[Code] = []
        if node.for_each is not UNSET:
            outputs = {
                name: inside.setting(value, f"{node_id}_{name}") for name, value in node.outputs.items()
            }
            if len(outputs) > 1:
                keywords["ports"] = "True"
                results.append(dictionary((quoted(name), code) for name, code in outputs.items()))
            else:
                results.append(next(iter(outputs.values()), "None"))
        if "state" in keywords:
            results.append(inside.setting(node.next, f"{node_id}_next"))
        result = results[0] if len(results) == 1 else Brackets("(", tuple(results), ")")
        function = self._module.new_name(f"{node_id}_body")
        options = self._options(namespace, turn, inside, node)
        body = self._body(inside, node.nodes, None if result == "None" else result, margin + INDENT)
        return call("dagy.loop", [function], keywords | options), [
            "",
            f"{margin}def {function}({', '.join(names)}):",
            *body,
            "",
        ]


def _with_options(maker: Code, options: dict[str, Code]) -> Code:
    return call((maker, ".options"), (), options) if options else maker


def _by_id(namespace: Namespace, value: Any) -> Code:
    is_expression = type(value) is str and OPEN in value
    return (
        namespace.expression(value, by_id=True) if is_expression else namespace.module.literal(unwrap(value))
    )
