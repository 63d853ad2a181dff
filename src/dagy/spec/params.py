"""Check the values given for a flow's parameters, and fill in the rest."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from numbers import Integral, Number
from pathlib import Path, PurePath
from types import NoneType, UnionType
from typing import Any, Final, Literal, Union, get_args, get_origin
from uuid import UUID

from dagy.fingerprints.reach import reachable
from dagy.spec.literals import unwrap
from dagy.spec.model import UNSET, FlowSpec, ParamSpec, whole
from dagy.spec.problems import InvalidFlow, Problem, shown, suggest
from dagy.values.annotations import describe
from dagy.values.shapes import is_model_class
from dagy.values.tables import is_table
from dagy.values.text import json_fix

_BOOLEANS: Final = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}
_EXAMPLES: Final = {
    "integer": "a whole number, such as 42",
    "number": "a number, such as 0.25",
    "boolean": "true or false",
    "string": "text",
    "path": "a path",
    "list": 'a list, such as ["a", "b"]',
    "embedding": "a list of numbers",
    "dataframe": "a table, or a list of row objects",
    "json": 'JSON, such as {"a": 1}',
    "binary": "bytes",
}
_BEYOND_JSON: Final = (Enum, date, time, timedelta, Decimal, UUID, PurePath, tuple, set, frozenset, bytes)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range | Set) or hasattr(value, "tolist") or is_table(value)


_TESTS: Final[dict[str, Callable[[Any], bool]]] = {
    "string": lambda value: isinstance(value, str),
    "integer": lambda value: isinstance(value, Integral) and not isinstance(value, bool),
    "number": lambda value: isinstance(value, Number) and not isinstance(value, bool),
    "boolean": lambda value: isinstance(value, bool),
    "path": lambda value: isinstance(value, os.PathLike) or (isinstance(value, str) and "\0" not in value),
    "list": _is_list,
    "embedding": _is_list,
    "dataframe": lambda value: (
        is_table(value) or (isinstance(value, list) and all(isinstance(row, Mapping) for row in value))
    ),
    "binary": lambda value: isinstance(value, bytes | bytearray | memoryview),
}


def objection(param: ParamSpec, value: Any) -> str | None:
    """Why a value does not suit a parameter, as the end of a sentence about that parameter."""
    members = _members(param)
    if value is None and (param.default is None or NoneType in members):
        return None
    if len(members) == 1 and get_origin(members[0]) is Literal and value not in get_args(members[0]):
        return f"takes one of {', '.join(map(repr, get_args(members[0])))}, not {shown(value)}"
    if param.type not in _TESTS or _TESTS[param.type](value) or type(value) in members:
        return None
    return f"takes {_EXAMPLES[param.type]}, not {'null' if value is None else shown(value)}"


def bind_params(spec: FlowSpec, given: Mapping[str, Any]) -> dict[str, Any]:
    """A value for every parameter, with paths made absolute. Raises InvalidFlow."""
    problems = [_unknown(spec, name) for name in given if name not in spec.params]
    bound = {}
    for name, param in spec.params.items():
        if name not in given and param.default is UNSET:
            fix = f"Give it a value: -p {name}=VALUE on the command line."
            problems.append(_problem(spec, "missing-param", name, f"({param.type}) is required", fix))
            continue
        value = given[name] if name in given else unwrap(param.default)
        try:
            value = check_param(spec, name, value)
        except InvalidFlow as invalid:
            problems += invalid.problems
            continue
        if param.type == "path" and value is not None:
            start = Path.cwd() if name in given else spec.folder
            value = Path(os.path.abspath(start / os.path.expanduser(value)))
        bound[name] = value
    if problems:
        raise InvalidFlow(problems)
    return bound


def check_param(spec: FlowSpec, name: str, value: Any) -> Any:
    """The value, if the parameter takes it. Raises InvalidFlow."""
    if name not in spec.params:
        raise InvalidFlow([_unknown(spec, name)])
    param = spec.params[name]
    if param.type == "integer":
        value = whole(value)
    if value is not None and param.type != "path" and _is_beyond_json(param.annotation) and _is_json(value):
        value = _built(spec, name, value)
    if wrong := objection(param, value):
        raise InvalidFlow([_problem(spec, "bad-param", name, wrong, "Give a value of that type.")])
    return value


def as_annotated(spec: FlowSpec, given: Mapping[str, Any]) -> dict[str, Any]:
    """Each value converted to its annotation, even a plain one: "5" gives the int 5. Raises InvalidFlow."""
    values = dict(given)
    for name, value in given.items():
        param = spec.params.get(name)
        if param and param.annotation is not UNSET and not (value is None and param.default is None):
            values[name] = _built(spec, name, value)
    return values


def _is_beyond_json(annotation: Any) -> bool:
    cls = get_origin(annotation) or annotation
    if isinstance(cls, type) and (issubclass(cls, _BEYOND_JSON) or is_dataclass(cls) or is_model_class(cls)):
        return True
    if cls in (dict, Mapping) and get_args(annotation)[:1] in ((int,), (float,), (bool,)):
        return True  # JSON's keys are text
    return any(map(_is_beyond_json, get_args(annotation)))


def _is_json(value: Any) -> bool:
    parts = reachable([value], lambda part: None if type(part) in (list, dict) else ())
    return all(type(part) in (list, dict, str, int, float, bool, NoneType) for part in parts)


def _built(spec: FlowSpec, name: str, value: Any) -> Any:
    """The annotated class's value for plain data, which is all that a command line or a request can give."""
    import pydantic

    try:
        return pydantic.TypeAdapter(spec.params[name].annotation).validate_python(value)
    except pydantic.ValidationError as invalid:
        fault = invalid.errors()[0]
        place = f" at {'.'.join(map(str, fault['loc']))}" if fault["loc"] else ""
        cause = f"takes {describe(spec.params[name].annotation)}, not {shown(value)}"
        raise InvalidFlow([_problem(spec, "bad-param", name, cause, f"{fault['msg']}{place}.")]) from None
    except pydantic.PydanticUserError:  # a class that it cannot build
        return value


