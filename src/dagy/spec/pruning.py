"""Cut a flow down to one node and what that needs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from dagy.errors import DagyError
from dagy.spec.expressions.templates import parse, references
from dagy.spec.graph import sources_of
from dagy.spec.model import FlowSpec, NodeSpec
from dagy.spec.problems import suggest
from dagy.spec.wiring import ReadAt, control_settings, variables_inside


def up_to(spec: FlowSpec, path: str, *, including: bool) -> FlowSpec:
    """The flow without all that the node at `path` does not wait for, and without outputs or triggers."""
    nodes = _needed(spec.nodes, path.split("/"), (), frozenset(), including)
    return replace(spec, nodes=nodes, outputs={}, triggers=[])


def _needed(
    nodes: dict[str, NodeSpec],
    ids: list[str],
    others: Iterable[str],
    variables: frozenset[str],
    including: bool,
) -> dict[str, NodeSpec]:
    """`others` are needed too, by the loop around these nodes."""
    node_id, *inner = ids
    if (node := nodes.get(node_id)) is None:
        raise DagyError(
            f"There is no node '{node_id}' here. {suggest(node_id, nodes, 'Save the flow first.')}"
        )
    if inner:
        node = _with_less_inside(node, inner, variables, including)
    nodes, kept = nodes | {node_id: node}, set[str]()
    pending = [*others, *([node_id] if including or inner else sources_of(node_id, node, variables))]
    while pending:
        if (name := pending.pop()) in nodes and name not in kept:
            kept.add(name)
            pending += sources_of(name, nodes[name], variables)
    return {name: node for name, node in nodes.items() if name in kept}


def _with_less_inside(node: NodeSpec, ids: list[str], variables: frozenset[str], including: bool) -> NodeSpec:
    if node.flow is not None:
        # It is written in place from now on, or it would be read whole from its file again.
        return replace(node, config={}, flow=up_to(node.flow, "/".join(ids), including=including))
    node, inside = replace(node, outputs={}), variables_inside(node, variables)
    steering = [value for _, value, read_at in control_settings(node) if read_at is ReadAt.END]
    others = [read.name for read in references(parse(steering, inside))]
    return replace(node, nodes=_needed(node.nodes, ids, others, inside, including))
