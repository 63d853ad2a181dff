"""Show a value as strict JSON: whole with `to_json`, or cut to size with `preview`.

The mapping is one-way, and is listed in docs/reference/values.md. Exact storage belongs to `codec.py`.
"""

import base64
import datetime as dt
import json
import math
import sys
from collections import deque
from collections.abc import Iterable, Set
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from itertools import islice
from pathlib import PurePath
from typing import Any

from dagy.values.shapes import MAX_DEPTH, fields_of, is_instance, type_name
from dagy.values.tables import distinct_names, is_table, to_arrow, to_rows

# Python's own JSON reader refuses whole numbers of more than 4,300 digits.
_LARGEST_NUMBER = 10**4000


def to_json(value: Any) -> Any:
    """Give dicts, lists and scalars that `json.dumps(..., allow_nan=False)` always accepts."""
    return _Whole().show(value)


def to_text(value: Any) -> str:
    """Give text as it is, and any other value in its JSON form, with no quotes around a scalar."""
    shown = to_json(value)
    return shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)


def preview(value: Any, rows: int = 20, chars: int = 2000, columns: int = 100) -> Any:
    """Like `to_json`, but with at most `rows` items in a container and `chars` characters in a text.

    A table becomes `{"columns": [name], "types": [type], "rows": [{name: cell}], "total": row count}`,
    with `"total_columns"` if it has more than `columns`.
    Whatever was cut ends with a note that starts with an ellipsis.
    """
    return _Preview(rows, chars, columns).show(value)


class _Whole:
    def __init__(self) -> None:
        self._open: set[int] = set()

    def show(self, value: Any) -> Any:
        if value is None or value is True or value is False:
            return value
        cls = type(value)
        if cls is str:
            return self.text(value)
        if cls is int:
            return value if abs(value) < _LARGEST_NUMBER else self.text(str(Decimal(value)))
        if cls is float:
            return value if math.isfinite(value) else json.dumps(value)
        if id(value) in self._open or len(self._open) > MAX_DEPTH:
            return "…"
        self._open.add(id(value))
        shown = self._compound(value)
        self._open.remove(id(value))
        return shown

    def _compound(self, value: Any) -> Any:
        if is_instance(value, "pydantic.root_model", "RootModel"):
            return self.show(value.root)
        if (fields := fields_of(value)) is not None:
            return self.mapping(fields.items(), len(fields))
        if isinstance(value, range):  # It may be longer than `len` can say.
            return self.sequence(value, value.index(value[-1]) + 1 if value else 0)
        if isinstance(value, list | tuple | deque):
            return self.sequence(value, len(value))
        if isinstance(value, Set):
            return self.sequence(in_order(value), len(value))
        if isinstance(value, bytes | bytearray | memoryview):
            return self.binary(value)
        if is_table(value):
            return self.table(value)
        if is_array(value):
            return self.array(value)
        return self.show(_simpler(value))

    def text(self, text: str) -> str:
        # A lone surrogate cannot be sent as UTF-8.
        return text if text.isascii() else text.encode(errors="backslashreplace").decode()

    def binary(self, data: bytes | bytearray | memoryview) -> str:
        return base64.b64encode(data).decode()

    def sequence(self, items: Iterable[Any], total: int) -> list[Any]:
        return [self.show(item) for item in items]

    def mapping(self, pairs: Iterable[tuple[Any, Any]], total: int) -> dict[str, Any]:
        shown = [(self._key(key), self.show(item)) for key, item in pairs]
        result = dict(shown)
        if len(result) < len(shown):
            names = distinct_names(key for key, _ in shown)
            return {name: item for name, (_, item) in zip(names, shown, strict=True)}
        return result

    def _key(self, key: Any) -> str:
        shown = self.show(key)
        return shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False)

    def table(self, table: Any) -> Any:
        return self.show(to_rows(table))

    def array(self, array: Any) -> Any:
        if is_instance(array, "pandas", "Series") and not is_instance(array.index, "pandas", "RangeIndex"):
            return self.mapping(array.items(), len(array))
        if is_instance(array, "numpy", "ndarray") and array.ndim == 1 and array.dtype.kind in "biuf":
            return self.sequence(array.tolist(), len(array))
        return self.sequence(array, len(array))