def reads_text(param: ParamSpec, value: Any) -> bool:
    """Whether a plain value in a file is read from its spelling, as on the command line."""
    if param.type in ("string", "path", "boolean") or any(map(_class_reader, _members(param))):
        return True
    return param.type in ("integer", "number") and isinstance(value, str)


def parse_param(spec: FlowSpec, name: str, text: str) -> Any:
    """The value that command-line text stands for, by the parameter's declared type. Raises InvalidFlow."""
    if name not in spec.params:
        raise InvalidFlow([_unknown(spec, name)])
    param = spec.params[name]
    members = [member for member in _members(param) if member is not NoneType]
    wanted = _EXAMPLES.get(param.type, _EXAMPLES["json"])
    try:
        if len(members) == 1 and (reader := _class_reader(members[0])):
            read, wanted = reader
            return read(text)
        if text == "null" and param.default is None and param.type not in ("string", "path"):
            return None
        return read_text_as(param.type, text)
    except (ValueError, KeyError, ArithmeticError, RecursionError) as error:
        fix = "Quote it for your shell if it has brackets." if "JSON" in wanted or "[" in wanted else ""
        if isinstance(error, json.JSONDecodeError):
            fix = f"{json_fix(text, error.pos)} {fix}"
        cause = f"takes {wanted}, not {shown(text)}"
        raise InvalidFlow([_problem(spec, "bad-param", name, cause, fix)]) from None


def read_text_as(kind: str, text: str) -> Any:
    match kind:
        case "string" | "path" | "file" | "document" | "image":
            return text
        case "binary":
            return os.fsencode(text)
        case "boolean":
            return _BOOLEANS[text.strip().lower()]
        case "integer":
            return int(text)
        case "number":
            return int(text) if re.fullmatch(r"\s*[-+]?[\d_]+\s*", text) else float(text)
        case "any":
            with suppress(ValueError):
                value = json.loads(text)
                # Text such as `1.10` or `1e5` stays text, since a number would lose its spelling.
                if not isinstance(value, float) or (repr(value) == text and math.isfinite(value)):
                    return value
            return text
    return json.loads(text)


def _class_reader(annotation: Any) -> tuple[Callable[[str], Any], str] | None:
    """How to read text for a Python annotation that says more than a data type does, and what it takes."""
    if annotation in (date, datetime, time):
        return annotation.fromisoformat, f"an ISO 8601 {annotation.__name__}"
    if annotation is Decimal:
        return Decimal, _EXAMPLES["number"]
    if get_origin(annotation) is Literal:
        choices = {str(choice): choice for choice in get_args(annotation)}
    elif isinstance(annotation, type) and issubclass(annotation, Enum):
        choices = {str(member.value): member for member in annotation}
    else:
        return None
    return choices.__getitem__, f"one of {', '.join(choices)}"


def _members(param: ParamSpec) -> tuple[Any, ...]:
    is_union = get_origin(param.annotation) in (Union, UnionType)
    return get_args(param.annotation) if is_union else (param.annotation,)


def _unknown(spec: FlowSpec, name: str) -> Problem:
    fix = suggest(str(name), spec.params, "Leave it out.")
    return Problem("unknown-param", f"flow '{spec.name}' has no parameter '{name}'", fix, file=spec.file)


def _problem(spec: FlowSpec, code: str, name: str, cause: str, fix: str) -> Problem:
    return Problem(
        code, f"parameter '{name}' {cause}", fix, file=spec.file, line=spec.lines.get(("params", name))
    )
