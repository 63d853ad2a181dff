"""The node that runs a DuckDB query over its inputs."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from dagy.nodes import (
    BlockingNode,
    ConfigFieldType,
    ConnectorDef,
    ExecutionContext,
    NodeCategory,
    NodeMetadata,
    PermanentError,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._cancelling import interrupt_on_cancel
from dagy.nodes.builtin._decimals import with_narrow_decimals
from dagy.nodes.builtin._tables import input_table, table_in, table_out
from dagy.nodes.typed import NodeConfig, TypedNode, setting
from dagy.values.columns import with_column
from dagy.values.tables import distinct_names

# A query sees its inputs and nothing else: a file read here would escape the check for changed inputs.
_SETUP = """
SET autoinstall_known_extensions = false;
SET autoload_known_extensions = false;
SET python_enable_replacements = false;
SET enable_external_access = false;
SET enable_progress_bar = false;
SET TimeZone = 'UTC';
"""
_DECIMAL = re.compile(r"\b(decimal\d*|numeric|dec)\b", re.IGNORECASE)
_FLOAT_DIGITS = 15


class SqlConfig(NodeConfig):
    query: str = setting(
        min_length=1,
        kind=ConfigFieldType.CODE,
        description="DuckDB SQL. Each input is a table of its own name, such as data_in.",
    )
    params: dict[str, Any] | list[Any] = setting(
        {}, label="Parameters", description="Values for $name in the query, or a list of values for ?."
    )


class SqlTransform(TypedNode[SqlConfig], BlockingNode):
    open_inputs = True

    @classmethod
    def metadata(cls) -> NodeMetadata:
        description = "Filter, join and summarise tables with DuckDB SQL."
        return official(
            "sql_transform", "SQL", description, NodeCategory.TRANSFORM, "database-zap", "duckdb", "join"
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [
            table_in("The table `data_in`; name further inputs as you like.", required=False),
            table_out("The result of the query's last statement."),
        ]

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        import tempfile

        import duckdb
        import pyarrow as pa

        tables = {
            port: with_narrow_decimals(input_table(context, port), context.log_warning)
            for port in context.upstream_results
        }
        shapeless = [port for port, table in tables.items() if not table.num_columns]
        with (
            tempfile.TemporaryDirectory(prefix="dagy-sql-") as spill,
            duckdb.connect(config={"temp_directory": spill}) as connection,
            interrupt_on_cancel(context, connection.interrupt),
        ):
            connection.execute(_SETUP)
            try:
                for port, table in tables.items():
                    connection.register(
                        port, pa.table({"empty": pa.nulls(0)}) if port in shapeless else table
                    )
                relation: Any = connection.sql(self.settings.query, params=self.settings.params or None)
                result = pa.table({}) if relation is None else relation.to_arrow_table()
            except (duckdb.Error, OSError) as error:
                raise PermanentError(f"The query failed. {error}{_hint(error, tables, shapeless)}") from None
        result = _with_plain_integers(result.rename_columns(distinct_names(result.column_names)))
        return {"data_out": result if self._uses_decimals(tables) else _with_plain_fractions(result)}

    def _uses_decimals(self, tables: dict[str, Any]) -> bool:
        """Whether the query names the type, or an input or a parameter has it."""
        kinds = [kind for table in tables.values() for kind in table.schema.types]
        return bool(_DECIMAL.search(f"{self.settings.query} {kinds} {self.settings.params}"))


def _hint(error: Exception, tables: dict[str, Any], shapeless: list[str]) -> str:
    import duckdb

    if isinstance(error, duckdb.PermissionException):
        return "\nA query reads only its inputs: read the file with file_read, and wire it in."
    if "Unsupported Internal Arrow Type" in str(error):
        return "\nDuckDB lacks the type of a column, such as float16. Cast it with data_normalizer."
    if 'at or near ":"' in str(error):
        return "\nWrite a parameter as $name."
    if "excess parameters" in str(error):
        return "\nUse each of 'params' in the query as $name, or take it out."
    if isinstance(error, duckdb.CatalogException) and "Table with name" in str(error):
        return f"\nThe tables are this node's inputs: {', '.join(tables) or 'it has none'}."
    if isinstance(error, duckdb.BinderException) and shapeless:
        return f"\nInput '{shapeless[0]}' has no rows and so no columns. Skip this node then, with `when`."
    if isinstance(error, duckdb.BinderException | duckdb.ConversionException) and "VARCHAR" in str(error):
        return "\nA column that holds a stray word is text. Set such rows aside with schema_validator."
    return ""


def _with_plain_integers(table: Any) -> Any:
    """DuckDB sums integers as 128-bit numbers, which would reach Python as decimals."""
    import pyarrow as pa

    for field in table.schema:
        if field.type == pa.decimal128(38, 0):
            with suppress(pa.ArrowInvalid):
                table = with_column(table, field.name, table[field.name].cast(pa.int64()))
    return table


def _with_plain_fractions(table: Any) -> Any:
    """To DuckDB the 1.5 in `n * 1.5` is a decimal, which JSON would show as text. No digit is given up."""
    import pyarrow as pa
    import pyarrow.compute as pc

    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_decimal(column.type) and column.type.scale:
            largest = pc.max(pc.abs(column)).as_py() or 0
            if largest * 10**column.type.scale < 10**_FLOAT_DIGITS:
                table = with_column(table, name, column.cast(pa.string()).cast(pa.float64()))
    return table
