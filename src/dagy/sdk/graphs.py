"""Trace a flow function into a graph. A graph never changes, so any number of runs can share one."""

from __future__ import annotations

import gc
import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import field
from pathlib import Path
from typing import Any

from dagy.engine.plan.compiler import compile_plan
from dagy.engine.plan.model import Plan
from dagy.nodes.registry import node_registry
from dagy.sdk.options import FlowOptions
from dagy.sdk.pitfalls import CODES, pitfalls
from dagy.sdk.refs import USE_DURABLE, FlowDefinitionError, Ref, refs_in
from dagy.sdk.tracing import Trace, inside
from dagy.spec.calls import signature_of
from dagy.spec.model import BODY, UNSET, FlowSpec, NodeSpec, ParamSpec
from dagy.spec.ports import Port, ports_of
from dagy.spec.problems import Problem
from dagy.spec.shared_limits import declare
from dagy.structs import dataclass
from dagy.values.shapes import is_instance

warned: set[Problem] = set()
_being_traced: ContextVar[tuple[object, ...]] = ContextVar("dagy_flows_being_traced", default=())


@dataclass(frozen=True, slots=True, eq=False)
class Graph:
    spec: FlowSpec
    returns: Any  # the shape of the flow's result: dict, None, or the type of one value
    _plans: dict[int, Plan] = field(default_factory=dict)  # by how often node classes had been replaced

    def warn(self) -> None:
        """Log, once in a process, where the flow's function misleads."""
        for problem in self.spec.warnings:
            if problem.code in CODES and problem not in warned:
                warned.add(problem)
                logging.getLogger("dagy").warning("%s", problem)

    def plan(self) -> Plan:
        plan = self._plans.get(node_registry.replacements)
        if plan is None:
            self.warn()
            with _collector_paused():
                plan = compile_plan(self.spec)
            self._plans.clear()
            self._plans[node_registry.replacements] = plan
        return plan


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A plan is many small objects and no garbage. Searching them for cycles takes a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def trace_flow(function: Callable[..., Any], settings: FlowOptions) -> Graph:
    if function in _being_traced.get():
        raise FlowDefinitionError(
            f"Flow '{function.__name__}' calls itself, so its graph has no end. Use dagy.loop. {USE_DURABLE}"
        )
    spec = _empty_spec(function, settings)
    trace = Trace(spec, spec.nodes)
    args, kwargs = _parameters(function, trace)
    token = _being_traced.set((*_being_traced.get(), function))
    try:
        with inside(trace):
            result = function(*args, **kwargs)
            if inspect.iscoroutine(result):
                result = _finish(result, spec.name)
    except ValueError as error:
        _refuse_model_of_references(error)
        raise
    finally:
        _being_traced.reset(token)
    inner = [problem for _, node, _ in spec.walk() if node.flow for problem in node.flow.warnings]
    spec.warnings = list(dict.fromkeys([*pitfalls(function), *inner]))
    if result is None:
        return Graph(spec, None)
    outputs = trace.setting(result, f"The result of flow '{spec.name}'", dead_is_null=True)
    if isinstance(outputs, dict):
        spec.outputs = outputs
        return Graph(spec, dict)
    spec.outputs = {"result": outputs}
    if type(result) is tuple:
        return Graph(spec, tuple.__class_getitem__((Any,) * len(result)))
    return Graph(spec, result._annotation if type(result) is Ref else Any)


def durable_graph(function: Callable[..., Any], settings: FlowOptions, node: NodeSpec) -> Graph:
    """One node, which is given the flow's parameters and gives its result."""
    spec = _empty_spec(function, settings)
    _parameters(function, Trace(spec, spec.nodes))
    node.inputs = {name: f"${{{{ params.{name} }}}}" for name in spec.params}
    spec.nodes[BODY], spec.outputs = node, {"result": f"${{{{ {BODY}.result }}}}"}
    return Graph(spec, Any)


def _empty_spec(function: Callable[..., Any], settings: FlowOptions) -> FlowSpec:
    described: Any = {"name": function.__name__, "description": inspect.getdoc(function) or "", **settings}
    spec = FlowSpec(**described, file=_source_file(function))
    spec.limit = list(declare(settings.get("limit"), spec.limits)) or None
    return spec


def _refuse_model_of_references(error: Any) -> None:
    if is_instance(error, "pydantic_core", "ValidationError"):
        for ref in refs_in([fault["input"] for fault in error.errors() if fault["type"] != "missing"]):
            ref._refuse(f"put into a {error.title}", "Build that in a task.")


def _source_file(function: Callable[..., Any]) -> Path | None:
    file = Path(inspect.unwrap(function).__code__.co_filename)
    return file.absolute() if file.is_file() else None


def _parameters(function: Callable[..., Any], trace: Trace) -> tuple[list[Ref], dict[str, Ref]]:
    ports = ports_of(NodeSpec(target=function), trace.spec).inputs
    args, kwargs = [], {}
    for name, parameter in signature_of(function).parameters.items():
        if name not in ports:
            raise FlowDefinitionError(f"Flow '{trace.spec.name}' takes *{name}. Name each of its parameters.")
        default = UNSET if parameter.default is parameter.empty else parameter.default
        trace.spec.params[name] = ParamSpec(
            _param_type(ports[name]), default, annotation=ports[name].annotation
        )
        ref = Ref(trace, f"params.{name}", annotation=ports[name].annotation)
        if parameter.kind is parameter.POSITIONAL_ONLY:
            args.append(ref)
        else:
            kwargs[name] = ref
    return args, kwargs


def _param_type(port: Port) -> str:
    for cls, name in ((int, "integer"), (Path, "path")):
        if port.annotation in (cls, cls | None):
            return name
    return str(port.types[0]) if len(port.types) == 1 else "any"


def _finish(coroutine: Any, name: str) -> Any:
    """Awaiting a reference never suspends, so an async flow function needs no event loop to be traced."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    coroutine.close()
    raise FlowDefinitionError(
        f"Flow '{name}' awaits something that is not a task. A flow only builds the graph: move that "
        f"call into a task. Independent tasks already run together, without asyncio.gather. {USE_DURABLE}"
    )
