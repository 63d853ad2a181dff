"""Find the table among the rows of a CSV file or a sheet: its header, and what is only around it."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile, zip_longest
from statistics import median_high
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dagy.errors import PermanentError
from dagy.formats.columns import NO_VALUE
from dagy.formats.numbers import STORED_POINT
from dagy.formats.options import ReadOptions
from dagy.values.tables import distinct_names

SAMPLE_ROWS = 100
_FIGURE = re.compile(r"[+-]?\d[\d.,:/ -]*")
_VALUE = re.compile(
    r"[-+($€£]*\.?\d[\d.,:/ -]*(T\d[\d.:+-]*)?(Z|[eE][+-]?\d+|[%)€]|[AP]M)?|\d\d?[ -][A-Z][a-z]{2}[ -]\d{4}"
    r"|(?i:true|false)"
)
_YEAR = re.compile(r"(19|20)\d\d")


class Row(NamedTuple):
    number: int  # as a spreadsheet shows it, from 1
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def figures(self) -> list[bool]:
        return [bool(_FIGURE.fullmatch(cell.strip())) for cell in self.cells]

    def shown(self) -> Row:
        return Row(self.number, [cell.replace(STORED_POINT, ".") for cell in self.cells])

    def __str__(self) -> str:
        return f"row {self.number} ({', '.join(self.filled)[:80]!r})"


@dataclass(frozen=True)
class Header:
    names: list[str]  # blank where a column has none
    last_row: int  # the data starts below this one

    @property
    def named_width(self) -> int:
        return max(
            (position + 1 for position, name in enumerate(self.names) if name), default=len(self.names)
        )


@dataclass(frozen=True)
class Grid:
    """A table whose cells are still text."""

    table: Any
    row_numbers: Any
    separator: str | None = None

    def row(self, index: int) -> Row:
        cells = [column[index].as_py() or "" for column in self.table.columns]
        return Row(self.row_numbers[index].as_py(), cells).shown()


def find_header(rows: Iterable[Row], options: ReadOptions, warn: Callable[[str], None]) -> Header | None:
    """None if there is no row at all."""
    below = (row for row in rows if row.number > (options.skip_rows or 0) and row.filled)
    sample = [row.shown() for row in islice(below, SAMPLE_ROWS)]
    if not sample:
        return None
    if options.header is False:
        return Header([""] * len(sample[0].cells), sample[0].number - 1)
    titles = _count_titles(sample) if options.skip_rows is None else 0
    header = sample[titles]
    if options.header is None and _looks_like_data(header, sample[titles + 1 :], below_title=titles > 0):
        fix = ", and 'skip_rows' to the number of rows above the table." if titles else "."
        if titles == 1 and len(sample[0].cells) == 1:
            fix += " If it is one column whose cells hold commas, set 'delimiter' to \";\"."
        raise PermanentError(
            f"{header} looks like data, not like column names. Set 'header' to true or false{fix}"
        )
    if options.header is None and header is sample[-1] and not options.allow_empty:
        warn(f"It has no rows: {header} is taken for column names. If it is data, set 'header' to false.")
    if titles:
        warn(
            f"Left out {titles} row(s) above the header in row {header.number}, from {sample[0]}. "
            "Set 'skip_rows' to choose the header yourself."
        )
    return Header(
        [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in header.cells], header.number
    )


def _count_titles(sample: Sequence[Row]) -> int:
    """How many of the first rows are titles, export details or group names."""
    widths = [len(row.filled) for row in sample]
    usual = median_high(widths[len(widths) // 2 :])
    count = _count_marked(sample)
    # A block of narrow rows that an empty row sets off.
    for position in range(1, min(len(sample), 30)):
        after_gap = sample[position].number > sample[position - 1].number + 1
        if after_gap and max(widths[:position]) < widths[position] and not any(sample[position].figures):
            count = max(count, position)
    while count + 1 < len(sample) and _is_title(sample[count], sample[count + 1 :], usual):
        count += 1
    return count


def _count_marked(sample: Sequence[Row]) -> int:
    """Rows that start with #, or one that an empty row sets off, however wide: if a whole header follows."""
    count = sum(1 for _ in takewhile(lambda row: row.cells[0].startswith("#"), sample))
    gaps = [below.number > row.number + 1 for row, below in pairwise(sample[:4])]
    if not count and gaps == [True, False, False] and sample[2].figures == sample[3].figures:
        count = 1
    below = sample[count:]
    if not _starts_with_names(below):
        return 0
    return count if all(cell.strip().lower() not in NO_VALUE for cell in below[0].cells) else 0


