"""The node that runs the user's pandas code on a table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import field_validator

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
from dagy.nodes.builtin._tables import input_table, table_in, table_out
from dagy.nodes.builtin.code.task import code_fault, define_main
from dagy.nodes.traits import Traits
from dagy.nodes.typed import NodeConfig, TypedNode, setting
from dagy.values.shapes import type_name
from dagy.values.tables import NotATable, is_table, to_arrow, to_pandas


class PandasConfig(NodeConfig):
    code: str = setting(
        kind=ConfigFieldType.CODE,
        description="Python that defines main(df) and returns a frame. Further inputs arrive by name.",
    )

    @field_validator("code")
    @classmethod
    def _compiles(cls, code: str) -> str:
        if fault := code_fault(code, False):
            raise ValueError(fault.replace("main(inputs)", "main(df)"))
        return code


class PandasTransform(TypedNode[PandasConfig], BlockingNode):
    open_inputs = True
    isolated = True
    _traits = Traits(has_python=lambda config: True)

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Runs your pandas code on a table: `main(df)` returns the new frame."
        return official(
            "pandas_transform", "pandas", about, NodeCategory.TRANSFORM, "table", "python", "dataframe"
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [table_in("The frame `df`."), table_out("What `main` returns. A named index becomes columns.")]

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return {"pandas": "pandas"}

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        import pandas as pd

        others = {
            port: to_pandas(value) if is_table(value) else value
            for port, value in context.upstream_results.items()
            if port != "data_in"
        }
        result = define_main(self.settings.code, self.instance_id)(to_pandas(input_table(context)), **others)
        if isinstance(result, pd.Series):
            result = result.to_frame("value" if result.name is None else result.name)
        try:
            return {"data_out": to_arrow(result)}
        except NotATable:
            raise PermanentError(f"main returned {type_name(result)}. Return a DataFrame.") from None
