"""Resolve the names in settings while a plan is compiled, noting each dependency that they create."""

from __future__ import annotations

from dataclasses import field
from typing import Any

from dagy.engine.plan import bindings
from dagy.engine.plan.bindings import Binding
from dagy.engine.plan.model import After, Block, PlanNode
from dagy.spec.expressions.templates import Constant, Edge, Expression, ListOf, Reference, Template, parse
from dagy.spec.model import UNSET, FlowSpec
from dagy.spec.ports import ANY_PORT, Port, Ports, param_port
from dagy.structs import dataclass


@dataclass(slots=True, eq=False)
class Level:
    """A block that is being compiled, and what its settings can see."""

    flow: FlowSpec
    outer: Level | None = None  # None for a flow, even a sub-flow, which sees only its parameters
    own_variables: frozenset[str] = frozenset()
    block: Block = field(default_factory=Block)
    nodes: dict[str, tuple[PlanNode, Ports]] = field(default_factory=dict)
    reader: PlanNode | None = None  # the node whose settings, or whose body, are being compiled
    variables: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        self.variables = self.own_variables | self.outer.variables if self.outer else self.own_variables

    def setting(self, value: Any) -> Binding | None:
        return None if value is UNSET else self.bind(parse(value, self.variables))

    def output(self, value: Any) -> Binding:
        return self.bind(parse(value, self.variables), dead_is_null=True)

    def bind(self, template: Template, dead_is_null: bool = False) -> Binding:
        if isinstance(template, Edge):
            binding = self.resolve(template.reference)[0]
        elif isinstance(template, Constant):
            return bindings.constant(template.value)
        elif isinstance(template, Expression):
            binding = bindings.Formula(template, [self.resolve(name)[0] for name in template.references])
        elif isinstance(template, ListOf):
            return bindings.ListBinding([self.bind(item, dead_is_null) for item in template.items])
        else:
            return bindings.DictBinding({k: self.bind(v, dead_is_null) for k, v in template.items.items()})
        return bindings.OrNull(binding) if dead_is_null else binding

    def resolve(self, reference: Reference) -> tuple[Binding, Port]:
        """Where a reference reads, and the type of what it finds."""
        name, port = reference.name, reference.port
        level, up = self._declaring(name)
        if name in level.own_variables:
            return bindings.Variable(up, name), ANY_PORT
        if name in level.nodes:
            source, ports = level.nodes[name]
            port = port or ports.first_output or "output"
            level._depend_on(source, port)
            return bindings.Output(up, source.index, port), ports.outputs.get(port, ANY_PORT)
        if name == "secrets":
            return bindings.secret(port or "", reference.guarded), ANY_PORT
        if name == "run":
            return bindings.RunFact(port), ANY_PORT
        params = level.flow.params
        if port is None:
            return bindings.DictBinding({name: bindings.Variable(up, name) for name in params}), ANY_PORT
        return bindings.Variable(up, port), param_port(params[port])

    def after(self, edge: str) -> After:
        name, _, port = edge.partition(".")
        level, up = self._declaring(name)
        source, ports = level.nodes[name]
        level._depend_on(source, port)
        # A bare name means the first output, so `after: [gate]` is dead on rejection. A branch has no
        # first among equals: there it means any port.
        usual = None if "else" in ports.outputs else ports.first_output
        return After(up, source.index, port or usual, not port)

    def _declaring(self, name: str) -> tuple[Level, int]:
        """The nearest level that has the name, or else the flow's own."""
        level, up = self, 0
        while name not in level.nodes and name not in level.own_variables and level.outer:
            level, up = level.outer, up + 1
        return level, up

    def _depend_on(self, source: PlanNode, port: str) -> None:
        source.catches |= port == "error"
        if self.reader is not None and source.index not in self.reader.upstream:
            self.reader.upstream.add(source.index)
            source.dependants.append(self.reader.index)
