"""Read JSON without losing a digit, and find the rows in it."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import pyarrow as pa

from dagy.errors import PermanentError
from dagy.formats.columns import NO_VALUE, is_text
from dagy.formats.numbers import STORED_POINT, fits_float
from dagy.formats.options import ReadOptions
from dagy.values.columns import find_column, with_column
from dagy.values.jsonform import to_text
from dagy.values.tables import to_arrow
from dagy.values.text import json_fix

_MAX_DEPTH = 50  # Arrow stores a column nested up to 64 deep
_SPACE = re.compile(r"\s*")


def _number(text: str) -> float | Decimal:
    return float(text) if fits_float(text) else Decimal(text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {key!r} twice, so one value would be lost")
    return result


_DECODER = json.JSONDecoder(parse_float=_number, object_pairs_hook=_object)


def parse_documents(text: str) -> list[Any]:
    """The JSON values in the text: one for a JSON file, one a line for JSON Lines."""
    documents, position = [], 0
    try:
        while (position := _skip_space(text, position)) < len(text):
            document, end = _DECODER.raw_decode(text, position)
            _check_depth(document)
            documents.append(document)
            position = end
    except json.JSONDecodeError as error:
        first = text.count("\n", 0, position) + 1
        # A line of JSON Lines that was cut short shows its fault only on the next.
        begun = f", in the value that starts on line {first}" if first != error.lineno else ""
        raise PermanentError(
            f"line {error.lineno}, column {error.colno} is not valid JSON ({error.msg}), "
            f"at {text[error.pos : error.pos + 1] or 'the end'!r}{begun}. {json_fix(text, error.pos)}"
        ) from None
    except (ValueError, RecursionError) as error:
        line = text.count("\n", 0, position) + 1
        cause = (
            f"it is nested too deeply (over {_MAX_DEPTH} levels)"
            if isinstance(error, RecursionError)
            else error
        )
        raise PermanentError(f"the JSON from line {line} cannot be read: {cause}.") from None
    return documents


def _check_depth(document: Any) -> None:
    level = [document]
    for _ in range(_MAX_DEPTH):
        containers = (
            each.values() if type(each) is dict else each for each in level if type(each) in (dict, list)
        )
        if not (level := [item for items in containers for item in items]):
            return
    raise RecursionError


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    return match.end() if match else position


def follow(document: Any, path: str) -> Any:
    """The value at a dotted path. Raises LookupError, whose argument says what is there instead."""
    for step in path.split("."):
        if isinstance(document, dict) and step in document:
            document = document[step]
        elif isinstance(document, list) and re.fullmatch(r"-?\d+", step) and document:
            document = document[int(step)]
        else:
            found = (
                f"the keys are {', '.join(list(document)[:20])}"
                if isinstance(document, dict)
                else "no object"
            )
            raise LookupError(f"there is no '{step}' ({found})")
    return document


def rows_in(document: Any, records: str | None) -> list[dict[str, Any]]:
    """A list gives a row for each item; anything else is one row."""
    if records:
        try:
            document = follow(document, records)
        except LookupError as error:
            raise PermanentError(f"'records' is '{records}', but {error}. Correct the path.") from None
        if document is None:
            return []
    items = document if isinstance(document, list) else [document]
    return [item if isinstance(item, dict) else {"value": item} for item in items]


def tabulate(rows: list[dict[str, Any]], options: ReadOptions, warn: Callable[[str], None]) -> Any:
    """The rows as a table. As in a CSV file, an n/a among numbers is null."""
    table = to_arrow(rows)
    chosen = {find_column(table.column_names, name) for name in options.types}
    for name in [name for name in table.column_names if is_text(table[name])]:
        cells = [row.get(name) for row in rows]
        words = {cell for cell in cells if type(cell) is str}
        is_mixed = any(cell is not None and type(cell) is not str for cell in cells)
        if name in chosen:  # It gets its type later, from all its text.
            if is_mixed:
                table = with_column(table, name, pa.array(map(_cell_text, cells), pa.string()))
            continue
        blanks = words.intersection(options.null_values or ())
        if is_mixed:
            markers = NO_VALUE if options.null_values is None else [""]
            blanks |= {word for word in words if word.strip().lower() in markers}
        if is_mixed and words - blanks:
            stray = min(words - blanks)[:80]
            warn(f"Column '{name}' has text, such as {stray!r}, among other values, so it is all text.")
            blanks &= set(options.null_values or ())
        elif options.null_values is None and (lost := sorted(filter(str.strip, blanks))):
            warn(
                f"Column '{name}' has the text {lost[0]!r} among other values, which is read as null. "
                "Add it to 'null_values' if that is right, or set the column to string in 'types'."
            )
        if blanks:
            kept = [{name: None if type(cell) is str and cell in blanks else cell} for cell in cells]
            table = with_column(table, name, to_arrow(kept)[name])
        if is_mixed and words <= blanks and is_text(table[name]):
            warn(f"No one type holds all the values of column '{name}', so each is kept as its JSON text.")
    return table


def _cell_text(cell: Any) -> str | None:
    if isinstance(cell, float | Decimal):
        return to_text(cell).replace(".", STORED_POINT)
    return None if cell is None else to_text(cell)


def nested_rows(document: Any) -> str | None:
    """The key of a list of objects inside an object, which may be what the user means by the rows."""
    lists = document.items() if isinstance(document, dict) else ()
    return next(
        (key for key, items in lists if isinstance(items, list) and items and type(items[0]) is dict), None
    )
