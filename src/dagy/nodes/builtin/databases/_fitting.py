"""Fit a column's values to the database's column, which would round, cut or keep them without a word."""

from __future__ import annotations

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dagy.formats import numbers
from dagy.formats.columns import TextColumn, as_text, is_text
from dagy.formats.options import ColumnType, SpellingOptions
from dagy.nodes import PermanentError

_KINDS: dict[ColumnType, str] = {
    "integer": r"(tiny|small|medium|big)?int(eger|\d)?",
    "decimal": "numeric|decimal|number",
    "number": r"real|float\d?|double",
    "boolean": "bool(ean)?",
    "date": "date",
    "datetime": "timestamp|datetime2?",
}


def kind_of(declared: str) -> ColumnType:
    """Of a type as SQL spells it. Any other type, such as an array, is a string: the database reads it."""
    found = (kind for kind, names in _KINDS.items() if re.match(rf"({names})\b[^\[]*$", declared.lower()))
    return next(found, "string")


def fitted(name: str, cells: Any, declared: str) -> Any:
    kind = kind_of(declared)
    if kind == "string" or pa.types.is_null(cells.type):
        return cells
    if not _is_taken_as(kind, cells.type):
        if pa.types.is_boolean(cells.type):
            cells = cells.cast(pa.int8())
        text = TextColumn(name, cells, SpellingOptions(null_values=[]), plain_only=True)
        typed, misfits = text.convert(kind)
        if len(misfits):
            raise misfit(name, cells, misfits[0].as_py(), declared)
        cells = typed
    scale = re.search(r"\(\d+(?:, *(\d+))?\)", declared)
    if kind == "decimal" and scale and not pa.types.is_integer(cells.type):
        refuse_any(name, cells, _has_more_places(cells, int(scale[1] or 0)), declared)
    if kind == "number" and pa.types.is_integer(cells.type):
        refuse_any(
            name, cells, pc.greater_equal(pc.abs(cells.cast(pa.float64(), safe=False)), 2.0**53), declared
        )
    return cells


def _is_taken_as(kind: ColumnType, own: Any) -> bool:
    is_number = pa.types.is_integer(own) or pa.types.is_floating(own) or pa.types.is_decimal(own)
    return bool(
        {
            "integer": pa.types.is_integer(own),
            "boolean": pa.types.is_boolean(own),
            "date": pa.types.is_date(own),
            "datetime": pa.types.is_timestamp(own) or pa.types.is_date(own),
        }.get(kind, is_number)
    )


def _has_more_places(cells: Any, scale: int) -> Any:
    if pa.types.is_decimal(cells.type):
        if cells.type.scale <= scale:
            return pa.array([False])
        return pc.not_equal(pc.round(cells, scale, round_mode="towards_zero"), cells)
    # A float's own error, as in 0.1 + 0.2, is no further place.
    cells = cells.cast(pa.float64())
    error = pc.add(pc.multiply(pc.abs(cells), 1e-14), 10.0 ** -(scale + 4))
    return pc.greater(pc.abs(pc.subtract(pc.round(cells, scale), cells)), error)


def as_plain_numbers(cells: Any) -> Any | None:
    """Decimals as integers or floats, if those keep every digit."""
    plain = numbers.narrowest(as_text(cells))
    return None if plain is None or pa.types.is_decimal(plain.type) else plain


def refuse_any(name: str, cells: Any, is_misfit: Any, holder: str) -> None:
    if pc.any(is_misfit).as_py():
        raise misfit(name, cells, pc.index(is_misfit, True).as_py(), holder)


def misfit(name: str, cells: Any, index: int, holder: str) -> PermanentError:
    value = as_text(cells.slice(index, 1))[0].as_py()[:80]
    shown = repr(value) if is_text(cells) else value
    return PermanentError(
        f"Row {index + 1}, column '{name}': {shown} does not fit {holder}. "
        "Nothing was written. Correct, round or cast it first, or change the table."
    )
