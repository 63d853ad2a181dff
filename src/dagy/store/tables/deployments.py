"""Deployed versions of flows, and the snapshots of code that they share."""

from __future__ import annotations

import json
from contextlib import AbstractContextManager
from typing import NamedTuple

from dagy.store.database import Database, matching
from dagy.store.run_meta import RunMeta
from dagy.values.secrecy import Cipher


class DeploymentRow(NamedTuple):
    id: str
    org: str
    flow: str
    environment: str
    version: str
    digest: str
    active: int
    created_at: float
    created_by: str


_COLUMNS = ", ".join(DeploymentRow._fields)


class DeploymentTable:
    def __init__(self, database: Database, cipher: Cipher) -> None:
        self._db = database
        self._cipher = cipher

    def changing(self) -> AbstractContextManager[None]:
        """A transaction for any change. There is one lock for all flows, which share their snapshots."""
        return self._db.transaction(sync=True, lock="deployments")

    def find(self, **columns: str | int | None) -> list[DeploymentRow]:
        """Newest first."""
        condition, args = matching(columns)
        sql = f"SELECT {_COLUMNS} FROM deployments WHERE {condition} ORDER BY created_at DESC"
        return [DeploymentRow(*row) for row in self._db.query(sql, args)]

    def add(self, row: DeploymentRow, program: bytes, *, seal: bool) -> None:
        self._db.execute(
            f"INSERT INTO deployments ({_COLUMNS}, sealed, program) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*row, int(seal), self._cipher.seal(program) if seal else program),
        )

    def program(self, identity: str) -> bytes:
        [(sealed, data)] = self._db.query("SELECT sealed, program FROM deployments WHERE id = ?", (identity,))
        return bytes(self._cipher.open(data) if sealed else data)

    def set_active(self, org: str, flow: str, environment: str, identity: str | None) -> None:
        self._db.execute(
            "UPDATE deployments SET active = CASE WHEN id = ? THEN 1 ELSE 0 END "
            "WHERE org = ? AND flow = ? AND environment = ?",
            (identity, org, flow, environment),
        )

    def used_by_runs(self, org: str, flow: str) -> set[str | None]:
        found = self._db.query("SELECT meta FROM runs WHERE org = ? AND flow = ?", (org, flow))
        return {RunMeta.from_json(json.loads(meta)).deployment for (meta,) in found}

    def delete(self, identity: str) -> None:
        self._db.execute("DELETE FROM deployments WHERE id = ?", (identity,))

    def add_snapshot(self, digest: str, archive: bytes) -> None:
        sql = "INSERT INTO snapshots (digest, archive) VALUES (?, ?) ON CONFLICT DO NOTHING"
        self._db.execute(sql, (digest, archive))

    def snapshot(self, digest: str) -> bytes:
        return bytes(self._db.query("SELECT archive FROM snapshots WHERE digest = ?", (digest,))[0][0])

    def delete_snapshot(self, digest: str) -> None:
        self._db.execute("DELETE FROM snapshots WHERE digest = ?", (digest,))
