"""What the nodes that take or give a table share: their ports, and reading and filling them."""

from __future__ import annotations

from typing import Any

from dagy.formats.options import ColumnNames as ColumnNames
from dagy.formats.options import WriteOptions
from dagy.nodes import ConnectorDef, DataType, ExecutionContext, PermanentError, inbound, outbound
from dagy.values.tables import NotATable, distinct_names, to_arrow

TABLE_TYPES = (DataType.DATAFRAME, DataType.LIST, DataType.JSON)


def table_in(description: str, *, required: bool = True) -> ConnectorDef:
    return inbound("data_in", f"{description} A table, or a list of rows.", *TABLE_TYPES, required=required)


def table_out(description: str, port: str = "data_out") -> ConnectorDef:
    return outbound(port, description, DataType.DATAFRAME)


def source_ports(rows: str, details: str) -> list[ConnectorDef]:
    return [table_out(rows), outbound("metadata_out", f"`rows`, `columns`, {details}", DataType.JSON)]


def writer_ports(place: str) -> list[ConnectorDef]:
    return [
        inbound("data_in", "A table or a list of rows; any value for JSON; text; or bytes.", required=True),
        outbound(
            "data_out", f"What was written: `{place}`, `rows`, `bytes`, and any `partitions`.", DataType.JSON
        ),
    ]


def writer_outputs(
    options: WriteOptions, counts: list[int | None], size: int, **place: str
) -> dict[str, Any]:
    """`counts` has the number of rows in each file that was written."""
    if not options.partition_by:
        return {"data_out": {**place, "rows": counts[0], "bytes": size}}
    return {
        "data_out": {**place, "rows": sum(filter(None, counts)), "bytes": size, "partitions": len(counts)}
    }


def source_outputs(table: Any, **details: Any) -> dict[str, Any]:
    metadata = {"rows": table.num_rows, "columns": table.column_names, **details}
    return {"data_out": table, "metadata_out": metadata}


def input_table(context: ExecutionContext, port: str = "data_in") -> Any:
    """An input as an Arrow table. A lone object is a table of one row."""
    value = context.get_upstream_data(port)
    try:
        return to_arrow([value] if isinstance(value, dict) else value)
    except NotATable as error:
        raise PermanentError(f"Input '{port}': {error}") from None


def with_reasons(table: Any, reasons: Any) -> Any:
    """The rows that have a reason to be set aside, with a column `reasons`."""
    import pyarrow as pa

    columns = [column.filter(reasons.is_valid()) for column in table.columns]
    return pa.table([*columns, reasons.drop_null()], distinct_names([*table.column_names, "reasons"]))
