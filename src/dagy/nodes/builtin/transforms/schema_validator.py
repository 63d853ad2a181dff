"""The node that splits rows into those that fit a JSON Schema and those that do not."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from itertools import compress
from typing import Any, Literal

from pydantic import field_validator

from dagy.formats.options import ColumnType, SpellingOptions
from dagy.nodes import BlockingNode, ConnectorDef, ExecutionContext, NodeCategory, NodeMetadata
from dagy.nodes.builtin import official
from dagy.nodes.builtin._json_schemas import schema_checker, valid_schema
from dagy.nodes.builtin._tables import input_table, table_in, table_out, with_reasons
from dagy.nodes.typed import NodeConfig, TypedNode, setting
from dagy.values.columns import find_column, with_column
from dagy.values.jsonform import to_json
from dagy.values.tables import to_arrow, to_rows

_BATCH_ROWS = 20_000
# With only these at the top of a schema, a column that it does not name cannot matter.
_NAMING_KEYWORDS = {
    "$schema",
    "$id",
    "$defs",
    "$comment",
    "title",
    "description",
    "type",
    "properties",
    "required",
}


class SchemaValidatorConfig(NodeConfig):
    row_schema: dict[str, Any] = setting(
        alias="schema", label="Schema", description="The JSON Schema that each row must fit."
    )
    coerce: bool = setting(
        True,
        label="Convert types",
        description="Convert a column to its property's type, so that the text 12 is an integer.",
    )
    nulls: Literal["null", "absent"] = setting(
        "null",
        label="Empty cells are",
        description="Whether an empty cell is a JSON null or a missing property.",
    )

    @field_validator("row_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any]) -> dict[str, Any]:
        valid_schema(schema)
        if schema.get("type") == "array":
            raise ValueError("the schema describes one row, not the list: give what is under 'items'")
        return schema


class SchemaValidator(TypedNode[SchemaValidatorConfig], BlockingNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        description = "Check each row against a JSON Schema, and set the bad ones aside with reasons."
        return official(
            "schema_validator",
            "Validate rows",
            description,
            NodeCategory.TRANSFORM,
            "shield-check",
            "quality",
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [
            table_in("The rows to check."),
            table_out("The valid rows, with columns named and typed as in the schema."),
            table_out("The other rows as they came, with a column `reasons`.", "invalid_out"),
        ]

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        import pyarrow as pa

        given = input_table(context)
        check = _Check(self.settings, given)
        if given.num_rows and (missing := [name for name in check.required if name not in check.names]):
            context.log_warning(
                f"No row has the required {', '.join(missing)}: the columns are {check.names}."
            )
        value = context.get_upstream_data("data_in")
        originals = to_rows(value) if isinstance(value, list) else None
        reasons = pa.array([check.reasons(row) for row in check.rows(originals)], pa.string())
        if check.refused_empty:
            context.log_warning(
                f"Rows were set aside for an empty {', '.join(check.refused_empty)}, which the schema does "
                "not require. To accept them, add \"null\" to the property's type, or set 'nulls' to absent."
            )
        return {
            "data_out": check.valid(reasons.is_null(), originals) if given.num_columns else given,
            "invalid_out": with_reasons(given, reasons),
        }


class _Check:
    """One schema, set against one table's columns."""

    def __init__(self, settings: SchemaValidatorConfig, table: Any) -> None:
        schema = settings.row_schema
        self._validator = schema_checker(schema)
        self._drop_nulls = settings.nulls == "absent"
        properties = {name: _resolved(rule, schema) for name, rule in schema.get("properties", {}).items()}
        self.required: list[str] = schema.get("required", [])
        self.refused_empty: dict[str, None] = {}  # optional columns in which a null was refused
        self._must_be_filled = [name for name in self.required if "null" not in _types(properties.get(name))]
        named = list(dict.fromkeys([*properties, *self.required]))
        spare = [name for name in table.column_names if name not in named]
        spelling = {find_column(spare, name): name for name in named if name not in table.column_names}
        self._given_names: list[str] = table.column_names
        self.names = [spelling.get(name, name) for name in table.column_names]
        self._table = table.rename_columns(self.names)
        self._relevant = [
            name for name in self.names if name in named or not schema.keys() <= _NAMING_KEYWORDS
        ]
        self._conversions = {
            name: conversion
            for name, rule in properties.items()
            if settings.coerce
            and name in self.names
            and (conversion := _convert(name, self._table[name], rule))
        }

    def valid(self, is_valid: Any, originals: list[dict[Any, Any]] | None) -> Any:
        from dagy.formats.columns import is_text

        table = self._table
        for name, (typed, _) in self._conversions.items():
            table = with_column(table, name, typed)
        table = table.filter(is_valid)
        if originals is None or table.num_rows in (0, len(originals)):
            return table
        # One odd cell makes a whole column text. Without its row, the rest get their own type back.
        kept = list(compress(originals, is_valid.to_pylist()))
        for given, name in zip(self._given_names, self.names, strict=True):
            cells = [row.get(given) for row in kept] if is_text(table[name]) else []
            if name not in self._conversions and not set(map(type, cells)) <= {str, type(None)}:
                table = with_column(table, name, to_arrow([{name: cell} for cell in cells])[name])
        return table

    def rows(self, originals: list[dict[Any, Any]] | None) -> Iterator[dict[str, Any]]:
        """Each row as JSON. A row that came as an object keeps its own keys, with no nulls filled in."""
        count = self._table.num_rows if originals is None else len(originals)
        for start in range(0, count, _BATCH_ROWS):
            size = min(_BATCH_ROWS, count - start)
            columns = [self._cells(name, start, size) for name in self._relevant]
            for offset, cells in enumerate(zip(*columns, strict=True) if columns else [()] * size):
                row = dict(zip(self._relevant, cells, strict=True))
                yield row if originals is None else self._as_given(row, originals[start + offset])

    def _as_given(self, row: dict[str, Any], original: dict[Any, Any]) -> dict[str, Any]:
        for given, name in zip(self._given_names, self.names, strict=True):
            if given not in original:
                row.pop(name, None)
            elif name in row and name not in self._conversions:
                row[name] = _json_cell(original[given])
        return row

    def _cells(self, name: str, start: int, size: int) -> list[Any]:
        given = self._table[name].slice(start, size)
        if name not in self._conversions:
            return _json_cells(given)
        typed, misfits = self._conversions[name]
        cells = _json_cells(typed.slice(start, size))
        for offset in misfits.intersection(range(start, start + size)):
            cells[offset - start] = given[offset - start].as_py()
        return cells

    def reasons(self, row: dict[str, Any]) -> str | None:
        empty = [name for name in self._must_be_filled if row.get(name) is None and name in row]
        if self._drop_nulls:
            row = _without_nulls(row)
        if not empty and self._validator.is_valid(row):
            return None
        reasons = [] if self._drop_nulls else [f"{name}: a value is required" for name in empty]
        for error in self._validator.iter_errors(row):
            place = ".".join(map(str, error.instance_path))
            if place not in empty:
                if place in row and row[place] is None and place not in self.required:
                    self.refused_empty[place] = None
                reasons.append(f"{place}: {error.message}" if place else error.message)
        return "; ".join(reason[:300] for reason in reasons)


