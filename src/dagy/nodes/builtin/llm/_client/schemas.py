"""Put a reply's JSON Schema in the subset that a provider can enforce, without forbidding a right reply."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from pydantic_ai.exceptions import UserError
from pydantic_ai.profiles.openai import OpenAIJsonSchemaTransformer

Schema = dict[str, Any]

_NAMED: Final = ("properties", "$defs", "definitions")
_NESTED: Final = ("items", "prefixItems", "anyOf", "oneOf", "allOf")
_BEYOND_OPENAI: Final = frozenset({"allOf", "not", "if", "dependentRequired", "dependentSchemas"})


def for_openai(schema: Schema) -> Schema | None:
    """Strict mode wants every property, so an optional one may be null, which the reader then drops."""
    if any(_has_free_keys(part) or part.keys() & _BEYOND_OPENAI for part in _parts(schema)):
        return None
    try:
        return OpenAIJsonSchemaTransformer(_each(_with_defs(schema), _nullable), strict=True).walk()
    except UserError:
        return None


def is_strict(schema: Schema) -> bool:
    """Whether OpenAI would enforce the schema as it stands."""
    closed = for_openai(schema)
    return closed is not None and all(
        part.get("additionalProperties") is False and set(part.get("required", ())) == set(part["properties"])
        for part in _parts(schema)
        if "properties" in part
    )


def for_anthropic(schema: Schema) -> Any:
    from anthropic import transform_schema

    if any(map(_has_free_keys, _parts(schema))):
        return None
    try:
        return transform_schema(_with_defs(schema))
    except (ValueError, TypeError, AssertionError):
        return None


def as_object(schema: Schema) -> Schema:
    """For a tool's arguments. Anything but an object becomes the property `value`."""
    schema = dict(_with_defs(schema))
    if schema.get("type") == "object":
        return schema
    shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    return {"type": "object", "properties": {"value": schema}, "required": ["value"], **shared}


def _with_defs(schema: Schema) -> Schema:
    """The providers know draft 7's `definitions` only as `$defs`."""

    def repointed(part: Schema) -> Schema:
        target = str(part.get("$ref"))
        if target.startswith("#/definitions/"):
            return part | {"$ref": "#/$defs/" + target.removeprefix("#/definitions/")}
        return part

    if "definitions" not in schema or "$defs" in schema:
        return schema
    return {"$defs" if key == "definitions" else key: v for key, v in _each(schema, repointed).items()}


def _nullable(part: Schema) -> Schema:
    if "properties" not in part:
        return part
    properties = {
        name: value if name in part.get("required", ()) else {"anyOf": [value, {"type": "null"}]}
        for name, value in part["properties"].items()
    }
    return part | {"type": part.get("type", "object"), "properties": properties}


def _has_free_keys(part: Schema) -> bool:
    is_open = not part.get("properties") or part.get("additionalProperties") or part.get("patternProperties")
    return "object" in str(part.get("type")) and bool(is_open)


def _each(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy, with `change` applied to the schema and to each one inside it."""
    if isinstance(schema, list):
        return [_each(part, change) for part in schema]
    if not isinstance(schema, dict):
        return schema
    named = {k: {name: _each(v, change) for name, v in schema[k].items()} for k in _NAMED if k in schema}
    return change(schema | named | {k: _each(schema[k], change) for k in _NESTED if k in schema})


def _parts(schema: Schema) -> list[Schema]:
    found: list[Schema] = []

    def note(part: Schema) -> Schema:
        found.append(part)
        return part

    _each(schema, note)
    return found
