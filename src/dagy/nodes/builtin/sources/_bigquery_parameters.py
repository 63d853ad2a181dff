"""Values as BigQuery's query parameters, each of which needs a type."""

from __future__ import annotations

import datetime as dt
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator

from dagy.nodes import PermanentError

_TYPES = {
    bool: "BOOL",
    int: "INT64",
    float: "FLOAT64",
    Decimal: "NUMERIC",
    str: "STRING",
    bytes: "BYTES",
    dt.date: "DATE",
    dt.time: "TIME",
    dt.datetime: "DATETIME",
}
_NUMBERS = ("INT64", "NUMERIC", "BIGNUMERIC", "FLOAT64")  # BigQuery coerces each to those after it
_NAMES = sorted({*_TYPES.values(), *_NUMBERS, "TIMESTAMP", "GEOGRAPHY", "JSON"})


def _item_type(text: str) -> str:
    name = text.upper().replace(" ", "").removeprefix("ARRAY<").removesuffix(">")
    if name not in _NAMES:
        raise ValueError(f"'{text}' is not one of {', '.join(_NAMES)}")
    return name


ParameterType = Annotated[str, AfterValidator(_item_type)]


def type_of(name: str, value: Any) -> str | None:
    """The type of a value or of a list's items, unless there are only nulls."""
    items = value if isinstance(value, list | tuple) else [value]
    kinds = {_type_of(item) for item in items if item is not None}
    if kinds and kinds.issubset(_NUMBERS):
        return max(kinds, key=_NUMBERS.index)
    if len(kinds) > 1 or "" in kinds:
        raise PermanentError(f"BigQuery: parameter '{name}' must be one plain value, or a list of one type.")
    return next(iter(kinds), None)


def _type_of(value: Any) -> str:
    if isinstance(value, dt.datetime) and value.tzinfo:
        return "TIMESTAMP"
    if isinstance(value, Decimal) and (value.adjusted() >= 29 or len(f"{value:f}".partition(".")[2]) > 9):
        return "BIGNUMERIC"
    return next((_TYPES[cls] for cls in type(value).__mro__ if cls in _TYPES), "")


def needed_types(dry_run: Any) -> dict[str, str]:
    """What BigQuery inferred for the parameters that a dry run was not given, by lower-case name."""
    return {
        each.name.lower(): getattr(each, "array_type", None) or each.type_
        for each in dry_run.undeclared_query_parameters
    }


def parameter(name: str, value: Any, kind: str) -> Any:
    from google.cloud.bigquery import ArrayQueryParameter, ScalarQueryParameter

    if isinstance(value, list | tuple):
        return ArrayQueryParameter(name, kind, list(value))
    return ScalarQueryParameter(name, kind, value)
