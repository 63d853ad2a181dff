"""One level of a flow under validation: what a name means there, and where a problem there is written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import field, replace
from itertools import chain
from typing import Final, Literal, NamedTuple, TypeAlias

from dagy.spec.expressions.references import Reference
from dagy.spec.model import FlowSpec, NodeSpec
from dagy.spec.ports import ANY_PORT, Port, Ports, param_port, ports_outside
from dagy.spec.problems import KeyPath, Problem, line_of, nearest, suggest
from dagy.spec.wiring import ReadAt
from dagy.structs import dataclass

RUN_FACTS: Final = ("id", "scheduled_at", "logical_time", "environment", "flow", "trigger")
_PROBLEMS_WITH_HINTS: Final = 100  # Searching a large flow for each of many wrong names would be quadratic.

LinkKind: TypeAlias = Literal["required", "optional", "guarded", "after", "after_any"]


class Link(NamedTuple):
    """One node's dependence on another of its level."""

    source: str
    port: str | None
    kind: LinkKind
    keys: KeyPath
    through: str = ""  # the node in its body that holds the reference


@dataclass(slots=True)
class Level:
    flow: FlowSpec  # whose parameters are seen
    nodes: dict[str, NodeSpec]
    problems: list[Problem]
    home: FlowSpec  # whose file holds this level
    keys: KeyPath = ()  # where in that file
    path: str = ""
    parent: Level | None = None
    owner: str | None = None  # the loop in `parent` whose body this is
    variables: frozenset[str] = frozenset()
    variable_ports: dict[str, Port] = field(default_factory=dict)
    ports: dict[str, Ports] = field(default_factory=dict)  # of one execution; absent where unknown
    links: dict[str, list[Link]] = field(default_factory=dict)
    readers: Counter[tuple[str, str]] = field(default_factory=Counter)

    def report(
        self,
        node_id: str | None,
        keys: KeyPath,
        code: str,
        cause: str,
        fix: str,
        *,
        severity: Literal["error", "warning"] = "error",
        lines_below: int = 0,
    ) -> None:
        """`keys` start at the node, or at this level when there is none."""
        port = str(keys[1]) if len(keys) > 1 and keys[0] == "inputs" else None
        node = (self.path.rstrip("/") or None) if node_id is None else self.path + node_id
        line = line_of(self.home.lines, (*self.keys, *(() if node_id is None else ("nodes", node_id)), *keys))
        line = line and line + lines_below
        self.problems.append(Problem(code, cause, fix, node, port, self.home.file, line, severity))

    def body(self, node_id: str, variables: frozenset[str], ports: dict[str, Port]) -> Level:
        """The level of a node's iterations."""
        node = self.nodes[node_id]
        return replace(
            self,
            nodes=node.nodes if node.type == "loop" else {},
            keys=(*self.keys, "nodes", node_id),
            path=f"{self.path}{node_id}/",
            parent=self,
            owner=node_id,
            variables=variables,
            variable_ports=self.variable_ports | ports,
            ports={},
            links={},
            readers=Counter(),
        )

    def levels(self) -> Iterator[Level]:
        level: Level | None = self
        while level is not None:
            yield level
            level = level.parent


