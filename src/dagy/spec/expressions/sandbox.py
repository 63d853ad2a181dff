"""Jinja's immutable sandbox, set up for data: native results, strict names, bounded cost, no randomness."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import date, time
from functools import reduce, wraps
from itertools import chain
from pathlib import PurePath
from pprint import pprint
from types import SimpleNamespace
from typing import Any, Final, NoReturn

from jinja2 import ChainableUndefined, StrictUndefined, Undefined, pass_environment
from jinja2.filters import make_attrgetter
from jinja2.sandbox import ImmutableSandboxedEnvironment, SandboxedFormatter
from markupsafe import Markup

from dagy.spec.expressions import costs
from dagy.spec.expressions.access import (
    ABSENT,
    PLAIN_TYPES,
    ExpressionError,
    Rows,
    as_text,
    enter,
    leave,
    select,
    why_absent,
)
from dagy.spec.expressions.allowance import spend_on_all, spend_on_top
from dagy.spec.expressions.references import Reference, why_dead
from dagy.values.jsonform import to_json

# These need not measure what they are given. `map` and `sum` pay for what they build as they go.
_FREE_FILTERS: Final = frozenset({"count", "first", "last", "length"})
_FREE_METHODS: Final = frozenset({"endswith", "get", "startswith"})
_PICKING_FILTERS: Final = frozenset({
    "dictsort", "groupby", "items", "list", "map", "max", "min", "reject", "rejectattr", "reverse", "select",
    "selectattr", "sort", "sum", "unique",
})  # fmt: skip


class _Missing(ChainableUndefined, StrictUndefined):
    """Fails on any use but further selection, so that `a.b.c | default(1)` works without `b`."""

    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        return self._undefined_hint or why_absent(self._undefined_obj, self._undefined_name)


class _DeadRead(ExpressionError):
    pass


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(obj) is _Missing:
            return obj
        value = select(obj, argument)
        return _Missing(obj=obj, name=argument) if value is ABSENT else value

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def call_method(self, owner: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        owner = list(owner) if type(owner) is Rows else settle(owner)
        if isinstance(owner, PurePath) and not hasattr(PurePath, name):
            raise ExpressionError(f"an expression cannot touch files with {name}(). Use a task.")
        if not callable(getattr(owner, name, None)):
            raise ExpressionError(f"a value of type {type(owner).__name__} has no method {name}()")
        method = super().getattr(owner, name)
        if isinstance(method, Undefined) or not self.is_safe_callable(method):
            raise ExpressionError(f"{name}() is not allowed: an expression only reads data. Use a task.")
        if name in _FREE_METHODS:
            return enter(settle(method(*arguments, **keywords)))
        _spend_on_each(owner, *arguments, *keywords.values())
        if isinstance(owner, str) and name in ("format", "format_map"):
            named = keywords if name == "format" else arguments[0]
            return _Formatter(self).vformat(owner, arguments if name == "format" else (), named)
        if name in costs.METHOD_CHECKS and isinstance(owner, str | bytes | int):
            costs.METHOD_CHECKS[name](owner, *arguments, **keywords)
        return enter(spend_on_all(settle(method(*arguments, **keywords))))


class _Formatter(SandboxedFormatter):
    def format_field(self, value: Any, format_spec: str) -> Any:
        if not isinstance(value, date | time):  # whose format is text
            costs.check_widths(format_spec)
        return spend_on_top(super().format_field(value, format_spec))


def settle(value: Any) -> Any:
    """A result as ordinary data. What is undefined fails here at the latest."""
    kind = type(value)
    if kind in PLAIN_TYPES:
        return value
    if kind is _Missing:
        value._fail_with_undefined_error()
    return str(value) if kind is Markup else leave(value)


def settle_deeply(value: Any) -> Any:
    """`settle` for the filters that put undefined values or Jinja's own types inside their results."""
    kind = type(value)
    if kind is list:
        return [settle_deeply(item) for item in value]
    if kind is dict:
        return {key: settle_deeply(item) for key, item in value.items()}
    if kind is tuple or kind.__module__ == "jinja2.filters":
        return tuple(map(settle_deeply, value))
    return settle(value)


