"""A server's tokens and browser sessions, each known by its hash."""

from __future__ import annotations

from typing import Any, NamedTuple

from dagy.store.database import Database, matching


class TokenRow(NamedTuple):
    hash: str
    org: str
    role: Any
    name: str
    created_at: float
    expires_at: float | None = None


_COLUMNS = ", ".join(TokenRow._fields)


class TokenTable:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, token: TokenRow) -> None:
        with self._db.transaction(sync=True):
            self._db.execute(f"INSERT INTO tokens ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?)", token)

    def find(self, **columns: str | None) -> list[TokenRow]:
        condition, args = matching(columns)
        sql = f"SELECT {_COLUMNS} FROM tokens WHERE {condition} ORDER BY created_at"
        return [TokenRow(*row) for row in self._db.query(sql, args)]

    def delete(self, token: TokenRow) -> None:
        with self._db.transaction(sync=True):
            self._db.execute("DELETE FROM tokens WHERE hash = ?", (token.hash,))

    def open_session(self, cookie_hash: str, token_hash: str, seconds: float) -> None:
        with self._db.transaction():
            self._db.execute("DELETE FROM sessions WHERE expires_at <= {now}")
            self._db.execute(
                "INSERT INTO sessions (hash, token_hash, expires_at) VALUES (?, ?, {now} + ?)",
                (cookie_hash, token_hash, seconds),
            )

    def of_session(self, cookie_hash: str) -> str | None:
        """The hash of the token that opened it."""
        sql = "SELECT token_hash FROM sessions WHERE hash = ? AND expires_at > {now}"
        return next((row[0] for row in self._db.query(sql, (cookie_hash,))), None)

    def close_session(self, cookie_hash: str) -> None:
        self._db.execute("DELETE FROM sessions WHERE hash = ?", (cookie_hash,))
