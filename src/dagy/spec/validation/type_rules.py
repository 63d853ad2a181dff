"""The rules for what may reach a port. Only a mismatch that is sure is reported."""

from __future__ import annotations

from collections import deque
from collections.abc import Set
from types import NoneType, UnionType
from typing import Any, Final, Literal, Union, get_args, get_origin

from dagy.spec.expressions.references import Reference
from dagy.spec.expressions.templates import Constant, DictOf, Edge, Expression, ListOf, Template
from dagy.spec.model import UNSET, ParamSpec
from dagy.spec.params import objection
from dagy.spec.ports import ANY_PORT, Port
from dagy.spec.problems import KeyPath, shown
from dagy.spec.validation.levels import Site
from dagy.values.annotations import describe, item_annotation, mismatch, port_types
from dagy.values.jsonform import is_array
from dagy.values.tables import is_table
from dagy.values.types import DataType, can_connect

INDEX: Final = Port((DataType.NUMBER,), annotation=int)

# The literals that each basic annotation takes. A file has no way to spell a tuple or a set but as a list.
_TAKES: Final[dict[Any, tuple[type, ...]]] = {
    str: (str,),
    bytes: (bytes,),
    bool: (bool,),
    int: (int, bool),
    float: (float, int, bool),
    dict: (dict,),
    list: (list,),
    tuple: (list,),
    set: (list,),
    frozenset: (list,),
    NoneType: (NoneType,),
}
_BASIC: Final = frozenset({str, bytes, bool, int, float, dict, list, NoneType})
_ONE_VALUE: Final = frozenset({DataType.STRING, DataType.NUMBER, DataType.BOOLEAN, DataType.BINARY})
_HOLDS_A_LIST: Final = frozenset({DataType.ANY, DataType.LIST, DataType.JSON, DataType.EMBEDDING})
_NO_TEXT: Final = frozenset(
    {DataType.NUMBER, DataType.BOOLEAN, DataType.LIST, DataType.DATAFRAME, DataType.EMBEDDING}
)


def _names(port: Port) -> str:
    return " or ".join(port.types) if port.annotation is Any else describe(port.annotation)


def check_edge(site: Site, keys: KeyPath, reference: Reference | str, source: Port, target: Port) -> None:
    if source.annotation is not Any and target.annotation is not Any:
        if not mismatch(source.annotation, target.annotation):
            return
    elif can_connect(source.types, target.types):
        return
    cause = f"it takes {_names(target)}, but '{reference}' gives {_names(source)}"
    fix = "Change one of the two types, or put a node that converts the value between them."
    site.report(keys, "port-type-mismatch", cause, fix)


def check_value(site: Site, keys: KeyPath, template: Template, target: Port, param: ParamSpec | None) -> None:
    """Check an input that is not an edge. `param` is the sub-flow parameter behind the port, if any."""
    if isinstance(template, Constant):
        _check_literal(site, keys, template.value, target, param)
    elif isinstance(template, ListOf) and target.annotation is Any:
        holds_rows = DataType.DATAFRAME in target.types and not any(type(i) is Edge for i in template.items)
        if _HOLDS_A_LIST.isdisjoint(target.types) and not holds_rows:
            cause = (
                f"it takes one connection of {_names(target)}, and is given {len(template.items)} in a list"
            )
            site.report(keys, "cardinality", cause, "Give it one, or join them first with a `merge` node.")
    elif isinstance(template, ListOf | DictOf) or (isinstance(template, Expression) and template.is_text):
        sample, what = {ListOf: ([], "a list"), DictOf: ({}, "a mapping")}.get(type(template), ("", "text"))
        if not _suits(sample, target, exact=False):
            fix = "To keep a value's type, write one ${{ }} with nothing around it."
            site.report(keys, "port-type-mismatch", f"it takes {_names(target)}, but is given {what}", fix)


def _check_literal(site: Site, keys: KeyPath, value: Any, target: Port, param: ParamSpec | None) -> None:
    if target.many and type(value) is list:
        if target.required and not value:
            site.report(keys, "cardinality", "it needs one connection or more", "Add one to the list.")
        return
    if value is None and not target.required:
        return
    if param is not None and param.annotation is UNSET:
        wrong = objection(param, value)
    else:
        wrong = None if _suits(value, target, exact=True) else f"takes {_names(target)}, not {shown(value)}"
    if wrong:
        is_unquoted = isinstance(value, int | float) and DataType.STRING in target.types
        fix = "Quote this value." if is_unquoted else "Give a value of that type."
        site.report(keys, "port-type-mismatch", f"it {wrong}", fix)


def _suits(value: Any, target: Port, exact: bool) -> bool:
    """`exact` is false when the value only stands for its kind."""
    if target.annotation is not Any:
        return _fits(value, target.annotation, exact)
    if isinstance(value, str):
        return not _NO_TEXT.issuperset(target.types)
    if type(value) in (int, float, bool):
        own = DataType.BOOLEAN if type(value) is bool else DataType.NUMBER
        return not {own, DataType.ANY, DataType.JSON}.isdisjoint(target.types)
    return type(value) not in (list, dict) or not _ONE_VALUE.issuperset(target.types)


def _fits(value: Any, annotation: Any, exact: bool) -> bool:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Union, UnionType):
        return any(_fits(value, member, exact) for member in arguments)
    if origin is Literal:
        return not exact or type(value) not in _BASIC or value in arguments
    if type(value) not in _BASIC or not isinstance(origin, type) or origin not in _TAKES:
        return True
    if type(value) not in _TAKES[origin]:
        return False
    return origin is not list or not arguments or all(_fits(item, arguments[0], exact) for item in value)


def item_of(site: Site, reference: Reference, source: Port) -> Port:
    """The port for one item of what `for_each` reads."""
    if _ONE_VALUE.issuperset(source.types):
        cause = f"`for_each` takes a list, but '{reference}' gives {_names(source)}"
        site.report(("for_each",), "port-type-mismatch", cause, "Give it a list or a table.")
        return ANY_PORT
    item = item_annotation(source.annotation)
    return Port(port_types(item), annotation=item)


def check_items(site: Site, template: Template) -> None:
    """Check a `for_each` that is not an edge."""
    if isinstance(template, Constant):
        items = template.value
        if isinstance(items, list | tuple | range | Set | deque) or is_table(items) or is_array(items):
            return
        given = shown(items)
    elif isinstance(template, DictOf) or (isinstance(template, Expression) and template.is_text):
        given = "a mapping" if isinstance(template, DictOf) else "text"
    else:
        return
    fix = "Write a list, or one expression such as ${{ node.port }} or ${{ range(10) }}."
    site.report(("for_each",), "port-type-mismatch", f"`for_each` takes a list, not {given}", fix)
