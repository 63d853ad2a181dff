"""Write to a table in MySQL, SQLite or any other database that SQLAlchemy knows.

SQLAlchemy spells the names and types. The statements go to the driver as text, since SQLAlchemy's compiler
takes a name such as %(a)s for a parameter.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from dagy.formats.columns import as_text, is_text
from dagy.nodes import ExecutionContext, PermanentError
from dagy.nodes.builtin.databases._addresses import Address
from dagy.nodes.builtin.databases._engines import connected, is_mysql, moments_for_sqlite
from dagy.nodes.builtin.databases._fitting import as_plain_numbers, kind_of, refuse_any
from dagy.nodes.builtin.databases._writing import RECEIPTS, batches, no_receipts, stored_as

_MARKS = {"qmark": "?", "numeric": ":{}", "named": ":{}", "numeric_dollar": "${}"}
_NO_ROLLBACK = ("myisam", "aria", "memory", "csv", "archive", "mrg_myisam")
_TEXT = re.compile("char|text|clob", re.IGNORECASE)
_KEY_CHARACTERS = 760  # in all, as InnoDB indexes 3,072 bytes
_DENIED_IN_MYSQL = 1142


@contextmanager
def engine_table(
    address: Address, schema: str | None, name: str, context: ExecutionContext
) -> Iterator[EngineTable]:
    with connected(address, context, writing=True) as connection:
        yield EngineTable(connection, schema, name, context)


class EngineTable:
    def __init__(self, connection: Any, schema: str | None, name: str, context: ExecutionContext) -> None:
        self._connection, self._dialect, self._context = connection, connection.dialect, context
        self._is_mysql, self._is_sqlite = is_mysql(connection), connection.dialect.name == "sqlite"
        self._schema, self._name = schema, name
        self._table = self._qualified(name)
        self._declared: dict[str, str] = {}
        self._required: set[str] = set()

    def _quoted(self, name: str) -> str:
        if "\0" in name:
            raise PermanentError(f"The name {name!r} holds a NUL character. Rename it.")
        return str(self._dialect.identifier_preparer.quote_identifier(self._as_stored(name)))

    def _as_stored(self, name: str) -> str:
        """Oracle and Snowflake store a plain name in upper case, and SQLAlchemy shows it in lower."""
        return str(self._dialect.denormalize_name(name)) if self._dialect.requires_name_normalize else name

    def _qualified(self, name: str) -> str:
        return ".".join(self._quoted(part) for part in (self._schema, name) if part)

    def _listed(self, names: Iterable[str]) -> str:
        return ", ".join(map(self._quoted, names))

    def _marks(self, count: int) -> list[str]:
        return [_MARKS.get(self._dialect.paramstyle, "%s").format(n) for n in range(1, count + 1)]

    def _run(self, statement: str, values: Any = ()) -> Any:
        return self._connection.exec_driver_sql(statement, values)

    def _exists(self, name: str) -> bool:
        """MySQL makes a table outside the transaction, so a lock keeps others out while it is missing."""
        if self._is_mysql:
            self._run("SELECT GET_LOCK('dagy tables', 60)")
            self._connection.rollback()  # Nothing is written yet, and an older snapshot may lack the table.
        exists = bool(sa.inspect(self._connection).has_table(name, self._schema))
        while exists and self._is_mysql and self._run("SELECT RELEASE_LOCK('dagy tables')").scalar():
            pass  # It is held once for each look.
        return exists

    def columns(self) -> dict[str, str] | None:
        if not self._exists(self._name):
            return None
        if self._is_sqlite:  # SQLAlchemy shows a type that it does not know, such as UUID, as NUMERIC.
            query = 'SELECT name, type, "notnull" AND dflt_value IS NULL FROM pragma_table_info(?, ?)'
            found = self._run(query, (self._name, self._schema or "main")).all()
        elif self._is_mysql:  # SQLAlchemy parses the table's definition, and misses some names.
            shown = self._run(f"SHOW COLUMNS FROM {self._table}")
            found = [(c.Field, c.Type, c.Null == "NO" and c.Default is None and not c.Extra) for c in shown]
        else:
            found = [
                (c["name"], str(c["type"]), True)
                for c in sa.inspect(self._connection).get_columns(self._name, self._schema)
            ]
        self._declared = {name: declared for name, declared, _ in found}
        self._required = {name for name, _, is_required in found if is_required}
        return self._declared

    def check(self, rows: Any) -> None:
        for name, cells in zip(rows.column_names, rows.columns, strict=True):
            if pa.types.is_floating(cells.type) and (self._is_mysql or self._is_sqlite):
                is_lost = pc.is_nan(cells) if self._is_sqlite else pc.invert(pc.is_finite(cells))
                refuse_any(name, cells, is_lost, "this database")
        if self._is_mysql:
            query = (
                "SELECT engine FROM information_schema.tables WHERE table_schema = COALESCE(%s, DATABASE())"
            )
            engine = self._run(f"{query} AND table_name = %s", (self._schema, self._name)).scalar()
            if str(engine).lower() in _NO_ROLLBACK:
                raise PermanentError(
                    f"The table '{self._name}' uses {engine}, where a failed write cannot be undone. "
                    "Change its engine to InnoDB."
                )

    def create(self, rows: Any, keys: list[str]) -> None:
        parts = [
            f"{self._quoted(name)} {self._sql_type(cells, len(keys) * (name in keys)).compile(self._dialect)}"
            + " NOT NULL" * (name in keys)
            for name, cells in zip(rows.column_names, rows.columns, strict=True)
        ]
        parts += [f"PRIMARY KEY ({self._listed(keys)})"] if keys else []
        self._run(self._creation(self._table, parts))

    def _creation(self, table: str, parts: list[str]) -> str:
        options = " ENGINE=InnoDB CHARSET=utf8mb4" if self._is_mysql else ""
        return f"CREATE TABLE {table} ({', '.join(parts)}){options}"

    def _sql_type(self, cells: Any, keys: int) -> Any:
        """`keys` is the number of key columns, if this is one."""
        family = stored_as(cells.type)
        if family == "decimal":
            if self._is_sqlite:
                return sa.Text() if as_plain_numbers(cells) is None else sa.Numeric()
            return sa.Numeric(max(38, getattr(cells.type, "precision", 0)), getattr(cells.type, "scale", 0))
        types = {"boolean": sa.Boolean, "integer": sa.BigInteger, "number": sa.Double, "date": sa.Date}
        if family in types:
            return types[family]()
        if self._is_mysql and keys and family in ("text", "binary"):
            # The usual collations take a and A, or a with a space after it, for one key.
            exact = "utf8mb4_nopad_bin" if self._dialect.is_mariadb else "utf8mb4_0900_bin"
            length = _KEY_CHARACTERS // keys
            return sa.VARBINARY(length) if family == "binary" else sa.String(length, exact)
        if self._is_mysql:
            own = {"datetime": mysql.DATETIME(fsp=6), "binary": mysql.LONGBLOB(), "json": sa.JSON()}
            return own.get(family, mysql.LONGTEXT())
        text = sa.Unicode(255) if keys and not self._is_sqlite else sa.UnicodeText()
        return {"datetime": sa.DateTime(), "binary": sa.LargeBinary()}.get(family, text)

    def claim(self, receipt: str) -> bool:
        table = self._qualified(RECEIPTS)
        if not self._exists(RECEIPTS):
            when = sa.DateTime().compile(self._dialect)
            statement = self._creation(table, ["id VARCHAR(64) NOT NULL PRIMARY KEY", f"written_at {when}"])
            try:
                self._run(statement)
            except sa.exc.DBAPIError as error:
                if error.orig.args[:1] == (_DENIED_IN_MYSQL,):
                    raise no_receipts(statement) from None
                raise
            self._exists(RECEIPTS)  # to let go of the lock
        try:
            self._run(f"INSERT INTO {table} VALUES ('{receipt}', CURRENT_TIMESTAMP)")
        except sa.exc.IntegrityError:
            return False
        return True

    def clear(self) -> None:
        self._run(f"DELETE FROM {self._table}")

    def insert(self, rows: Any, on_conflict: str = "") -> None:
        statement = self._insertion(rows.column_names) + on_conflict
        for batch in self._values(rows):
            self._run(statement, batch)

    def _insertion(self, names: list[str]) -> str:
        return (
            f"INSERT INTO {self._table} ({self._listed(names)}) VALUES ({', '.join(self._marks(len(names)))})"
        )

    def upsert(self, rows: Any, keys: list[str]) -> None:
        others = [name for name in rows.column_names if name not in keys]
        changed, unique = [self._quoted(name) for name in others or keys], self._unique_columns()
        is_whole = self._required <= set(rows.column_names)
        if self._is_sqlite and is_whole and set(keys) in unique:
            changes = ", ".join(f"{name} = excluded.{name}" for name in changed)
            return self.insert(rows, f" ON CONFLICT ({self._listed(keys)}) DO UPDATE SET {changes}")
        # MySQL would update a row that matches in any unique index, and PyMySQL leaves a %% in this clause.
        rivals = [each for each in unique if each & set(rows.column_names)]
        if self._is_mysql and is_whole and rivals == [set(keys)] and "%" not in "".join(changed):
            changes = ", ".join(f"{name} = VALUES({name})" for name in changed)
            return self.insert(rows, f" ON DUPLICATE KEY UPDATE {changes}")
        if (self._is_mysql or self._is_sqlite) and set(keys) not in unique:
            self._context.log_warning(
                "The table has no unique index on 'keys'. Add one: this is slow without."
            )
        return self._upsert_each(rows.select([*(others or keys), *keys]), len(changed), others, keys)

    def _upsert_each(self, rows: Any, changed: int, others: list[str], keys: list[str]) -> None:
        pairs = [
            f"{self._quoted(name)} = {mark}"
            for name, mark in zip(rows.column_names, self._marks(rows.num_columns), strict=True)
        ]
        update = (
            f"UPDATE {self._table} SET {', '.join(pairs[:changed])} WHERE {' AND '.join(pairs[changed:])}"
        )
        insertion = self._insertion([*others, *keys])
        for batch in self._values(rows):
            for row in batch:
                if not self._run(update, row).rowcount:
                    self._run(insertion, row if others else row[changed:])

    def _unique_columns(self) -> list[set[str]]:
        found: Iterable[tuple[str, str]] = ()
        if self._is_mysql:
            shown = self._run(f"SHOW INDEX FROM {self._table} WHERE Non_unique = 0")
            # An index on the start of a text matches other keys too.
            found = [(each.Key_name, "" if each.Sub_part else each.Column_name) for each in shown]
        elif self._is_sqlite:
            query = """
                SELECT i.name, c.name FROM pragma_index_list(?1, ?2) AS i, pragma_index_info(i.name, ?2) AS c
                WHERE "unique" AND NOT partial UNION SELECT '', name FROM pragma_table_info(?1, ?2) WHERE pk
            """
            found = self._run(query, (self._name, self._schema or "main"))
        indexes: dict[str, set[str]] = {}
        for index, column in found:
            indexes.setdefault(index, set()).add(column)
        return list(indexes.values())

    def _values(self, rows: Any) -> Iterator[list[tuple[Any, ...]]]:
        for name in filter(self._takes_text_for_numbers, rows.column_names):
            if is_text(rows[name]):
                is_code = pc.match_substring_regex(rows[name], r"^(0\d+|\+\d+|\d{19,}|\d+\.\d*0|\d+[eE]\d+)$")
                refuse_any(
                    name, rows[name], is_code, f"{self._declared[name]}, which to SQLite means a number"
                )
        for batch in batches(rows):
            if self._context.cancelled:
                return
            columns = map(self._cells, batch.column_names, batch.columns)
            yield list(zip(*columns, strict=True))

    def _takes_text_for_numbers(self, name: str) -> bool:
        """SQLite does in a column of a type that it does not know, such as STRING."""
        declared = self._declared[name].lower()
        return self._is_sqlite and declared not in ("", "any", "blob") and not _TEXT.search(declared)

    def _cells(self, name: str, cells: Any) -> Any:
        family, kind = stored_as(cells.type), kind_of(self._declared[name])
        as_words = ("number", "boolean") if _TEXT.search(self._declared[name]) else ()
        if family == "decimal" and self._is_sqlite and kind != "string":
            if (cells := as_plain_numbers(cells)) is None:
                raise PermanentError(
                    f"Column '{name}' has more digits than a number in SQLite. Round it, or store it as TEXT."
                )
        elif family == "datetime" and kind == "datetime" and not self._is_sqlite:
            cells = cells.cast(pa.timestamp("us"), safe=False)  # as UTC
        elif family in ("date", "datetime") and (self._is_sqlite or kind == "string"):
            cells = moments_for_sqlite(cells)
        elif family in ("json", "text") or (kind == "string" and family in ("decimal", *as_words)):
            cells = as_text(cells)
        return cells.to_pylist()

    def commit(self) -> None:
        self._connection.commit()
