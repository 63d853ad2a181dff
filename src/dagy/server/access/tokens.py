"""Who is calling: tokens and browser sessions, of which the store keeps only hashes."""

import hashlib
import hmac
import os
import re
import secrets
import time
from dataclasses import dataclass
from typing import Final, get_args

from dagy.errors import DagyError
from dagy.server.limits import MAX_TOKEN_SECONDS
from dagy.server.models.common import Role
from dagy.server.models.system import NewToken, Token
from dagy.store.folders import write_new
from dagy.store.runs import DEFAULT_ORG
from dagy.store.store import Store
from dagy.store.tables.tokens import TokenRow, TokenTable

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
    def __init__(self, table: TokenTable) -> None:
        self._table = table

    def create(self, org: str, role: Role, name: str = "", seconds: float | None = None) -> NewToken:
        """Without `seconds` it lasts until it is revoked."""
        if seconds is not None and not 0 < seconds <= MAX_TOKEN_SECONDS:
            raise DagyError("A token must last for more than 0 seconds, and for at most 100 years.")
        token, now = _generate(), time.time()
        row = TokenRow(_hash(token), check_org(org), role, name, now, seconds and now + seconds)
        self._table.add(row)
        return NewToken(**dict(_described(row)), token=token)

    def all(self, org: str | None = None) -> list[Token]:
        return list(map(_described, self._table.find(org=org)))

    def revoke(self, token_id: str, org: str | None = None) -> bool:
        found = [row for row in self._table.find(org=org) if row.hash[:_ID_LENGTH] == token_id]
        for row in found:
            self._table.delete(row)
        return bool(found)


def _described(row: TokenRow) -> Token:
    return Token.model_validate(row._asdict() | {"id": row.hash[:_ID_LENGTH]})


class Credentials:
    """Tells callers from their tokens and cookies."""

    def __init__(self, table: TokenTable, root: str) -> None:
        self._table = table
        self._root_hash = _hash(root)
        self.link_code = secrets.token_urlsafe(24)
        """Signs a browser in until this server stops, so that no lasting token is written to a log."""

    def root(self, token: str) -> Caller | None:
        """The caller if this is the server's own token. It needs no database."""
        return self._root(_hash(token))

    def by_token(self, token: str) -> Caller | None:
        return self._by_hash(_hash(token))

    def by_cookie(self, cookie: str) -> Caller | None:
        digest = self._table.of_session(_hash(cookie))
        return self._by_hash(digest) if digest else None

    def open_session(self, token: str) -> str:
        return self._open_session(_hash(token))

    def open_session_by_link(self, code: str) -> str | None:
        is_right = hmac.compare_digest(code.encode(), self.link_code.encode())
        return self._open_session(self._root_hash) if is_right else None

    def _open_session(self, token_hash: str) -> str:
        cookie = secrets.token_urlsafe(32)
        self._table.open_session(_hash(cookie), token_hash, SESSION_SECONDS)
        return cookie

    def close_session(self, cookie: str) -> None:
        self._table.close_session(_hash(cookie))

    def _root(self, digest: str) -> Caller | None:
        is_root = hmac.compare_digest(digest, self._root_hash)
        return Caller(DEFAULT_ORG, "admin", "admin", is_root=True) if is_root else None

    def _by_hash(self, digest: str) -> Caller | None:
        if caller := self._root(digest):
            return caller
        for row in self._table.find(hash=digest):
            if row.expires_at is None or time.time() < row.expires_at:
                return Caller(row.org, row.role, row.name or digest[:_ID_LENGTH])
        return None
