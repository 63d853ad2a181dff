"""Notice the rows of a report that add up other rows, and would be counted twice."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dagy.errors import PermanentError
from dagy.formats.grid import Grid

_LABEL = (
    r"(?i)^((grand |sub-?)?total(s|e|t| général| general)?|totaal|sum(ma)?|(gesamt|zwischen)?summe"
    r"|gesamt(ergebnis)?|insgesamt)( \(.*\))? ?:?$"
)


def check_labelled_totals(grid: Grid, skip_footer: int | None, warn: Callable[[str], None]) -> None:
    """One in the last row is refused, since a setting can leave it out. One further up is named."""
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
    first = pc.index(pc.match_substring_regex(grid.table.column(0), _LABEL), True).as_py()
    if first >= 0 and any((row := grid.row(first)).figures):
        warn(
            f"{row} looks like a totals row, which would be counted twice. "
            "Filter such rows out, or set 'skip_footer' to 0 if they are data."
        )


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
