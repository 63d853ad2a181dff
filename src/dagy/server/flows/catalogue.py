"""The node types that one organisation can use: those installed, and those it has registered."""

from collections.abc import Iterable
from functools import cached_property

from dagy.nodes.base import FlowNode
from dagy.server.errors import Refusal
from dagy.server.inspector.pool import Inspectors
from dagy.server.models.nodes import NodeDefinition
from dagy.server.node_store.base import NodeStore
from dagy.server.node_store.records import CustomNode
from dagy.spec.problems import suggest


def describe(node: CustomNode) -> NodeDefinition:
    connectors = node.connectors or [port.to_dict() for port in FlowNode.connectors()]
    return NodeDefinition.model_validate(
        vars(node) | {"version": str(node.version), "builtin": False, "connectors": connectors}
    )


class Catalogue:
    def __init__(self, custom: NodeStore, inspectors: Inspectors) -> None:
        self.custom = custom
        self._inspectors = inspectors

    @cached_property
    def builtin(self) -> dict[str, NodeDefinition]:
        return {
            entry["node_type"]: NodeDefinition.model_validate(entry | {"builtin": True})
            for entry in self._inspectors.ask_afresh("installed_nodes")
        }

    def registered(self, org: str) -> list[NodeDefinition]:
        return [describe(node) for node in self.custom.nodes(org)]

    def all(self, org: str) -> list[NodeDefinition]:
        return [*self.builtin.values(), *self.registered(org)]

    def among(self, org: str, node_types: Iterable[str]) -> dict[str, NodeDefinition]:
        """Those of these types that the organisation has registered."""
        found = (self.custom.get(org, node_type) for node_type in node_types)
        return {node.node_type: describe(node) for node in found if node is not None}

    def get(self, org: str, node_type: str) -> NodeDefinition:
        if found := self.builtin.get(node_type) or self.among(org, [node_type]).get(node_type):
            return found
        fix = suggest(
            node_type, (node.node_type for node in self.all(org)), "GET /nodes/registry lists them."
        )
        raise Refusal(404, f"There is no node type '{node_type}'. {fix}", field="node_type")
