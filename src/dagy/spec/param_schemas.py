"""A flow's parameters as a JSON Schema, which is how a model is told what a tool takes."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any, Final

from dagy.spec.model import UNSET, FlowSpec, ParamSpec

_BY_TYPE: Final[dict[str, dict[str, Any]]] = {
    **{name: {"type": name} for name in ("string", "integer", "number", "boolean")},
    "path": {"type": "string"},
    "list": {"type": "array", "items": {}},
    "embedding": {"type": "array", "items": {"type": "number"}},
    "dataframe": {"type": "array", "items": {"type": "object"}},
}


def params_schema(spec: FlowSpec) -> dict[str, Any]:
    shared: dict[str, Any] = {}
    schema = {
        "type": "object",
        "properties": {name: _described(param, shared) for name, param in spec.params.items()},
        "required": [name for name, param in spec.params.items() if param.default is UNSET],
        "additionalProperties": False,
    }
    return schema | ({"$defs": shared} if shared else {})


def _described(param: ParamSpec, shared: dict[str, Any]) -> dict[str, Any]:
    import pydantic

    schema = dict(_BY_TYPE.get(param.type, {}))
    if param.annotation is not UNSET and param.type != "path":
        with suppress(pydantic.PydanticUserError, NameError):  # a class that JSON cannot describe
            schema = pydantic.TypeAdapter(param.annotation).json_schema()
            shared.update(schema.pop("$defs", {}))
    if param.description:
        schema["description"] = param.description
    with suppress(TypeError, ValueError):  # no default, or one that JSON cannot hold
        schema["default"] = json.loads(json.dumps(param.default, allow_nan=False))
    return schema
