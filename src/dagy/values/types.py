"""The data types of ports: which of them connect, and how a value is converted on the way."""

import json
from collections.abc import Callable, Collection, Mapping
from enum import StrEnum
from numbers import Number
from typing import Any

from dagy.errors import DagyError
from dagy.values.jsonform import to_json, to_text
from dagy.values.tables import is_table, to_rows
from dagy.values.text import json_fix


class DataType(StrEnum):
    ANY = "any"
    STRING = "string"
    NUMBER = "number"
    BOOLEAN = "boolean"
    JSON = "json"
    LIST = "list"
    DATAFRAME = "dataframe"
    EMBEDDING = "embedding"
    EVENT = "event"
    DOCUMENT = "document"
    BINARY = "binary"
    FILE = "file"
    IMAGE = "image"
    ERROR = "error"
    TRIGGER = "trigger"


class ConversionError(DagyError, ValueError):
    """A value could not be given the type of the port that receives it."""


Convert = Callable[[Any], Any]


def _unchanged(value: Any) -> Any:
    return value


def _parse_json(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    text, fix = text.removeprefix("\ufeff"), "Send JSON text"
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 20, 0) : error.pos + 20]
        cause = f"{error.msg} at line {error.lineno}, column {error.colno}, near {near!r}"
        fix = f"{json_fix(text, error.pos)} {fix}"
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError as error:
        cause = str(error)
    raise ConversionError(f"The text is not valid JSON: {cause}. {fix}, or use a port that takes a string.")


def _json_text(value: Any) -> str:
    return json.dumps(to_json(value), ensure_ascii=False)


def _document(value: Any) -> Any:
    if isinstance(value, Mapping) and isinstance(value.get("text"), str):
        return {"metadata": {}, **value}
    return {"text": to_text(value), "metadata": {}}


def _vector_list(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


_CONVERSIONS: dict[DataType, dict[DataType, Convert]] = {
    DataType.STRING: {DataType.DOCUMENT: _document, DataType.JSON: _parse_json},
    DataType.NUMBER: {DataType.STRING: to_text},
    DataType.BOOLEAN: {DataType.NUMBER: int, DataType.STRING: to_text},
    DataType.JSON: {DataType.DOCUMENT: _document, DataType.STRING: _json_text},
    DataType.LIST: {DataType.JSON: _unchanged},
    DataType.DATAFRAME: {DataType.LIST: to_rows, DataType.JSON: to_rows},
    DataType.EMBEDDING: {DataType.LIST: _vector_list},
    DataType.EVENT: {DataType.JSON: _unchanged},
}


def can_connect(source_types: Collection[DataType], target_types: Collection[DataType]) -> bool:
    """Say whether any type of the source is, or converts to, a type of the target."""
    if DataType.ANY in source_types or DataType.ANY in target_types:
        return True
    return any(
        target == source or target in _CONVERSIONS.get(source, ())
        for source in source_types
        for target in target_types
    )


def converter(source_types: Collection[DataType], target_types: Collection[DataType]) -> Convert | None:
    """Give the function that converts values on such an edge, or None if none can need it.

    A value that the target does not take as it is goes to the first of the target's types that it can.
    """
    if DataType.ANY in source_types or DataType.ANY in target_types:
        return None
    routes = {DataType(source): _route(source, target_types) for source in source_types}
    if all(route is _unchanged for route in routes.values()):
        return None
    return _Converter(routes)


def _route(source: DataType, target_types: Collection[DataType]) -> Convert:
    if source in target_types:
        return _unchanged
    targets = _CONVERSIONS.get(source, {})
    return next((targets[target] for target in target_types if target in targets), _unchanged)


class _Converter:
    """Converts by the source's type; where the source has several, by the one the value is."""

    def __init__(self, routes: dict[DataType, Convert]) -> None:
        self._routes = routes

    def __call__(self, value: Any) -> Any:
        if value is None:
            return None
        routes = self._routes
        source = next((kind for kind in _types_of(value) if kind in routes), next(iter(routes)))
        try:
            return routes[source](value)
        except ConversionError:
            raise
        except (TypeError, ValueError) as error:
            raise ConversionError(
                f"The source is declared as {source} but gave a value of type {type(value).__name__}, "
                f"which cannot be converted ({error}). Correct the value or the declared type."
            ) from None


def _types_of(value: Any) -> tuple[DataType, ...]:
    """The types that a value may stand for, the closest first."""
    if isinstance(value, bool):
        return DataType.BOOLEAN, DataType.JSON
    if isinstance(value, str):
        return DataType.STRING, DataType.FILE, DataType.DOCUMENT, DataType.JSON
    if isinstance(value, Number):
        return DataType.NUMBER, DataType.JSON
    if isinstance(value, bytes | bytearray):
        return DataType.BINARY, DataType.IMAGE, DataType.FILE
    if isinstance(value, Mapping):
        return DataType.JSON, DataType.EVENT, DataType.DOCUMENT, DataType.ERROR, DataType.TRIGGER
    if is_table(value):
        return (DataType.DATAFRAME,)
    return DataType.LIST, DataType.EMBEDDING, DataType.JSON, DataType.FILE
