"""Run a flow in a test: in memory, without sleeping, and with chosen nodes and signals stood in for."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace as with_fields
from functools import partial
from types import CodeType
from typing import Any

from dagy.engine.plan.compiler import compile_plan
from dagy.engine.plan.model import Code, DurableBody, Plan, PlanNode
from dagy.engine.reuse.renewals import is_inside_body
from dagy.engine.runtime.options import Options
from dagy.engine.runtime.supervisor import drive
from dagy.errors import DagyError
from dagy.executors.protocol import Work
from dagy.fingerprints.reach import reachable
from dagy.nodes.execution import ExecutionContext
from dagy.nodes.traits import NO_TRAITS
from dagy.runs.drafts import new_run, store_run
from dagy.runs.signals import send_message
from dagy.runs.views import Run
from dagy.sdk.callables import NodeMaker
from dagy.sdk.loading import FlowLike, as_flow
from dagy.sdk.options import check_options
from dagy.sdk.tasks import context_for_test
from dagy.spec.model import FlowSpec, NodeSpec
from dagy.spec.params import bind_params
from dagy.spec.ports import ports_of
from dagy.spec.problems import suggest
from dagy.store.run_meta import RunMeta
from dagy.store.store import MEMORY, Store

__all__ = ["context", "run"]


def run(
    flow: FlowLike,
    params: Mapping[str, Any] | None = None,
    replace: Mapping[str, Any] | None = None,
    signals: Mapping[str, Any] | None = None,
    messages: Mapping[str, Iterable[Any]] | None = None,
) -> Run:
    """Run a flow in a store of its own that is never written to disk. Waits and retry delays take no time.

    `replace` maps a node's path without indexes to the value of its first output, or to a function that
    gets the node's inputs and gives that value. `signals` maps a path, with or without indexes, to
    its answer. `messages` maps a topic to what `dagy.receive` gets, in order.
    """
    graph = as_flow(flow).graph()
    graph.warn()
    stand_ins = replace or {}
    plan = compile_plan(graph.spec, partial(_stand_in, stand_ins))
    for address in stand_ins:
        _check_exists(plan, address)
    store = Store(MEMORY)
    row = new_run(
        store, plan.definition, bind_params(plan.spec, params or {}), meta=RunMeta(executor="local")
    )
    claim = store_run(store, row, plan.definition, own=True)
    assert claim is not None
    for topic, values in (messages or {}).items():
        for value in values:
            send_message(store, row, topic, value)
    return Run(
        store,
        drive(store, claim, plan, Options(skip_sleeps=True, skip_commit_actions=True, signals=signals or {})),
    )


@contextmanager
def context(**fields: Any) -> Iterator[ExecutionContext]:
    """Give `dagy.context()` to the tasks that are called in this block, as plain functions.

    It takes the context's fields, such as `secrets` and `attempt`, and keeps their `logs` and `usage`.
    """
    check_options(fields, inspect.signature(ExecutionContext).parameters)
    token = context_for_test.set(given := ExecutionContext(**fields))
    try:
        yield given
    finally:
        context_for_test.reset(token)


def _check_exists(plan: Plan, address: str) -> None:
    """A durable flow's calls are not known in advance, but a name that its code never reaches is a slip."""
    names = set(plan.nodes) - {""}
    if is_inside_body(plan, address):
        bodies = [node.body.code for node in plan.nodes.values() if isinstance(node.body, DurableBody)]
        prefix = "".join(address.rpartition("/")[:2])
        names |= {prefix + name for found in reachable(bodies, _inside) for name in _names_of(found)}
    if address not in names:
        fix = suggest(address, names, "Name it by its path without indexes, such as each/classify.")
        raise DagyError(f"Flow '{plan.spec.name}' has no node '{address}' to replace. {fix}")


def _inside(found: Any) -> Iterable[Any] | None:
    if isinstance(found, NodeMaker):
        return [getattr(found, "function", None)]
    return [] if str(getattr(found, "__module__", "")).startswith("dagy.") else None


def _names_of(found: Any) -> Iterable[str]:
    if type(found) is CodeType:
        return [*found.co_names, *found.co_varnames, *(text for text in found.co_consts if type(text) is str)]
    return [found.__name__] if isinstance(found, NodeMaker) else []


def _stand_in(stand_ins: Mapping[str, Any], planned: PlanNode, node: NodeSpec, flow: FlowSpec) -> None:
    if (address := planned.address) not in stand_ins:
        return
    given = stand_ins[address]
    ports = ports_of(node, flow)
    function: Callable[..., Any] = given if callable(given) else lambda **_: given
    work = planned.work or Work(None, node.type, False, False, flow.name, flow.version, flow.folder)
    planned.work = with_fields(
        work,
        target=_by_position(
            function, [name for name in (*ports.inputs, *node.inputs) if name in node.inputs]
        ),
        is_node=False,
        is_async=False,
        timeout=None,
        positional=(),
        stores_exception=True,
        result_port=ports.first_output or "output",
    )
    planned.body, planned.config, planned.executor, planned.code = None, (), None, Code((), address)
    planned.needs_process = planned.reads_files = planned.cache = False
    planned.traits = NO_TRAITS


def _by_position(function: Callable[..., Any], ports: list[str]) -> Callable[..., Any]:
    """Pass the inputs by name where the function has those names, and otherwise in the ports' order."""

    def call(**inputs: Any) -> Any:
        try:
            inspect.signature(function).bind(**inputs)
        except (TypeError, ValueError):
            args, inputs = [inputs[port] for port in dict.fromkeys(ports) if port in inputs], {}
        else:
            args = []
        return function(*args, **inputs)

    return call
