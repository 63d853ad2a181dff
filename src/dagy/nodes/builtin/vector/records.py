"""Read a vector node's input as records to store, vectors to search for, or ids to delete."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Final

from dagy.nodes import PermanentError
from dagy.values.columns import column_named, find_column
from dagy.values.jsonform import to_json, to_text
from dagy.values.shapes import fields_of
from dagy.values.tables import is_table, to_rows

Vector = list[float]
_EXACT_IN_A_FLOAT: Final = 2**53


@dataclass(frozen=True)
class Record:
    id: str
    vector: Vector
    text: str | None
    metadata: dict[str, Any]  # flat, without nulls: text, numbers, booleans and lists of text

    def size(self) -> int:
        """At least its bytes as JSON, where a number takes up to 25."""
        return 25 * len(self.vector) + len(json.dumps([self.id, self.text, self.metadata])) + 64


@dataclass(frozen=True)
class Match:
    id: str
    score: float
    text: str | None
    metadata: dict[str, Any]


def read_records(
    data: Any, id_column: str | None, vector_column: str, text_column: str, metadata_columns: list[str] | None
) -> list[Record]:
    items = _items(data)
    if not items:
        return []
    rows = [_row(item, number) for number, item in enumerate(items, 1)]
    names = _names(rows)
    ids = column_named(names, id_column, "id_column") if id_column else find_column(names, "id")
    vectors = column_named(names, vector_column, "vector_column")
    texts = find_column(names, text_column)
    if metadata_columns is None:
        kept = [name for name in names if name not in (ids, vectors, texts)]
    else:
        kept = [column_named(names, name, "metadata_columns") for name in metadata_columns]

    records: dict[str, Record] = {}
    for number, (row, vector) in enumerate(
        zip(rows, _vectors([r.get(vectors) for r in rows]), strict=True), 1
    ):
        text = None if texts is None or row.get(texts) is None else to_text(row[texts])
        metadata = _metadata({name: row.get(name) for name in kept})
        if ids is None:
            # The same content gets the same id, so storing it again adds nothing.
            content = json.dumps([text or vector, metadata], sort_keys=True)
            record_id = hashlib.sha256(content.encode()).hexdigest()[:32]
        elif (record_id := _id(row.get(ids), number)) in records:
            raise PermanentError(
                f"Row {number} repeats the id '{record_id}', and would replace the earlier row. "
                "Set id_column to a column that is unique, or deduplicate first."
            )
        records[record_id] = Record(record_id, vector, text, metadata)
    return list(records.values())


def read_queries(data: Any, vector_column: str) -> list[Vector]:
    items = _items(data)
    if items and isinstance(items[0], Real):
        return _vectors([items])
    return _vectors(_cells(items, vector_column, "vector_column"))


def read_ids(data: Any, id_column: str | None) -> list[str]:
    cells = _cells(_items(data), id_column or "id", "id_column")
    return list(dict.fromkeys(_id(cell, number) for number, cell in enumerate(cells, 1)))


def stored_form(value: Any) -> Any:
    """A metadata value as every store can hold it, or None for one that is left out."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    shown = to_json(value)
    if isinstance(shown, int) and abs(shown) > _EXACT_IN_A_FLOAT:
        return str(shown)
    if isinstance(shown, list) and all(isinstance(item, str) for item in shown):
        return shown or None
    return to_text(shown) if isinstance(shown, list | dict) else shown


def _metadata(cells: dict[str, Any]) -> dict[str, Any]:
    if isinstance(cells.get("metadata"), Mapping):  # a document's own
        cells = {**cells.pop("metadata"), **cells}
    stored = {str(name): stored_form(value) for name, value in cells.items()}
    return {name: value for name, value in stored.items() if value is not None}


def _items(data: Any) -> list[Any]:
    if is_table(data):
        return to_rows(data)
    data = data.tolist() if hasattr(data, "tolist") else data
    return list(data) if isinstance(data, list | tuple) else [data]


def _row(item: Any, number: int) -> Mapping[Any, Any]:
    if (row := fields_of(item)) is None:
        raise PermanentError(
            f"Row {number} is of type {type(item).__name__}. Upsert takes rows such as {{id, embedding}}."
        )
    return row


def _names(rows: Sequence[Mapping[Any, Any] | None]) -> list[str]:
    return list(dict.fromkeys(str(name) for row in rows for name in row or ()))


def _cells(items: list[Any], column: str, setting: str) -> list[Any]:
    """The column's cells; an item that is no row stands for its own cell."""
    rows = [fields_of(item) for item in items]
    if names := _names(rows):
        column = column_named(names, column, setting)
    return [item if row is None else row.get(column) for item, row in zip(items, rows, strict=True)]


def _id(cell: Any, number: int) -> str:
    if cell is None or cell == "":
        raise PermanentError(f"Row {number} has no id. Fill it in, or set id_column to another column.")
    return to_text(cell)


def _vectors(cells: list[Any]) -> list[Vector]:
    vectors = [_vector(cell, number) for number, cell in enumerate(cells, 1)]
    for number, vector in enumerate(vectors, 1):
        if len(vector) != len(vectors[0]):
            raise PermanentError(
                f"Row {number} has a vector of {len(vector)} numbers, but row 1 has {len(vectors[0])}. "
                "Embed every row with the same model."
            )
    return vectors


def _vector(cell: Any, number: int) -> Vector:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    try:
        if isinstance(cell, list | tuple) and cell and all(map(math.isfinite, cell)):
            return list(map(float, cell))
    except (TypeError, OverflowError):
        pass
    raise PermanentError(
        f"Row {number} has no vector: a list of finite numbers is needed. "
        "Send the rows through llm_embed first, and leave out those with no text."
    )