def dead(reference: Reference) -> NoReturn:
    raise _DeadRead(why_dead(reference))


def attempt(operand: Callable[[], Any]) -> Any:
    """The operand's value, which is undefined if it reads a dead reference."""
    try:
        return operand()
    except _DeadRead as error:
        return _Missing(hint=str(error))


def default(operand: Callable[[], Any], fallback: Callable[[], Any], boolean: Any = False) -> Any:
    """Jinja's `default`, but lazy, so that a dead fallback does no harm when it is not needed."""
    value = attempt(operand)
    return fallback() if type(value) is _Missing or (boolean and not value) else value


def item(value: Any) -> Any:
    """A part of a list or mapping that the expression writes out."""
    return spend_on_top(value) if type(value) in PLAIN_TYPES else settle(value)


def text(value: Any) -> str:
    return as_text(spend_on_all(settle(value)))


def _tojson(value: Any, indent: int | None = None) -> str:
    """Plain JSON: Jinja's own sorts the keys and escapes for HTML."""
    encoder, plain = json.JSONEncoder(ensure_ascii=False, indent=indent), to_json(settle_deeply(value))
    return encoder.encode(plain) if indent is None else "".join(map(spend_on_top, encoder.iterencode(plain)))


def _pprint(value: Any) -> str:
    """Paid for as it is written, since one long key indents every line after it."""
    pieces: list[str] = []
    stream: Any = SimpleNamespace(write=lambda piece: pieces.append(spend_on_top(piece)))
    pprint(value, stream)
    return "".join(pieces[:-1])


@pass_environment
def _sum(environment: _Sandbox, iterable: Any, attribute: Any = None, start: Any = 0) -> Any:
    """Python's copies the whole list for each one that it adds."""
    parts = list(iterable if attribute is None else map(make_attrgetter(environment, attribute), iterable))
    if type(start) in (list, tuple) and all(type(part) is type(start) for part in parts):
        return type(start)(chain(start, *map(spend_on_all, parts)))
    return reduce(costs.add, parts, start) if isinstance(start, Sequence) else sum(parts, start)


def _adapt(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Have a filter pay for what it reads and builds, and give a list in place of an iterator."""
    check = costs.for_each_item if name in _PICKING_FILTERS else costs.FILTER_CHECKS.get(name)
    operand = 1 if hasattr(function, "jinja_pass_arg") else 0
    is_free, picks = name in _FREE_FILTERS, name in _PICKING_FILTERS

    @wraps(function)
    def adapted(*arguments: Any, **keywords: Any) -> Any:
        builds = not is_free and (not picks or "default" in keywords)
        if builds:
            _spend_on_each(*arguments[operand:], *keywords.values())
        if check:
            check(*arguments[operand:], **keywords)
        result = function(*arguments, **keywords)
        if type(result) is _Missing:
            return result
        if type(result) is Markup:
            result = str(result)
        elif type(result) not in PLAIN_TYPES and isinstance(result, Iterator):
            return list(map(spend_on_all, result) if builds else result)
        return spend_on_all(result) if builds else result

    return adapted


def _spend_on_each(*values: Any) -> None:
    for value in values:
        spend_on_all(value)


def _build() -> _Sandbox:
    sandbox = _Sandbox(undefined=_Missing, optimized=False)
    sandbox.binop_table.update({"+": costs.add, "*": costs.multiply, "**": costs.power, "%": costs.modulo})
    filters: dict[str, Any] = {
        **sandbox.filters,
        "pprint": _pprint,
        "string": lambda value: as_text(settle(value)),
        "sum": _sum,
        "tojson": _tojson,
    }
    # A resumed run must work out the same values, and `attr` would hand out methods.
    del filters["random"], filters["attr"]
    sandbox.filters = {name: _adapt(name, function) for name, function in filters.items()}
    sandbox.tests["null"] = sandbox.tests["none"]
    return sandbox


SANDBOX: Final = _build()
FUNCTIONS: Final[dict[str, Callable[..., Any]]] = {"range": costs.bounded_range, "dict": dict}
