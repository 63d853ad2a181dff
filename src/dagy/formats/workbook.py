"""Read one sheet of an xlsx workbook into a grid."""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from dagy.errors import PermanentError
from dagy.formats.grid import Grid, Row, assemble, collect, find_header
from dagy.formats.numbers import STORED_POINT
from dagy.formats.options import ReadOptions
from dagy.formats.sheet_markup import read_markup
from dagy.values.jsonform import to_text
from dagy.values.text import first_few

_COVER_LINES = 5


def read_sheet(data: bytes, options: ReadOptions, warn: Callable[[str], None]) -> Grid | None:
    try:
        workbook = _open(data)
        visible = [each.name for each in workbook.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        names = visible if options.sheet is None else [_sheet_named(workbook.sheet_names, options.sheet)]
        sheet = _first_table(map(workbook.get_sheet_by_name, names))
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise PermanentError(f"it is not a readable workbook ({error}). Save it again as .xlsx.") from None
    if sheet is None:
        return None
    if others := [repr(name) for name in names if name != sheet.name]:
        warn(f"Read the sheet '{sheet.name}', and not {', '.join(others)}. Set 'sheet' to choose.")
    rows = _rows(data, sheet, warn)
    header = find_header(rows, options, warn)
    if header is None:
        return None
    return Grid(*assemble(header, *collect(rows, header, options), options, warn))


def _open(data: bytes) -> CalamineWorkbook:
    try:
        return CalamineWorkbook.from_filelike(io.BytesIO(data))
    except CalamineError:
        if not zipfile.is_zipfile(io.BytesIO(data)):
            raise
    # A zip file describes each part twice. calamine wants the two to agree, and Excel does not mind.
    repacked = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(repacked, "w") as target:
        for name in dict.fromkeys(source.namelist()):
            target.writestr(name, source.read(name))
    repacked.seek(0)
    return CalamineWorkbook.from_filelike(repacked)


def _rows(data: bytes, sheet: Any, warn: Callable[[str], None]) -> list[Row]:
    markup = read_markup(data, sheet.name)
    if markup is None:
        warn("Error cells are null, and a format's leading zeros are left out. Save it as .xlsx.")
    else:
        if markup.errors:
            warn(f"Error cells are read as null: {first_few(markup.errors, 5)}. Correct their formulas.")
        if markup.uncalculated:
            warn(
                f"Formulas that were never calculated are read as null: {first_few(markup.uncalculated, 5)}. "
                "Open the file in a spreadsheet program, and save it."
            )
    digits = markup.digits if markup else {}
    top, left = sheet.start or (0, 0)
    rows = []
    for row, cells in enumerate(sheet.to_python(), top):
        texts = [_text(cell) for cell in cells]
        if digits:
            texts = [
                text.zfill(digits.get((row, column), 0)) if text.isdigit() else text
                for column, text in enumerate(texts, left)
            ]
        rows.append(Row(row + 1, texts))
    return rows


def _first_table(sheets: Iterable[Any]) -> Any:
    """The first sheet with data. One that holds only a few lines of text is a cover, if more follows."""
    cover = None
    for sheet in sheets:
        if sheet.width > 1 or sheet.height > _COVER_LINES:
            return sheet
        if cover is None and sheet.height:
            cover = sheet
    return cover


def _sheet_named(names: list[str], wanted: str) -> str:
    for name in names:
        if name.strip().casefold() == wanted.strip().casefold():
            return name
    raise PermanentError(f"it has no sheet '{wanted}'. Set 'sheet' to one of: {', '.join(names)}.")


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", STORED_POINT)
    return to_text(cell)
