"""Refuse an operation in an expression that would build something huge, before it is built."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any, Final

from dagy.spec.expressions.access import ExpressionError
from dagy.spec.limits import MAX_BUILT_SIZE, MAX_INTEGER_DIGITS, MAX_RANGE

_FIELD: Final = re.compile(r"%(?:\([^()%]*\))?[-#0 +]*([\d*.]+)|\{[^{}:]*:((?:[^{}]|\{[^{}]*\})*)\}")


def _check_size(size: float) -> None:
    if size > MAX_BUILT_SIZE:
        raise ExpressionError(
            f"the result would pass the limit of {MAX_BUILT_SIZE:,} characters or items. Build it in a task."
        )


def _check_digits(digits: float) -> None:
    if digits > MAX_INTEGER_DIGITS:
        raise ExpressionError(
            f"the result would pass the limit of {MAX_INTEGER_DIGITS:,} digits. Work it out in a task."
        )


def _size(value: Any) -> int:
    """Characters and items at any depth, counted no further than the limit."""
    total, pending = 0, [value]
    while pending and total <= MAX_BUILT_SIZE:
        value = pending.pop()
        if isinstance(value, str | bytes):
            total += len(value)
        elif isinstance(value, list | tuple | dict):
            total += len(value)
            pending += value.values() if isinstance(value, dict) else value
    return total


def bounded_range(*arguments: int) -> list[int]:
    numbers = range(*arguments)
    if numbers[MAX_RANGE:]:
        raise ExpressionError(f"range() would pass the limit of {MAX_RANGE:,} items. Build it in a task.")
    return list(numbers)


def multiply(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        _check_digits((left.bit_length() + right.bit_length() - 2) * math.log10(2))
    elif isinstance(right, int):
        _check_size(_size(left) * right)
    elif isinstance(left, int):
        _check_size(_size(right) * left)
    return left * right


def power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1 and exponent > 0:
        _check_digits(min(exponent, MAX_BUILT_SIZE) * math.log10(abs(base)))
    return base**exponent


def modulo(left: Any, right: Any) -> Any:
    if isinstance(left, str | bytes):
        _formatting(left, *(right if isinstance(right, tuple) else (right,)))
    return left % right


def _widest(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> int:
    values = (*arguments, *keywords.values())
    return max((abs(v) if isinstance(v, int) else _size(v) for v in values), default=0)


def _formatting(pattern: Any, *arguments: Any, **keywords: Any) -> None:
    widths = [percent or brace for percent, brace in _FIELD.findall(str(pattern))]
    _check_size(sum(int(digits[:12]) for width in widths for digits in re.findall(r"[1-9]\d*", width)))
    _check_size(sum("*" in width or "{" in width for width in widths) * _widest(arguments, keywords))


def _padding(_: Any, *arguments: Any, **keywords: Any) -> None:
    _check_size(_widest(arguments, keywords))


def _padding_at(mark: str) -> Callable[..., None]:
    def check(text: Any, *arguments: Any, **keywords: Any) -> None:
        _check_size((str(text).count(mark) + 1) * _widest(arguments, keywords))

    return check


def _replacing(text: Any, old: Any = None, new: Any = None, *_: Any, **__: Any) -> None:
    if isinstance(text, str) and isinstance(old, str):
        _check_size(text.count(old) * (len(str(new)) - len(old)))


def _joining(items: Any, d: Any = "", *_: Any, **__: Any) -> None:
    _check_size(len(items) * len(str(d)))


def _joining_with(separator: Any, items: Any) -> None:
    _joining(items, separator)


def _rounding(_: Any, precision: int = 0, *__: Any, **___: Any) -> None:
    _check_digits(abs(precision))


FILTER_CHECKS: Final[dict[str, Callable[..., None]]] = {
    "batch": _padding,
    "center": _padding,
    "format": _formatting,
    "indent": _padding_at("\n"),
    "join": _joining,
    "replace": _replacing,
    "round": _rounding,
    "slice": _padding,
    "tojson": _padding,
}
METHOD_CHECKS: Final[dict[str, Callable[..., None]]] = {
    "center": _padding,
    "expandtabs": _padding_at("\t"),
    "format": _formatting,
    "format_map": _formatting,
    "join": _joining_with,
    "ljust": _padding,
    "replace": _replacing,
    "rjust": _padding,
    "to_bytes": _padding,
    "zfill": _padding,
}