class _Preview(_Whole):
    def __init__(self, rows: int, chars: int, columns: int) -> None:
        super().__init__()
        self._rows, self._chars, self._columns = rows, chars, columns
        # Limits per container alone would let nesting multiply them.
        self._values_left = max(columns, 100) * max(rows, 1)
        self._chars_left = max(rows, 1) * max(chars, 1000)

    def text(self, text: str) -> str:
        kept = min(self._chars, max(self._chars_left, 40))
        self._chars_left -= min(len(text), kept)
        note = f"… ({len(text):,} characters)" if len(text) > kept else ""
        return super().text(text[:kept]) + note

    def binary(self, data: bytes | bytearray | memoryview) -> str:
        kept = min(self._chars // 4 * 3, 48)
        return super().binary(data[:kept]) + (f"… ({len(data):,} bytes)" if len(data) > kept else "")

    def _within(self, items: Iterable[Any], limit: int) -> Iterable[Any]:
        for item in islice(items, limit):
            if self._values_left <= 0:
                return
            self._values_left -= 1
            yield item

    def sequence(self, items: Iterable[Any], total: int) -> list[Any]:
        shown = super().sequence(self._within(items, self._rows), total)
        return shown if len(shown) == total else [*shown, f"… ({total:,} items)"]

    def mapping(self, pairs: Iterable[tuple[Any, Any]], total: int) -> dict[str, Any]:
        shown = super().mapping(self._within(pairs, max(self._rows, self._columns, 100)), total)
        return shown if len(shown) == total else {**shown, "…": f"({total:,} keys)"}

    def table(self, table: Any) -> Any:
        head = to_arrow(table.iloc[: self._rows] if hasattr(table, "iloc") else table.slice(0, self._rows))
        cut = {"total_columns": head.num_columns} if head.num_columns > self._columns else {}
        head = head.select(range(min(head.num_columns, self._columns)))
        return {
            "columns": distinct_names(head.column_names),
            "types": [str(column_type) for column_type in head.schema.types],
            "rows": [self.show(row) for row in self._within(to_rows(head), self._rows)],
            "total": len(table),
            **cut,
        }

    def array(self, array: Any) -> Any:
        if is_instance(array, "numpy", "ndarray"):
            return self.sequence(array, len(array))
        return super().array(array)


def in_order(items: Iterable[Any]) -> list[Any]:
    """Sort the members of a set the same way in every process, whatever their types."""
    members = list(items)
    classes = set(map(type, members))
    if classes <= {int, bool} or classes in ({str}, {bytes}):
        return sorted(members)
    return sorted(members, key=_sort_key)


def _sort_key(item: Any) -> tuple[Any, ...]:
    if isinstance(item, int | float) and item == item:
        return 0, item
    if type(item) is str:
        return 1, item
    if isinstance(item, tuple):
        return 2, [_sort_key(part) for part in item]
    return 3, to_text(item), type(item).__qualname__


def is_array(value: Any) -> bool:
    return (
        (is_instance(value, "numpy", "ndarray") and value.ndim > 0)
        or is_instance(value, "pandas", "Series")
        or is_instance(value, "pandas", "Index")
        or is_instance(value, "pandas.api.extensions", "ExtensionArray")
        or is_instance(value, "polars", "Series")
        or is_instance(value, "pyarrow", "Array")
        or is_instance(value, "pyarrow", "ChunkedArray")
    )


def _simpler(value: Any) -> Any:
    """The built-in value that stands for a scalar which JSON lacks."""
    if isinstance(value, Enum):
        return value.value
    # Another thread may be halfway through importing pandas.
    if any(value is getattr(sys.modules.get("pandas"), name, None) for name in ("NA", "NaT")):
        return None
    if isinstance(value, dt.date | dt.time):
        return value.isoformat()
    if isinstance(value, dt.timedelta):
        return _duration(value)
    if is_instance(value, "numpy", "ndarray"):
        return value.item() if value.dtype == object else value[()]
    if is_instance(value, "numpy", "generic"):
        item = value.item()
        return str(value) if value.dtype.kind in "Mm" or type(item) is type(value) else item
    if is_instance(value, "pyarrow", "Scalar"):
        return value.as_py()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int.__int__(value) if isinstance(value, int) else float.__float__(value)
    if isinstance(value, Decimal | Fraction | complex | PurePath | dt.tzinfo | BaseException):
        return str(value)
    # An object's own text may say anything, and the default one holds an address.
    has_text = any("__str__" in vars(base) for base in type(value).__mro__[:-1])
    return str(value) if has_text else f"<{type_name(value)}>"


def _duration(span: dt.timedelta) -> str:
    size = abs(span)
    fraction = f"{size.microseconds:06}{getattr(size, 'nanoseconds', 0):03}".rstrip("0")
    seconds = f"{size.days * 86400 + size.seconds}.{fraction}".rstrip(".")
    return f"{'-' if span < dt.timedelta(0) else ''}PT{seconds}S"
