"""Read numbers as people write them, without losing a digit. Each function takes an array of text."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

STORED_POINT = "\ufdd0"
"""The decimal mark of a number that a sheet or JSON stores as one, in a column where others are text. It
reads the same whichever mark those use. Unicode keeps this character for a program's own use."""

_SPACES = " '’\u00a0\u202f"  # noqa: RUF001
_FULL_WIDTH = {code + 0xFEE0: code for code in map(ord, "0123456789.,+-")}
_MAX_DIGITS = 38  # of the decimal type that Parquet, DuckDB and pandas all take


def _pattern(decimal: str) -> str:
    mark, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    grouped = rf"[1-9]\d{{0,2}}(([{group}{_SPACES}]\d{{3}})+|({group}\d\d)+{group}\d{{3}})"
    # Without a fraction, only one digit may come before an exponent: 2310009E13 is somebody's code.
    scientific = rf"(\d|\d+{mark}\d*)[eE][+-]?\d{{1,3}}"
    return rf"^[+\-\x{{2212}}]?((\d+|{grouped})({mark}\d+)?|{mark}\d+|{scientific}|(?i:inf|infinity))$"


def respell(values: Any, decimal: str) -> Any:
    """Each value in the form `-1234.5`, or null where it is no number with this decimal mark."""
    if pc.all(pc.match_substring_regex(values, r"^-?\d+(\.\d+)?$" if decimal == "." else r"^-?\d+$")).as_py():
        return values
    values = _plain_signs(_plain_digits(values))
    pattern = rf"{_pattern(decimal)}|^-?\d+{STORED_POINT}\d+([eE][+-]?\d+)?$"
    numbers = pc.if_else(pc.match_substring_regex(values, pattern), values, None)
    group = "," if decimal == "." else "."
    numbers = pc.replace_substring_regex(numbers, rf"^\+|[{group}{_SPACES}]", "")
    return pc.replace_substring_regex(pc.replace_substring(numbers, "\u2212", "-"), f"[,{STORED_POINT}]", ".")


def _plain_digits(values: Any) -> Any:
    if not pc.any(pc.match_substring_regex(values, r"[\x{ff10}-\x{ff19}]")).as_py():
        return values
    return pa.array([text and text.translate(_FULL_WIDTH) for text in values.to_pylist()], pa.string())


def _plain_signs(values: Any) -> Any:
    """Accountants' (12) and 12- as -12, unless all values are so: then they are footnotes or grades."""
    negative = r"^(?:\((\d[^()]*)\)|(\d[^-]*)-)$"
    if pc.all(pc.match_substring_regex(values, negative)).as_py():
        return values
    return pc.replace_substring_regex(values, negative, r"-\1\2")


def without_currency(values: Any) -> Any:
    """The values without their currency sign, if they all have the same one or none."""
    signs = pc.unique(pc.struct_field(pc.extract_regex(values, r"(?P<sign>\p{Sc})"), "sign").drop_null())
    return pc.replace_substring_regex(values, r"[ \x{a0}]?\p{Sc} ?", "") if len(signs) == 1 else values


def marks_shown(values: Any) -> set[str]:
    """The decimal mark that explains more of the values than the other, if one does."""
    is_marked = pc.match_substring_regex(values, r"^[^a-df-zA-DF-Z]*[.,]")
    if not pc.any(is_marked).as_py():
        return set()
    marked = _plain_signs(values).filter(is_marked)
    point, comma = (pc.count(respell(marked, mark)).as_py() for mark in ".,")
    return set() if point == comma else {"." if point > comma else ","}


def has_codes(values: Any) -> bool:
    """Whether a value would change by being a number: a postcode's leading zero, a phone number's plus."""
    return bool(pc.any(pc.match_substring_regex(values, r"^(-?0\d+([.,]\d+)?|\+\d{8,})$")).as_py())


def rounded_by_a_spreadsheet(values: Any) -> Any:
    """Which values are spelt as a spreadsheet saves a long id in a CSV file: 1.23457E+15."""
    return pc.match_substring_regex(values, r"^\d[.,]\d{1,5}E\+1[1-9]$")


def narrowest(numbers: Any) -> Any | None:
    """Respelt numbers as integers, else floats, else decimals: the first that keeps every digit."""
    if pc.all(pc.match_substring_regex(numbers, r"^-?\d+$")).as_py():
        return integers(numbers)
    return fractional(numbers)


def fractional(numbers: Any) -> Any | None:
    doubtful = numbers.filter(pc.match_substring_regex(numbers, r"[\d.]{16}|[eE][+-]?\d{3}"))
    if all(fits_float(text) for text in doubtful.to_pylist()):
        return numbers.cast(pa.float64())
    return decimals(numbers)


def fits_float(text: str) -> bool:
    shortest = repr(float(text))
    return shortest == text or Decimal(shortest) == Decimal(text)


def whole_only(numbers: Any) -> Any:
    """Respelt numbers as plain digits, so 12.0 and 1.2e1 give 12; null where there is a fraction."""
    if pc.all(pc.match_substring_regex(numbers, r"^-?\d+$")).as_py():
        return numbers
    exact = (None if text is None else Decimal(text) for text in numbers.to_pylist())
    whole = (n if n is not None and n.is_finite() and n == n.to_integral_value() else None for n in exact)
    return pa.array([None if n is None else f"{n.to_integral_value():f}" for n in whole], pa.string())


def integers(numbers: Any) -> Any | None:
    try:
        return numbers.cast(pa.int64())
    except pa.ArrowInvalid:
        return decimals(numbers)


def decimals(numbers: Any) -> Any | None:
    """None if a number is not finite, or the column needs more digits than a decimal has."""
    parts = pc.extract_regex(numbers, r"^-?0*(?P<whole>\d*)\.?(?P<fraction>\d*)$")
    if parts.null_count > numbers.null_count:
        return _decimals_with_exponents(numbers)
    whole_digits, scale = (
        pc.max(pc.binary_length(pc.struct_field(parts, part))).as_py() or 0 for part in ("whole", "fraction")
    )
    return numbers.cast(pa.decimal128(_MAX_DIGITS, scale)) if whole_digits + scale <= _MAX_DIGITS else None


def _decimals_with_exponents(numbers: Any) -> Any | None:
    exact = [None if text is None else Decimal(text) for text in numbers.to_pylist()]
    present = [number for number in exact if number is not None]
    if not all(number.is_finite() for number in present):
        return None
    scale = max([0, *(-int(number.as_tuple().exponent) for number in present)])
    whole_digits = max([0, *(number.adjusted() + 1 for number in present)])
    return pa.array(exact, pa.decimal128(_MAX_DIGITS, scale)) if whole_digits + scale <= _MAX_DIGITS else None
