"""Find the statements that stand for an object which a walk cannot look into."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from types import MethodType, ModuleType
from typing import Any, NamedTuple

from dagy.fingerprints.loads import loaded_text, loads
from dagy.fingerprints.mutation import UNSET, attribute, own_attributes
from dagy.fingerprints.outline import unwrapped
from dagy.fingerprints.slices import Slice
from dagy.fingerprints.statements import Dotted, Statements, functions_around, statements_of

Namespace = dict[str, Any]


class Origin(NamedTuple):
    """The variable through which an object was reached."""

    label: str  # what a preview calls it
    namespace: Namespace | None = None
    name: str = ""
    line: int = 0  # for a closure's variable, that of the function which reads it
    outer: "Origin | None" = None  # and how that function was reached


class Variables:
    """Which variables of the user's modules hold each object."""

    @cached_property
    def _by_id(self) -> dict[int, list[tuple[Namespace, str]]]:
        found = defaultdict(list)
        for namespace in map(own_attributes, list(sys.modules.values())):
            if isinstance(file := namespace.get("__file__"), str) and file in loads:
                for name, value in list(namespace.items()):
                    is_module = issubclass(type(value), ModuleType)
                    found[id(own_attributes(value) if is_module else unwrapped(value))].append(
                        (namespace, name)
                    )
        return found

    def holding(self, value: Any) -> list[tuple[Namespace, str]]:
        """A module is asked for by its globals."""
        return self._by_id.get(id(unwrapped(value)), [])


class Builders:
    def __init__(self, roots: Sequence[str], variables: Variables) -> None:
        self.slice = Slice(roots, for_objects=True)
        self.local: list[tuple[str, bytes]] = []  # by label, the statements of no module's variable
        self._variables = variables

    def add(self, origin: Origin, root: Any) -> bool:
        """False if what was found does not tell the whole story."""
        if origin.namespace is None:
            owners = [root, root.__self__] if type(root) is MethodType else [root]
            return any([self._add_holders(owner) for owner in owners])  # noqa: C419 (each is added)
        if origin.line:
            return self._add_local(origin) | (origin.outer is not None and self.add(origin.outer, root))
        if not (statements := self._statements(origin.namespace)) or not (
            statements.building(origin.name) or statements.building("*")
        ):
            return False
        self.slice.add(file_of(origin.namespace), (origin.name,))
        # Another module may have changed it, as `ENV.filters[...] = ...` or `helpers.ENV.filters[...] = ...`.
        value = origin.namespace.get(origin.name)
        if not isinstance(value, str | bytes | int | float | tuple | None):
            self._add_holders(value)
        changers = statements.changers(origin.name)
        for namespace, alias in self._variables.holding(origin.namespace):
            self._add_others(origin, namespace, (alias, origin.name), {(alias, name) for name in changers})
        for changer in changers:
            for namespace, alias in self._variables.holding(origin.namespace.get(changer, UNSET)):
                if namespace is not origin.namespace:
                    self._add_others(origin, namespace, (), {(alias,)})
        return True

    def _add_others(self, origin: Origin, namespace: Namespace, built: Dotted, called: set[Dotted]) -> None:
        """Another module's statements that change the variable, or that call what does."""
        statements = self._statements(namespace)
        changing = [
            statement
            for statement in (statements.all if statements else ())
            if any(path[:2] == built for path in statement.builds) or not called.isdisjoint(statement.calls)
        ]
        if changing:
            self.local.append((origin.label, self.slice.add_statements(file_of(namespace), changing)))

    def _add_holders(self, value: Any) -> bool:
        found = False
        for namespace, name in self._variables.holding(value):
            statements = self._statements(namespace)
            if statements and not all(statement.is_import for statement in statements.building(name)):
                self.slice.add(file_of(namespace), (name,))
                found = True
        return found

    def _add_local(self, origin: Origin) -> bool:
        assert origin.namespace is not None
        if self._statements(origin.namespace) is None:
            return False
        file, names, is_whole = file_of(origin.namespace), [origin.name], True
        functions = functions_around(self.slice.text(file), origin.line)
        for name in names:
            for body, parameters in functions:
                if building := [statement for statement in body.building(name) if not statement.is_flow]:
                    self.local.append((origin.label, self.slice.add_statements(file, building)))
                    names += sorted({path[0] for s in building for path in s.reads}.difference(names))
                if building or name in parameters:
                    is_whole &= name not in parameters
                    break
        return is_whole and any(body.building(origin.name) for body, _ in functions)

    def _statements(self, namespace: Namespace) -> Statements | None:
        text = source_of(namespace)
        return None if text is None else statements_of(self.slice.texts.setdefault(file_of(namespace), text))


def file_of(namespace: Namespace) -> str:
    return str(namespace.get("__file__") or "<notebook>")


def source_of(namespace: Namespace) -> bytes | None:
    """The source that made these globals. A notebook's is the cells that have been run."""
    if isinstance(cells := namespace.get("_ih"), list):
        return b"\n".join(_valid(cells))
    return loaded_text(namespace)


def _valid(cells: list[str]) -> Iterator[bytes]:
    return filter(statements_of, (cell.encode(errors="replace") for cell in cells))


def definition_of(value: Any, namespace: Namespace | None = None) -> Origin | None:
    """For a function or a class that is defined at the top of its module, or in such a class."""
    name = value.__qualname__
    if namespace is None:
        namespace = own_attributes(sys.modules.get(value.__module__))
    top = name.partition(".")[0]
    if "<" in name or top not in namespace or attribute(value, "__wrapped__") is not UNSET:
        return None
    return Origin(name, namespace, top)
