"""Stream a query's result into Arrow, as CSV through COPY, so that no cell becomes a Python object."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from psycopg.types.json import JsonbDumper

from dagy.formats import numbers
from dagy.formats.columns import as_text, is_text
from dagy.formats.records import parse_documents
from dagy.nodes import ExecutionContext, PermanentError
from dagy.nodes.builtin._tables import source_outputs
from dagy.nodes.builtin.databases._placeholders import without_semicolon
from dagy.nodes.builtin.databases._postgres import connected, explained
from dagy.values.tables import distinct_names, to_arrow

_BATCH_BYTES = 2 << 20
_SETUP = """
SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = iso_8601;
SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex
"""
_TYPES = {
    "int2": pa.int64(),
    "int4": pa.int64(),
    "int8": pa.int64(),
    "float4": pa.float64(),
    "float8": pa.float64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}
# Arrow cannot parse an offset with seconds, which zones had before about 1900.
_SELECTED_AS = {"array": "to_json({})", "timestamptz": "{} AT TIME ZONE 'UTC'"}


@dataclass
class _Column:
    name: str
    kind: str  # PostgreSQL's name for the type; "array" for any array
    target: Any  # the Arrow type, where a cast gives it
    item_kind: str | None = None  # of an array
    chunks: list[Any] = field(default_factory=list)

    def append(self, text: Any, warn: Callable[[str], None]) -> None:
        try:
            typed = self._typed(text)
            self.chunks += typed.chunks or [pa.array([], typed.type)]
        except pa.ArrowInvalid as error:  # such as a date of 'infinity', or a numeric NaN
            warn(f"Column '{self.name}' is kept as text, since a value has no Arrow form. {error}")
            earlier = as_text(pa.chunked_array(self.chunks, self.target))
            self.chunks, self.kind, self.target = earlier.chunks + text.chunks, "text", None

    def _typed(self, text: Any) -> Any:
        if self.kind == "bool":
            return pc.equal(text, "t")
        if self.kind == "bytea":
            return pa.chunked_array(
                [[cell and bytes.fromhex(cell[2:]) for cell in text.to_pylist()]], pa.binary()
            )
        if self.kind == "timestamptz":
            text = text.cast(pa.timestamp("us"))
        return text if self.target is None else text.cast(self.target)

    def finish(self, warn: Callable[[str], None]) -> Any:
        column = pa.chunked_array(self.chunks)
        if self.kind == "array" and len(column):
            if self.item_kind in ("float4", "float8", "numeric"):  # to_json puts these in quotes.
                column = pc.replace_substring_regex(column, '"(NaN|-?Infinity)"', r"\1")
            lists = to_arrow([{"cell": cell and parse_documents(cell)[0]} for cell in column.to_pylist()])
            if is_text(lists["cell"]):
                warn(f"Column '{self.name}' is kept as JSON text: no one type holds all its arrays.")
            return lists["cell"]
        if self.kind == "numeric" and self.target is None:
            if (exact := numbers.decimals(column)) is not None:
                return exact
            warn(f"Column '{self.name}' is kept as text: it has a NaN, or needs more than 38 digits.")
        return column


def read_postgres(
    context: ExecutionContext,
    url: str,
    password: str | None,
    query: str,
    params: dict[str, Any] | list[Any],
    timeout_seconds: float | None = None,
) -> dict[str, Any]:
    """A source's outputs."""
    try:
        with connected(url, password, context) as connection:
            connection.read_only = True
            if timeout_seconds:
                limit = str(max(1, round(timeout_seconds * 1000)))
                connection.execute("SELECT set_config('statement_timeout', %s, true)", [limit])
            table = _read_query(connection, _bound(connection, query, params), context.log_warning)
            return source_outputs(table, database=connection.info.dbname)
    except psycopg.Error as error:
        raise explained(error, "The query must be one SELECT, with its values in 'params'.") from None


def _bound(connection: psycopg.Connection[Any], query: str, params: dict[str, Any] | list[Any]) -> str:
    """COPY takes no parameters on the server, so psycopg binds them here, as quoted literals."""
    connection.adapters.register_dumper(dict, JsonbDumper)
    try:
        return psycopg.ClientCursor(connection).mogrify(without_semicolon(query), params or None)
    except TypeError as error:
        raise PermanentError(
            f"PostgreSQL: {error}. Use %(name)s with a mapping, or %s with a list."
        ) from None


def _read_query(connection: psycopg.Connection[Any], query: str, warn: Callable[[str], None]) -> Any:
    connection.execute(_SETUP)
    # Have the server drop the query if this process is killed. Only PostgreSQL 14 and later can.
    with suppress(psycopg.DatabaseError), connection.transaction():
        connection.execute("SET LOCAL client_connection_check_interval = 1000")
    # A binary result needs the extended protocol, which refuses a second statement.
    probe = connection.execute(f"SELECT * FROM ({query}\n) AS q LIMIT 0".encode(), binary=True)
    described = probe.description or []
    columns = list(map(_column, distinct_names(each.name for each in described), described))
    if not columns:
        return pa.table({})
    aliases = [f"c{position}" for position in range(len(columns))]
    picks = [_SELECTED_AS.get(c.kind, "{}").format(a) for a, c in zip(aliases, columns, strict=True)]
    statement = (
        f"COPY (SELECT {', '.join(picks)} FROM ({query}\n) AS q({', '.join(aliases)})) TO STDOUT (FORMAT csv)"
    )
    for batch in _batches(connection, statement, (",".join(aliases) + "\n").encode()):
        for column, text in zip(columns, _parse(batch, aliases).columns, strict=True):
            column.append(text, warn)
    return pa.table({column.name: column.finish(warn) for column in columns})


def _column(name: str, described: psycopg.Column) -> _Column:
    known = psycopg.postgres.types.get(described.type_code)
    kind = "text" if known is None else known.name if known.oid == described.type_code else "array"
    precision, scale = described.precision, described.scale
    if kind == "numeric" and precision and scale is not None and 0 <= scale <= precision <= 38:
        return _Column(name, kind, pa.decimal128(precision, scale))
    return _Column(name, kind, _TYPES.get(kind), known.name if known else None)


def _batches(connection: psycopg.Connection[Any], statement: str, header: bytes) -> Iterator[bytearray]:
    """Whole rows, under a header. There is at least one batch."""
    batch = bytearray(header)
    with connection.cursor().copy(statement.encode()) as copy:
        for row in copy:
            batch += row
            if len(batch) > _BATCH_BYTES:
                yield batch
                batch = bytearray(header)
    yield batch


def _parse(batch: bytearray, names: list[str]) -> Any:
    return pyarrow.csv.read_csv(
        pa.BufferReader(batch),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(batch) + 1),
        pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
