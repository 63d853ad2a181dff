"""Refuse a single operation that would be huge or slow, before it starts.

`allowance.py` counts every operation by its operands and its result. That comes too late only for those
here, whose result or time can be the product of their operands.
"""

from __future__ import annotations

import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from dagy.spec.expressions.access import ExpressionError
from dagy.spec.expressions.allowance import SLOT, size, spend, spend_on_all, spend_on_top
from dagy.spec.limits import MAX_BUILT_SIZE, MAX_INTEGER_DIGITS, MAX_RANGE

_PERCENT_FIELD: Final = re.compile(r"%(?:\([^()]*\))?[-#0 +]*([\d*.]*)")
_NESTED_KEY: Final = re.compile(r"%\([^()]*\(")
# How many bytes are compared, or copied and dropped, in the time that one is built.
_COMPARED: Final = 100
_COPIED: Final = 1000


def _check_size(built: float) -> None:
    if built > MAX_BUILT_SIZE:
        raise ExpressionError(
            f"the result would pass the limit of {MAX_BUILT_SIZE:,} characters or items. Build it in a task."
        )


def _check_digits(digits: float) -> None:
    if digits > MAX_INTEGER_DIGITS:
        raise ExpressionError(
            f"the result would pass the limit of {MAX_INTEGER_DIGITS:,} digits. Work it out in a task."
        )


def check_widths(text: str) -> None:
    """`text` holds the widths and precisions of a format."""
    _check_size(sum(map(float, re.findall(r"\d+", text))))


