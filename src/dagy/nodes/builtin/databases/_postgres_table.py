"""Write to a PostgreSQL table, as CSV through COPY, so that no plain cell becomes a Python object."""

from __future__ import annotations

import selectors
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from psycopg.sql import Identifier

from dagy.formats.columns import as_text, is_text
from dagy.nodes import ExecutionContext, PermanentError
from dagy.nodes.builtin.databases._fitting import kind_of, refuse_any
from dagy.nodes.builtin.databases._postgres import connected, explained
from dagy.nodes.builtin.databases._writing import RECEIPTS, batches, no_receipts, stored_as
from dagy.values.jsonform import to_text

_LONGEST_NAME = 63
_TYPES = {"integer": "bigint", "number": "float8", "decimal": "numeric", "binary": "bytea", "json": "jsonb"}
_COLUMNS = """
SELECT attname, format_type(coalesce(nullif(typbasetype, 0), atttypid), greatest(atttypmod, typtypmod))
FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""


@contextmanager
def postgres_table(
    url: str, password: str | None, schema: str | None, name: str, context: ExecutionContext
) -> Iterator[PostgresTable]:
    try:
        with connected(url, password, context) as connection:
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED  # sees what a lock waited for
            connection.execute("SET LOCAL TimeZone = 'UTC'")
            yield PostgresTable(connection, schema, name)
    except psycopg.Error as error:
        failure = explained(error)
        details = (error.diag.message_detail, error.diag.context)  # They name the row and the column.
        failure.args = (" ".join([str(failure), *(each[:300] for each in details if each)]),)
        raise failure from None


class PostgresTable:
    def __init__(self, connection: psycopg.Connection[Any], schema: str | None, name: str) -> None:
        self._connection = connection
        self._table, self._receipts = (
            ".".join(_quoted(part) for part in (schema, each) if part) for each in (name, RECEIPTS)
        )
        self._declared: dict[str, str] = {}

    def _run(self, statement: str) -> Any:
        return self._connection.execute(statement.encode())

    def _lock(self, table: str) -> None:
        """Wait for dagy's other writes that take this lock. Nobody else is held up."""
        self._connection.execute("SELECT pg_advisory_xact_lock(hashtext('dagy'), hashtext(%s))", [table])

    def _columns_of(self, table: str) -> dict[str, str]:
        """If the table is missing, this transaction may make it: another that is making it has ended."""
        if not (found := self._connection.execute(_COLUMNS, [table]).fetchall()):
            self._lock(table)
            found = self._connection.execute(_COLUMNS, [table]).fetchall()
        return dict(found)

    def columns(self) -> dict[str, str] | None:
        self._declared = self._columns_of(self._table)
        return self._declared or None

    def check(self, rows: Any) -> None:
        for name, cells in zip(rows.column_names, rows.columns, strict=True):
            if is_text(cells):
                refuse_any(
                    name, cells, pc.match_substring_regex(cells, r"\x00"), "PostgreSQL, which stores no NUL"
                )

    def create(self, rows: Any, keys: list[str]) -> None:
        parts = [f"{_quoted(field.name)} {_sql_type(field.type)}" for field in rows.schema]
        parts += [f"PRIMARY KEY ({_listed(keys)})"] if keys else []
        self._run(f"CREATE TABLE {self._table} ({', '.join(parts)})")

    def claim(self, receipt: str) -> bool:
        if not self._columns_of(self._receipts):
            statement = f"CREATE TABLE {self._receipts} (id varchar(64) PRIMARY KEY, written_at timestamp)"
            try:
                self._run(statement)
            except psycopg.errors.InsufficientPrivilege:
                raise no_receipts(statement) from None
        added = self._run(f"INSERT INTO {self._receipts} VALUES ('{receipt}', now()) ON CONFLICT DO NOTHING")
        return bool(added.rowcount)

    def clear(self) -> None:
        self._lock(self._table)
        self._run(f"DELETE FROM {self._table}")  # After TRUNCATE, a reader could see an empty table.

    def insert(self, rows: Any, table: str | None = None) -> None:
        statement = f"COPY {table or self._table} ({_listed(rows.column_names)}) FROM STDIN (FORMAT csv)"
        options = pyarrow.csv.WriteOptions(include_header=False)
        with self._connection.cursor().copy(statement.encode()) as copy:
            for batch in batches(rows):
                columns = [_for_csv(batch[name], self._declared[name]) for name in batch.column_names]
                text = pa.BufferOutputStream()
                pyarrow.csv.write_csv(pa.table(columns, batch.column_names), text, options)
                self._drain()
                copy.write(memoryview(text.getvalue()).cast("B"))

    def _drain(self) -> None:
        """libpq would otherwise keep in memory all that the server is too slow to take."""
        link = self._connection.pgconn
        with selectors.DefaultSelector() as selector:
            selector.register(link.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while link.flush():
                selector.select(1)
                link.consume_input()

    def upsert(self, rows: Any, keys: list[str]) -> None:
        """By a join, which unlike ON CONFLICT needs no unique index and no value for the other columns."""
        table, staged, names = self._table, f"dagy_{uuid.uuid4().hex}", _listed(rows.column_names)
        self._run(f"CREATE TEMPORARY TABLE {staged} ON COMMIT DROP AS SELECT {names} FROM {table} LIMIT 0")
        self.insert(rows, staged)
        self._run(f"ANALYZE {staged}")
        self._lock(table)
        same = " AND ".join(f"kept.{key} = given.{key}" for key in map(_quoted, keys))
        if others := [_quoted(name) for name in rows.column_names if name not in keys]:
            changes = ", ".join(f"{name} = given.{name}" for name in others)
            self._run(f"UPDATE {table} AS kept SET {changes} FROM {staged} AS given WHERE {same}")
        self._run(
            f"INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE SELECT * FROM {staged} AS given "
            f"WHERE NOT EXISTS (SELECT FROM {table} AS kept WHERE {same})"
        )

    def commit(self) -> None:
        self._connection.commit()


def _quoted(name: str) -> str:
    if "\0" in name or len(name.encode()) > _LONGEST_NAME:
        raise PermanentError(
            f"PostgreSQL would cut the name {name!r}: it takes {_LONGEST_NAME} bytes. Rename it."
        )
    return Identifier(name).as_string()


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(_quoted, names))


def _sql_type(kind: Any) -> str:
    family = stored_as(kind)
    if family == "datetime":
        return "timestamptz" if kind.tz else "timestamp"
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    if is_list and stored_as(kind.value_type) != "json" and not pa.types.is_null(kind.value_type):
        return f"{_sql_type(kind.value_type)}[]"
    return _TYPES.get(family, family)


def _for_csv(cells: Any, declared: str) -> Any:
    family = stored_as(cells.type)
    if family == "datetime" and kind_of(declared) == "datetime":
        return cells.cast(pa.timestamp(cells.type.unit))  # as UTC, which the session is in
    if family == "binary" or (family == "json" and declared.endswith("]")):
        return pa.array([None if cell is None else _literal(cell) for cell in cells.to_pylist()], pa.string())
    is_plain = is_text(cells) or family in ("integer", "number") or kind_of(declared) != "string"
    return cells if is_plain else as_text(cells)


def _literal(value: Any) -> str:
    """Bytes or a list as PostgreSQL spells them."""
    if isinstance(value, list):
        return "{" + ",".join(map(_item, value)) + "}"
    if isinstance(value, bytes):
        return rf"\x{value.hex()}"
    return repr(value) if isinstance(value, float) else to_text(value)


def _item(value: Any) -> str:
    if value is None:
        return "NULL"
    text = _literal(value)
    return text if isinstance(value, list) else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
