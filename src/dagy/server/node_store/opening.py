"""Choose the node store that DAGY_NODE_STORE names."""

from __future__ import annotations

import os
from importlib.util import find_spec

from dagy.server.node_store.base import NodeStore
from dagy.server.node_store.sql import SqlNodeStore
from dagy.store.database import StoreError
from dagy.store.store import Store


def open_node_store(store: Store) -> NodeStore:
    """Open it once for each process, and keep it."""
    choice = os.environ.get("DAGY_NODE_STORE", "").strip()
    if not choice:
        return SqlNodeStore(store.custom_nodes)
    if choice.lower() != "dynamodb":
        raise StoreError(f"DAGY_NODE_STORE is '{choice}'. Use `dynamodb`, or unset it to use the main store.")
    if find_spec("pynamodb") is None:
        raise StoreError("DAGY_NODE_STORE=dynamodb needs PynamoDB. Install it: pip install 'dagy[aws]'")
    from dagy.server.node_store.dynamodb import DynamoNodeStore

    return DynamoNodeStore()
