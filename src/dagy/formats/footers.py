"""Notice the rows of a report that are not data: totals, which would be counted twice, and notes."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dagy.errors import PermanentError
from dagy.formats.columns import NO_VALUE
from dagy.formats.grid import SAMPLE_ROWS, Grid, Row

_LABEL = (
    r"(?i)^((grand |sub-?)?total(s|e|t| général| general)?|totaal|sum(ma)?|(gesamt|zwischen)?summe"
    r"|gesamt(ergebnis)?|insgesamt)( \(.*\))? ?:?$"
)
_NOTE = re.compile(r"^[*#(\[†©]|:( |$)|\w+ \w+ \w+")


def check_footer(grid: Grid, skip_footer: int | None, warn: Callable[[str], None]) -> None:
    """What is plainly a footer is refused, since a setting can leave it out. What may be one is named."""
    if skip_footer == 0 or grid.table.num_rows < 2:
        return
    last = grid.row(-1)
    label, column = next(pair for pair in zip(last.cells, grid.table.columns, strict=True) if pair[0])
    is_lone_label = re.match(_LABEL, label) and pc.sum(pc.equal(column, label)).as_py() == 1
    if skip_footer is None and is_lone_label and any(last.figures):
        raise PermanentError(
            f"{last} looks like a totals row, which would be counted twice. "
            "Set 'skip_footer' to 1 to leave it out, or to 0 to keep it."
        )
    total = pc.index(pc.match_substring_regex(grid.table.column(0), _LABEL), True).as_py()
    has_total = total >= 0 and any(grid.row(total).figures)
    start, is_plain = _notes(grid, total if has_total else 0)
    what = "a note below the table, and not like data"
    if has_total and total + 1 == start < grid.table.num_rows:
        start, what = total, "a totals row with notes below it"
    elif has_total:
        warn(
            f"{grid.row(total)} looks like a totals row, which would be counted twice. "
            "Filter such rows out, or set 'skip_footer' to 0 if they are data."
        )
    if count := grid.table.num_rows - start:
        message = (
            f"{grid.row(start)} looks like {what}. Set 'skip_footer' to {count + (skip_footer or 0)} to end "
            "the table above it, or to 0 to keep every row."
        )
        if is_plain and skip_footer is None:
            raise PermanentError(message)
        warn(message)


def _notes(grid: Grid, below: int) -> tuple[int, bool]:
    """Where the notes start, which is past the end if there are none; and whether they surely are notes.

    They are the last rows, and leave cells empty. The first starts with a label or a mark, or shows two of
    three signs: it is narrow, an empty row sets it off, and it starts with a word.
    """
    end, first = grid.table.num_rows, grid.table.column(0)
    widths = functools.reduce(pc.add, (each.is_valid().cast(pa.int32()) for each in grid.table.columns))
    usual = pc.quantile(widths[: (end + 1) // 2], interpolation="higher")[0].as_py()
    start = end
    for index in range(end - 1, max(end - SAMPLE_ROWS, below), -1):
        row, is_set_off = grid.row(index), _is_set_off(grid, index)
        is_labelled = row.filled[0].endswith(":") or (is_set_off and _is_remark(row))
        if len(row.filled) >= usual and not is_labelled:
            break
        is_narrow = 2 * pc.max(widths[index:]).as_py() <= max(usual, 2)
        if _is_remark(row) or is_narrow + is_set_off + any(map(str.isalpha, row.filled[0])) >= 2:
            start = index
    if start == end:
        return end, False
    row = grid.row(start)
    is_unlike_data = pc.min(widths[:start]).as_py() > len(row.filled)
    only_figures = pc.all(pc.match_substring_regex(first[:start], r"^[\d.,:/ +-]+$")).as_py()
    is_out_of_place = bool(only_figures and row.cells[0]) and row.cells[0].lower() not in NO_VALUE
    if is_unlike_data and (_is_set_off(grid, start) or (is_out_of_place and _NOTE.search(row.cells[0]))):
        return start, True
    is_likely = _is_set_off(grid, start) or (is_unlike_data and (usual > 2 or _NOTE.search(row.filled[0])))
    return start if is_likely or is_out_of_place or _is_remark(row) else end, False


def _is_remark(row: Row) -> bool:
    return bool(re.match(r"[*#†©]+ |\w[\w ]*:( |$)", row.filled[0]))


def _is_set_off(grid: Grid, index: int) -> bool:
    """Whether an empty row lies above this one, in a file that has none between all its rows."""
    numbers = grid.row_numbers[max(index - 2, 0) : index + 1].to_pylist()
    return bool(numbers[-1] > numbers[-2] + 1 and numbers[-2] <= numbers[0] + 1)


def summed_column(table: Any) -> str | None:
    """In a typed table whose last row has the only gap in some column: a column that this row adds up."""
    lacks_label = (column.null_count == 1 and not column[-1].is_valid for column in table.columns)
    if table.num_rows < 3 or not any(lacks_label):
        return None
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind = column.type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            figures = column.cast(pa.float64(), safe=False)
            above, last = pc.sum(figures[:-1]).as_py(), figures[-1].as_py()
            if above and last and math.isclose(above, last):
                return str(name)
    return None
