"""Lower a valid document to a FlowSpec.

Edges become `after_any`, and each variable that a node can see becomes an optional input. A loop becomes the
engine's loop between a `flowgram.loop` and a `flowgram.loop_end`. Where a path cannot go on, a
`flowgram.fail` is added. `nodes/base.py` describes the config that all of them share.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Final

from dagy.flowgram.conditions import ELSE, cases_of
from dagy.flowgram.graph import TERMINAL_TYPES, Vertex, ordered
from dagy.flowgram.inputs import parameters
from dagy.flowgram.nodes.base import PREFIX, RESULT, declared_outputs, default_of
from dagy.flowgram.nodes.calls import LLM_RETRIES, SHORT_KEY_MARK, http_limits
from dagy.flowgram.nodes.control import assigned_names, declarations
from dagy.flowgram.nodes.loops import locals_of
from dagy.flowgram.validation import all_nodes, start_of
from dagy.flowgram.values import (
    BadValue,
    Name,
    Typed,
    as_object,
    declared_type,
    evaluate_all,
    is_value,
    names_in,
    properties,
    ref_parts,
)
from dagy.flowgram.variables import Level, Namer, View, Writer
from dagy.spec.expressions.references import KEYWORDS
from dagy.spec.literals import OPEN
from dagy.spec.model import RESERVED_NAMES, FlowSpec, NodeSpec, ParamSpec, Verbatim

_SHORTEST_MASKED_KEY: Final = 8
_GLOBAL: Final = "global"
_KINDS: Final = {
    **{kind: kind for kind in ("start", "end", "llm", "http", "code", "condition", "variable")},
    **{kind: kind for kind in ("loop", "break", "continue")},
    "multi-condition": "condition",
    "block-start": "block_start",
    "block-end": "block_end",
}
_OWN_PORTS: Final = (RESULT, "error", "row", "taken")
_OWN_INPUTS: Final = ("params", "item", "index", "state", "rows", "begun")


def lower(document: dict[str, Any], name: str, inputs: Mapping[str, Any] | None = None) -> FlowSpec:
    """With `inputs`, the flow's parameters are exactly those, and not the ones that are declared."""
    schema = start_of(document)["data"].get("outputs")
    params = parameters(schema) if inputs is None else {name: ParamSpec() for name in inputs}
    nodes, outputs = _Lowering(document, inputs or {}).top_level()
    return FlowSpec(name, nodes, params, outputs, fail_fast=True)


def refusal(name: str, inputs: Mapping[str, Any], problems: list[str]) -> FlowSpec:
    """The flow of a task that is not valid. However it is run again, it fails with the same problems."""
    nodes = {"invalid": NodeSpec(f"{PREFIX}fail", config={"message": _verbatim("\n".join(problems))})}
    return FlowSpec(name, nodes, {name: ParamSpec() for name in inputs})


@dataclass(slots=True)
class _Block:
    """One level on its way to being lowered."""

    level: Level
    vertices: list[Vertex]
    entry: str  # the name of its start or block-start
    loop: _Loop | None
    nodes: dict[str, NodeSpec] = field(default_factory=dict)
    exits: dict[tuple[Vertex, str], str] = field(default_factory=dict)  # what each edge's source is called

    def of_type(self, *types: str) -> list[Vertex]:
        return [vertex for vertex in self.vertices if vertex.type in types]


@dataclass(frozen=True, slots=True)
class _Loop:
    vertex: Vertex
    item: dict[str, Any]  # its schema
    type_port: str | None
    carried: dict[Name, Writer]


