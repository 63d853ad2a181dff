"""The node registry: built-in types, each organisation's own, and the rules for connecting them."""

from collections import Counter
from dataclasses import replace
from typing import Annotated, Final

from fastapi import APIRouter

from dagy.nodes.connectors import ERROR_PORT, ConnectorDef, validate_connection
from dagy.nodes.metadata import NodeCategory
from dagy.nodes.registry import matches
from dagy.server.errors import Refusal
from dagy.server.flows.catalogue import describe
from dagy.server.models.common import AnyCase, Page, page_of
from dagy.server.models.nodes import (
    Category,
    ConnectionRequest,
    ConnectionVerdict,
    NodeChange,
    NodeDefinition,
    NodeRequest,
    NodeRevision,
    Registry,
)
from dagy.server.node_store.records import CustomNode
from dagy.server.routes.dependencies import Editor, Server, Viewer

router = APIRouter(prefix="/nodes", tags=["nodes"])

_ROUTE_NAMES: Final = frozenset({"builtin", "custom", "categories", "search"})
_LABELS: Final = {NodeCategory.LLM: "LLM", NodeCategory.VECTOR_DB: "Vector database"}


@router.get("/registry")
def list_nodes(
    caller: Viewer, server: Server, category: Annotated[NodeCategory | None, AnyCase] = None
) -> Registry:
    nodes = [node for node in server.catalogue.all(caller.org) if category in (None, node.category)]
    builtin = sum(node.builtin for node in nodes)
    return Registry(items=nodes, total=len(nodes), builtin_count=builtin, custom_count=len(nodes) - builtin)


@router.get("/registry/builtin")
def list_builtin_nodes(caller: Viewer, server: Server) -> Page[NodeDefinition]:
    return page_of(server.catalogue.builtin.values())


@router.get("/registry/custom")
def list_custom_nodes(caller: Viewer, server: Server) -> Page[NodeDefinition]:
    return page_of(server.catalogue.registered(caller.org))


@router.get("/registry/categories")
def list_categories(caller: Viewer, server: Server) -> Page[Category]:
    counts = Counter(node.category for node in server.catalogue.all(caller.org))
    return page_of(
        Category(
            category=kind, label=_LABELS.get(kind, kind.replace("_", " ").capitalize()), count=counts[kind]
        )
        for kind in NodeCategory
    )


@router.get("/registry/search")
def search_nodes(caller: Viewer, server: Server, q: str) -> Page[NodeDefinition]:
    return page_of(node for node in server.catalogue.all(caller.org) if matches(dict(node), q))


@router.post("/registry", status_code=201)
def register_node(caller: Editor, server: Server, body: NodeRequest) -> NodeDefinition:
    if body.node_type in server.catalogue.builtin or body.node_type in _ROUTE_NAMES:
        holder = "a route" if body.node_type in _ROUTE_NAMES else "a built-in node"
        raise Refusal(409, f"'{body.node_type}' is the name of {holder}. Choose another.", field="node_type")
    node = CustomNode(**body.model_dump(mode="json"))
    return describe(server.catalogue.custom.create(caller.org, node, by=caller.name))


@router.get("/registry/{node_type}")
def get_node(caller: Viewer, server: Server, node_type: str) -> NodeDefinition:
    return server.catalogue.get(caller.org, node_type)


@router.put("/registry/{node_type}")
def update_node(caller: Editor, server: Server, node_type: str, body: NodeChange) -> NodeDefinition:
    _refuse_builtin(server, node_type)
    if body.node_type not in (None, node_type):
        raise Refusal(422, "A node's type cannot change. Register a new node.", field="node_type")
    changes = body.model_dump(mode="json", include=body.model_fields_set - {"node_type", "change_summary"})
    changed = server.catalogue.custom.update(
        caller.org,
        node_type,
        lambda node: replace(node, **changes),
        by=caller.name,
        summary=body.change_summary,
    )
    return describe(changed)


@router.delete("/registry/{node_type}", status_code=204)
def delete_node(caller: Editor, server: Server, node_type: str) -> None:
    _refuse_builtin(server, node_type)
    server.catalogue.custom.delete(caller.org, node_type, by=caller.name)


@router.get("/registry/{node_type}/versions")
def list_node_versions(caller: Viewer, server: Server, node_type: str) -> Page[NodeRevision]:
    """Newest first. The history outlives a deleted node."""
    if history := server.catalogue.custom.versions(caller.org, node_type):
        return page_of(
            NodeRevision(
                version=str(entry.version),
                definition=describe(entry.node),
                change_summary=entry.change_summary,
                created_by=entry.created_by,
                created_at=entry.created_at,
            )
            for entry in history
        )
    node = server.catalogue.get(caller.org, node_type)
    only = NodeRevision(
        version=node.version, definition=node, change_summary="Built in", created_by="", created_at=None
    )
    return page_of([only])


@router.post("/validate-connection")
def check_connection(caller: Viewer, server: Server, body: ConnectionRequest) -> ConnectionVerdict:
    errors: list[str] = []

    def port(node_type: str, connector_id: str) -> ConnectorDef | None:
        try:
            node = server.catalogue.get(caller.org, node_type)
        except Refusal as unknown:
            errors.append(str(unknown))
            return None
        ports = {connector.id: connector.port() for connector in node.connectors} | {"error": ERROR_PORT}
        if connector_id not in ports:
            errors.append(f"'{node_type}' has no connector '{connector_id}'. It has {', '.join(ports)}.")
        return ports.get(connector_id)

    source = port(body.source_node_type, body.source_connector_id)
    target = port(body.target_node_type, body.target_connector_id)
    if source and target:
        existing = body.existing_source_connections, body.existing_target_connections
        errors = validate_connection(source, target, *existing)
    return ConnectionVerdict(valid=not errors, errors=errors)


def _refuse_builtin(server: Server, node_type: str) -> None:
    if node_type in server.catalogue.builtin:
        raise Refusal(
            403, f"'{node_type}' is built in and cannot be changed. Register your own.", field="node_type"
        )
