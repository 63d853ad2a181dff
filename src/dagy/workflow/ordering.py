"""The order of a workflow's nodes."""

from __future__ import annotations

from collections.abc import Mapping

from dagy.spec.ordering import Cycle, in_order, in_stages
from dagy.workflow.errors import CycleDetectedError
from dagy.workflow.types import WorkflowNode


def sorted_ids(nodes: Mapping[str, WorkflowNode]) -> list[str]:
    """Of the nodes that are ready, always the smallest id next. Raises CycleDetectedError."""
    try:
        return in_order({node_id: node.depends_on for node_id, node in nodes.items()}, sorted(nodes))
    except Cycle as cycle:
        raise CycleDetectedError(cycle.nodes) from None


def stages(nodes: Mapping[str, WorkflowNode], order: list[str]) -> list[set[str]]:
    return list(map(set, in_stages({node_id: nodes[node_id].depends_on for node_id in order})))
