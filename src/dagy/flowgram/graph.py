"""One level of a valid document as a graph: its order, and which nodes come before which."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import Any, Final

from dagy.spec.ordering import in_order

TERMINAL_TYPES: Final = frozenset({"end", "block-end", "break", "continue"})
_NOTE_TYPES: Final = frozenset({"comment", "group"})


@dataclass(eq=False)
class Vertex:
    """The sets of nodes are bits, by their place in the level's order."""

    node: dict[str, Any]
    sources: dict[tuple[Vertex, str], None] = field(default_factory=dict)  # with their ports
    ports: dict[str, None] = field(default_factory=dict)  # those that have an edge
    is_reachable: bool = False
    awaited: Vertex | None = None  # a source that no path leads to, and whose edge therefore never settles
    bit: int = 0
    ancestors: int = 0
    dominators: int = 0  # the ancestors that have certainly run if this one does

    @property
    def id(self) -> str:
        return str(self.node["id"])

    @property
    def type(self) -> str:
        return str(self.node["type"])


def ordered(nodes: list[dict[str, Any]], edges: list[dict[str, Any]], entry_type: str) -> list[Vertex]:
    """Each node after its sources, and otherwise as listed. Comments and groups are left out."""
    vertices = {node["id"]: Vertex(node) for node in nodes}
    for edge in edges:
        source, target = vertices[edge["sourceNodeID"]], vertices[edge["targetNodeID"]]
        port = edge.get("sourcePortID", "defaultOutput")
        target.sources[source, port] = source.ports[port] = None
    kept = (v for v in vertices.values() if v.type not in _NOTE_TYPES or v.sources or v.ports)
    order = in_order({vertex: [source for source, _ in vertex.sources] for vertex in kept})
    for place, vertex in enumerate(order):
        vertex.bit = 1 << place
        vertex.is_reachable = vertex.type == entry_type or any(s.is_reachable for s, _ in vertex.sources)
        if vertex.is_reachable:
            vertex.awaited = next((source for source, _ in vertex.sources if not source.is_reachable), None)
        vertex.sources = {
            edge: None
            for edge in vertex.sources
            if edge[0].is_reachable and edge[0].type not in TERMINAL_TYPES
        }
        for source, _ in vertex.sources:
            vertex.ancestors |= source.ancestors | source.bit
        if vertex.sources:
            vertex.dominators = reduce(and_, (source.dominators | source.bit for source, _ in vertex.sources))
    return order
