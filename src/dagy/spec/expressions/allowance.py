"""Count what one evaluation reads and builds, and stop it when that is out of proportion to its inputs.

The count is in rough bytes and never in time, so an expression passes or fails alike on every machine.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Final, TypeVar

from jinja2 import Undefined

from dagy.spec.expressions.access import PLAIN_TYPES, ExpressionError, Rows, enter
from dagy.spec.limits import MAX_EXPRESSION_BYTES, MAX_EXPRESSION_GROWTH
from dagy.values.shapes import fields_of

T = TypeVar("T")

SLOT: Final = 8  # one item's place in a list
_CONTAINER: Final = 56
_SCALARS: Final = frozenset({int, float, bool, type(None)})


@dataclass(slots=True)
class _Allowance:
    left: float
    inputs: Sequence[Any]  # measured only if the fixed part runs out


_current: ContextVar[_Allowance] = ContextVar("dagy_expression_allowance")


def limited(function: Callable[..., Any]) -> Callable[..., Any]:
    def evaluate(*inputs: Any) -> Any:
        token = _current.set(_Allowance(MAX_EXPRESSION_BYTES, inputs))
        try:
            return function(*inputs)
        finally:
            _current.reset(token)

    return evaluate


def spend(amount: float) -> None:
    allowance = _current.get()
    allowance.left -= amount
    if allowance.left < 0 and allowance.inputs:
        inputs, allowance.inputs = allowance.inputs, ()
        allowance.left += MAX_EXPRESSION_GROWTH * sum(_sizes(inputs, seen=set()))
    if allowance.left < 0:
        raise ExpressionError(
            f"working it out would pass the limit of {MAX_EXPRESSION_BYTES // 10**6} MB read and built, "
            f"plus {MAX_EXPRESSION_GROWTH} times the size of its inputs. Do this work in a task."
        )


def spend_on_top(value: T) -> T:
    """Pay for a value whose items were there before it."""
    if type(value) not in _SCALARS:
        spend(_own_size(value))
    return value


def spend_on_all(value: T) -> T:
    """Pay for a value at every depth. A part that it holds twice counts twice, as it will when stored."""
    if type(value) is str:
        spend(_own_size(value))
    elif type(value) not in _SCALARS:
        for amount in _sizes(value):
            spend(amount)
    return value


def size(value: Any) -> int:
    """For a value that has been paid for, and so is known to have an end."""
    return sum(_sizes(value))


def _sizes(value: Any, seen: set[int] | None = None) -> Iterator[int]:
    """A value's size in instalments, since shared parts can make it far larger than its memory."""
    pending, total = [value], 0
    while pending:
        value = pending.pop()
        if type(value) not in PLAIN_TYPES:
            if isinstance(value, Undefined):  # any look at it would raise
                continue
            fields = fields_of(value)
        else:
            fields = value if type(value) is dict else None
        parts = (*fields, *fields.values()) if fields else value if isinstance(value, list | tuple) else ()
        if parts and seen is not None:
            if id(value) in seen:
                continue
            seen.add(id(value))
        total += _own_size(fields or enter(value))
        for part in parts:
            if type(part) is str:
                total += len(part)
            elif type(part) is int:
                total += part.bit_length() // 64 * 20  # its digits, if it is a long one
            elif type(part) not in _SCALARS:
                pending.append(part)
        if total > 1 << 20:
            yield total
            total = 0
    yield total


def _own_size(value: Any) -> int:
    if isinstance(value, str):
        return len(value) if value.isascii() else 4 * len(value)
    if isinstance(value, bytes):
        return len(value)
    if isinstance(value, list | tuple | dict | set | frozenset):
        return _CONTAINER + SLOT * len(value)
    if type(value) is Rows:
        return len(value) * (_CONTAINER + 2 * SLOT * len(value.names())) + value.nbytes()
    nbytes = getattr(value, "nbytes", 0)
    return nbytes if type(nbytes) is int else 0
