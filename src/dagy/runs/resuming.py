"""Carry a run on: with fresh retries, its recorded wiring, and today's code, limits and budget."""

from __future__ import annotations

import time
from typing import Any

from dagy.engine.plan.compiler import compile_plan
from dagy.engine.plan.definitions import recorded_flow
from dagy.engine.plan.model import Plan
from dagy.runs.errors import Conflict
from dagy.runs.listeners import tell_workers
from dagy.spec.expressions.templates import ExpressionError, parse_config, references
from dagy.spec.literals import write_setting
from dagy.spec.model import TASK_OPTIONS, UNSET, FlowSpec, NodeSpec
from dagy.spec.problems import InvalidFlow, Problem
from dagy.store.journal import RunChanged
from dagy.store.runs import Claim, RunRow, RunState
from dagy.store.store import Store

_TODAYS = ("call", "target", "concurrency", "max_iterations", "stated", *TASK_OPTIONS)
_WIRING = (
    "inputs",
    "when",
    "for_each",
    "key",
    "break_if",
    "continue_if",
    "state",
    "while_",
    "next",
    "outputs",
)


def claim_to_resume(store: Store, run: RunRow, by: str | None = None) -> Claim | None:
    """Claim a run and give its failed nodes fresh retries. None if it has completed. Raises RunBusy."""
    if not run.params and recorded_flow(store, run).params:
        raise Conflict(f"Run {run.id} never got its parameters. Rerun it, and give them.")
    claim = store.runs.claim(run.id, restart=True)
    if claim is not None:
        try:
            store.runs.append(claim, [RunChanged(time.time(), "resumed")])
            store.runs.note_action(run, "resumed", by)
        except BaseException:
            store.runs.abandon(claim)
            raise
    return claim


def queue_to_resume(
    store: Store, run: RunRow, budget: dict[str, Any] | None = None, by: str | None = None
) -> None:
    """As `claim_to_resume`, but leave the run for a worker."""
    with store.transaction(sync=True):
        if claim := claim_to_resume(store, run, by):
            if budget is not None:
                claim.run.meta.budget = (claim.run.meta.budget or {}) | budget
                store.runs.save_meta(claim.run)
            store.runs.release_as(claim, RunState.QUEUED)
    tell_workers(store)


def plan_to_continue(store: Store, run: RunRow, today: FlowSpec | None) -> Plan:
    spec = recorded_flow(store, run)
    if today is not None:
        _refresh(spec, today)
    for unit, given in (run.meta.budget or {}).items():  # one given on a resume, unless the flow's is larger
        spec.budget = {**spec.budget, unit: max(given, spec.budget.get(unit, 0))}
    try:
        return compile_plan(spec)
    except InvalidFlow as invalid:
        cause = f"run {run.id} keeps the wiring that it started with, and today's code does not fit that"
        fix = f"Mend what is listed, or use `dagy rerun {run.id}`, which takes the flow as it is now."
        raise InvalidFlow([*invalid.problems, Problem("cannot-resume", cause, fix)]) from None


def _refresh(spec: FlowSpec, today: FlowSpec) -> None:
    spec.budget, spec.executor = today.budget, today.executor
    current = {address: node for address, node, _ in today.walk()}
    _copy_annotations(spec, today)
    for address, node, _ in spec.walk():
        newer = current.get(address)
        if newer is None or newer.type != node.type:
            continue
        if config_reads(newer) == config_reads(node):
            node.config = newer.config
        for name in _TODAYS:
            setattr(node, name, getattr(newer, name))
        if node.flow is not None and newer.flow is not None:
            _copy_annotations(node.flow, newer.flow)


def _copy_annotations(spec: FlowSpec, today: FlowSpec) -> None:
    for name in spec.params.keys() & today.params.keys():
        spec.params[name].annotation = today.params[name].annotation


def config_reads(node: NodeSpec) -> Any:
    """The part of a node's config that is wiring."""
    try:
        return {
            (ref.name, ref.port) for template in parse_config(node).values() for ref in references(template)
        }
    except ExpressionError:
        return None


def has_same_wiring(one: FlowSpec, other: FlowSpec) -> bool:
    return one.name == other.name and _wiring(one) == _wiring(other)


def _wiring(spec: FlowSpec) -> Any:
    return write_setting(spec.outputs), {address: wiring_of(node) for address, node, _ in spec.walk()}


def wiring_of(node: NodeSpec) -> Any:
    settings = [write_setting(value) for name in _WIRING if (value := getattr(node, name)) is not UNSET]
    return node.type, tuple(node.after), tuple(node.after_any), settings