def _starts_with_names(rows: Sequence[Row]) -> bool:
    return len(rows) > 1 and not any(rows[0].figures) and any(rows[1].figures)


def _is_title(row: Row, below: Sequence[Row], usual_width: int) -> bool:
    width = len(row.filled)
    if all(cell.strip() for cell in row.cells[1:]) and 1 < len(row.cells) >= usual_width:
        return False  # A whole header, or one that lacks only the name of an index.
    if 2 * width <= usual_width:
        return True
    return width < len(below[0].filled) and _starts_with_names(below)


def _looks_like_data(row: Row, below: Sequence[Row], below_title: bool) -> bool:
    """Whether it holds numbers, dates or booleans, and just where the rows below do."""
    agrees, has_value = True, False
    for cell, *others in zip_longest(row.cells, *(other.cells for other in below), fillvalue=""):
        cell, cells = cell.strip(), [each.strip() for each in others if each.strip().lower() not in NO_VALUE]
        values = [each for each in cells if _VALUE.fullmatch(each)]
        if _VALUE.fullmatch(cell):
            # A year may well name a column, but not one of years.
            has_value |= not _YEAR.fullmatch(cell) or (len(values) > 1 and all(map(_YEAR.fullmatch, values)))
            agrees &= any(("%" in each) == ("%" in cell) for each in values) or not cells
        elif cell.lower() not in NO_VALUE:
            agrees &= len(values) < len(cells) or not cells
    return has_value and (agrees or below_title)


def collect(rows: Iterable[Row], header: Header, options: ReadOptions) -> tuple[list[Any], Any]:
    """The columns and row numbers of the rows below the header. A ragged row is an error."""
    width, needed = len(header.names), 0 if options.pad_short_rows else header.named_width
    body = (row for row in rows if row.number > header.last_row and any(map(str.strip, row.cells)))
    if options.skip_footer:
        body = (row for row in list(body)[: -options.skip_footer])
    chunks: list[list[Any]] = [[] for _ in range(width)]
    row_numbers = []
    while batch := list(islice(body, 10_000)):
        for row in batch:
            if len(row.cells) != width:
                if len(row.cells) < needed or any(map(str.strip, row.cells[width:])):
                    raise _ragged(row, header.named_width)
                row.cells[:] = (row.cells + [""] * width)[:width]
        row_numbers.append(pa.array([row.number for row in batch], pa.int64()))
        for column, cells in zip(chunks, zip(*(row.cells for row in batch), strict=True), strict=True):
            column.append(pa.array(cells, pa.string()))
    columns = [pa.chunked_array(column, pa.string()) for column in chunks]
    return columns, pa.chunked_array(row_numbers, pa.int64())


def _ragged(row: Row, width: int) -> PermanentError:
    fix = (
        "Put quotes around a cell that holds the separator, or set 'delimiter' if it was not recognised."
        if len(row.cells) > width
        else "Complete it, or set 'pad_short_rows'. For notes below the table, set 'skip_footer'."
    )
    return PermanentError(f"{row} has {len(row.cells)} cell(s), but the table has {width} column(s). {fix}")


def assemble(
    header: Header, columns: list[Any], row_numbers: Any, options: ReadOptions, warn: Callable[[str], None]
) -> tuple[Any, Any]:
    """The table and its row numbers, without empty rows, and without columns that lack both name and data."""
    occupied = pa.repeat(False, len(row_numbers))
    names, kept = [], []
    for position, (name, column) in enumerate(zip(header.names, columns, strict=True), 1):
        trimmed = pc.utf8_trim_whitespace(column)
        occupied = pc.or_(occupied, pc.not_equal(trimmed, ""))
        cells = _composed(trimmed) if options.trim else column
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
        if name or cells.null_count < len(cells):
            names.append(name or f"column_{position}")
            kept.append(cells)
    distinct = distinct_names(names)
    for name, renamed in zip(names, distinct, strict=True):
        if name != renamed:
            warn(f"More than one column is named '{name}'. A later one is now '{renamed}'.")
    table = pa.table(kept, names=distinct)
    if not pc.all(occupied, min_count=0).as_py():
        table, row_numbers = table.filter(occupied), row_numbers.filter(occupied)
    return table, row_numbers


def _composed(column: Any) -> Any:
    if pc.all(pc.string_is_ascii(column), min_count=0).as_py():
        return column
    distinct = pc.unique(column)
    composed = pa.array([unicodedata.normalize("NFC", text) for text in distinct.to_pylist()], pa.string())
    composed = pc.replace_substring(composed, "\u00a0", " ")
    return composed.take(pc.index_in(column, distinct))
