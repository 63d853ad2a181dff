"""Find in a sheet's XML what calamine does not report: errors, formulas with no value, and leading zeros."""

from __future__ import annotations

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree

from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

_WORKBOOK, _RELATIONS, _STYLES = "xl/workbook.xml", "xl/_rels/workbook.xml.rels", "xl/styles.xml"
_ERROR_OR_FORMULA = re.compile(rb"""t=["']e["']|[<:]f[ >]""")
_ZERO_PADDED = re.compile(r"0[0\\ -]*0")  # 00000 for a postcode, 000\-00\-0000 for an id


@dataclass
class Markup:
    errors: list[str] = field(default_factory=list)  # such as "C7 (#DIV/0!)"
    uncalculated: list[str] = field(default_factory=list)
    digits: dict[tuple[int, int], int] = field(default_factory=dict)  # by row and column, from 0


def read_markup(data: bytes, sheet_name: str) -> Markup | None:
    """None for a workbook that is not laid out as xlsx, such as an xls or ods file."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return _markup(archive.read(_sheet_part(archive, sheet_name)), _padded_styles(archive))
    except (zipfile.BadZipFile, KeyError, ElementTree.ParseError):
        return None


def _markup(sheet: bytes, padded: dict[str, int]) -> Markup:
    markup = Markup()
    if not padded and not _ERROR_OR_FORMULA.search(sheet):
        return markup
    for row, column, cell in _cells(sheet):
        kind = cell.get("t", "n")
        parts = {part.tag.rpartition("}")[2]: part.text for part in cell}
        if kind == "e":
            markup.errors.append(f"{xl_rowcol_to_cell(row, column)} ({parts.get('v')})")
        elif kind == "n" and "f" in parts and not parts.get("v"):
            markup.uncalculated.append(xl_rowcol_to_cell(row, column))
        elif kind == "n" and (digits := padded.get(cell.get("s", "0"))):
            markup.digits[row, column] = digits
    return markup


def _cells(sheet: bytes) -> Iterator[tuple[int, int, ElementTree.Element]]:
    """A row or a cell that gives no position follows the one before."""
    row = -1
    for _, element in ElementTree.iterparse(io.BytesIO(sheet)):
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                column = xl_cell_to_rowcol(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
                yield row, column, cell
            element.clear()


def _elements(archive: zipfile.ZipFile, part: str, path: str) -> list[dict[str, str]]:
    return [element.attrib for element in ElementTree.fromstring(archive.read(part)).iterfind(path)]


def _sheet_part(archive: zipfile.ZipFile, name: str) -> str:
    sheets = {each["name"]: each for each in _elements(archive, _WORKBOOK, "{*}sheets/{*}sheet")}
    relation = {key.rpartition("}")[2]: value for key, value in sheets[name].items()}["id"]
    targets = {each["Id"]: each["Target"] for each in _elements(archive, _RELATIONS, "{*}Relationship")}
    return posixpath.join("xl", targets[relation]).lstrip("/")


def _padded_styles(archive: zipfile.ZipFile) -> dict[str, int]:
    """The number of digits that each style pads a number to, if it does."""
    if _STYLES not in archive.namelist():
        return {}
    digits = {
        each["numFmtId"]: each["formatCode"].count("0")
        for each in _elements(archive, _STYLES, "{*}numFmts/{*}numFmt")
        if _ZERO_PADDED.fullmatch(each["formatCode"])
    }
    formats = [each.get("numFmtId", "") for each in _elements(archive, _STYLES, "{*}cellXfs/{*}xf")]
    return {str(style): digits[format] for style, format in enumerate(formats) if format in digits}
