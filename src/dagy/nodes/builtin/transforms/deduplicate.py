"""The node that keeps one row for each key."""

from __future__ import annotations

from functools import reduce
from typing import Any, Literal

from dagy.nodes import BlockingNode, ConnectorDef, ExecutionContext, NodeCategory, NodeMetadata
from dagy.nodes.builtin import official
from dagy.nodes.builtin._tables import ColumnNames, input_table, table_in, table_out
from dagy.nodes.typed import NodeConfig, TypedNode, setting
from dagy.values.columns import column_named


class DeduplicateConfig(NodeConfig):
    keys: ColumnNames = setting(
        [],
        label="Key columns",
        description="Rows that agree in these columns are duplicates. Empty means all.",
    )
    keep: Literal["first", "last"] = setting("first", description="Which of the duplicates to keep.")


class Deduplicate(TypedNode[DeduplicateConfig], BlockingNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        description = "Keep the first or last row for each key, in the original order."
        return official(
            "deduplicate",
            "Deduplicate",
            description,
            NodeCategory.TRANSFORM,
            "copy-minus",
            "distinct",
            "unique",
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [
            table_in("The rows."),
            table_out("One row for each key."),
            table_out("The rows that were left out.", "duplicates_out"),
        ]

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        import pyarrow as pa
        import pyarrow.compute as pc

        from dagy.formats.columns import as_text

        table = input_table(context)
        if not table.num_rows:
            return {"data_out": table, "duplicates_out": table}
        keys = [table[column_named(table.column_names, key, "keys")] for key in self.settings.keys]
        comparable = {
            str(position): as_text(key)
            if pa.types.is_nested(key.type) or pa.types.is_dictionary(key.type)
            else key
            for position, key in enumerate(keys or table.columns)
        }
        rows = pa.arange(0, table.num_rows)
        pick = "min" if self.settings.keep == "first" else "max"
        groups = pa.table({**comparable, "row": rows}).group_by(list(comparable)).aggregate([("row", pick)])
        kept = pc.is_in(rows, groups[f"row_{pick}"])
        left_out = pc.invert(kept)
        if keys and (keyless := pc.sum(reduce(pc.and_, map(pc.is_null, keys), left_out)).as_py()):
            context.log_warning(
                f"{keyless:,} row(s) with an empty {', '.join(self.settings.keys)} count as duplicates of "
                "one another, and are on duplicates_out. To keep them, add a column to 'keys'."
            )
        return {"data_out": table.filter(kept), "duplicates_out": table.filter(left_out)}
