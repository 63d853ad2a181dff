"""Decimals of 256 bits, such as BigQuery's BIGNUMERIC, in the 128 that DuckDB and most others can hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

_MOST_DIGITS = 38
_USUAL_SCALE = 9


def with_narrow_decimals(table: Any, warn: Callable[[str], object]) -> Any:
    """No digit is given up: a column that needs more than 38 becomes text."""
    import pyarrow as pa

    for position, field in enumerate(table.schema):
        if (as_text := _replaced(field.type, pa.string())) == field.type:
            continue
        column = table.column(position)
        narrow = next(_exact_casts(column), None)
        if narrow is None:
            warn(f"Column '{field.name}' needs over {_MOST_DIGITS} digits, so its numbers are given as text.")
        table = table.set_column(position, field.name, column.cast(as_text) if narrow is None else narrow)
    return table


def _exact_casts(column: Any) -> Iterator[Any]:
    import pyarrow as pa

    # The same scale whenever it serves, so that a column's type seldom depends on its values.
    for scale in (*range(_USUAL_SCALE, _MOST_DIGITS + 1), *reversed(range(_USUAL_SCALE))):
        with suppress(pa.ArrowInvalid):
            yield column.cast(_replaced(column.type, pa.decimal128(_MOST_DIGITS, scale)))


def _replaced(kind: Any, decimal: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_replaced(kind.value_type, decimal)))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_replaced(field.type, decimal)) for field in kind])
    return decimal if pa.types.is_decimal256(kind) else kind
