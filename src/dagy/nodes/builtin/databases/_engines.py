"""Connect to a database through SQLAlchemy, run a query there, and explain its errors."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from dagy.formats.columns import as_text
from dagy.nodes import ExecutionContext, NodeError, PermanentError, RetryableError
from dagy.nodes.builtin._cancelling import interrupt_on_cancel
from dagy.nodes.builtin.databases._addresses import Address, sqlite_file
from dagy.nodes.builtin.databases._placeholders import for_sqlalchemy
from dagy.values.jsonform import to_text
from dagy.values.tables import distinct_names, to_arrow

_BATCH_ROWS = 20_000
_LABELS = {"mysql": "MySQL", "mariadb": "MariaDB", "sqlite": "SQLite"}
# Too many connections, a shutdown, a held lock, a deadlock, a killed, refused or lost connection.
_PASSING_IN_MYSQL = {1040, 1203, 1226, 1053, 1205, 1213, 1927, 2002, 2003, 2006, 2013}


def is_mysql(connection: Any) -> bool:
    return connection.dialect.name in ("mysql", "mariadb")


@contextmanager
def connected(address: Address, context: ExecutionContext, *, writing: bool) -> Iterator[Any]:
    """A connection in a transaction, which is rolled back unless it was committed."""
    engine = _engine(address, context, writing)
    try:
        with engine.connect() as connection, interrupt_on_cancel(context, _interrupter(connection)):
            if engine.name == "sqlite":
                # Python's driver would begin only at the first row, after the table is made.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "PRAGMA query_only = ON")
            elif is_mysql(connection):
                # Unless it is strict, the server cuts a value down to fit.
                mode = "sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')"
                connection.exec_driver_sql(f"SET time_zone = '+00:00', {mode}")
                if not writing:
                    connection.exec_driver_sql("SET SESSION TRANSACTION READ ONLY")
            yield connection
    except sa.exc.SQLAlchemyError as error:
        raise _explained(engine.name, error) from None


def _engine(address: Address, context: ExecutionContext, writing: bool) -> Any:
    try:
        url = sa.make_url(address.url)
    except (sa.exc.ArgumentError, ValueError):  # Its message may quote the password.
        raise PermanentError(
            "'url' is not a database's URL. Write postgresql://user@host/database, "
            "mysql://user@host/database or sqlite:///file.db."
        ) from None
    if address.password is not None:
        url = url.set(password=address.password)
    if url.drivername in ("mysql", "mariadb"):
        url = url.set(drivername="mysql+pymysql")
    if file := sqlite_file(address.url, context.folder):
        if not writing and not file.is_file():
            raise PermanentError(
                f"SQLite: there is no file {file}. The path in 'url' is relative to the flow."
            )
        with suppress(OSError):  # SQLite then says that it cannot open the file.
            file.parent.mkdir(parents=True, exist_ok=True)
        url = url.set(database=str(file), query={"timeout": "30", **url.query})
    elif writing and url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
        raise PermanentError(
            "SQLite: 'url' names no file, so the rows would be lost. Write sqlite:///file.db."
        )
    try:
        return sa.create_engine(url, poolclass=sa.NullPool)
    except (sa.exc.ArgumentError, ImportError) as error:
        raise PermanentError(
            f"'url' is for {url.drivername}, which cannot be used ({error}). "
            "Check it, and install that database's SQLAlchemy dialect and driver."
        ) from None


def _interrupter(connection: Any) -> Callable[[], object]:
    driver = connection.connection.driver_connection
    if not is_mysql(connection):
        return getattr(driver, "interrupt", lambda: None)
    number = int(connection.exec_driver_sql("SELECT CONNECTION_ID()").scalar_one())

    def kill_query() -> None:
        with suppress(sa.exc.DBAPIError), connection.engine.connect() as other:
            other.exec_driver_sql(f"KILL QUERY {number}")

    return kill_query


def _explained(dialect: str, error: Any) -> NodeError:
    cause = getattr(error, "orig", None) or error  # SQLAlchemy's own message lists the rows.
    if dialect in ("mysql", "mariadb") and len(cause.args) == 2:
        is_passing, said = cause.args[0] in _PASSING_IN_MYSQL, cause.args[1]
    elif dialect == "sqlite":
        is_passing, said = "locked" in str(cause), cause
    else:
        is_passing, said = isinstance(error, sa.exc.OperationalError), cause
    is_passing = is_passing or getattr(error, "connection_invalidated", False)
    kind = RetryableError if is_passing else PermanentError
    return kind(f"{_LABELS.get(dialect, dialect)}: {str(said).rstrip('.')}.")


def read_query(connection: Any, query: str, params: Mapping[str, Any], context: ExecutionContext) -> Any:
    text, used = for_sqlalchemy(query, params, is_mysql(connection))
    bound = [
        sa.bindparam(
            name,
            _parameter(params[name], is_list, connection.dialect.name),
            sa.types.NullType(),
            expanding=is_list,
        )
        for name, is_list in used.items()
    ]
    result = connection.execution_options(stream_results=True).execute(sa.text(text).bindparams(*bound))
    if not result.returns_rows:
        raise PermanentError("The query gives no rows. It must be one SELECT.")
    names = distinct_names(result.keys())
    chunks: list[list[Any]] = [[] for _ in names]
    classes: list[set[type]] = [set() for _ in names]
    for rows in result.partitions(_BATCH_ROWS):
        for position, cells in enumerate(zip(*rows, strict=True)):
            classes[position].update(map(type, cells))
            chunks[position].append(_column(cells))
    columns = [_joined(each) for each in chunks]
    for name, column, found in zip(names, columns, classes, strict=True):
        if column.type == pa.string() and found - {str, type(None)}:
            context.log_warning(f"Column '{name}' is kept as text: no one type holds all its values.")
    return pa.table(columns, names)


def _parameter(value: Any, is_list: bool, dialect: str) -> Any:
    if is_list:
        items = value if isinstance(value, list | tuple) else [value]
        return [_parameter(item, False, dialect) for item in items]
    if isinstance(value, dict | list | tuple):
        return to_text(value)
    if dialect == "sqlite" and isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if dialect == "sqlite" and isinstance(value, dt.date):  # spelt as a write stores it
        return moments_for_sqlite(pa.array([value]))[0].as_py()
    return value


def moments_for_sqlite(cells: Any) -> Any:
    """With a space, as SQLite's own functions write them."""
    return pc.replace_substring(as_text(cells), "T", " ")


def _column(cells: Any) -> Any:
    column = to_arrow([{"cell": cell} for cell in cells])["cell"]
    if pa.types.is_decimal128(column.type):  # Its precision would follow the batch's largest value.
        return column.cast(pa.decimal128(38, column.type.scale))
    return column


def _joined(chunks: list[Any]) -> Any:
    kinds = {chunk.type for chunk in chunks} - {pa.null()}
    if len(kinds) > 1:
        return _column(cell for chunk in chunks for cell in chunk.to_pylist())
    kind = kinds.pop() if kinds else pa.null()
    return pa.chunked_array([part for chunk in chunks for part in chunk.cast(kind).chunks], kind)
