"""Write a value to a stream in any of the formats. Equal values give equal bytes."""

from __future__ import annotations

import codecs
import gzip
import json
import re
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc

from dagy.errors import PermanentError
from dagy.formats.columns import as_text, is_text
from dagy.formats.names import format_of, is_gzipped, partition_file
from dagy.formats.options import WriteOptions
from dagy.formats.partitions import split
from dagy.values.jsonform import to_json, to_text
from dagy.values.tables import NotATable, distinct_names, is_table, to_arrow, to_rows

_BATCH_ROWS = 20_000


def write_value(value: Any, name: str, options: WriteOptions, target: BinaryIO) -> int | None:
    """Gives the number of rows, if the value has rows. Bytes are written as they are."""
    if isinstance(value, bytes):
        target.write(value)
        return None
    format = format_of(name, options.format)
    value = to_arrow(value) if is_table(value) else value
    try:
        with (
            gzip.GzipFile("", "wb", 6, target, mtime=0) if is_gzipped(name) else nullcontext(target) as stream
        ):
            _write(value, format, options, cast(BinaryIO, stream))
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise PermanentError(
            f"{name}: {options.encoding} lacks {character!r}. Set 'encoding' to utf-8."
        ) from None
    except (NotATable, PermanentError, pa.ArrowNotImplementedError) as error:
        fix = " To write text as it is, set 'format' to text." if isinstance(value, str) else ""
        raise PermanentError(f"{name}: {error}{fix}") from None
    return len(value) if is_table(value) or isinstance(value, list | tuple) else None


def partitions_of(value: Any, folder: str, options: WriteOptions) -> Iterator[tuple[str, Any]]:
    """The files that `partition_by` makes of a value: each one's path inside the folder, and its rows."""
    try:
        table = _table(value)
    except NotATable as error:
        raise PermanentError(f"{folder}: 'partition_by' is set. {error}") from None
    name = partition_file(folder, options.format)
    for partition, rows in split(table, options.partition_by) if table.num_rows else ():
        yield f"{partition}/{name}", rows


def _write(value: Any, format: str, options: WriteOptions, stream: BinaryIO) -> None:
    if format == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(_table(value), stream, compression="zstd")
    elif format == "xlsx":
        from dagy.formats.sheet_writing import write_sheet

        write_sheet(_table(value), options.sheet, stream)
    else:
        writer = codecs.getwriter(options.encoding)(stream)
        for text in _pieces(value, format, options):
            writer.write(text)


def _table(value: Any) -> Any:
    return to_arrow([value] if isinstance(value, dict) else value)


def _pieces(value: Any, format: str, options: WriteOptions) -> Iterator[str]:
    if format in ("csv", "tsv"):
        separator = options.delimiter or ("," if format == "csv" else "\t")
        yield from _delimited(_table(value), separator, options.escape_formulas)
    elif format == "jsonl":
        yield from (line + "\n" for line in _json_items(value))
    elif format == "json" and is_table(value):
        yield "["
        yield from (
            f"{',' if position else ''}\n  {line}" for position, line in enumerate(_json_items(value))
        )
        yield "\n]\n"
    elif format == "json":
        yield json.dumps(to_json(value), ensure_ascii=False, indent=2) + "\n"
    elif is_table(value) or (isinstance(value, list) and value and all(type(row) is dict for row in value)):
        yield from _markdown(to_arrow(value))
    elif isinstance(value, list | tuple):
        yield from (to_text(item) + "\n" for item in value)
    else:
        yield to_text(value)


def _json_items(value: Any) -> Iterator[str]:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    if not is_table(value):
        yield from map(encode, to_json(value if isinstance(value, list | tuple) else [value]))
        return
    names = distinct_names(value.column_names)
    for batch in value.to_batches(_BATCH_ROWS):
        rows = zip(*map(_json_cells, batch.columns), strict=True)
        yield from (encode(dict(zip(names, cells, strict=True))) for cells in rows)


def _json_cells(column: Any) -> Any:
    if is_text(column) or pa.types.is_integer(column.type):
        return column.to_pylist()
    if pa.types.is_timestamp(column.type):
        return as_text(column).to_pylist()
    return to_json([row["cell"] for row in to_rows(pa.table({"cell": column}))])


def _delimited(table: Any, separator: str, escape_formulas: bool) -> Iterator[str]:
    if not table.num_columns:
        return
    header = [pa.array([name]) for name in table.column_names]
    # Other separators are quoted too: a spreadsheet may split on one, and find a formula after it.
    special = rf'[",;\t\r\n\x{ord(separator):02x}]|^\s|\s$'
    if table.num_columns == 1:
        special += "|^$"  # Readers pass over an empty line.
    for columns in (header, *(batch.columns for batch in table.to_batches(_BATCH_ROWS))):
        cells = []
        for column in columns:
            text = pc.fill_null(as_text(column), "")
            if escape_formulas:
                text = _defused(text)
            needs_quotes = pc.match_substring_regex(text, special)
            if pc.any(needs_quotes).as_py():
                quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
                text = pc.if_else(needs_quotes, quoted, text)
            cells.append(text)
        yield "".join(line + "\n" for line in pc.binary_join_element_wise(*cells, separator).to_pylist())


def _defused(text: Any) -> Any:
    risky = pc.match_substring_regex(text, r"^(\s*[=+\-@＝＋－＠]|[\t\r\n])")  # noqa: RUF001
    if not pc.any(risky).as_py():
        return text
    is_number = pc.match_substring_regex(text, r"^[+-](\d+([.,]\d+)?([eE][+-]?\d+)?|inf)?$")
    return pc.if_else(pc.and_not(risky, is_number), pc.binary_join_element_wise("'", text, ""), text)


def _markdown(table: Any) -> Iterator[str]:
    def line(cells: Any) -> str:
        escaped = (re.sub(r"[\\|<>\[\]`*&]", r"\\\g<0>", " ".join((cell or "").split())) for cell in cells)
        return f"| {' | '.join(escaped)} |\n"

    if table.num_columns:
        yield line(table.column_names)
        yield line(["---"] * table.num_columns)
        yield from map(line, zip(*(as_text(column).to_pylist() for column in table.columns), strict=True))
