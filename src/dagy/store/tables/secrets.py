"""Named secrets, encrypted in the store or given in the environment, and the key that encrypts them."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

from dagy.errors import DagyError
from dagy.store.database import Database, StoreError, repeatable
from dagy.store.folders import make_private, write_new
from dagy.structs import dataclass
from dagy.values.secrecy import Cipher

_PREFIX = "DAGY_SECRET_"
_SHORTEST_KEY = 32


@dataclass(frozen=True)
class KeySource:
    """DAGY_KEY, or a file that is made on first use. Only the file's path travels to a worker."""

    file: Path

    def __call__(self) -> bytes:
        text = os.environ.get("DAGY_KEY") or self._read()
        if len(text) < _SHORTEST_KEY:
            raise StoreError(
                f"The encryption key (DAGY_KEY or {self.file}) needs at least {_SHORTEST_KEY} characters. "
                "`openssl rand -hex 32` makes one."
            )
        return hashlib.sha512(text.encode()).digest()

    def _read(self) -> str:
        try:
            if not self.file.exists():
                make_private(self.file.parent)
                write_new(self.file, os.urandom(32).hex().encode(), sync=True, replace=False, mode=0o600)
            return self.file.read_text(encoding="utf-8").strip()
        except OSError as error:
            raise StoreError(f"The key file {self.file} cannot be used: {error.strerror}.") from None


_last_scan: tuple[object, Mapping[str, str]] = None, {}


def from_environment() -> Mapping[str, str]:
    """Going through `os.environ` costs as much as a step, so it is done only after a change."""
    global _last_scan
    variables = getattr(os.environ, "_data", os.environ)
    if (scan := _last_scan)[0] != variables:
        seen, names = dict(variables), [name for name in os.environ if name.startswith(_PREFIX)]
        scan = _last_scan = seen, {name.removeprefix(_PREFIX): os.environ[name] for name in names}
    return scan[1]


class Secrets:
    def __init__(self, database: Database, cipher: Cipher) -> None:
        self._db = database
        self._cipher = cipher

    def get(self, org: str, name: str) -> str | None:
        """The stored secret; failing that, the environment's, which all organisations share."""
        found = self._db.query("SELECT sealed FROM secrets WHERE org = ? AND name = ?", (org, name))
        if found:
            return bytes(self._cipher.open(found[0][0])).decode()
        return os.environ.get(_PREFIX + name) or os.environ.get(_PREFIX + name.upper())

    @repeatable
    def set(self, org: str, name: str, value: str) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", name):
            raise DagyError(f"'{name}' cannot name a secret. Use letters, digits and _, as in OPENAI_KEY.")
        if not value:
            raise DagyError(f"The value of secret '{name}' is empty. Give a value, or delete the secret.")
        with self._db.transaction(sync=True):
            self._db.execute(
                "INSERT INTO secrets (org, name, updated_at, sealed) VALUES (?, ?, ?, ?) ON CONFLICT "
                "(org, name) DO UPDATE SET updated_at = excluded.updated_at, sealed = excluded.sealed",
                (org, name, time.time(), self._cipher.seal(value.encode())),
            )

    @repeatable
    def delete(self, org: str, name: str) -> bool:
        with self._db.transaction(sync=True):
            return bool(self._db.execute("DELETE FROM secrets WHERE org = ? AND name = ?", (org, name)))

    def names(self, org: str) -> dict[str, float]:
        """When each stored secret was last set."""
        return dict(
            self._db.query("SELECT name, updated_at FROM secrets WHERE org = ? ORDER BY name", (org,))
        )
