"""The join rule: whether a node whose edges have all settled runs, and with which arguments."""

from __future__ import annotations

from dagy.engine.machine.scopes import BLOCKED, SKIPPED, Job, Scope
from dagy.engine.plan.model import After
from dagy.engine.run_values import RunValues
from dagy.executors.arguments import Argument

Joined = tuple[dict[str, Argument], dict[str, Argument], str | None]
"""A job's inputs, its config, and the node before it that ran again, if one did."""


def join(job: Job, values: RunValues) -> Joined | str:
    """Gives the reason if the node is skipped. An expression may raise."""
    node, scope, stale = job.node, job.scope, job.stale
    if scope.failure is not None and any(scope.results[index] is BLOCKED for index in node.upstream):
        return "upstream_failed"
    if node.after or node.after_any:
        live = [edge for edge in node.after_any if _is_live(edge, scope)]
        if (node.after_any and not live) or not all(_is_live(edge, scope) for edge in node.after):
            return "after_dead"
        for edge in (*node.after, *live):
            source = scope.outer(edge.up)
            if edge.source in source.fresh:
                stale = source.prefix + source.block.nodes[edge.source].name

    inputs, config, any_live = {}, {}, False
    for port, binding, is_edge, required in node.inputs:
        argument = binding.read(scope, values)
        if argument is not None:
            inputs[port] = argument
            any_live = any_live or is_edge
        elif required or not is_edge:
            return "input_dead" if is_edge else "reference_dead"
    if node.has_edges and not any_live:
        return "input_dead"

    if node.when is not None:
        condition = node.when.read(scope, values)
        if condition is None:
            return "reference_dead"
        if not values.decoded(condition):
            return "when_false"
    for name, binding in node.config:
        argument = binding.read(scope, values)
        if argument is None:
            return "reference_dead"
        config[name] = argument
    return inputs, config, stale


def _is_live(edge: After, scope: Scope) -> bool:
    outputs = scope.outer(edge.up).results[edge.source]
    assert outputs is not None
    if edge.port in outputs:
        return True
    # A bare name also counts a node that succeeded without a result, or on any port of a branch.
    return edge.bare and outputs is not SKIPPED and "error" not in outputs and not (edge.port and outputs)