class _Lowering:
    def __init__(self, document: dict[str, Any], inputs: Mapping[str, Any]) -> None:
        self._document = document
        nodes = list(all_nodes(document))
        self._new_name = Namer(RESERVED_NAMES | KEYWORDS)
        self._names = {node["id"]: self._new_name(node["id"]) for node in nodes}
        self._read: set[Name] = set()
        self._assigned = assigned_names(nodes)
        start = start_of(document)
        self._start = self._names[start["id"]]
        self._known: dict[Name, Typed] = {}  # before the run
        for owner, schema in (
            (_GLOBAL, document.get("globalVariable")),
            (start["id"], start["data"].get("outputs")),
        ):
            for name, declared in declared_outputs(schema).items():
                value = (None if owner == _GLOBAL else inputs.get(name)) or default_of(schema, name)
                self._known[owner, name] = Typed(value, declared_type(declared) or "")

    def top_level(self) -> tuple[dict[str, NodeSpec], dict[str, Any]]:
        document, level = self._document, Level()
        name, holder = self._new_name(_GLOBAL), _node("globals", _GLOBAL)
        declared = declared_outputs(document.get("globalVariable"))
        _publish(level, 0, name, holder, {(_GLOBAL, key): schema for key, schema in declared.items()})
        block = self._block(level, document["nodes"], document["edges"], None)
        nodes, (end,) = block.nodes, block.of_type("end")
        if used := {key: schema for key, schema in declared.items() if (_GLOBAL, key) in self._read}:
            holder.config["writes"] = {p: of for p, of in holder.config["writes"].items() if of[1] in used}
            nodes = {name: holder, **nodes}
            holder.config["data"] = {"outputs": {"type": "object", "properties": used}}
        end_name = self._names[end.id]
        if block.of_type("break", "continue", "block-end") or any(v.awaited for v in block.vertices):
            followed = {edge.partition(".")[0] for node in nodes.values() for edge in node.after_any}
            guard = _failure(end.id, "was not reached", "Join every path to it, and keep break inside loops.")
            guard.when = _edge(f"{end_name}.{RESULT} is not defined")
            guard.inputs = {"last": [_edge(f"{n}.{RESULT} is defined") for n in nodes if n not in followed]}
            nodes[self._new_name(f"{end_name}_missed")] = guard
        writes = nodes[end_name].config.get("writes", {})
        _seal(nodes)
        return nodes, {key: _edge(f"{end_name}.{port}") for port, (_, key) in writes.items()}

    def _block(self, level: Level, nodes: list[Any], edges: list[Any], loop: _Loop | None) -> _Block:
        entry_type, exit_type = ("block-start", "block-end") if loop else ("start", "end")
        vertices = ordered(nodes, edges, entry_type)
        entry, last = (next(v for v in vertices if v.type == kind) for kind in (entry_type, exit_type))
        block = _Block(level, vertices, self._names[entry.id], loop)
        for vertex in vertices:
            name, node = self._names[vertex.id], _node(_KINDS.get(vertex.type, "custom"), vertex.id)
            node.after_any = tuple(dict.fromkeys(block.exits[edge] for edge in vertex.sources))
            if (
                vertex.awaited
                and (last.ancestors | last.bit) & vertex.bit
                and (vertex.sources or vertex is entry)
            ):
                cause = f"waits for '{vertex.awaited.id}', which no path leads to"
                gate = self._add_failure(block, vertex, cause, "Connect that node, or remove its edge.")
                gate.after_any, node.after_any = node.after_any, (next(reversed(block.nodes)),)
            elif vertex.awaited or not (vertex.sources or vertex is entry):
                node.when = False
            block.nodes[name] = node
            self._leave(block, vertex, self._fill(block, vertex, name, node))
        return block

    def _fill(self, block: _Block, vertex: Vertex, name: str, node: NodeSpec) -> str:
        """Returns the name of the node that the vertex ends with."""
        data, view = dict(vertex.node["data"]), View(block.level, vertex.ancestors, vertex.dominators)
        node.description = data.pop("title", "")
        self._hide_key(node, data)
        if data:
            node.config["data"] = data
        own, needs = declared_outputs(data.get("outputs")), list(names_in(data))
        others: dict[Name, Writer] = {}
        match _KINDS.get(vertex.type):
            case None:
                node.config["type"] = vertex.type
            case "loop":
                return self._loop(block, vertex, name, view)
            case "start":
                node.inputs["params"] = _edge("params")
            case "end":
                own = {
                    key: {} for key in data.get("inputsValues", {}) if key in properties(data.get("inputs"))
                }
            case "llm":
                node.retries = LLM_RETRIES
            case "http":
                node.retries = http_limits(data)[1]
            case "variable":
                own, others = declarations(data), _first_writers(view, assigned_names([vertex.node]))
            case "block_start" if block.loop:
                self._begin_iteration(block, block.loop, vertex, node)
            case "block_end" if block.loop:
                outputs = as_object(block.loop.vertex.node["data"].get("loopOutputs"))
                node.config["collects"] = [ref if is_value(ref, "ref") else None for ref in outputs.values()]
                needs += names_in(node.config["collects"])
        self._connect(block, view, node, needs)
        _publish(block.level, vertex.bit, name, node, {(vertex.id, key): s for key, s in own.items()})
        _pass_on(block.level, vertex.bit, name, node, others)
        return name

    def _leave(self, block: _Block, vertex: Vertex, name: str) -> None:
        """Name the vertex's ports for the edges that leave it, and fail on those that have none."""
        node = block.nodes[name]
        cases = cases_of(vertex.node["data"]) if _KINDS.get(vertex.type) == "condition" else None
        if cases is None:
            block.exits.update(((vertex, port), name) for port in vertex.ports)
            if not vertex.ports and vertex.type not in TERMINAL_TYPES and vertex.is_reachable:
                self._add_failure(block, vertex, "has no next node", "Add an edge from it.").after_any = (
                    name,
                )
            return
        new_port = Namer([*_OWN_PORTS, *node.config.get("writes", ())])
        keys = dict.fromkeys([*(key for key, _, _ in cases), ELSE, *vertex.ports])
        node.config["branches"] = branches = {new_port(key): key for key in keys}
        for port, key in branches.items():
            block.exits[vertex, key] = f"{name}.{port}"
            if key not in vertex.ports:
                failure = self._add_failure(
                    block, vertex, f"took the port '{key}', which has no edge", "Add one."
                )
                failure.after_any = (f"{name}.{port}",)

    def _add_failure(self, block: _Block, vertex: Vertex, cause: str, fix: str) -> NodeSpec:
        node = block.nodes[self._new_name(f"{vertex.id}_fails")] = _failure(vertex.id, cause, fix)
        return node

    def _connect(self, block: _Block, view: View, node: NodeSpec, names: Iterable[Name]) -> None:
        """Give the node an input for each port that may hold one of these variables."""
        reads, new_input, has_live_edge = {}, Namer(_OWN_INPUTS), False
        for name in dict.fromkeys(names):
            writers, is_certain = view.writers(name)
            has_live_edge |= is_certain
            self._read.add(name)
            for writer in writers:
                port = new_input(f"{writer.node}_{writer.port}")
                node.inputs[port] = _edge(f"{writer.node}.{writer.port}")
                read = reads[port] = {"of": list(name), **_typing(writer.schema)}
                if writer.type_port:
                    type_input = new_input(f"{port}_type")
                    node.inputs[type_input] = _edge(writer.type_port)
                    read["type_from"] = type_input
        if reads:
            node.config["reads"] = reads
            # The engine skips a node whose input edges are all dead. Here its variables are just missing.
            if not has_live_edge:
                earliest = self._start if node is block.nodes.get(block.entry) else block.entry
                node.inputs["begun"] = _edge(f"{earliest}.{RESULT}")

    def _hide_key(self, node: NodeSpec, data: dict[str, Any]) -> None:
        """Put an apiKey that is known before the run in a secret field."""
        written = {"apiKey": data.get("inputsValues", {}).get("apiKey")}
        key = None
        with suppress(BadValue):
            key = evaluate_all(written, data.get("inputs"), self._known).get("apiKey")
        if not isinstance(key, str) or not key:
            return
        names = set(names_in(written))
        if not names <= self._known.keys():
            return
        is_short = len(key) < _SHORTEST_MASKED_KEY
        if node.type == f"{PREFIX}llm" and all(n[0] == _GLOBAL and n not in self._assigned for n in names):
            node.config["api_key"] = SHORT_KEY_MARK + key if is_short else key
            data["inputsValues"] = {k: value for k, value in data["inputsValues"].items() if k != "apiKey"}
        elif not is_short:
            node.config["masked_key"] = key

    # Loops.

    def _loop(self, block: _Block, vertex: Vertex, name: str, view: View) -> str:
        head = block.nodes[name]
        data, body = head.config.get("data", {}), vertex.node.get("blocks")
        carried = _first_writers(view, assigned_names(all_nodes({"nodes": body})))
        self._connect(
            block, view, head, [*names_in([data.get("loopFor"), data.get("inputsValues")]), *carried]
        )
        each = NodeSpec("loop", after_any=(name,), for_each=_edge(f"{name}.items"))
        if body is None:
            each = _failure(vertex.id, "is a loop without blocks", "Give it a body.")
            each.after_any = (name,)
        each_name, end_name = self._new_name(f"{name}_body"), self._new_name(f"{name}_end")
        end = replace(_node("loop_end", vertex.id), after_any=(each_name,))
        end.config["data"] = {key: data[key] for key in ("loopOutputs", "outputs") if key in data}
        block.nodes |= {each_name: each, end_name: end}
        if body is not None:
            source = ref_parts(data.get("loopFor"))
            array = _first_writers(view, [(source[0], source[1])] if len(source) == 2 else ())
            item = as_object(next((writer.schema.get("items") for writer in array.values()), None))
            loop = _Loop(vertex, item, f"{name}.item_type" if len(source) > 2 else None, carried)
            self._fill_body(each, self._block(Level(view), body, vertex.node.get("edges", []), loop))
            end.inputs["rows"] = _edge(f"{each_name}.rows")
        if carried:
            head.config["carries"] = [list(variable) for variable in carried]
            each.state = {"carried": _edge(f"{name}.carried")}
            end.inputs["state"] = _edge(f"{each_name}.state")
        arrays = {key: {"type": "array"} for key in as_object(data.get("loopOutputs"))}
        own = arrays | declared_outputs(data.get("outputs"))
        _publish(block.level, vertex.bit, end_name, end, {(vertex.id, key): s for key, s in own.items()})
        _pass_on(block.level, vertex.bit, end_name, end, carried, view)
        return end_name

    def _begin_iteration(self, block: _Block, loop: _Loop, vertex: Vertex, node: NodeSpec) -> None:
        owner, level = locals_of(loop.vertex.id), block.level
        node.config["loop"] = loop.vertex.id
        node.inputs |= {name: _edge(name) for name in ("item", "index", "state")[: 3 if loop.carried else 2]}
        node.config["writes"] = {"item": [owner, "item"], "index": [owner, "index"]}
        item = {**loop.item, "default": None}  # An item that is null is still a value.
        level.add((owner, "item"), Writer(block.entry, "item", item, vertex.bit, type_port=loop.type_port))
        level.add((owner, "index"), Writer(block.entry, "index", {"type": "number"}, vertex.bit))
        _pass_on(level, vertex.bit, block.entry, node, loop.carried, level.outside)

    def _fill_body(self, each: NodeSpec, body: _Block) -> None:
        assert body.loop is not None
        each.nodes = body.nodes
        each.outputs = {"rows": _edge(f"{self._names[body.of_type('block-end')[0].id]}.row")}
        for kind in ("break", "continue"):
            taken = [f"{self._names[vertex.id]}.taken" for vertex in body.of_type(kind)]
            if taken:
                test = (
                    taken[0] if len(taken) == 1 else f"[{', '.join(f'{t} is defined' for t in taken)}] | max"
                )
                setattr(each, f"{kind}_if", _edge(test))
        if body.loop.carried:
            name, carry = self._new_name(f"{body.entry}_carry"), _node("carry", body.loop.vertex.id)
            carry.config["carries"] = [list(variable) for variable in body.loop.carried]
            self._connect(
                body, View(body.level, -1, body.of_type("block-start")[0].bit), carry, body.loop.carried
            )
            each.nodes[name], each.next = carry, {"carried": _edge(f"{name}.carried")}


