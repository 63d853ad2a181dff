"""Split CSV text into a grid, whatever its separator.

Arrow's reader is ten times faster than Python's, but it lets an unclosed quote swallow the rows below.
So it gets only text that is proved regular; Python's reads the rest, and names the row at fault.
"""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dagy.errors import PermanentError
from dagy.formats.grid import SAMPLE_ROWS, Grid, Header, Row, assemble, collect, find_header
from dagy.formats.options import ReadOptions

_SEPARATORS = "\t;|,"  # the one least likely to occur inside a cell comes first, and wins a tie
_EXCEL_HINT = re.compile(r'"?sep=([!#-~\t])"?(?=[\r\n])', re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")

csv.field_size_limit(2**31 - 1)


def read_delimited(text: str, usual: str, options: ReadOptions, warn: Callable[[str], None]) -> Grid | None:
    """`usual` is the separator that the file's name suggests."""
    if re.match(r"\s*```", text) and options.skip_rows is None:
        raise PermanentError("it is wrapped in a Markdown code fence. Remove the ``` lines.")
    if hint := _EXCEL_HINT.match(text):
        text = text[hint.end() :]
    separator = options.delimiter or (hint[1] if hint else _detect_separator(text, usual, options))
    header = find_header(_rows(text, separator, options), options, warn)
    if header is None:
        return None
    body = _read_regular(text, separator, header, options)
    columns, row_numbers = body or collect(_rows(text, separator, options), header, options)
    return Grid(*assemble(header, columns, row_numbers, options, warn), separator)


def _reader(text: str, separator: str, **dialect: Any) -> Iterator[list[str]]:
    return csv.reader((line[0] for line in _LINE.finditer(text)), delimiter=separator, **dialect)


def _detect_separator(text: str, usual: str, options: ReadOptions) -> str:
    """The one that splits the largest share of the rows into the same number of cells."""

    def agreement(separator: str) -> tuple[float, int]:
        rows = islice(_reader(text, separator, skipinitialspace=True), options.skip_rows, None)
        widths = [len(cells) for cells in islice(filter(None, rows), SAMPLE_ROWS)]
        if not widths:
            return 0, 0
        width = max(Counter(widths[len(widths) // 2 :]).items(), key=lambda seen: seen[::-1])[0]
        # Decimal commas can add a cell to each row, so a comma must win by more than one.
        return (widths.count(width) / len(widths), width - (separator == ",")) if width > 1 else (0, 0)

    scores = {separator: agreement(separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best][0] else usual


def _rows(text: str, separator: str, options: ReadOptions) -> Iterator[Row]:
    number = 0
    try:
        reader = _reader(text, separator, strict=True, skipinitialspace=options.trim)
        for number, cells in enumerate(reader, 1):
            yield Row(number, cells)
    except csv.Error:
        raise PermanentError(
            f"row {number + 1} has a quote that is never closed, or text after a closing quote. "
            'Close it, and write a quote inside a quoted cell as "".'
        ) from None


def _read_regular(
    text: str, separator: str, header: Header, options: ReadOptions
) -> tuple[list[Any], Any] | None:
    """What `collect` would give, or None if the text is not regular."""
    if options.skip_footer or header.last_row != 1 or not _is_quoted_properly(text, separator):
        return None
    names = [str(position) for position in range(len(header.names))]
    with suppress(pa.ArrowInvalid):
        table = pyarrow.csv.read_csv(
            io.BytesIO(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        return table.slice(1).columns, pa.arange(2, table.num_rows + 1)
    return None


def _is_quoted_properly(text: str, separator: str) -> bool:
    if '"' not in text:
        return True
    boundary = rf"\x{ord(separator):02x}\r\n"
    cell = rf'(?:"(?:[^"]|"")*"|[^"{boundary}]*)'
    whole = pa.array([text], pa.large_string())
    return bool(pc.match_substring_regex(whole, rf"\A{cell}(?:[{boundary}]{cell})*\z")[0].as_py())
