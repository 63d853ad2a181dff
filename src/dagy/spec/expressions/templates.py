"""Turn a setting into a template: a constant, an edge, an expression, or a container of these.

Edges and plain selections such as `a.output['key'][0]` are handled here. Jinja is loaded for the rest.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Final, TypeAlias

from dagy.spec.expressions.access import ABSENT, ExpressionError, enter, leave, select, why_absent
from dagy.spec.expressions.references import CONSTANTS, DEAD, KEYWORDS, LETTER, NAME, Reference, why_dead
from dagy.spec.limits import MAX_EXPRESSION_CHARACTERS
from dagy.spec.literals import OPEN, Packed, unquote, unwrap
from dagy.spec.model import NodeSpec, Verbatim
from dagy.structs import dataclass

__all__ = [
    "DEAD",
    "Constant",
    "DictOf",
    "Edge",
    "Expression",
    "ExpressionError",
    "ListOf",
    "Reference",
    "Template",
    "code_fields",
    "parse",
    "parse_config",
    "references",
    "split_template",
    "substitute",
]

_STRING: Final = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_STEP: Final = re.compile(rf"""\.({NAME})|\[(0|-?[1-9][0-9]{{0,17}})\]|\['([^'\\]*)'\]|\["([^"\\]*)"\]""")
_EDGE: Final = re.compile(rf"\$\{{\{{\s*({NAME})(?:\.({NAME}))?\s*\}}\}}")
_SELECTION: Final = re.compile(rf"\$\{{\{{\s*(?P<name>{NAME})(?P<steps>(?:{_STEP.pattern})+)\s*\}}\}}")
_BRACE_OR_STRING: Final = re.compile(rf"{_STRING}|[{{}}'\"]", re.DOTALL)
_NAME_IN_PLACE: Final = re.compile(
    rf"{_STRING}|(?:[.|]\s*|\bis\s+(?:not\s+)?){NAME}|(?<!{LETTER})(?P<free>{NAME})(?!\s*=[^=])", re.DOTALL
)


@dataclass(frozen=True, slots=True)
class Constant:
    value: Any


@dataclass(frozen=True, slots=True)
class Edge:
    reference: Reference


@dataclass(frozen=True, slots=True)
class ListOf:
    items: tuple[Template, ...]


@dataclass(frozen=True, slots=True)
class DictOf:
    items: dict[str, Template]


