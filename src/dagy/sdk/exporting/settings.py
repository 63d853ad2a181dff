"""Write a setting as Python: a reference becomes a variable, and an expression a `dagy.expr`."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Final

from dagy.sdk.exporting.layout import Brackets, Code, call, dictionary, quoted
from dagy.sdk.exporting.module import Module, free_name
from dagy.sdk.refs import source_of
from dagy.spec.expressions.references import NAME
from dagy.spec.expressions.templates import parse, references, split_template, substitute
from dagy.spec.literals import OPEN, unwrap

_MARK: Final = re.compile(rf"""_name(\d+)_(\s*\.\s*({NAME})|\['([^'\\]*)'\]|\["([^"\\]*)"\])?""")
_STEP: Final = re.compile(rf"\.({NAME})|\[(0|-?[1-9][0-9]*)\]")
_SELECTION: Final = re.compile(rf"\$\{{\{{\s*({NAME})((?:{_STEP.pattern})*)\s*\}}\}}")
_NEEDS_NO_BRACKETS: Final = re.compile(r"[\w.]+")


@dataclass(slots=True)
class Written:
    """A node of the flow, as the exported code knows it."""

    id: str
    variable: str
    first_output: str | None  # the port that the variable stands for
    is_one_value: bool = False  # a loop whose only output is called `output` in Python
    is_used: bool = False

    def port(self, name: str | None) -> str | None:
        return "output" if self.is_one_value and name == self.first_output else name

    def edge(self, port: str | None) -> str:
        return self.id if port is None else f"{self.id}.{self.port(port)}"

    def code(self, port: str | None) -> str:
        self.is_used = True
        return (
            self.variable
            if port in (None, self.first_output)
            else f"{self.variable}.port({quoted(port or '')})"
        )


@dataclass(frozen=True, slots=True)
class LoopVariable:
    in_expressions: str
    in_python: str | None = None  # a map's item and every index have no Python variable


@dataclass(frozen=True, slots=True)
class Namespace:
    """What the names in a setting mean."""

    module: Module
    nodes: dict[str, Written] = field(default_factory=dict)
    variables: dict[str, LoopVariable] = field(default_factory=dict)

    def with_names(self, nodes: dict[str, Written], variables: dict[str, LoopVariable]) -> Namespace:
        outer = {name: variable for name, variable in self.variables.items() if name not in nodes}
        return Namespace(self.module, self.nodes | nodes, outer | variables)

    def setting(self, value: Any, name: str) -> Code:
        """`name` is for a long text, which becomes a constant."""
        if type(value) is list:
            return Brackets("[", tuple(self.setting(item, name) for item in value), "]")
        if type(value) is dict:
            return dictionary(
                (quoted(key), self.setting(item, f"{name}_{key}")) for key, item in value.items()
            )
        if type(value) is not str:
            return self.module.literal(unwrap(value))
        if OPEN not in value:
            return self.module.text(value, name)
        return self._selected(value) or self.expression(value)

    def _selected(self, value: str) -> str | None:
        """A reference, or a part of what it gives, as `order["lines"][0]`."""
        if (selection := _SELECTION.fullmatch(value)) is None:
            return None
        name, keys = (
            selection[1],
            [int(index) if index else key for key, index in _STEP.findall(selection[2])],
        )
        port = str(keys.pop(0)) if name not in self.variables and keys and isinstance(keys[0], str) else None
        code = self._variable(name, port)
        return code and code + "".join(f"[{source_of(key)}]" for key in keys)

    def expression(self, value: str, *, by_id: bool = False) -> Code:
        """With `by_id` it names nodes as a file does, for a place where their variables are out of sight."""
        names = list(dict.fromkeys(read.name for read in references(parse(value, frozenset(self.variables)))))
        given: dict[str, str] = {}  # the Python code behind each name in the expression

        def rewrite(match: re.Match[str]) -> str:
            name, step, port = names[int(match[1])], match[2] or "", match[3] or match[4] or match[5]
            if name in self.variables:
                variable = self.variables[name]
                if by_id or variable.in_python is None:
                    return variable.in_expressions + step
                given[variable.in_python] = variable.in_python
                return variable.in_python + step
            node = self.nodes.get(name)
            if by_id or name == "secrets" or (code := self._variable(name, port)) is None:
                return (
                    name + step
                    if node is None
                    else node.id + (f"[{source_of(node.port(port))}]" if port else "")
                )
            known = {python: alias for alias, python in given.items()}
            is_plain = code.isidentifier() and code not in given and free_name(code) == code
            alias = known.get(code) or (
                code if is_plain else free_name(f"{name}_{port}", given, self.module.names)
            )
            given[alias] = code
            return alias

        marked = substitute(
            _one_expression(value), {name: f"_name{index}_" for index, name in enumerate(names)}
        )
        return call("dagy.expr", [quoted(_MARK.sub(rewrite, marked))], given)

    def _variable(self, name: str, port: str | None) -> str | None:
        if name in self.variables:
            return self.variables[name].in_python
        if name in self.nodes:
            return self.nodes[name].code(port)
        if name == "secrets" and port:
            return f"dagy.secret({quoted(port)})"
        return port if name == "params" else None


def _one_expression(value: str) -> str:
    """Text with expressions in it is the same as all its parts joined by `~`."""
    parts = split_template(value)
    if len(parts) == 3 and not parts[0] and not parts[2]:
        return parts[1].strip()
    joined = [
        (part.strip() if _NEEDS_NO_BRACKETS.fullmatch(part.strip()) else f"({part.strip()})")
        if index % 2
        else _text(part)
        for index, part in enumerate(parts)
        if part
    ]
    return " ~ ".join(joined)


def _text(text: str) -> str:
    spelt = source_of(text)
    return spelt if "'" in text or "\\" in spelt else f"'{text}'"
