"""Custom nodes in the main store, SQLite or PostgreSQL."""

from __future__ import annotations

from datetime import datetime

from dagy.server.node_store.base import NodeStore
from dagy.server.node_store.records import CustomNode, NodeVersion, from_snapshot, to_snapshot
from dagy.store.tables.custom_nodes import CustomNodeTable, NodeVersionRow


class SqlNodeStore(NodeStore):
    def __init__(self, table: CustomNodeTable) -> None:
        self._table = table

    def _read(self, org: str, node_type: str) -> CustomNode | None:
        return next(map(from_snapshot, self._table.find(org=org, node_type=node_type)), None)

    def _read_all(self, org: str, category: str | None) -> list[CustomNode]:
        return list(map(from_snapshot, self._table.find(org=org, category=category)))

    def _read_versions(self, org: str, node_type: str, limit: int | None) -> list[NodeVersion]:
        return [
            NodeVersion(version, from_snapshot(snapshot), summary, by, datetime.fromisoformat(at))
            for version, snapshot, summary, by, at in self._table.versions(org, node_type, limit)
        ]

    def _commit(self, org: str, entry: NodeVersion, *, deleted: bool) -> bool:
        node, at = entry.node, entry.created_at.isoformat()
        row = NodeVersionRow(entry.version, to_snapshot(node), entry.change_summary, entry.created_by, at)
        return self._table.add(org, node.node_type, node.category, row, deleted=deleted)
