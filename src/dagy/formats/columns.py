"""Give a column of text its type: the one it evidently has, or the one that is asked for.

Only a column's distinct values are read, so the cost follows its variety more than its length.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from dagy.errors import PermanentError
from dagy.formats import dates, numbers
from dagy.formats.options import ColumnType, SpellingOptions
from dagy.values.jsonform import to_text

NO_VALUE = ["", "na", "n/a", "#n/a", "null", "none", "nan"]
_TRUE, _FALSE = ["true", "t", "yes", "y", "1"], ["false", "f", "no", "n", "0"]

MarkHint = Literal[".", ",", "point_likely", "unknown"]
"""For a column that does not prove its decimal mark: the one that other columns prove, or else how far
to trust a point. `point_likely` reads 1.234 as a fraction, and still refuses 1,234."""


def is_text(column: Any) -> bool:
    return column.type in (pa.string(), pa.large_string(), pa.string_view())


def as_text(column: Any) -> Any:
    """Any column as text: numbers with every digit, dates in ISO form, nested values as JSON."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return as_text(column.cast(kind.value_type))
    if pa.types.is_timestamp(kind):
        text = pc.replace_substring_regex(column.cast(pa.string()), r"\.0+($|[Z+-])", r"\1")
        text = pc.replace_substring_regex(text, r"([+-]\d\d)(\d\d)$", r"\1:\2")
        return pc.replace_substring(text, " ", "T")
    plain = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_boolean,
        pa.types.is_date,
        pa.types.is_null,
    )
    if is_text(column) or any(test(kind) for test in plain):
        return column.cast(pa.string())
    spell: Callable[[Any], str] = "{:f}".format if pa.types.is_decimal(kind) else to_text
    cells = [None if cell is None else spell(cell) for cell in column.to_pylist()]
    return pa.chunked_array([pa.array(cells, pa.string())])


