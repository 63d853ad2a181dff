"""Write a table as an xlsx workbook of one sheet."""

from __future__ import annotations

import datetime as dt
import math
from decimal import Decimal
from typing import Any, BinaryIO

import xlsxwriter

from dagy.errors import PermanentError
from dagy.values.jsonform import to_text

_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS, _MAX_DIGITS = 1_048_576, 16_384, 32_767, 15


def write_sheet(table: Any, sheet_name: str, target: BinaryIO) -> None:
    if table.num_rows >= _MAX_ROWS or table.num_columns > _MAX_COLUMNS:
        raise PermanentError(
            f"a sheet holds {_MAX_ROWS - 1:,} rows of {_MAX_COLUMNS:,} columns, and the table has "
            f"{table.num_rows:,} of {table.num_columns:,}. Write CSV or Parquet."
        )
    with xlsxwriter.Workbook(target, {"constant_memory": True}) as workbook:
        # The same table must give the same bytes, so that a repeated write is recognised.
        workbook.set_properties({"created": dt.datetime(2000, 1, 1)})
        sheet = workbook.add_worksheet(sheet_name)
        sheet.freeze_panes(1, 0)
        bold = workbook.add_format({"bold": True})
        styles = {
            dt.date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
            dt.datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        }
        for position, name in enumerate(table.column_names):
            sheet.set_column(position, position, min(max(len(name) + 2, 19), 60))
            sheet.write_string(0, position, name, bold)
        batches = table.to_batches(10_000)
        rows = (row for batch in batches for row in zip(*(c.to_pylist() for c in batch.columns), strict=True))
        for number, cells in enumerate(rows, 1):
            for position, cell in enumerate(cells):
                if cell is not None and _write_cell(sheet, number, position, cell, styles):
                    raise PermanentError(
                        f"row {number}, column '{table.column_names[position]}' has more than the "
                        f"{_MAX_CHARACTERS:,} characters that a cell holds. Write CSV or Parquet."
                    )


def _write_cell(sheet: Any, row: int, column: int, cell: Any, styles: dict[type[dt.date], Any]) -> Any:
    """Whatever a sheet would round or shift is written as text. Gives xlsxwriter's error code."""
    if isinstance(cell, bool):
        return sheet.write_boolean(row, column, cell)
    is_short = isinstance(cell, int | Decimal) and len(Decimal(cell).as_tuple().digits) <= _MAX_DIGITS
    if is_short or (isinstance(cell, float) and math.isfinite(cell)):
        return sheet.write_number(row, column, cell)
    is_plain_time = not getattr(cell, "tzinfo", None) and not getattr(cell, "microsecond", 0)
    if type(cell) in styles and cell.year > 1900 and is_plain_time:
        return sheet.write_datetime(row, column, cell, styles[type(cell)])
    text = to_text(cell)
    if text.startswith("<r>") and text.endswith("</r>") and len(text) <= _MAX_CHARACTERS:
        # xlsxwriter takes such text for its own markup, and would copy it into the sheet's XML.
        return sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    return sheet.write_string(row, column, text)
