"""A whole value as a file."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Final, Literal

from starlette.responses import Response, StreamingResponse

from dagy.errors import PermanentError
from dagy.server.errors import Refusal
from dagy.values.jsonform import to_json, to_text
from dagy.values.tables import is_table, to_arrow, to_rows

Format = Literal["json", "csv", "parquet", "xlsx"]

_ROWS_AT_ONCE: Final = 5_000
_FORMULA_STARTS: Final = ("=", "+", "-", "@", "\t", "\r")
_CHUNK_BYTES: Final = 1 << 20
_WORKBOOK: Final = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"


def download(value: Any, name: str, form: Format | None) -> Response:
    """With no format asked for, a table is CSV, bytes and text stay as they are, and the rest is JSON."""
    content: Iterable[bytes | memoryview | str]
    if form is None and isinstance(value, bytes | bytearray):
        suffix, kind, content = "bin", "application/octet-stream", _chunks(value)
    elif form is None and isinstance(value, str):
        suffix, kind, content = "txt", "text/plain", _chunks(to_text(value).encode())
    elif form == "json" or (form is None and not is_table(value)):
        suffix, kind, content = "json", "application/json", _json(value)
    elif not (is_table(value) or (isinstance(value, list) and all(isinstance(row, dict) for row in value))):
        raise Refusal(422, f"Only a table can be downloaded as {form}. Ask for json.", field="format")
    elif form == "parquet":
        suffix, kind, content = (
            "parquet",
            "application/vnd.apache.parquet",
            _chunks(_parquet(to_arrow(value))),
        )
    elif form == "xlsx":
        suffix, kind, content = "xlsx", _WORKBOOK, _chunks(_workbook(to_arrow(value)))
    else:
        suffix, kind, content = "csv", "text/csv", _csv(to_arrow(value))
    return attachment(content, name, suffix, kind)


def attachment(content: Iterable[bytes | memoryview | str], name: str, suffix: str, kind: str) -> Response:
    file = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[-100:]
    disposition = {"Content-Disposition": f'attachment; filename="{file}.{suffix}"'}
    return StreamingResponse(content, media_type=kind, headers=disposition)


def _chunks(data: bytes | bytearray) -> Iterator[memoryview]:
    whole = memoryview(data)
    return (whole[start : start + _CHUNK_BYTES] for start in range(0, len(whole), _CHUNK_BYTES))


def _batches(table: Any) -> Iterator[list[dict[Any, Any]]]:
    return (to_rows(table.slice(start, _ROWS_AT_ONCE)) for start in range(0, len(table), _ROWS_AT_ONCE))


def _json(value: Any) -> Iterator[str]:
    if not is_table(value):
        yield json.dumps(to_json(value), ensure_ascii=False)
        return
    yield "["
    for number, rows in enumerate(_batches(to_arrow(value))):
        yield ", " * bool(number) + json.dumps(to_json(rows), ensure_ascii=False)[1:-1]
    yield "]"


def _csv(table: Any) -> Iterator[str]:
    def lines(rows: Iterable[Iterable[Any]]) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(map(_cell, row) for row in rows)
        return text.getvalue()

    yield lines([table.column_names])
    yield from (lines(row.values() for row in rows) for rows in _batches(table))


def _cell(value: Any) -> str:
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"  # or a spreadsheet would run it
    return "" if value is None else to_text(value)


def _workbook(table: Any) -> bytes:
    from dagy.formats.sheet_writing import write_sheet

    file = io.BytesIO()
    try:
        write_sheet(table, "Sheet1", file)
    except PermanentError as error:
        raise Refusal(422, f"A workbook cannot hold this table: {error}", field="format") from None
    return file.getvalue()


def _parquet(table: Any) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet

    file = io.BytesIO()
    try:
        pyarrow.parquet.write_table(table, file)
    except pa.ArrowException as error:
        raise Refusal(
            422, f"Parquet cannot hold this table: {error}. Ask for json.", field="format"
        ) from None
    return file.getvalue()
