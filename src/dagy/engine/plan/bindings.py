"""Compiled settings. Reading one in a scope gives its argument, or None where it is dead."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from dagy.engine.run_values import RunValues
from dagy.executors.arguments import Argument, Computed, Converted, Fields, Secret, listed
from dagy.spec.expressions.templates import Expression
from dagy.structs import dataclass
from dagy.values.codec import NULL, pack

Outputs = Mapping[str, bytes]


class Readable(Protocol):
    """What a binding sees of a scope."""

    results: list[Outputs | None]
    variables: dict[str, bytes]

    def outer(self, up: int) -> Readable: ...


class Binding(Protocol):
    def read(self, scope: Readable, values: RunValues) -> Argument | None: ...


def value_of(binding: Binding | None, scope: Readable, values: RunValues) -> Any:
    """The decoded value; None where the binding is absent or dead."""
    return None if binding is None else values.decoded(binding.read(scope, values))


@dataclass(slots=True)
class Fixed:
    argument: Argument

    def read(self, scope: Readable, values: RunValues) -> Argument:
        return self.argument


@dataclass(slots=True, eq=False)
class Literal:
    """A constant that each run encodes for itself, since it may need that run's blobs or secrets."""

    value: Any

    def read(self, scope: Readable, values: RunValues) -> bytes:
        return values.constant(self, self.value)


def constant(value: Any) -> Binding:
    return Fixed(pack(value)) if value is None or type(value) in (bool, int, float) else Literal(value)


def secret(name: str, optional: bool) -> Binding:
    return Fixed(Secret(name, optional))


@dataclass(slots=True)
class Output:
    up: int
    source: int
    port: str

    def read(self, scope: Readable, values: object = None) -> bytes | None:
        outputs = (scope.outer(self.up) if self.up else scope).results[self.source]
        return outputs.get(self.port) if outputs else None


@dataclass(slots=True)
class Variable:
    up: int
    name: str

    def read(self, scope: Readable, values: RunValues) -> bytes:
        return (scope.outer(self.up) if self.up else scope).variables[self.name]


@dataclass(slots=True)
class RunFact:
    name: str | None

    def read(self, scope: Readable, values: RunValues) -> bytes:
        return pack(values.facts[self.name] if self.name else dict(values.facts))


@dataclass(slots=True)
class Formula:
    expression: Expression
    sources: list[Binding]

    def read(self, scope: Readable, values: RunValues) -> Computed | None:
        given = [source.read(scope, values) for source in self.sources]
        if None in given:
            for value, reference in zip(given, self.expression.references, strict=True):
                if value is None and not reference.guarded:
                    return None
        return Computed(self.expression, given)


@dataclass(slots=True)
class ListBinding:
    items: list[Binding]
    drops_dead: bool = False  # as the edges into a many-port do

    def read(self, scope: Readable, values: RunValues) -> Argument | None:
        live = [value for item in self.items if (value := item.read(scope, values)) is not None]
        return listed(live) if len(live) == len(self.items) or (self.drops_dead and live) else None


@dataclass(slots=True)
class DictBinding:
    items: dict[Any, Binding]

    def read(self, scope: Readable, values: RunValues) -> Fields | None:
        live = {
            key: value for key, item in self.items.items() if (value := item.read(scope, values)) is not None
        }
        return Fields(live) if len(live) == len(self.items) else None


@dataclass(slots=True)
class OrNull:
    source: Binding

    def read(self, scope: Readable, values: RunValues) -> Argument:
        return self.source.read(scope, values) or NULL


@dataclass(slots=True)
class Converting:
    source: Binding
    convert: Callable[[Any], Any]

    def read(self, scope: Readable, values: RunValues) -> Converted | None:
        value = self.source.read(scope, values)
        return None if value is None else Converted(value, self.convert)


@dataclass(slots=True)
class Cases:
    """A branch's cases. Those after the first that holds are not evaluated, as with `elif`."""

    cases: list[tuple[Binding, str]]

    def read(self, scope: Readable, values: RunValues) -> bytes | None:
        for condition, port in self.cases:
            argument = condition.read(scope, values)
            if argument is None:
                return None
            if values.decoded(argument):
                return pack([{"when": True, "port": port}])
        return pack([])