@dataclass(slots=True)
class Site:
    """A node whose settings are being read, or a flow's outputs when there is no node."""

    level: Level
    node_id: str | None
    body: Level  # `level` itself unless the node iterates

    def report(self, keys: KeyPath, code: str, cause: str, fix: str) -> None:
        self.level.report(self.node_id, keys, code, cause, fix)

    def warn(self, keys: KeyPath, code: str, cause: str, fix: str) -> None:
        self.level.report(self.node_id, keys, code, cause, fix, severity="warning")

    def variables(self, read_at: ReadAt) -> frozenset[str]:
        return (self.level if read_at is ReadAt.OUTSIDE else self.body).variables

    def resolve(self, reference: Reference, keys: KeyPath, read_at: ReadAt, kind: LinkKind) -> Port:
        """The port that a reference reads. The dependence is noted, and a wrong name is reported."""
        name, level = reference.name, self.level
        if read_at is ReadAt.END and self.body is not level:
            if name in self.body.nodes:
                return self._port(self.body, reference, keys)
            if name == self.node_id and level.nodes[name].type != "loop":
                return self._port(level, reference, keys, inside=True)
        if name in self.variables(read_at):
            return self.body.variable_ports.get(name, ANY_PORT)
        reader, through = self.node_id, ""
        while name not in level.nodes:
            if level.parent is None:
                return self._beyond_nodes(reference, keys, read_at)
            through = f"{reader}/{through}".rstrip("/")
            level, reader = level.parent, level.owner
        if reader is not None:
            link = Link(name, reference.port, kind, () if through else keys, through)
            level.links.setdefault(reader, []).append(link)
        return self._port(level, reference, keys, needs_port=not kind.startswith("after"))

    def _port(
        self, level: Level, reference: Reference, keys: KeyPath, inside: bool = False, needs_port: bool = True
    ) -> Port:
        ports = level.ports.get(reference.name)
        if ports is None or (reference.port is None and not needs_port):
            return ANY_PORT
        if not inside:
            ports = ports_outside(level.nodes[reference.name], ports)
        name = reference.port or ports.first_output
        if name is None:
            cause = f"'{reference.name}' has no output"
            self.report(keys, "unknown-port", cause, "Give it `outputs`, or use `after` to wait for it.")
        elif (port := ports.outputs.get(name)) is None:
            fix = suggest(name, ports.outputs, f"Use '{ports.first_output}'.")
            if ports.first_output and not nearest(name, ports.outputs) and needs_port:
                fix += f" For a key of its result, write {reference.name}.{ports.first_output}.{name}."
            self.report(keys, "unknown-port", f"'{reference.name}' has no output '{name}'", fix)
        else:
            if port.single_reader and keys[0] == "inputs":
                level.readers[reference.name, name] += 1
            return port
        return ANY_PORT

    def _beyond_nodes(self, reference: Reference, keys: KeyPath, read_at: ReadAt) -> Port:
        name, port, params = reference.name, reference.port, self.level.flow.params
        if name == "params" and port is None:
            return ANY_PORT
        if name not in ("params", "secrets", "run"):
            self.report(keys, "unknown-name", f"there is no '{name}' here", self._remedy(name, read_at))
        elif port is None:
            self.report(keys, "unknown-name", f"'{name}' is not a value by itself", f"Write {name}.NAME.")
        elif name == "params" and port in params:
            return param_port(params[port])
        elif name == "params":
            fix = suggest(port, params, "Declare it under `params:`.")
            self.report(keys, "unknown-param", f"the flow has no parameter '{port}'", fix)
        elif name == "run" and port not in RUN_FACTS:
            self.report(keys, "unknown-name", f"a run has no '{port}'", suggest(port, RUN_FACTS))
        return ANY_PORT

    def _remedy(self, name: str, read_at: ReadAt) -> str:
        if name in self.body.variables or name in self.body.nodes:
            return "It exists only inside an iteration, and this setting is read before that."
        if name in self.level.flow.params:
            return f"Write params.{name}."
        if name in ("item", "index", "state"):
            renamed = sorted(self.variables(read_at) - {"index", "state"}) if name == "item" else []
            if renamed:
                return f"The item is named '{renamed[0]}' here."
            return f"It exists only inside a loop with `{'state' if name == 'state' else 'for_each'}`."
        if len(self.level.problems) > _PROBLEMS_WITH_HINTS:
            return "Check its spelling."
        for level in self.level.levels():
            for loop_id, loop in level.nodes.items():
                if name in loop.nodes:
                    return f"It is inside the loop '{loop_id}': pass it out through that loop's `outputs`."
        inner = self.body.nodes if read_at is ReadAt.END else ()
        outer = (node_id for level in self.level.levels() for node_id in level.nodes)
        names = chain(self.variables(read_at), ("params", "secrets", "run"), inner, outer)
        return suggest(name, (known for known in names if known != self.node_id), "Check its spelling.")


def is_name(text: str) -> bool:
    """Whether an expression can spell this name."""
    return isinstance(text, str) and text.isidentifier()