def _edge(expression: str) -> str:
    return f"{OPEN} {expression} }}}}"


def _node(kind: str, node_id: str) -> NodeSpec:
    return NodeSpec(PREFIX + kind, config={"id": node_id})


def _failure(node_id: str, cause: str, fix: str) -> NodeSpec:
    node = _node("fail", node_id)
    node.config["message"] = f"Node '{node_id}' {cause}. {fix}"
    return node


def _typing(schema: dict[str, Any]) -> dict[str, Any]:
    kind = declared_type(schema)
    return ({"type": kind} if kind else {}) | ({"nullable": True} if schema.get("default", 0) is None else {})


def _first_writers(view: View, names: Iterable[Name]) -> dict[Name, Writer]:
    """Those of the variables that can be seen, each with a writer that gives its type."""
    return {name: writers[0] for name in names if (writers := view.writers(name)[0])}


def _ports(node: NodeSpec, names: Iterable[Name]) -> dict[Name, str]:
    new_port = Namer([*_OWN_PORTS, *node.config.get("writes", ())])
    ports = {name: new_port(name[1]) for name in names}
    if ports:
        node.config.setdefault("writes", {}).update((port, list(name)) for name, port in ports.items())
    return ports


def _publish(
    level: Level, bit: int, name: str, node: NodeSpec, schemas: Mapping[Name, dict[str, Any]]
) -> None:
    for variable, port in _ports(node, schemas).items():
        level.add(variable, Writer(name, port, schemas[variable], bit))


def _pass_on(
    level: Level,
    bit: int,
    name: str,
    node: NodeSpec,
    earlier: Mapping[Name, Writer],
    source: View | None = None,
) -> None:
    """Make the node a further writer of other nodes' variables. One that is missing at `source` stays so."""
    for variable, port in _ports(node, earlier).items():
        is_certain = source is None or source.writers(variable)[1]
        level.add(variable, replace(earlier[variable], node=name, port=port, bit=bit, is_certain=is_certain))


def _seal(nodes: dict[str, NodeSpec]) -> None:
    """Keep the document's text from being read as expressions."""
    for node in nodes.values():
        for name, value in node.config.items():
            if name in ("writes", "branches"):  # whose keys the node's ports are read from
                node.config[name] = {port: _verbatim(item) for port, item in value.items()}
            else:
                node.config[name] = _verbatim(value)
        _seal(node.nodes)


def _verbatim(value: Any) -> Any:
    return Verbatim(value) if OPEN in repr(value) else value
