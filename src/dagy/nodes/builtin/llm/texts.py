"""Take the texts out of a per-row node's input, and put results back in the same shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from dagy.nodes import ConnectorDef, DataType, inbound
from dagy.values.columns import column_named, with_column
from dagy.values.jsonform import to_text
from dagy.values.shapes import fields_of
from dagy.values.tables import is_table, to_arrow

TEXTS_IN: Final[ConnectorDef] = inbound(
    "data_in",
    "A table, a list of rows or of texts, one row, or one text.",
    *(DataType.DATAFRAME, DataType.LIST, DataType.STRING, DataType.DOCUMENT, DataType.JSON),
    required=True,
)


class Texts:
    """A row gets its result as a new column. A bare text is replaced by its result."""

    def __init__(self, data: Any, column: str) -> None:
        self._table = to_arrow(data) if is_table(data) else None
        self._is_single = self._table is None and not isinstance(data, list | tuple)
        if self._table is None:
            self._items = [data] if self._is_single else list(data)
            self._rows = [None if (row := fields_of(item)) is None else dict(row) for item in self._items]
            cells = self._cells_of_rows(column)
        elif self._table.num_rows:
            cells = self._table[column_named(self._table.column_names, column, "text_column")].to_pylist()
        else:
            cells = []
        texts = ["" if cell is None else to_text(cell) for cell in cells]
        self.values: list[str | None] = [text if text.strip() else None for text in texts]
        """One for each row; None where there is nothing to send."""

    def _cells_of_rows(self, column: str) -> list[Any]:
        if names := list(dict.fromkeys(str(name) for row in self._rows for name in row or ())):
            column = column_named(names, column, "text_column")
        pairs = zip(self._items, self._rows, strict=True)
        return [item if row is None else row.get(column) for item, row in pairs]

    def has_column(self, name: str) -> bool:
        if self._table is not None:
            return name in self._table.column_names
        return any(name in row for row in self._rows if row)

    def place(self, index: int) -> str:
        """How to start a message about one text."""
        return "" if self._is_single else f"Row {index + 1}: "

    def item(self, index: int) -> Any:
        return self._items[index] if self._table is None else self._table.slice(index, 1).to_pylist()[0]

    def with_results(self, column: str, results: Sequence[Any], *, vectors: bool = False) -> Any:
        if self._table is None:
            pairs = zip(self._rows, results, strict=True)
            items = [result if row is None else row | {column: result} for row, result in pairs]
            return items[0] if self._is_single else items
        import pyarrow as pa

        cells = pa.array(results, pa.list_(pa.float32()) if vectors else pa.string())
        return (
            with_column(self._table, column, cells) if self._table.num_columns else pa.table({column: cells})
        )
