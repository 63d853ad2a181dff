"""Write any value as strict JSON data, and read it back exactly.

Text that looks like an expression becomes a quoted string expression. Data that JSON cannot hold
becomes `{"$dagy": kind, "value": ...}`.
"""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any, Final

from dagy.spec.limits import MAX_INTEGER_DIGITS
from dagy.spec.model import Verbatim
from dagy.spec.problems import shown, suggest
from dagy.structs import dataclass

OPEN: Final = "${{"
TAG: Final = "$dagy"
LARGEST_INTEGER: Final[int] = 10**MAX_INTEGER_DIGITS - 1


@dataclass(frozen=True, slots=True)
class Packed:
    """A value in the codec's form. It is unpacked on use, when the classes it names have been imported."""

    data: bytes


def quote(text: str) -> str:
    """The expression that gives this text."""
    return f"{OPEN} {json.dumps(text, ensure_ascii=False)} }}}}"


def unquote(source: str) -> str | None:
    """The text behind `source`, if that is exactly what `write_setting` makes of expression-like text."""
    if not source.startswith(f'{OPEN} "'):
        return None
    try:
        text: str = json.loads(source[4:-3])
    except ValueError:
        return None
    return text if OPEN in text and quote(text) == source else None


def write_setting(value: Any) -> Any:
    """A setting as JSON data. Its strings are templates, except inside a `Verbatim`."""
    return _write(value, str)


def write_data(value: Any) -> Any:
    """Data in which nothing is a template, such as a parameter's default, as JSON data."""
    return _write(value, None)


def _quote_if_needed(text: str) -> str:
    return quote(text) if OPEN in text else text


def _write(value: Any, spell: Callable[[str], str] | None) -> Any:
    kind = type(value)
    if kind is str:
        return spell(value) if spell else value
    if value is None or kind is bool or (kind is int and abs(value) <= LARGEST_INTEGER):
        return value
    if kind is float and math.isfinite(value):
        return value
    if kind is list:
        return [_write(item, spell) for item in value]
    if kind is dict and TAG not in value and all(type(key) is str for key in value):
        return {key: _write(item, spell) for key, item in value.items()}
    if kind is Verbatim:
        return _write(value.value, _quote_if_needed if spell else None)
    tag, payload = _tagged(value)
    return {TAG: tag, "value": payload}


def _tagged(value: Any) -> tuple[str, Any]:
    kind = type(value)
    if kind in (float, Decimal):
        return kind.__name__.lower(), str(value)
    if kind is bytes:
        return "bytes", base64.b64encode(value).decode()
    if kind is tuple:
        return "tuple", [write_data(item) for item in value]
    if kind in (set, frozenset):
        return kind.__name__, sorted((write_data(item) for item in value), key=json.dumps)
    if kind is dict:
        return "dict", [[write_data(key), write_data(item)] for key, item in value.items()]
    if kind is timedelta:
        return "timedelta", [value.days, value.seconds, value.microseconds]
    if kind is date or (kind in (datetime, time) and _fits_iso(value)):
        return kind.__name__, value.isoformat()
    if isinstance(value, Path):
        return "path", value.as_posix()
    from dagy.values.codec import pack

    return "packed", base64.b64encode(value.data if kind is Packed else pack(value)).decode()


def _fits_iso(moment: datetime | time) -> bool:
    return not moment.fold and (moment.tzinfo is None or type(moment.tzinfo) is timezone)


_READERS: Final[dict[str, tuple[type, Callable[[Any], Any]]]] = {
    "float": (str, float),
    "decimal": (str, Decimal),
    "bytes": (str, lambda text: base64.b64decode(text, validate=True)),
    "path": (str, Path),
    "date": (str, date.fromisoformat),
    "time": (str, time.fromisoformat),
    "datetime": (str, datetime.fromisoformat),
    "timedelta": (list, lambda parts: timedelta(*parts)),
    "tuple": (list, tuple),
    "set": (list, set),
    "frozenset": (list, frozenset),
    "dict": (list, dict),
    "packed": (str, lambda text: Packed(base64.b64decode(text, validate=True))),
}


def read_tagged(mapping: dict[str, Any]) -> Any:
    """The value that a `$dagy` mapping stands for. Raises ValueError."""
    tag = str(mapping[TAG])
    if tag not in _READERS:
        raise ValueError(f"'{tag}' is not a kind of {TAG} value. {suggest(tag, _READERS)}")
    payload_type, build = _READERS[tag]
    payload = mapping.get("value")
    if len(mapping) != 2 or not isinstance(payload, payload_type):
        form = "quoted text" if payload_type is str else "a list"
        raise ValueError(f"a {TAG} {tag} takes one other key, 'value', which holds {form}")
    try:
        return build(read_data(payload))
    except (ValueError, TypeError, ArithmeticError) as error:
        raise ValueError(f"{shown(payload)} is not a valid {tag}") from error


def read_data(data: Any) -> Any:
    """Undo `write_data`."""
    if type(data) is list:
        return [read_data(item) for item in data]
    if type(data) is dict:
        return read_tagged(data) if TAG in data else {key: read_data(item) for key, item in data.items()}
    return data


def read_setting(data: Any) -> Any:
    """Undo `write_setting`."""
    if type(data) is str:
        text = unquote(data)
        return data if text is None else Verbatim(text)
    if type(data) is list:
        return [read_setting(item) for item in data]
    if type(data) is not dict:
        return data
    if TAG not in data:
        return {key: read_setting(item) for key, item in data.items()}
    value = read_tagged(data)
    return value if type(value) is float else Verbatim(value)


def unwrap(value: Any) -> Any:
    """A literal as a task receives it, with no `Verbatim` or `Packed` left inside."""
    kind = type(value)
    if kind is Verbatim:
        return unwrap(value.value)
    if kind is Packed:
        from dagy.values.codec import unpack

        return unpack(value.data)
    if kind in (list, tuple, set, frozenset):
        return kind(map(unwrap, value))
    if kind is dict:
        return {unwrap(key): unwrap(item) for key, item in value.items()}
    return value
