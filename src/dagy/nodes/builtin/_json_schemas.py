"""Compile a JSON Schema that a setting holds."""

from typing import Any

from dagy.values.jsonform import to_json


def schema_checker(schema: dict[str, Any]) -> Any:
    import jsonschema_rs

    return jsonschema_rs.validator_for(to_json(schema), validate_formats=True, offline=True)


def valid_schema(schema: dict[str, Any]) -> Any:
    import jsonschema_rs

    try:
        schema_checker(schema)
    except jsonschema_rs.ValidationError as error:
        place = ".".join(map(str, error.instance_path)) or "its top"
        raise ValueError(f"this is not a valid JSON Schema, at {place}: {error.message}") from None
    return to_json(schema)
