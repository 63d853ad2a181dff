"""Jinja's immutable sandbox, set up for data: native results, strict names, bounded cost, no randomness."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import PurePath
from typing import Any, Final, NoReturn

from jinja2 import ChainableUndefined, StrictUndefined, Undefined
from jinja2.sandbox import ImmutableSandboxedEnvironment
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
from dagy.spec.expressions.references import Reference, why_dead
from dagy.values.jsonform import to_json


class _Missing(ChainableUndefined, StrictUndefined):
    """Fails on any use but further selection, so that `a.b.c | default(1)` works without `b`."""

    __slots__ = ()

    @property
    def _undefined_message(self) -> str:
        return self._undefined_hint or why_absent(self._undefined_obj, self._undefined_name)


class _DeadRead(ExpressionError):
    pass


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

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
        if name in costs.METHOD_CHECKS and isinstance(owner, str | bytes | int):
            costs.METHOD_CHECKS[name](owner, *arguments, **keywords)
        return enter(settle(method(*arguments, **keywords)))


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


def _tojson(value: Any, indent: int | None = None) -> str:
    """Plain JSON: Jinja's own sorts the keys and escapes for HTML."""
    return json.dumps(to_json(settle_deeply(value)), ensure_ascii=False, indent=indent)


def _adapt(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Have a filter check its cost first, and give a list in place of an iterator."""
    check = costs.FILTER_CHECKS.get(name)
    operand = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def adapted(*arguments: Any, **keywords: Any) -> Any:
        if check:
            check(*arguments[operand:], **keywords)
        result = function(*arguments, **keywords)
        if type(result) in PLAIN_TYPES or type(result) is _Missing:
            return result
        if type(result) is Markup:
            return str(result)
        return list(result) if isinstance(result, Iterator) else result

    return adapted


def _build() -> _Sandbox:
    sandbox = _Sandbox(undefined=_Missing, optimized=False)
    sandbox.binop_table.update({"*": costs.multiply, "**": costs.power, "%": costs.modulo})
    filters: dict[str, Any] = {
        **sandbox.filters,
        "string": lambda value: as_text(settle(value)),
        "tojson": _tojson,
    }
    # A resumed run must work out the same values, and `attr` would hand out methods.
    del filters["random"], filters["attr"]
    sandbox.filters = {name: _adapt(name, function) for name, function in filters.items()}
    sandbox.tests["null"] = sandbox.tests["none"]
    return sandbox


SANDBOX: Final = _build()
FUNCTIONS: Final[dict[str, Callable[..., Any]]] = {"range": costs.bounded_range, "dict": dict}
