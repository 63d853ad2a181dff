"""The node that tidies a table's names, text and types."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from dagy.formats.options import ColumnTypes, SpellingOptions
from dagy.nodes import (
    BlockingNode,
    ConnectorDef,
    ExecutionContext,
    NodeCategory,
    NodeMetadata,
    PermanentError,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._tables import input_table, table_in, table_out, with_reasons
from dagy.nodes.typed import NodeConfig, TypedNode, setting
from dagy.values.columns import column_named, find_column, with_column
from dagy.values.jsonform import to_text

_ALL_TEXT = "*"


def _one_case_for_all(case: object) -> object:
    return {_ALL_TEXT: case} if isinstance(case, str) else case


def _with_no_format(dates: object) -> object:
    names = [dates] if isinstance(dates, str) else dates
    return dict.fromkeys(map(str, names)) if isinstance(names, list) else dates


class NormalizerConfig(SpellingOptions, NodeConfig):
    """The steps run in the order of these fields, so later ones use the new names."""

    flatten: bool = setting(False, description="Spread nested objects into columns such as address_city.")
    rename: dict[str, str] = setting({}, description="New names, by old name.")
    snake_case: bool = setting(False, description="Write every name like body_mass_g.")
    trim: bool = setting(True, description="Remove spaces around text. Text that is then empty becomes null.")
    case: Annotated[dict[str, Literal["lower", "upper", "title"]], BeforeValidator(_one_case_for_all)] = (
        setting({}, label="Letter case", description="lower, upper or title: by column, or one for all text.")
    )
    dates: Annotated[dict[str, str | None], BeforeValidator(_with_no_format)] = setting(
        {},
        description="A list of columns to read as dates or times. For unusual ones, by column: "
        "a strptime format such as %Y%m%d.",
    )
    cast: ColumnTypes = setting(
        {},
        label="Column types",
        description="By column: string, integer, number, decimal, boolean, date or datetime.",
    )
    defaults: dict[str, Any] = setting(
        {}, description="By column: the value for empty cells. A missing column is added."
    )
    on_error: Literal["fail", "set_aside"] = setting(
        "fail", description="What a cell that cannot be converted does: fail the node, or go to invalid_out."
    )


class DataNormalizer(TypedNode[NormalizerConfig], BlockingNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Flattens, renames, trims, converts and fills the columns of a table."
        return official(
            "data_normalizer",
            "Normalize",
            about,
            NodeCategory.TRANSFORM,
            "wand-sparkles",
            "clean",
            "cast",
            "dates",
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [
            table_in("The rows."),
            table_out("The tidied rows."),
            table_out("The rows set aside, as they came, with a column `reasons`.", "invalid_out"),
        ]

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        import pyarrow as pa

        given = table = input_table(context)
        faults: dict[int, list[str]] = {}
        if given.num_columns:
            table = self._filled(self._converted(self._tidied(self._renamed(given)), faults))
        if faults and self.settings.on_error == "fail":
            row = min(faults)
            raise PermanentError(
                f"Row {row + 1}, {faults[row][0]} ({len(faults):,} such rows in all). "
                "Correct it, add it to 'null_values', or set 'on_error' to set_aside."
            )
        reasons = pa.array(
            ["; ".join(faults.get(row, ())) or None for row in range(given.num_rows)], pa.string()
        )
        return {
            "data_out": table.filter(reasons.is_null()) if faults else table,
            "invalid_out": with_reasons(given, reasons),
        }

    def _renamed(self, table: Any) -> Any:
        if self.settings.flatten:
            table = _flattened(table)
        new = {
            column_named(table.column_names, old, "rename"): name
            for old, name in self.settings.rename.items()
        }
        names = [new.get(name, name) for name in table.column_names]
        if self.settings.snake_case:
            names = [_snake_case(name) for name in names]
        if len(set(names)) < len(names):
            repeated = max(names, key=names.count)
            raise PermanentError(
                f"Two columns would be named '{repeated}'. Give one another name with 'rename'."
            )
        return table.rename_columns(names)

    def _tidied(self, table: Any) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc

        from dagy.formats.columns import TextColumn, as_text, is_text

        wanted = dict(self.settings.case)
        usual = wanted.pop(_ALL_TEXT, None)
        cases = _by_column(table, wanted, "case")
        for name in table.column_names:
            kind = table[name].type  # A categorical column of text is text.
            values = pa.nulls(0, kind.value_type if pa.types.is_dictionary(kind) else kind)
            if name in cases or is_text(values):
                cells = as_text(table[name])
                if self.settings.trim:
                    cells = pc.utf8_trim_whitespace(cells)
                    cells = pc.if_else(pc.equal(cells, ""), None, cells)
                cells = TextColumn(name, cells, self.settings).cells
                if case := cases.get(name, usual):
                    cells = pc.call_function(f"utf8_{case}", [cells])
                table = with_column(table, name, cells)
        return table

    def _converted(self, table: Any, faults: dict[int, list[str]]) -> Any:
        from dagy.formats.columns import TextColumn

        for step, chosen in (("dates", self.settings.dates), ("cast", self.settings.cast)):
            for name, wanted in _by_column(table, chosen, step).items():
                column = TextColumn(name, table[name], self.settings)
                typed, misfits = column.convert(wanted) if step == "cast" else column.parse_dates(wanted)
                for row, cell in zip(
                    misfits.to_pylist(), column.cells.take(misfits).to_pylist(), strict=True
                ):
                    faults.setdefault(row, []).append(
                        f"{name}: {cell[:80]!r} cannot be read as {wanted or 'a date'}"
                    )
                table = with_column(table, name, typed)
        return table

    def _filled(self, table: Any) -> Any:
        import pyarrow as pa

        for wanted, value in self.settings.defaults.items():
            name = find_column(table.column_names, wanted) or wanted
            if name not in table.column_names or table[name].type == pa.null():
                table = with_column(table, name, pa.repeat(value, table.num_rows))
                continue
            kind = table[name].type
            try:
                filler = (
                    pa.scalar(value, kind)
                    if pa.types.is_nested(kind)
                    else pa.scalar(to_text(value)).cast(kind)
                )
            except pa.ArrowException:
                raise PermanentError(
                    f"The default {value!r} does not fit column '{name}' ({kind}). Change it, or 'cast'."
                ) from None
            table = with_column(table, name, table[name].fill_null(filler))
        return table


def _by_column(table: Any, chosen: Mapping[str, Any], step: str) -> dict[str, Any]:
    return {column_named(table.column_names, name, step): value for name, value in chosen.items()}


def _flattened(table: Any) -> Any:
    import pyarrow as pa

    names, columns = [], []
    pending = list(zip(table.column_names, table.columns, strict=True))[::-1]
    while pending:
        name, column = pending.pop()
        if pa.types.is_struct(column.type):
            inner = [f"{name}_{field.name}" for field in column.type]
            pending += list(zip(inner, column.flatten(), strict=True))[::-1]
        else:
            names.append(name)
            columns.append(column)
    return pa.table(columns, names)


def _snake_case(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.sub(r"[\W_]+", "_", spaced).strip("_").lower() or name
