"""Connections to PostgreSQL: set up alike, lent to one thread at a time, and made anew after a restart."""

from __future__ import annotations

import logging
import os
import select
import time
import weakref
from functools import partial
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import Int8BinaryDumper
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from dagy.store.database import StoreError

MAX_CONNECTIONS = 8
IDLE_TRANSACTION_SECONDS = 10.0
LOCK_SECONDS = 60

# Each gives way to the URL. The last four find a peer that has vanished without closing the connection.
_DEFAULTS = {
    "application_name": "dagy",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "2",
    "tcp_user_timeout": "20000",
}
_SETTINGS = """
    SET {scope} lock_timeout = '{lock}s';
    SET {scope} idle_in_transaction_session_timeout = {idle};
    SET {scope} tcp_user_timeout = {idle};
    SELECT set_config('synchronous_commit', 'on', '{scope}' = 'LOCAL')
    WHERE current_setting('synchronous_commit') = 'off'
"""
_POOL_NAME = "dagy-store"
# A failure to connect has no SQLSTATE. Waiting mends none of these.
_REFUSALS = {
    "password": "Check the user and password in the URL, or PGPASSWORD.",
    "pg_hba.conf": "Allow this host and user in the server's pg_hba.conf.",
    "does not exist": "Create it first: dagy makes its tables, but no database or role.",
    "unsupported startup parameter": "PgBouncer passes on no `options`. Use ALTER ROLE ... SET instead.",
}


class Connection(psycopg.Connection[tuple[Any, ...]]):
    statements: psycopg.RawCursor[tuple[Any, ...]]  # its one cursor, which remembers how to convert values
    begin: bytes

    @classmethod
    def connect(cls, conninfo: str = "", **parameters: Any) -> Self:
        """The pool connects on a thread of its own, so a failure is also left in `failures`."""
        failures, connection = parameters.pop("failures"), None
        try:
            connection = super().connect(conninfo, autocommit=True, **parameters)
            connection._set_up()
        except psycopg.Error as error:
            if connection:
                connection.close()
            failures[:] = [(time.monotonic(), str(error))]
            raise
        return connection

    def _set_up(self) -> None:
        settings = partial(_SETTINGS.format, lock=LOCK_SECONDS, idle=round(IDLE_TRANSACTION_SECONDS * 1000))
        # A pooler makes up a process id. Behind one, nothing may outlast a transaction.
        if self.execute("SELECT pg_backend_pid()").fetchall() != [(self.info.backend_pid,)]:
            self.prepare_threshold = None
            self.begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings(scope='LOCAL')}".encode()
        else:
            self.execute(f"SET default_transaction_isolation = 'read committed'; {settings(scope='SESSION')}")
            self.prepare_threshold, self.prepared_max, self.begin = 1, 256, b"BEGIN"
        for kind in (int, bool):  # as in SQLite; psycopg would choose a type by each number's size
            self.adapters.register_dumper(kind, Int8BinaryDumper)
        self.statements = psycopg.RawCursor(self)
        self.statements.format = psycopg.pq.Format.BINARY


class Connections:
    def __init__(self, url: str) -> None:
        self._failures: list[tuple[float, str]] = []
        parameters: dict[str, Any] = _DEFAULTS | _parse(url) | {"client_encoding": "UTF8"}
        given = parameters.get
        self.place = f"postgresql://{given('host', '')}:{given('port', 5432)}/{given('dbname', '')}"
        patience, self._patience = _reconnect_seconds(), 0  # A wrong address is reported at once.
        self._pool = ConnectionPool(
            connection_class=Connection,
            kwargs=parameters | {"failures": self._failures},
            min_size=0,
            max_size=MAX_CONNECTIONS,
            name=_POOL_NAME,
            reconnect_timeout=0,  # `borrow` asks again, without the pool's ever longer pauses
            num_workers=1,
            open=True,
        )
        self.give_back = self._pool.putconn
        self.close = weakref.finalize(self, _close, self._pool, os.getpid())
        self.give_back(self.borrow())
        self._patience = patience

    def borrow(self) -> Connection:
        """A working connection. If the server is away, wait for it."""
        asked_at = time.monotonic()
        while True:
            try:
                connection = self._pool.getconn(timeout=0.2)
            except PoolClosed:
                raise StoreError(f"The store at {self.place} has been closed.") from None
            except PoolTimeout:
                for failed_at, text in self._failures[:]:
                    error = self._explained(text)
                    can_wait = isinstance(error, _Unreachable) and failed_at < asked_at + self._patience
                    if failed_at > asked_at and not can_wait:
                        raise error from None
                continue
            # A server has nothing to say on an idle connection but goodbye. Seeing that before a write is
            # sent spares the doubt over whether it was applied.
            if not _has_input(connection.pgconn.socket):
                return connection
            connection.close()
            self.give_back(connection)

    def _explained(self, text: str) -> StoreError:
        cause = text.partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
        message = f"The store at {self.place} cannot be reached: {cause}."
        for sign, fix in _REFUSALS.items():
            if sign in cause:
                return StoreError(f"{message} {fix}")
        return _Unreachable(f"{message} Check that PostgreSQL runs there and takes connections.")


class _Unreachable(StoreError):
    """The server does not take connections now, but may soon."""


def _parse(url: str) -> dict[str, Any]:
    # Neither libpq's message nor any part of a misread URL is shown: it could be a piece of the password.
    malformed = StoreError(
        "The store's PostgreSQL URL cannot be read. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with any @, / or % in the password as %40, %2F or %25, and only libpq's options after a ?."
    )
    try:
        parts = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        raise malformed from None
    if "@" in f"{parts.get('host')}{parts.get('dbname')}" or str(parts.get("port", "")).strip("0123456789,"):
        raise malformed
    return parts


def _reconnect_seconds() -> int:
    text = os.environ.get("DAGY_RECONNECT_SECONDS", "").strip() or "60"
    if not text.isdecimal():
        raise StoreError(f"DAGY_RECONNECT_SECONDS is '{text}'. Give a whole number of seconds, such as 60.")
    return int(text)


def _has_input(socket: int) -> bool:
    if os.name == "nt":  # it has no poll, and elsewhere select refuses high descriptors
        return bool(select.select([socket], [], [], 0)[0])
    poll = select.poll()
    poll.register(socket, select.POLLIN)
    return bool(poll.poll(0))


def _close(pool: ConnectionPool[Connection], creator: int) -> None:
    if os.getpid() == creator:  # a forked child must not hang up its parent's connections
        pool.close(timeout=0)


def _is_of_another_pool(record: logging.LogRecord) -> bool:
    """Ours would warn several times a second of an outage that dagy reports itself."""
    return not any(isinstance(arg, Connection) or _POOL_NAME in str(arg) for arg in record.args or ())


logging.getLogger("psycopg.pool").addFilter(_is_of_another_pool)
