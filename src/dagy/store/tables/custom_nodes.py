"""The node types that were registered with a server, each as the JSON of its latest and earlier versions."""

from __future__ import annotations

from typing import NamedTuple

from dagy.store.database import Database, matching


class NodeVersionRow(NamedTuple):
    version: int
    snapshot: str
    change_summary: str
    created_by: str
    created_at: str


_COLUMNS = ", ".join(NodeVersionRow._fields)


class CustomNodeTable:
    def __init__(self, database: Database) -> None:
        self._db = database

    def find(self, **columns: str | None) -> list[str]:
        condition, args = matching(columns)
        return [
            row[0] for row in self._db.query(f"SELECT snapshot FROM custom_nodes WHERE {condition}", args)
        ]

    def versions(self, org: str, node_type: str, limit: int | None) -> list[NodeVersionRow]:
        found = self._db.query(
            f"SELECT {_COLUMNS} FROM custom_node_versions WHERE org = ? AND node_type = ? "
            "ORDER BY version DESC" + (f" LIMIT {limit}" if limit else ""),
            (org, node_type),
        )
        return [NodeVersionRow(*row) for row in found]

    def add(self, org: str, node_type: str, category: str, row: NodeVersionRow, *, deleted: bool) -> bool:
        """False if another writer has taken the version's number."""
        key = org, node_type
        with self._db.transaction(sync=True):
            if not self._db.execute(
                f"INSERT INTO custom_node_versions (org, node_type, {_COLUMNS}) "
                "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                (*key, *row),
            ):
                return False
            self._db.execute("DELETE FROM custom_nodes WHERE org = ? AND node_type = ?", key)
            if not deleted:
                self._db.execute(
                    "INSERT INTO custom_nodes (org, node_type, category, snapshot) VALUES (?, ?, ?, ?)",
                    (*key, category, row.snapshot),
                )
        return True