def bounded_range(*arguments: int) -> list[int]:
    numbers = range(*arguments)
    if numbers[MAX_RANGE:]:
        raise ExpressionError(f"range() would pass the limit of {MAX_RANGE:,} items. Build it in a task.")
    spend(len(numbers) * (4 * SLOT + max(map(int.bit_length, (numbers.start, numbers.stop))) // 8))
    if numbers.step % sys.hash_info.modulus == 0:  # With equal hashes, `unique` compares every pair.
        spend(len(numbers) ** 2)
    return list(numbers)


def add(left: Any, right: Any) -> Any:
    return spend_on_top(left + right)


def multiply(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        _check_digits((left.bit_length() + right.bit_length() - 2) * math.log10(2))
    for repeated, times in ((left, right), (right, left)):
        if isinstance(repeated, str | bytes | list | tuple) and hasattr(times, "__index__"):
            _check_size(len(repeated) * int(times))
            spend((size(spend_on_all(repeated)) - size(repeated[:0])) * max(int(times), 0))
    return left * right


def power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1 and exponent > 0:
        _check_digits(min(exponent, MAX_BUILT_SIZE) * math.log10(abs(base)))
    return base**exponent


def modulo(left: Any, right: Any) -> Any:
    if isinstance(left, str | bytes):
        _formatting(left, *spend_on_all(right if isinstance(right, tuple) else (right,)))
    return spend_on_top(left % right)


def for_each_item(items: Any, *arguments: Any, **keywords: Any) -> None:
    """A filter that goes through items may go through its arguments for each, as `select('in', ids)` does."""
    if isinstance(items, Sequence | Mapping):
        searched = [
            given for given in (*arguments, *keywords.values()) if not isinstance(given, Mapping | set)
        ]
        spend(len(items) * (3 * SLOT + size(spend_on_all(searched)) // _COMPARED))


def _widest(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> int:
    values = (*arguments, *keywords.values())
    return max(
        (abs(v) if isinstance(v, int) else len(v) for v in values if isinstance(v, int | str)), default=0
    )


def _formatting(pattern: Any, /, *arguments: Any, **keywords: Any) -> None:
    text = str(pattern)
    widths = _PERCENT_FIELD.findall(text)
    check_widths(text if _NESTED_KEY.search(text) else " ".join(widths))
    _check_size(sum("*" in width for width in widths) * _widest(arguments, keywords))
    by_name = keywords or (arguments[0] if arguments else None)
    if isinstance(by_name, Mapping):
        spend(text.count("%(") * max(map(size, by_name.values()), default=0))


def _padding(_: Any, *arguments: Any, **keywords: Any) -> None:
    _check_size(_widest(arguments, keywords))


def _batching(value: Any, linecount: int, fill_with: Any = None) -> None:
    _check_size(linecount)
    spend(16 * SLOT * len(value) // max(linecount, 1))


def _slicing(value: Any, slices: int, fill_with: Any = None) -> None:
    spend(16 * SLOT * max(slices, 0))


def _indenting(text: Any, *arguments: Any, **keywords: Any) -> None:
    _check_size((len(str(text).splitlines()) or 1) * _widest(arguments, keywords))


def _expanding(text: Any, tabsize: int = 8) -> None:
    _check_size((text.count("\t" if isinstance(text, str) else b"\t") + 1) * tabsize)


def _replacing(text: Any, old: Any = "", new: Any = "", count: Any = None) -> None:
    if not isinstance(text, bytes) or not isinstance(old, bytes):
        text, old, new = str(text), str(old), str(new)
    times = text.count(old)
    _check_size((times if count is None or count < 0 else min(times, count)) * (len(new) - len(old)))


def _translating(text: Any, table: Any, *_: Any, **__: Any) -> None:
    if isinstance(text, str) and isinstance(table, dict | list | tuple):
        pairs = table.items() if isinstance(table, dict) else enumerate(table)
        if longer := {code: len(new) - 1 for code, new in pairs if isinstance(new, str) and len(new) > 1}:
            _check_size(sum(longer.get(ord(old), 0) * times for old, times in Counter(text).items()))


def _joining(items: Any, d: Any = "", *_: Any, **__: Any) -> None:
    _check_size(len(items) * len(str(d)))


def _joining_with(separator: Any, items: Any) -> None:
    _joining(items, separator)


def _rounding(_: Any, precision: int = 0, *__: Any, **___: Any) -> None:
    _check_digits(abs(precision))
    spend(abs(precision))


def _reading_number(value: Any, default: Any = 0, base: int = 10) -> None:
    if isinstance(value, str) and base != 10:  # Python has a limit of its own for that base.
        _check_digits(len(value))


def _reading_bytes(_: Any, bytes: Any, *__: Any, **___: Any) -> None:
    _check_digits(len(bytes) * math.log10(256))


def _searching(text: Any, *arguments: Any, **keywords: Any) -> None:
    """For those that may go through their argument at each character."""
    spend(size(text) * size([*arguments, *keywords.values()]) // _COPIED)


def _recoding(text: Any, encoding: str = "", *_: Any, **__: Any) -> None:
    if re.search("punycode|idna", encoding, re.IGNORECASE):
        spend(len(text) ** 2)


def _stripping_tags(value: Any) -> None:
    text = str(value)
    spend(text.count("<") * len(text) // _COPIED)


def _wrapping(
    s: Any, width: int = 79, break_long_words: Any = True, wrapstring: Any = None, *_: Any, **__: Any
) -> None:
    text, width = str(s), max(width, 1)
    _check_size((2 * len(text) // width + len(text.splitlines())) * len((wrapstring or "\n")[1:]))
    spend(2 * SLOT * len(text) + _squares_of_words(text) // _COPIED // width)


def _linking(value: Any, *arguments: Any, **keywords: Any) -> None:
    text = str(value)
    spend(2 * SLOT * len(text) + _squares_of_words(text) // _COMPARED)
    spend(len(text.split()) * size([*arguments, *keywords.values()]))


def _squares_of_words(text: str) -> int:
    return sum(len(run) ** 2 for run in re.findall(r"\S{80,}|\s{80,}", text, re.ASCII))


FILTER_CHECKS: Final[dict[str, Callable[..., None]]] = {
    **dict.fromkeys(("center", "tojson"), _padding),
    "batch": _batching,
    "format": _formatting,
    "indent": _indenting,
    "int": _reading_number,
    "join": _joining,
    "replace": _replacing,
    "round": _rounding,
    "slice": _slicing,
    "striptags": _stripping_tags,
    "trim": _searching,
    "urlize": _linking,
    "wordwrap": _wrapping,
}
METHOD_CHECKS: Final[dict[str, Callable[..., None]]] = {
    **dict.fromkeys(("center", "ljust", "rjust", "to_bytes", "zfill"), _padding),
    **dict.fromkeys(("lstrip", "rfind", "rindex", "rpartition", "rsplit", "rstrip", "strip"), _searching),
    "decode": _recoding,
    "encode": _recoding,
    "expandtabs": _expanding,
    "from_bytes": _reading_bytes,
    "join": _joining_with,
    "replace": _replacing,
    "translate": _translating,
}
