"""Hive-style folders, where a folder such as dt=2024-01-31 holds a column's value for the rows inside it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from dagy.errors import PermanentError
from dagy.formats.columns import TextColumn, as_text
from dagy.formats.names import is_data, is_partition
from dagy.formats.options import SpellingOptions
from dagy.values.columns import column_named

_MAX_PARTITIONS = 50_000
_NULL = "__HIVE_DEFAULT_PARTITION__"
# What Hive and Spark escape, so that a partition has the same folder whoever writes it.
_SPECIAL = re.compile(r"""[\x00-\x1f\x7f"#%'*/:=?\\\[\]^{]""")


def values_in(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if is_partition(folder))
    return {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}


def typed_values(name: str, values: Any) -> Any:
    """The type that spells every value as its folder does: 1.10 and 007 stay text."""
    column = TextColumn(name, values, SpellingOptions(), plain_only=True)
    typed = column.detect(".", lambda message: None)
    return typed if as_text(typed).to_pylist() == values.to_pylist() else values


def split(table: Any, partition_by: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """Each partition's folder, and its rows without the columns that the folder holds."""
    names = list(dict.fromkeys(column_named(table.column_names, n, "partition_by") for n in partition_by))
    rest = table.drop_columns(names)
    if not rest.num_columns:
        raise PermanentError("'partition_by' names every column, which leaves none for the files.")
    keys = {str(position): as_text(table[name]) for position, name in enumerate(names)}
    numbered = pa.table({**keys, "row": pa.arange(0, table.num_rows)})
    groups = numbered.group_by(list(keys), use_threads=False).aggregate([("row", "list")])
    if groups.num_rows > _MAX_PARTITIONS:
        raise PermanentError(
            f"'partition_by' gives {groups.num_rows:,} folders, and the limit is {_MAX_PARTITIONS:,}. "
            "Choose columns with fewer values."
        )
    rest = rest.combine_chunks()  # Or each `take` would do so.
    for rows, *values in zip(groups["row_list"], *(groups[key].to_pylist() for key in keys), strict=True):
        yield "/".join(map(_folder, names, values)), rest.take(rows.values)


def _folder(name: str, value: str | None) -> str:
    def escaped(text: str) -> str:
        return _SPECIAL.sub(lambda found: quote(found[0], safe=""), text)

    text = _NULL if value is None else escaped(value).replace(_NULL, "%5F" + _NULL[1:])
    folder = f"{escaped(name)}={text}"
    return folder if is_data(f"{folder}/") else f"%{ord(folder[0]):02X}{folder[1:]}"
