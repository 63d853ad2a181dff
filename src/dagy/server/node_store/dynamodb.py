"""Custom nodes in DynamoDB.

An index lags behind its table, so it only names candidates, which are then read consistently from the table.
The nodes that this process wrote lately are candidates too. That leaves one effect of the lag: a node that
another server has just created, or moved to a category, can take a moment to be listed.
"""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from botocore.exceptions import BotoCoreError
from botocore.session import Session
from pynamodb.connection import Connection
from pynamodb.exceptions import DoesNotExist, PynamoDBException, TransactWriteError
from pynamodb.models import Model
from pynamodb.transactions import TransactWrite

from dagy.server.node_store.base import NodeStore
from dagy.server.node_store.records import (
    FORMAT,
    CustomNode,
    NodeVersion,
    check_format,
    from_snapshot,
    to_snapshot,
)
from dagy.server.node_store.tables import DefinitionItem, VersionItem
from dagy.store.database import StoreError

M = TypeVar("M", bound=Model)

_LAG_SECONDS = 300
_CLIENT = {"connect_timeout_seconds": 3, "read_timeout_seconds": 10, "max_retry_attempts": 2}
_LOST_RACE = {"ConditionalCheckFailed", "TransactionConflict"}
_SAME_IN_BOTH = (
    *("label", "description", "category", "icon", "color", "author", "official", "tags", "import_path"),
    *("enabled", "deprecated", "version", "created_at", "updated_at"),
)


class DynamoNodeStore(NodeStore):
    def __init__(self) -> None:
        self._region = _region()
        self._definitions = self._bind(DefinitionItem)
        self._versions = self._bind(VersionItem)
        self._connection = Connection(self._region, **_CLIENT)  # type: ignore[arg-type]
        self._lock = threading.Lock()
        self._written: dict[tuple[str, str], float] = {}
        # A wrong table or missing permission shows at start-up, not in someone's first request.
        self._read("", "probe")
        self._read_versions("", "probe", 1)

    def _bind(self, model: type[M]) -> type[M]:
        """PynamoDB keeps a table's name and connection on the class, so each store has its own subclass."""
        default = model.Meta.table_name
        name = os.environ.get(f"{default}_TABLE") or default
        meta = type("Meta", (), {"table_name": name, "region": self._region, **_CLIENT})
        return type(model.__name__, (model,), {"Meta": meta})

    def _read(self, org: str, node_type: str) -> CustomNode | None:
        with self._explained():
            try:
                return _node(self._definitions.get(_scoped(org, node_type), consistent_read=True))
            except DoesNotExist:
                return None

    def _read_all(self, org: str, category: str | None) -> list[CustomNode]:
        with self._lock:
            horizon = time.monotonic() - _LAG_SECONDS
            self._written = {written: at for written, at in self._written.items() if at > horizon}
            keys = {key for owner, key in self._written if owner == org}
        with self._explained():
            if category is None:
                indexed = self._definitions.by_org.query(org)
            else:
                within = self._definitions.category_sort.startswith(_scoped(category, ""))
                indexed = self._definitions.by_org_and_category.query(org, within)
            keys.update(item.node_type for item in indexed)
            items = self._definitions.batch_get(keys, consistent_read=True)
            return [_node(item) for item in items if category in (None, item.category)]

    def _read_versions(self, org: str, node_type: str, limit: int | None) -> list[NodeVersion]:
        with self._explained():
            items = self._versions.query(
                _scoped(org, node_type), consistent_read=True, scan_index_forward=False, limit=limit
            )
            return [
                NodeVersion(
                    int(item.version),
                    from_snapshot(item.definition_snapshot),
                    item.change_summary,
                    item.created_by,
                    item.created_at,
                )
                for item in items
            ]

    def _commit(self, org: str, entry: NodeVersion, *, deleted: bool) -> bool:
        node, key = entry.node, _scoped(org, entry.node.node_type)
        definition = self._definitions(
            key,
            org_id=org,
            category_sort=_scoped(node.category, node.node_type),
            connectors_json=json.dumps(node.connectors, separators=(",", ":")),
            config_schema_json=json.dumps(node.config_schema, separators=(",", ":")),
            format=FORMAT,
            **{name: getattr(node, name) for name in _SAME_IN_BOTH},
        )
        version = self._versions(
            key,
            entry.version,
            org_id=org,
            definition_snapshot=to_snapshot(node),
            change_summary=entry.change_summary,
            created_by=entry.created_by,
            created_at=entry.created_at,
        )
        with self._lock:
            self._written[org, key] = time.monotonic()
        with self._explained():
            try:
                # botocore gives the request a token, so its own retries cannot apply it twice.
                with TransactWrite(connection=self._connection) as transaction:
                    transaction.save(version, condition=self._versions.version.does_not_exist())
                    (transaction.delete if deleted else transaction.save)(definition)
            except TransactWriteError as error:
                if error.cause_response_code == "TransactionCanceledException" and any(
                    reason and reason.code in _LOST_RACE for reason in error.cancellation_reasons
                ):
                    return False
                raise
        return True

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (PynamoDBException, BotoCoreError) as error:
            cause = getattr(error, "cause_response_message", None) or getattr(error, "cause", None) or error
            fix = "Check AWS_REGION, the AWS credentials and what they are allowed to do."
            if getattr(error, "cause_response_code", None) == "ResourceNotFoundException":
                fix = (
                    "Create them with infrastructure/dagy_stack.py, or name yours in "
                    "DAGY_NODE_DEFINITIONS_TABLE and DAGY_NODE_VERSIONS_TABLE."
                )
            raise StoreError(
                f"The DynamoDB tables {self._definitions.Meta.table_name} and "
                f"{self._versions.Meta.table_name} in {self._region} cannot be used: "
                f"{str(cause).rstrip('.')}. {fix}"
            ) from None


def _region() -> str:
    """In the AWS command line's order. botocore reads AWS_DEFAULT_REGION, then the profile."""
    try:
        return os.environ.get("AWS_REGION") or Session().get_config_variable("region") or "us-east-1"
    except BotoCoreError as error:
        raise StoreError(f"DynamoDB's region cannot be chosen: {error}. Check AWS_PROFILE.") from None


def _scoped(scope: str, name: str) -> str:
    # Escaped, so that no two pairs give the same key.
    return f"{scope.replace('%', '%25').replace('#', '%23')}#{name}"


def _node(item: DefinitionItem) -> CustomNode:
    node_type = item.node_type.partition("#")[2]
    check_format(item.format, node_type)
    return CustomNode(
        node_type=node_type,
        connectors=json.loads(item.connectors_json),
        config_schema=json.loads(item.config_schema_json),
        **{name: getattr(item, name) for name in _SAME_IN_BOTH},
    )
