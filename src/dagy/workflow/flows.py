"""Turn a workflow into an ordinary dagy flow, whose values are durable and travel along edges.

Each node reads a state key from the last node before it, in sort order, that may write the key. It passes
on the value that it found if it turns out not to write one. So the flow gives what a serial run gives.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from dagy.sdk.flows import Flow
from dagy.sdk.tasks import context
from dagy.sdk.tracing import Trace
from dagy.spec.importing.targets import import_target
from dagy.spec.model import FlowSpec, NodeSpec, ParamSpec
from dagy.values.classes import module_of
from dagy.workflow.naming import flow_ids
from dagy.workflow.sharing import inputs_of, keys_of, writes_of
from dagy.workflow.types import Executor, TriggerType, WorkflowDefinition, WorkflowNode

_INITIAL = "${{ params.initial_data }}"
_Passed = dict[str, Any]  # a node's output: its `result`, and the `shared` values after it


def flow_of(
    workflow: WorkflowDefinition, order: list[str], executor: Executor | None, file: Path | None
) -> Flow[..., Any]:
    spec = FlowSpec(workflow.workflow_id, params={"initial_data": ParamSpec("json", {})}, file=file)
    spec.fail_fast = True
    trace, ids = Trace(spec, spec.nodes), flow_ids(order)
    # The name serves wherever the flow is read back from a file or a store, and the object everywhere else.
    named = executor and f"{module_of(executor)}:{getattr(executor, '__qualname__', 'executor')}"
    target = partial(_perform, executor)
    writers: dict[str, str] = {}
    for node_id in order:
        node = workflow.nodes[node_id]
        inputs = {
            "node": trace.setting(_describe(node), f"Node {node_id}"),
            "executor": named,
            "earlier": {key: writers[key] for key in keys_of(node) if key in writers},
            "initial_data": _INITIAL if any(key not in writers for key in keys_of(node)) else {},
        }
        after = tuple(sorted(ids[needed] for needed in node.depends_on))
        spec.nodes[ids[node_id]] = NodeSpec(
            call=f"{__name__}:run_node", target=target, description=node.agent_id, inputs=inputs, after=after
        )
        writers.update(dict.fromkeys(node.output_mapping.values(), f"${{{{ {ids[node_id]}.output }}}}"))
    last = "shared_data"
    while last in spec.nodes:
        last += "_"
    spec.nodes[last] = NodeSpec(
        call=f"{__name__}:shared_data",
        target=shared_data,
        inputs={"earlier": writers, "initial_data": _INITIAL},
        after=tuple(sorted(ids[leaf] for leaf in workflow.get_leaf_nodes())),
    )
    spec.outputs = {"result": f"${{{{ {last}.output }}}}"}
    return Flow.from_spec(spec)


def _describe(node: WorkflowNode) -> dict[str, Any]:
    described = {field.name: getattr(node, field.name) for field in fields(node)}
    return described | {
        "depends_on": sorted(node.depends_on),
        "trigger_type": TriggerType(node.trigger_type).value,
    }


def _restore(described: Mapping[str, Any]) -> WorkflowNode:
    node = WorkflowNode(**described)
    return replace(node, depends_on=frozenset(node.depends_on), trigger_type=TriggerType(node.trigger_type))


def run_node(node: Any, executor: str | None, earlier: Any, initial_data: Any) -> _Passed:
    """One node of a workflow. `executor` is `module:function`."""
    function = import_target(executor, context().folder) if executor else None
    return _perform(function, node, executor, earlier, initial_data)


def _perform(
    function: Executor | None, node: Any, executor: str | None, earlier: Any, initial_data: Any
) -> _Passed:
    restored, shared = _restore(node), shared_data(earlier, initial_data)
    result = function(restored, inputs_of(restored, shared)) if function else {}
    shared.update(writes_of(restored, result))
    passed_on = filter(shared.__contains__, restored.output_mapping.values())
    return {"result": result, "shared": {key: shared[key] for key in passed_on}}


def shared_data(earlier: Any, initial_data: Any) -> dict[str, Any]:
    """`earlier` has, for a state key, the output of the last node that may have written it."""
    written = {key: passed["shared"][key] for key, passed in earlier.items() if key in passed["shared"]}
    return {**initial_data, **written}