@dataclass
class TextColumn:
    name: str
    cells: Any
    options: SpellingOptions
    place: Callable[[int], str] = lambda index: f"Row {index + 1}"
    plain_only: bool = False  # accept only numbers as in JSON, and dates as in ISO 8601
    has_stored: bool = False  # whether a cell may hold `numbers.STORED_POINT`

    def __post_init__(self) -> None:
        if not is_text(self.cells):
            self.options = SpellingOptions(decimal=".", null_values=self.options.null_values)
        self._source = as_text(self.cells)
        if self.options.null_values:
            is_null = pc.is_in(self._shown(self._source), pa.array(self.options.null_values))
            self._source = pc.if_else(is_null, None, self._source)
        self.cells = self._shown(self._source)

    def _shown(self, cells: Any) -> Any:
        mark = "," if self.options.decimal == "," else "."
        return pc.replace_substring(cells, numbers.STORED_POINT, mark) if self.has_stored else cells

    @cached_property
    def _distinct(self) -> Any:
        """The distinct cells that hold a value, if the column turns out not to be text."""
        values = pc.unique(self._source).drop_null()
        markers = NO_VALUE if self.options.null_values is None else [""]
        return values.filter(pc.invert(pc.is_in(pc.utf8_lower(_trimmed(values)), pa.array(markers))))

    @cached_property
    def _values(self) -> Any:
        return _trimmed(self._distinct)

    @cached_property
    def _amounts(self) -> Any:
        return numbers.without_currency(self._values)

    @cached_property
    def _positions(self) -> Any:
        return pc.index_in(self._source, self._distinct)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The decimal mark that the column's own numbers prove, if it is a column of numbers."""
        marks = numbers.marks_shown(self._amounts)
        return {mark for mark in marks if self._mostly(numbers.respell(self._amounts, mark))}

    def detect(self, marks: MarkHint, warn: Callable[[str], None]) -> Any:
        """The column in the type that all its values have, else as text."""
        if self.cells.null_count == len(self.cells):
            return pa.nulls(len(self.cells))
        if not len(self._values) or numbers.has_codes(self._values):
            return self.cells
        if pc.all(pc.is_in(pc.utf8_lower(self._values), pa.array(["true", "false"]))).as_py():
            return self._booleans().take(self._positions)
        kind, respelt = "numbers", self._numbers(marks, forced=False)
        if not self._mostly(respelt):
            kind, respelt = "dates", self._dates(forced=False)
        if not self._mostly(respelt):
            if any(self._mostly(numbers.respell(self._amounts, mark)) for mark in ".,"):
                warn(f"Column '{self.name}' is text for its currency sign. Set it to decimal in 'types'.")
            elif dates.look_like_dates(self._values):
                warn(f"Column '{self.name}' is text, as its dates are unclear. Set it to date in 'types'.")
            return self.cells
        if respelt.null_count:
            strays = self._rows_where(respelt.is_null())
            warn(
                f"{self._cell(strays[0].as_py())} stands among {kind} ({len(strays):,} such in all), so the "
                "column is kept as text. Set those rows aside with schema_validator, or add to 'null_values'."
            )
            return pc.coalesce(respelt, self._shown(self._distinct)).take(self._positions)
        if len(rounded := self._rows_where(numbers.rounded_by_a_spreadsheet(self._values))):
            warn(
                f"{self._cell(rounded[0].as_py())} may be a long id that a spreadsheet has rounded. "
                "If so, export the column again as text."
            )
        if dates.look_like_serials(self.name, respelt):
            warn(
                f"Column '{self.name}' is read as numbers, but may be a spreadsheet's dates, as 45322 is "
                "2024-01-31. If so, give it a date format and save the file again."
            )
        typed = numbers.narrowest(respelt) if kind == "numbers" else dates.narrowest(respelt)
        if typed is None:
            warn(f"Column '{self.name}' is kept as text: no one type holds all its {kind} exactly.")
            return self.cells
        return typed.take(self._positions)

    def convert(self, kind: ColumnType, marks: MarkHint = "point_likely") -> tuple[Any, Any]:
        """The column as `kind`, with null for each cell that does not fit; and the indices of those cells."""
        if kind == "string":
            return self.cells, pa.array([], pa.uint64())
        if kind == "boolean":
            typed = self._booleans()
        elif kind == "date":
            typed = dates.days_only(self._dates(forced=True))
        elif kind == "datetime":
            typed = dates.timestamps(self._dates(forced=True))
        else:
            typed = _numbers_as(kind, self._numbers(marks, forced=True))
        if typed is None:
            cause = "only some of its times name a zone" if kind == "datetime" else "it needs over 38 digits"
            raise PermanentError(
                f"Column '{self.name}' cannot be of type {kind}: {cause}. Keep it as a string."
            )
        return typed.take(self._positions), self._rows_where(typed.is_null())

    def parse_dates(self, format: str | None) -> tuple[Any, Any]:
        """Like `convert`, for dates in a `strptime` format. With none: dates, or timestamps if need be."""
        if format is None:
            has_times = pc.any(pc.match_substring_regex(self._values, r"\d:\d\d")).as_py()
            return self.convert("datetime" if has_times else "date")
        typed = dates.parse(self._values, format)
        return typed.take(self._positions), self._rows_where(typed.is_null())

    def require(self, kind: ColumnType, fix: str, marks: MarkHint = "point_likely") -> Any:
        typed, misfits = self.convert(kind, marks)
        if len(misfits):
            first = self._cell(misfits[0].as_py())
            raise PermanentError(f"{first} is not of type {kind} ({len(misfits):,} such in all). {fix}")
        return typed

    def _booleans(self) -> Any:
        spelling = pc.index_in(pc.utf8_lower(self._values), pa.array(_TRUE + _FALSE))
        return pc.less(spelling, len(_TRUE))

    def _numbers(self, marks: MarkHint, forced: bool) -> Any:
        if self.plain_only:
            return numbers.respell(self._matching(r"^[+-]?\d{0,38}(\.\d+)?([eE][+-]?\d\d?)?$"), ".")
        values = self._amounts if forced else self._values
        if self.options.decimal != "auto":
            return numbers.respell(values, self.options.decimal)
        if self.decimal_marks:
            return numbers.respell(values, min(self.decimal_marks))
        if marks in (".", ","):
            return numbers.respell(values, marks)
        point = numbers.respell(values, ".")
        unclear = pc.match_substring_regex(values, "," if marks == "point_likely" else "[.,]")
        if pc.any(unclear).as_py() and (forced or self._mostly(point)):
            self._refuse_if_different(point, numbers.respell(values, ","), '\'decimal\' to "." or ","')
        return point

    def _dates(self, forced: bool) -> Any:
        if self.plain_only:
            return dates.respell(self._matching(r"^\d{4}-"), day_first=True)
        order = self.options.date_order
        values = dates.with_century(self._values) if forced or order == "day_first" else self._values
        day_first = dates.respell(values, day_first=order != "month_first")
        if order != "auto" or not dates.has_order(values):
            return day_first
        month_first = dates.respell(values, day_first=False)
        if day_first.null_count != month_first.null_count:
            return min(day_first, month_first, key=lambda reading: reading.null_count)
        if forced or self._mostly(day_first):
            self._refuse_if_different(day_first, month_first, "'date_order' to day_first or month_first")
        return day_first

    def _matching(self, pattern: str) -> Any:
        return pc.if_else(pc.match_substring_regex(self._values, pattern), self._values, None)

    def _refuse_if_different(self, one: Any, other: Any, setting: str) -> None:
        if len(rows := self._rows_where(pc.not_equal(one, other))):
            row = rows[0].as_py()
            position = self._positions[row].as_py()
            raise PermanentError(
                f"{self._cell(row)} may mean {one[position]} or {other[position]}, and no other value in the "
                f"column settles it. Set {setting}."
            )

    def _mostly(self, respelt: Any) -> bool:
        """Whether more than half of the cells that hold a value could be read."""
        if respelt.null_count in (0, len(respelt)):
            return not respelt.null_count
        return bool(2 * len(self._rows_where(respelt.is_valid())) > pc.count(self._positions).as_py())

    def _rows_where(self, by_value: Any) -> Any:
        if not pc.any(by_value).as_py():
            return pa.array([], pa.uint64())
        return pc.indices_nonzero(by_value.take(self._positions))

    def _cell(self, index: int) -> str:
        return f"{self.place(index)}, column '{self.name}': {self.cells[index].as_py()[:80]!r}"


def mark_hint(columns: Sequence[TextColumn], otherwise: MarkHint) -> MarkHint:
    marks = {mark for column in columns for mark in column.decimal_marks}
    return "." if marks == {"."} else "," if marks == {","} else otherwise


def _trimmed(values: Any) -> Any:
    return pc.utf8_trim_whitespace(values)


def _numbers_as(kind: ColumnType, respelt: Any) -> Any | None:
    if kind == "integer":
        return numbers.integers(numbers.whole_only(respelt))
    if kind == "decimal":
        return numbers.decimals(
            pc.if_else(pc.match_substring(respelt, "inf", ignore_case=True), None, respelt)
        )
    return numbers.fractional(respelt)