def _resolved(rule: Any, schema: dict[str, Any]) -> Any:
    """A property's rule, with a reference to `$defs` followed and `anyOf: [X, null]` folded."""
    if not isinstance(rule, dict):
        return {}
    rule = schema.get("$defs", {}).get(rule.get("$ref", "").removeprefix("#/$defs/"), rule)
    options = rule.get("anyOf", []) if isinstance(rule, dict) else []
    if len(options) == 2 and {"type": "null"} in options:
        other = options[options[0] == {"type": "null"}]
        return {**other, "type": [*_types(other), "null"]} if isinstance(other, dict) else {}
    return rule


def _types(rule: Any) -> list[str]:
    kinds = rule.get("type", []) if isinstance(rule, dict) else []
    return [kinds] if isinstance(kinds, str) else list(kinds)


def _convert(name: str, column: Any, rule: Any) -> tuple[Any, set[int]] | None:
    """The column in the rule's type, and the rows that do not fit it; None if there is nothing to convert."""
    import pyarrow as pa

    from dagy.formats.columns import TextColumn, is_text

    kind: ColumnType
    match [each for each in _types(rule) if each != "null"]:
        case ["string"] if pa.types.is_integer(column.type) or pa.types.is_decimal(column.type):
            kind = "string"
        case ["integer"] if is_text(column) or pa.types.is_floating(column.type):
            kind = "integer"
        case ["number"] if is_text(column):
            kind = "number"
        case ["boolean"] if is_text(column):
            kind = "boolean"
        case ["string"] if is_text(column) and rule.get("format") == "date":
            kind = "date"
        case _:
            return None
    # An odd cell such as 1,234 must cost only its own row, so only spellings that read one way count.
    typed, misfits = TextColumn(name, column, SpellingOptions(), plain_only=True).convert(kind)
    return typed, set(misfits.to_pylist())


def _json_cells(column: Any) -> list[Any]:
    import pyarrow as pa
    import pyarrow.compute as pc

    from dagy.formats.columns import as_text, is_text

    kind = column.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        # JSON Schema's date-time needs a zone, which most files do not give.
        is_naive = pa.types.is_timestamp(kind) and kind.tz is None
        column = as_text(column.cast(pa.timestamp(kind.unit, "UTC")) if is_naive else column)
    cells: list[Any] = column.to_pylist()
    is_finite = pa.types.is_floating(kind) and pc.all(pc.is_finite(column), min_count=0).as_py()
    is_json = is_finite or is_text(column) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    return cells if is_json else [_json_cell(cell) for cell in cells]


def _json_cell(cell: Any) -> Any:
    if isinstance(cell, dict):
        return {str(key): _json_cell(item) for key, item in cell.items()}
    if isinstance(cell, list | tuple):
        return [_json_cell(item) for item in cell]
    return cell if isinstance(cell, Decimal) and cell.is_finite() else to_json(cell)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
