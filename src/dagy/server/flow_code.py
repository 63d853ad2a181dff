"""Give a flow that the server holds as data its code again. Only inspectors and runners use this."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dagy.engine.plan.compiler import compile_plan
from dagy.engine.plan.definitions import as_found_today, recorded_flow
from dagy.engine.plan.model import Plan
from dagy.errors import DagyError
from dagy.flowgram.documents import bind_own_types
from dagy.runs.deployments.snapshots import LaidOut
from dagy.runs.edits import Edits, edits_since
from dagy.runs.resuming import plan_to_continue
from dagy.sdk.loading import flow_today
from dagy.server.models.nodes import NodeDefinition
from dagy.server.registered_nodes import node_class_for
from dagy.spec.importing.frozen import copy_in, use_snapshot
from dagy.spec.model import FlowSpec
from dagy.spec.problems import InvalidFlow, Problem
from dagy.store.run_meta import RunMeta
from dagy.store.runs import RunRow
from dagy.store.store import Store


def attach_registered(spec: FlowSpec, node_types: Mapping[str, NodeDefinition]) -> list[Problem]:
    """Give each node of a registered type its class. Returns why some have none."""
    problems = []
    for address, node, flow in spec.walk():
        if node.type in node_types:
            try:
                node.target = node_class_for(node_types[node.type], flow.folder)
            except InvalidFlow as invalid:
                problems += [replace(problem, node=address, file=flow.file) for problem in invalid.problems]
    bind_own_types(
        spec, lambda kind, at: node_class_for(node_types[kind], at) if kind in node_types else None
    )
    return problems


def plan_of(store: Store, run: RunRow, *, continuing: bool) -> Plan:
    """The plan of a stored run. One that is `continuing` takes today's settings from its flow file."""
    return _planned(store, run, continuing)[0]


def edits_of(store: Store, run: RunRow) -> Edits:
    """What resuming the run leaves out. Raises InvalidFlow if it cannot be resumed."""
    return edits_since(store, run, *_planned(store, run, continuing=True))


def _planned(store: Store, run: RunRow, continuing: bool) -> tuple[Plan, FlowSpec | None]:
    """With the flow as it is today, if that was read."""
    run, today = as_found_today(store, run), None
    if continuing and not run.meta.deployment and not run.meta.source.flow:
        with suppress(DagyError):  # A draft that is broken just now must not fail the runs that wait.
            if (flow := flow_today(run)) and flow.spec.name == run.flow:
                today = flow.spec
                return plan_to_continue(store, run, _completed(today, run)), today
    spec = with_code(store, run, recorded_flow(store, run))
    return (plan_to_continue(store, run, spec), spec) if run.meta.source.flow else (compile_plan(spec), today)


def with_code(store: Store, run: RunRow, recorded: FlowSpec) -> FlowSpec:
    """The run's flow, ready to compile. The process then keeps to its snapshot. Raises InvalidFlow."""
    source = run.meta.source
    if snapshot := run.meta.snapshot:
        copies = LaidOut(store, snapshot)
        copies.link_data(folders_of(recorded))
        source = replace(source, file=str(copy_in(copies.root, source.file or "")))
        use_snapshot(copies.root)
    traced = flow_today(replace(run, meta=RunMeta(source=source))) if source.flow else None
    return _completed(replace(traced.spec, file=recorded.file) if traced else recorded, run)


def folders_of(spec: FlowSpec) -> list[Path]:
    return list(dict.fromkeys([spec.folder, *(flow.folder for _, _, flow in spec.walk())]))


def stand_in(org: str, meta: RunMeta) -> RunRow:
    """A run that is only there to say where a flow's code is."""
    return RunRow("", "", {}, org, meta=meta)


def _completed(spec: FlowSpec, run: RunRow) -> FlowSpec:
    stored = run.meta.server.node_types if run.meta.server else {}
    if problems := attach_registered(spec, {kind: NodeDefinition(**node) for kind, node in stored.items()}):
        raise InvalidFlow(problems)
    return replace(spec, budget=spec.budget | run.meta.budget) if run.meta.budget else spec
