"""The settings for reading and writing files."""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from dagy.values.text import decode_text

Format = Literal["auto", "csv", "tsv", "json", "jsonl", "parquet", "xlsx", "text"]
ColumnType = Literal["string", "integer", "number", "decimal", "boolean", "date", "datetime"]

_TYPE_NAMES = {  # as Python, pandas and SQL spell them
    "string": "str text varchar",
    "integer": "int int64 bigint",
    "number": "float float64 double",
    "decimal": "numeric",
    "boolean": "bool",
    "datetime": "timestamp",
}


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"'{name}' is not an encoding; try utf-8, cp1252 or utf-16") from None
    return name


def _readable_encoding(name: str) -> str:
    with suppress(LookupError):
        decode_text(b"a", name, "replace")
        return name
    return _known_encoding(name)


def _one_character(delimiter: str) -> str:
    delimiter = "\t" if delimiter.lower() in ("tab", "\\t") else delimiter
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ValueError("give one ASCII character other than a quote, or the word tab")
    return delimiter


def _own_type_name(name: object) -> object:
    if not isinstance(name, str):
        return name
    name = name.lower()
    return next((kind for kind, others in _TYPE_NAMES.items() if name in others.split()), name)


def _marker_texts(markers: object) -> object:
    """One marker may stand alone, and one such as -999 may be written as a number."""
    listed = markers if isinstance(markers, list | tuple) else [markers]
    return [str(marker) if type(marker) in (int, float) else marker for marker in listed]


ColumnNames = Annotated[
    list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)
]
"""A setting that takes a list of columns, or just one."""
ColumnTypes = dict[str, Annotated[ColumnType, BeforeValidator(_own_type_name)]]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Delimiter = Annotated[str, AfterValidator(_one_character)]


class SpellingOptions(BaseModel, defer_build=True):
    """How numbers and dates are written in text."""

    decimal: Literal["auto", ".", ","] = Field(
        default="auto",
        title="Decimal mark",
        description="Needed only when every number reads both ways, as 1,234 does.",
    )
    date_order: Literal["auto", "day_first", "month_first"] = Field(
        default="auto", description="Needed only when every date reads both ways, as 03/04/2024 does."
    )
    null_values: Annotated[list[str], BeforeValidator(_marker_texts)] | None = Field(
        default=None,
        description="Cells that mean 'no value' in any column. They replace NA, n/a, null, none, NaN and "
        "#N/A, which count only among numbers, dates and booleans. An empty cell is always null.",
    )


class ReadOptions(SpellingOptions):
    format: Format = Field(
        "auto", description="The format; auto goes by the extension. A .gz or .zip is unpacked."
    )
    types: ColumnTypes = Field(
        {},
        title="Column types",
        description="Types by column, in place of those detected: string, integer, number, decimal, "
        "boolean, date or datetime. A cell that does not fit fails the node.",
    )
    encoding: Annotated[str, AfterValidator(_readable_encoding)] = Field(
        "utf-8", description="The text encoding, such as cp1252. A byte-order mark overrides it."
    )
    delimiter: Delimiter | None = Field(
        None, description="CSV: the separator. Comma, semicolon, tab and | are detected."
    )
    header: bool | None = Field(
        None,
        title="First row is the header",
        description="CSV and xlsx: whether the table starts with column names. Unset, it must look so.",
    )
    skip_rows: int | None = Field(
        None,
        ge=0,
        description="CSV and xlsx: the number of rows above the table. Unset, titles are detected.",
    )
    skip_footer: int | None = Field(
        None,
        ge=0,
        description="CSV and xlsx: non-empty rows to drop at the end. Unset, totals or notes are an error.",
    )
    pad_short_rows: bool = Field(
        False, description="CSV: fill a row that has too few cells with nulls, instead of failing."
    )
    trim: bool = Field(
        True, description="CSV and xlsx: trim cells, compose accents, and make no-break spaces plain."
    )
    sheet: str | None = Field(
        None, coerce_numbers_to_str=True, description="xlsx: the sheet's name. Unset, the first with a table."
    )
    records: str | None = Field(
        None,
        title="Path to the rows",
        description="JSON: the dotted path to the list of rows, as in data.items.",
    )
    source_column: str | None = Field(None, description="Add a column of this name with each row's file.")
    allow_empty: bool = Field(
        False, description="Give an empty table, instead of failing, when no file matches or a file is empty."
    )
    max_megabytes: int = Field(
        2048, gt=0, title="Size limit (MB)", description="Refuse more than this in all, once unpacked."
    )


class WriteOptions(BaseModel, defer_build=True):
    format: Format = Field("auto", description="The format; auto goes by the extension. A .gz is compressed.")
    if_exists: Literal["replace", "fail"] = Field(
        "replace", description="What to do when the file is there already with other content."
    )
    partition_by: ColumnNames = Field(
        [], description="Columns whose values each get a folder, such as dt=2024-01-31, in the target."
    )
    encoding: Encoding = Field(
        "utf-8", description="The text encoding. Excel needs utf-8-sig to show a CSV's accents."
    )
    delimiter: Delimiter | None = Field(None, description="CSV: the separator, if not a comma.")
    escape_formulas: bool = Field(
        True, description="CSV: put ' before text that a spreadsheet would run as a formula."
    )
    sheet: str = Field(
        "Sheet1",
        pattern=r"^[^\[\]:*?/\\']{1,31}$",
        description="xlsx: the sheet's name, up to 31 characters.",
    )
