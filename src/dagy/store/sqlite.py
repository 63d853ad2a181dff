"""The default database: one SQLite file in WAL mode, which several processes may share."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from dagy.store.database import StoreError

_BUSY_SECONDS = 60
_FAILURES = (sqlite3.Error, UnicodeError, OverflowError)  # the last two: a value that SQLite cannot hold


@lru_cache(maxsize=512)
def _dialect(sql: str) -> str:
    return sql.format(
        now="((julianday('now') - 2440587.5) * 86400.0)",
        share="",
        update="",
        unlocked="",
        serial="INTEGER PRIMARY KEY AUTOINCREMENT",  # or a deleted row's number would be given out again
        integer="INTEGER",
        bytes="BLOB",
        keyed="WITHOUT ROWID",
    )


class SqliteDatabase:
    def __init__(self, path: str, *, sync: bool = False) -> None:
        self.failed_at = float("-inf")
        self._path = path
        self._level = "FULL" if sync else "NORMAL"
        self._lock = threading.RLock()
        self._reading = threading.Lock()
        # In a forked child, both are None until it needs them.
        self._cursor: sqlite3.Cursor | None = self._connect()
        self._reader: sqlite3.Cursor | None = None
        _databases.add(self)

    def _connect(self) -> sqlite3.Cursor:
        # Two processes that switch a new file to WAL together get "busy" at once, without the usual wait.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                connection = sqlite3.connect(
                    self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
                )
                connection.execute("PRAGMA journal_mode=WAL").fetchall()
                return connection.execute(f"PRAGMA synchronous={self._level}")
            except sqlite3.Error as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise self._explained(error) from None
                time.sleep(0.01)

    def _writer(self) -> sqlite3.Cursor:
        self._cursor = self._cursor or self._connect()
        return self._cursor

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        try:
            if not self._lock.acquire(blocking=self._path == ":memory:" or not sql.startswith("SELECT")):
                with self._reading:  # A read does not wait behind a write that waits for another process.
                    self._reader = self._reader or self._connect()
                    return list(self._reader.execute(_dialect(sql), args))
            try:
                return self._writer().execute(_dialect(sql), args).fetchall()
            finally:
                self._lock.release()
        except _FAILURES as error:
            raise self._explained(error) from None

    def execute(self, sql: str, args: Sequence[Any] = ()) -> int:
        with self._lock:
            try:
                return (self._cursor or self._writer()).execute(_dialect(sql), args).rowcount
            except _FAILURES as error:
                raise self._explained(error) from None

    @contextmanager
    def transaction(self, *, sync: bool = False, lock: str | None = None) -> Iterator[None]:
        with self._lock:
            connection = self._writer().connection
            if connection.in_transaction:
                yield
                return
            if sync:
                self.execute("PRAGMA synchronous=FULL")
            try:
                self.execute("BEGIN IMMEDIATE")  # the one write lock serves as every named lock
                yield
                self.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.rollback()
                if sync:
                    self.execute(f"PRAGMA synchronous={self._level}")

    def costs_a_round_trip(self) -> bool:
        return False

    def sync(self) -> None:
        if self._path == ":memory:" or self._level == "FULL":
            return
        try:  # SQLite has no lock on this file, which closing it would lose.
            with open(f"{os.path.realpath(self._path)}-wal", "r+b", buffering=0) as log:
                os.fsync(log)
        except OSError as error:
            raise self._explained(error) from None

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?", (name,)))

    def reclaim_space(self) -> None:
        self.execute("VACUUM")
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        with self._lock, self._reading:
            for cursor in filter(None, (self._reader, self._cursor)):
                cursor.connection.close()

    def _explained(self, error: Exception) -> StoreError:
        fixes = {
            sqlite3.SQLITE_FULL: "Free some disk space (`dagy prune` helps).",
            sqlite3.SQLITE_IOERR: "Check that its disk has space and can be written.",
            sqlite3.SQLITE_READONLY: "Make the file and its folder writable.",
            sqlite3.SQLITE_CANTOPEN: "Check that this is a file in a folder that can be written.",
            sqlite3.SQLITE_NOTADB: "Point `store=` or DAGY_STORE at a dagy store, or at a new file.",
            sqlite3.SQLITE_CORRUPT: "Restore it from a backup.",
            sqlite3.SQLITE_BUSY: f"Another program has held it for {_BUSY_SECONDS} s: close that program.",
        }
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            self.failed_at = time.monotonic()
        return StoreError(f"The store at {self._path} failed: {error}. {fixes.get(code, '')}".strip())


# SQLite keeps a file's locks for the whole process, and a forked child would believe that it holds its
# parent's. So a fork waits until no connection is in use, and the child closes those that it inherits.
_databases: weakref.WeakSet[SqliteDatabase] = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    _forking.databases = sorted(_databases, key=id)
    for database in _forking.databases:
        database._lock.acquire()
        database._reading.acquire()


def _after_fork(*, in_child: bool) -> None:
    for database in vars(_forking).pop("databases", ()):
        database._reading.release()
        database._lock.release()
        if in_child and database._path != ":memory:":
            database.close()
            database._cursor = database._reader = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
