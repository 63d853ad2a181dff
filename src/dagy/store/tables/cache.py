"""Results of `cache: true` nodes, by the fingerprint of their code, config and inputs."""

from __future__ import annotations

import time

from dagy.store.database import Database, repeatable
from dagy.store.journal import pack_values, unpack_values


class Cache:
    def __init__(self, database: Database) -> None:
        self._db = database

    @repeatable
    def get(self, org: str, key: bytes) -> dict[str, bytes] | None:
        """A hit counts as a use, which keeps `prune` away from the result and its blobs."""
        sql = "UPDATE cache SET used_at = ? WHERE org = ? AND key = ? RETURNING outputs"
        found = self._db.query(sql, (time.time(), org, key))
        return unpack_values(found[0][0]) if found else None

    @repeatable
    def remove(self, org: str, key: bytes) -> None:
        self._db.execute("DELETE FROM cache WHERE org = ? AND key = ?", (org, key))

    @repeatable
    def put(self, org: str, key: bytes, outputs: dict[str, bytes]) -> None:
        self._db.execute(
            "INSERT INTO cache (org, key, used_at, outputs) VALUES (?, ?, ?, ?) "
            "ON CONFLICT (org, key) DO UPDATE SET used_at = excluded.used_at, outputs = excluded.outputs",
            (org, key, time.time(), pack_values(outputs)),
        )