@dataclass(frozen=True, slots=True, eq=False)
class Expression:
    """One whole expression, which keeps its type, or text with expressions in it."""

    source: str
    variables: frozenset[str]
    references: tuple[Reference, ...]
    is_text: bool
    _function: Callable[..., Any]

    def evaluate(self, values: Sequence[Any]) -> Any:
        """The result, from one value (or DEAD) for each of `references`."""
        try:
            return self._function(*values)
        except Exception as error:
            raise ExpressionError(f"{_excerpt(self.source)}: {str(error) or type(error).__name__}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _compile, (self.source, self.variables)


Template: TypeAlias = Constant | Edge | Expression | ListOf | DictOf


def parse(value: Any, variables: frozenset[str] = frozenset()) -> Template:
    """Read a setting. `variables` are the names that loops bring into scope. Raises ExpressionError."""
    kind = type(value)
    if kind is str:
        if OPEN not in value:
            return Constant(value)
        return _plain_reference(value, variables) or _compile(value, variables)
    if kind is list:
        items = tuple([parse(item, variables) for item in value])
        values = [item.value for item in items if type(item) is Constant]
        return Constant(values) if len(values) == len(items) else ListOf(items)
    if kind is dict:
        fields = {key: parse(item, variables) for key, item in value.items()}
        known = {key: item.value for key, item in fields.items() if type(item) is Constant}
        return Constant(known) if len(known) == len(fields) else DictOf(fields)
    return Constant(unwrap(value) if kind is Verbatim or kind is Packed else value)


@lru_cache(maxsize=1 << 14)  # validation and the compiler each read every edge
def _plain_reference(text: str, variables: frozenset[str]) -> Edge | Constant | None:
    if edge := _EDGE.fullmatch(text):
        name, port = edge.groups()
        if name not in KEYWORDS and (port is None or name not in variables):
            return Edge(Reference(name, port))
        if port is None and name in CONSTANTS:
            return Constant(CONSTANTS[name])
    return None


def references(template: Template) -> Iterator[Reference]:
    """Everything a template reads, in the order written."""
    if type(template) is Edge:
        yield template.reference
    elif type(template) is Expression:
        yield from template.references
    elif type(template) is ListOf:
        for item in template.items:
            yield from references(item)
    elif type(template) is DictOf:
        for item in template.items.values():
            yield from references(item)


def code_fields(node: NodeSpec) -> frozenset[str]:
    """The config fields that hold code, SQL or shell text, which is never a template."""
    from dagy.nodes.metadata import ConfigFieldType
    from dagy.spec.ports import node_class

    cls = node_class(node)
    fields = cls.config_schema() if cls else ()
    return frozenset(field.name for field in fields if field.field_type == ConfigFieldType.CODE)


def parse_config(node: NodeSpec, variables: frozenset[str] = frozenset()) -> dict[str, Template]:
    if not node.config:
        return {}
    code = code_fields(node)
    return {
        name: Constant(unwrap(value)) if name in code else parse(value, variables)
        for name, value in node.config.items()
    }


def substitute(source: str, names: Mapping[str, str]) -> str:
    """Replace the free names of a bare expression, leaving strings, fields, filters and keywords alone."""

    def replace(match: re.Match[str]) -> str:
        if match["free"] not in names:
            return match[0]
        replacement = names[match["free"]]
        is_path = re.fullmatch(rf"{NAME}(?:{_STEP.pattern})*|[0-9]+|{_STRING}", replacement)
        return replacement if is_path else f"({replacement})"

    return _NAME_IN_PLACE.sub(replace, source)


@lru_cache(maxsize=4096)
def _compile(source: str, variables: frozenset[str]) -> Constant | Expression:
    if (text := unquote(source)) is not None:
        return Constant(text)
    selection = _SELECTION.fullmatch(source)
    if selection and selection["name"] not in KEYWORDS:
        return _selection(source, variables, selection["name"], selection["steps"])
    from dagy.spec.expressions.compiler import compile_parts

    try:
        parts = split_template(source)
        is_text = len(parts) != 3 or bool(parts[0] or parts[2])
        function, reads = compile_parts(parts, is_text, variables)
    except ExpressionError as error:
        raise ExpressionError(f"{_excerpt(source)}: {error}") from None
    expression = Expression(source, variables, reads, is_text, function)
    return expression if reads else Constant(expression.evaluate(()))


def _selection(source: str, variables: frozenset[str], name: str, steps: str) -> Expression:
    keys: list[Any] = [
        int(index) if index else field or single or double
        for field, index, single, double in _STEP.findall(steps)
    ]
    reference = Reference(name, keys.pop(0) if name not in variables and type(keys[0]) is str else None)

    def follow(value: Any) -> Any:
        if value is DEAD:
            raise ExpressionError(why_dead(reference))
        value = enter(value)
        for key in keys:
            owner, value = value, select(value, key)
            if value is ABSENT:
                raise ExpressionError(why_absent(owner, key))
        return leave(value)

    return Expression(source, variables, (reference,), False, follow)


def split_template(source: str) -> list[str]:
    """Text and bare expressions in turn, starting and ending with text."""
    parts: list[str] = []
    position = 0
    while (start := source.find(OPEN, position)) >= 0:
        end = _closing(source, start + len(OPEN))
        if end - start > MAX_EXPRESSION_CHARACTERS:
            raise ExpressionError(
                f"it is longer than the limit of {MAX_EXPRESSION_CHARACTERS:,} characters. "
                "Move the work into a task."
            )
        parts += source[position:start], source[start + len(OPEN) : end]
        position = end + 2
    return [*parts, source[position:]]


def _closing(source: str, position: int) -> int:
    depth = 0
    for token in _BRACE_OR_STRING.finditer(source, position):
        if token[0] in ("'", '"'):
            raise ExpressionError(f"a string opened with {token[0]} is never closed. Close it.")
        if token[0] == "{":
            depth += 1
        elif token[0] == "}" and depth:
            depth -= 1
        elif source.startswith("}}", token.start()):
            return token.start()
    raise ExpressionError(
        "the expression is never closed. End it with }}, or write ${{ '${{' }} for those characters."
    )


def _excerpt(source: str) -> str:
    source = " ".join(source[max(source.find(OPEN) - 20, 0) :][:400].split())
    return f"`{source}`" if len(source) <= 120 else f"`{source[:117]}...`"
