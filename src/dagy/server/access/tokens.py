"""Who is calling: tokens and browser sessions, of which the store keeps only hashes."""

import hashlib
import hmac
import os
import re
import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Final, get_args

from dagy.errors import DagyError
from dagy.server.models.common import Role
from dagy.server.models.system import NewToken, Token
from dagy.store.database import Database
from dagy.store.folders import write_new
from dagy.store.runs import DEFAULT_ORG
from dagy.store.store import Store

ROLES: Final[tuple[Role, ...]] = get_args(Role)
SESSION_SECONDS: Final = 14 * 24 * 3600
_ID_LENGTH: Final = 12
# Lower case only: an organisation names a folder, and some file systems ignore case.
_ORG: Final = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


@dataclass(frozen=True, slots=True)
class Caller:
    org: str
    role: Role
    name: str
    is_root: bool = False  # holds the server's own token, and may act for any organisation

    def may(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


def check_org(org: str) -> str:
    if not _ORG.fullmatch(org):
        raise DagyError(
            f"{org[:80]!r} cannot name an organisation. Use up to 64 lower-case letters, digits, - and _."
        )
    return org


def root_token(store: Store) -> str:
    """DAGY_TOKEN, or one that is generated once and kept beside the store."""
    if given := os.environ.get("DAGY_TOKEN", "").strip():
        return given
    file = store.folder / "token"
    write_new(file, _generate().encode(), sync=True, replace=False, mode=0o600)
    return file.read_text(encoding="utf-8").strip()


def _generate() -> str:
    return f"dagy_{secrets.token_urlsafe(32)}"


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class Tokens:
    def __init__(self, database: Database) -> None:
        self._db = database

    def create(self, org: str, role: Role, name: str = "") -> NewToken:
        token, now = _generate(), time.time()
        with self._db.transaction(sync=True):
            self._db.execute(
                "INSERT INTO tokens (hash, org, role, name, created_at) VALUES (?, ?, ?, ?, ?)",
                (_hash(token), check_org(org), role, name, now),
            )
        return NewToken(**dict(_token(_hash(token), org, role, name, now)), token=token)

    def all(self, org: str | None = None) -> list[Token]:
        rows = self._db.query("SELECT hash, org, role, name, created_at FROM tokens ORDER BY created_at")
        return [_token(*row) for row in rows if org in (None, row[1])]

    def revoke(self, token_id: str, org: str | None = None) -> bool:
        if token_id not in {token.id for token in self.all(org)}:
            return False
        with self._db.transaction(sync=True):
            self._db.execute(f"DELETE FROM tokens WHERE substr(hash, 1, {_ID_LENGTH}) = ?", (token_id,))
        return True


def _token(digest: str, org: str, role: Role, name: str, created_at: float) -> Token:
    created = datetime.fromtimestamp(created_at, UTC)
    return Token(id=digest[:_ID_LENGTH], org=org, role=role, name=name, created_at=created)


class Credentials:
    """Tells callers from their tokens and cookies."""

    def __init__(self, database: Database, root: str) -> None:
        self._db = database
        self._root_hash = _hash(root)
        self.link_code = secrets.token_urlsafe(24)
        """Signs a browser in until this server stops, so that no lasting token is written to a log."""

    def root(self, token: str) -> Caller | None:
        """The caller if this is the server's own token. It needs no database."""
        return self._root(_hash(token))

    def by_token(self, token: str) -> Caller | None:
        return self._by_hash(_hash(token))

    def by_cookie(self, cookie: str) -> Caller | None:
        sql = "SELECT token_hash FROM sessions WHERE hash = ? AND expires_at > {now}"
        found = self._db.query(sql, (_hash(cookie),))
        return self._by_hash(found[0][0]) if found else None

    def open_session(self, token: str) -> str:
        return self._open_session(_hash(token))

    def open_session_by_link(self, code: str) -> str | None:
        is_right = hmac.compare_digest(code.encode(), self.link_code.encode())
        return self._open_session(self._root_hash) if is_right else None

    def _open_session(self, token_hash: str) -> str:
        cookie = secrets.token_urlsafe(32)
        with self._db.transaction():
            self._db.execute("DELETE FROM sessions WHERE expires_at <= {now}")
            self._db.execute(
                "INSERT INTO sessions (hash, token_hash, expires_at) VALUES (?, ?, {now} + ?)",
                (_hash(cookie), token_hash, SESSION_SECONDS),
            )
        return cookie

    def close_session(self, cookie: str) -> None:
        self._db.execute("DELETE FROM sessions WHERE hash = ?", (_hash(cookie),))

    def _root(self, digest: str) -> Caller | None:
        is_root = hmac.compare_digest(digest, self._root_hash)
        return Caller(DEFAULT_ORG, "admin", "admin", is_root=True) if is_root else None

    def _by_hash(self, digest: str) -> Caller | None:
        if caller := self._root(digest):
            return caller
        found = self._db.query("SELECT org, role, name FROM tokens WHERE hash = ?", (digest,))
        return Caller(found[0][0], found[0][1], found[0][2] or digest[:_ID_LENGTH]) if found else None
