"""The steps of a write, which are the same in every database."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from dagy.nodes import PermanentError
from dagy.nodes.builtin.databases._fitting import fitted
from dagy.values.columns import column_named, find_column

RECEIPTS = "dagy_writes"
"""A table beside the user's, with a row for each append. It is committed with the rows, so it tells an
attempt whether one that was killed got that far."""

_BATCH_BYTES = 1 << 20


class Destination(Protocol):
    """A table, which may be missing, inside a transaction."""

    def columns(self) -> dict[str, str] | None:
        """Each column's type as SQL spells it. None if there is no such table."""

    def check(self, rows: Any) -> None:
        """Refuse names and values that no table in this database holds."""

    def create(self, rows: Any, keys: list[str]) -> None: ...
    def claim(self, receipt: str) -> bool:
        """Add a receipt. False if it is there already."""

    def clear(self) -> None: ...
    def insert(self, rows: Any) -> None: ...
    def upsert(self, rows: Any, keys: list[str]) -> None: ...
    def commit(self) -> None: ...


def write(destination: Destination, rows: Any, mode: str, keys: list[str], receipt: str) -> bool:
    """All but the commit. False if an append with this receipt has been committed before."""
    rows = pa.table([_plain(column) for column in rows.columns], rows.column_names)
    _matched(rows.column_names, rows.column_names)
    keys = list(
        dict.fromkeys(column_named(rows.column_names, key, "keys") for key in keys if rows.num_columns)
    )
    _check_keys(rows, keys)
    destination.check(rows)
    is_new = (columns := destination.columns()) is None
    if is_new and rows.num_columns:
        destination.create(rows, keys)
        columns = destination.columns()
    if columns is None:
        return True
    names = _matched(rows.column_names, list(columns))
    given = rows.select(keys).schema.types
    rows = pa.table({name: fitted(own, rows[own], columns[name]) for own, name in names.items()})
    keys = [names[key] for key in keys]
    if rows.select(keys).schema.types != given:  # "1" and "01" may have become one key.
        _check_keys(rows, keys)
    # A receipt for a table that has since been dropped stands for nothing.
    if mode == "append" and receipt and not destination.claim(receipt) and not is_new:
        return False
    if mode == "replace":
        destination.clear()
    if rows.num_rows and mode == "upsert":
        destination.upsert(rows, keys)
    elif rows.num_rows:
        destination.insert(rows)
    return True


def no_receipts(statement: str) -> PermanentError:
    return PermanentError(
        f"An append keeps a receipt in the table {RECEIPTS}, which this user may not create. "
        f"Have its owner run `{statement}`, and grant SELECT and INSERT on it."
    )


def batches(rows: Any) -> Iterator[Any]:
    size = max(1, min(20_000, _BATCH_BYTES * rows.num_rows // max(rows.nbytes, 1)))
    return (rows.slice(start, size) for start in range(0, rows.num_rows, size))


def _plain(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        return _plain(column.cast(column.type.value_type))
    plain = {
        pa.string_view(): pa.large_string(),
        pa.binary_view(): pa.large_binary(),
        pa.date64(): pa.date32(),
    }
    return column.cast(plain[column.type]) if column.type in plain else column


def _matched(own: list[str], columns: list[str]) -> dict[str, str]:
    """The table's name for each of the rows' columns."""
    names: dict[str, str] = {}
    for name in own:
        found = find_column(columns, name)
        if found is None:
            raise PermanentError(
                f"The table has no column '{name}', only {', '.join(columns[:40])}. "
                "Add it to the table, or rename it or leave it out first."
            )
        if found in names.values():
            raise PermanentError(f"Two columns would be written to '{found}'. Rename one or leave it out.")
        names[name] = found
    return names


def _check_keys(rows: Any, keys: list[str]) -> None:
    for key in keys:
        if pa.types.is_nested(rows[key].type):
            raise PermanentError(f"The key '{key}' holds lists or objects. Choose other 'keys'.")
        if rows[key].null_count:
            row = pc.index(rows[key].is_null(), True).as_py() + 1
            raise PermanentError(
                f"Row {row} has no value for the key '{key}'. Fill it, or filter the row out."
            )
    if keys and rows.num_rows:
        places = [str(position) for position in range(len(keys))]
        counts = rows.select(keys).rename_columns(places).group_by(places).aggregate([([], "count_all")])
        if counts.num_rows < rows.num_rows:
            first = pc.index(pc.greater(counts["count_all"], 1), True).as_py()
            key = ", ".join(f"{k} = {counts[p][first]}" for k, p in zip(keys, places, strict=True))
            raise PermanentError(f"Several rows have {key[:200]}. Keep one with the deduplicate node.")


def stored_as(kind: Any) -> str:
    """The family of SQL types that holds an Arrow type."""
    tests = {
        "boolean": pa.types.is_boolean(kind),
        "decimal": pa.types.is_decimal(kind) or kind == pa.uint64(),
        "integer": pa.types.is_integer(kind),
        "number": pa.types.is_floating(kind),
        "date": pa.types.is_date(kind),
        "datetime": pa.types.is_timestamp(kind),
        "binary": kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind),
        "json": pa.types.is_nested(kind),
    }
    return next((family for family, holds in tests.items() if holds), "text")
