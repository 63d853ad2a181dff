"""A flow that can be run, called inside another, or mapped: traced from a function, or read from a file."""

from __future__ import annotations

import functools
import gc
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MethodType
from typing import Any, TypedDict, Unpack, overload

from dagy.engine.plan.compiler import compile_plan
from dagy.engine.plan.model import Plan
from dagy.fingerprints.code import code_fingerprint
from dagy.nodes.registry import node_registry
from dagy.sdk.callables import NodeMaker, definitions, positional_names
from dagy.sdk.refs import FlowDefinitionError, Ref
from dagy.sdk.staleness import reads_outside
from dagy.sdk.tracing import Trace, check_options, current_trace, inside
from dagy.spec.model import UNSET, FlowSpec, NodeSpec, ParamSpec
from dagy.spec.ports import Port, ports_of
from dagy.spec.validation.levels import is_name

_being_traced: ContextVar[tuple[object, ...]] = ContextVar("dagy_flows_being_traced", default=())


class FlowOptions(TypedDict, total=False):
    name: str
    description: str
    version: str
    executor: str | None
    environment: str | None
    triggers: list[dict[str, Any]]
    fail_fast: bool
    budget: dict[str, int]
    max_concurrent_runs: int


@dataclass(slots=True)
class _Built:
    """Shared by a flow and its copies from `options`."""

    spec: FlowSpec | None = None
    plan: Plan | None = None
    stamp: object = None
    replacements: int = 0  # of node classes, when the plan was compiled
    returns: Any = Any  # dict, None, a tuple type, or Any for one value
    used: bool = False  # by a run, or as a sub-flow
    reads_outside: bool | None = None  # None until it is used again


@dataclass(eq=False, repr=False)
class Flow(NodeMaker):
    function: Callable[..., Any] | None
    settings: FlowOptions
    node_options: Mapping[str, Any] = field(default_factory=dict)
    _built: _Built = field(default_factory=_Built)

    @classmethod
    def from_spec(cls, spec: FlowSpec) -> Flow:
        made = cls(None, {}, {}, _Built(spec, returns=Any if spec.outputs.keys() == {"result"} else dict))
        made.__name__ = spec.name
        return made

    @property
    def spec(self) -> FlowSpec:
        """The graph. A flow function is traced again only when something that it uses has changed."""
        built = self._built
        if self.function is not None and built.stamp != self._stamp(self.function):
            built.spec, built.returns = _trace(self.function, self.settings)
            built.plan, built.used, built.reads_outside = None, False, None
            built.stamp = self._stamp(self.function)
        assert built.spec is not None
        return built.spec

    def fresh_spec(self) -> FlowSpec:
        """The graph for one use. A function that may read the clock or a file is traced anew for each."""
        built = self._built
        if built.used and self.function is not None:
            if built.reads_outside is None:
                built.reads_outside = reads_outside(self.function)
            if built.reads_outside:
                built.stamp = None
        spec, built.used = self.spec, True
        return spec

    @staticmethod
    def _stamp(function: Callable[..., Any]) -> object:
        return definitions.count, node_registry.replacements, code_fingerprint(function)

    def compiled(self) -> Plan:
        spec, built = self.fresh_spec(), self._built
        plan = built.plan
        if plan is None or plan.spec is not spec or built.replacements != node_registry.replacements:
            with _collector_paused():
                plan = built.plan = compile_plan(spec)
            built.replacements = node_registry.replacements
        return plan

    def returned(self, outputs: Mapping[str, Any]) -> Any:
        """A run's outputs in the shape that the flow function returned them."""
        returns = self._built.returns
        return dict(outputs) if returns is dict else outputs.get("result")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the flow and return what it returns. Inside another flow, add it as a sub-flow."""
        from dagy.sdk import runs

        if (trace := current_trace.get()) is not None:
            return self._add(trace, args, kwargs)
        call = runs.acall if inspect.iscoroutinefunction(self.function) else runs.call
        return call(self, self._inputs(args, kwargs))

    def map(self, items: Iterable[Any], /, **fixed: Any) -> Any:
        """Run once for each item, passed as the first argument. In a flow the items run concurrently."""
        if (trace := current_trace.get()) is not None:
            return self._add_map(trace, items, fixed)
        return [self(item, **fixed) for item in items]

    def __get__(self, instance: object, owner: type | None = None) -> Flow:
        if instance is None or self.function is None:
            return self
        return _named(Flow(MethodType(self.function, instance), self.settings, self.node_options))

    def _node(self, trace: Trace, mapped: bool) -> NodeSpec:
        spec = self.fresh_spec()
        if self._is_one_value(spec, mapped):
            spec = replace(spec, outputs={"result": spec.outputs if self._built.returns else None})
        return NodeSpec("subflow", flow=spec)

    def _is_one_value(self, spec: FlowSpec, mapped: bool) -> bool:
        """Whether a mapping leaves the sub-flow whole: a map gives one list, and a port needs a name."""
        has_ports = not mapped and all(is_name(name) and name != "error" for name in spec.outputs)
        return self._built.returns in (dict, None) and not has_ports

    def _positional(self) -> Sequence[str]:
        return positional_names(self.function) if self.function else list(self.spec.params)

    def _result(self, trace: Trace, node_id: str, node: NodeSpec, mapped: bool) -> Ref:
        spec, returns = self._built.spec, self._built.returns
        assert spec is not None
        if returns not in (dict, None) or self._is_one_value(spec, mapped):
            return Ref(trace, f"{node_id}.result", node_id, Any if mapped else returns)
        names = tuple(spec.outputs)
        source = f"{{{', '.join(f'{name!r}: {node_id}.{name}' for name in names)} }}" if returns else "none"
        return Ref(trace, source, node_id, fields=names)

    def __repr__(self) -> str:
        return f"<flow {self.__name__}>"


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


def _trace(function: Callable[..., Any], settings: FlowOptions) -> tuple[FlowSpec, Any]:
    if function in _being_traced.get():
        raise FlowDefinitionError(
            f"Flow '{function.__name__}' calls itself, so its graph has no end. Use dagy.loop."
        )
    described: Any = {"name": function.__name__, "description": inspect.getdoc(function) or "", **settings}
    spec = FlowSpec(**described, file=source_file(function))
    trace = Trace(spec, spec.nodes)
    args, kwargs = _parameters(function, trace)
    token = _being_traced.set((*_being_traced.get(), function))
    try:
        with inside(trace):
            result = function(*args, **kwargs)
            if inspect.iscoroutine(result):
                result = _finish(result, spec.name)
    finally:
        _being_traced.reset(token)
    if result is None:
        return spec, None
    outputs = trace.setting(result, f"The result of flow '{spec.name}'", dead_is_null=True)
    if isinstance(outputs, dict):
        spec.outputs = outputs
        return spec, dict
    spec.outputs = {"result": outputs}
    if type(result) is tuple:
        return spec, tuple.__class_getitem__((Any,) * len(result))
    return spec, result._annotation if type(result) is Ref else Any


def source_file(function: Callable[..., Any]) -> Path | None:
    file = Path(inspect.unwrap(function).__code__.co_filename)
    return file.absolute() if file.is_file() else None


def _parameters(function: Callable[..., Any], trace: Trace) -> tuple[list[Ref], dict[str, Ref]]:
    ports = ports_of(NodeSpec(target=function), trace.spec).inputs
    args, kwargs = [], {}
    for name, parameter in inspect.signature(function).parameters.items():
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
        "call into a task. Independent tasks already run together, without asyncio.gather."
    )


def _define(function: Callable[..., Any], settings: FlowOptions) -> Flow:
    if not callable(function):
        raise FlowDefinitionError('@dagy.flow takes its options by name, as in @dagy.flow(name="orders").')
    if not hasattr(inspect.unwrap(function), "__code__"):
        raise FlowDefinitionError(f"@dagy.flow takes a function, not {function!r}. Call that from a `def`.")
    definitions.count += 1
    return _named(Flow(function, settings))


def _named(made: Flow) -> Flow:
    assert made.function is not None
    functools.update_wrapper(made, made.function, updated=())
    return made


@overload
def flow(function: Callable[..., Any], /, **settings: Unpack[FlowOptions]) -> Flow: ...
@overload
def flow(**settings: Unpack[FlowOptions]) -> Callable[[Callable[..., Any]], Flow]: ...
def flow(function: Any = None, /, **settings: Unpack[FlowOptions]) -> Any:
    """Make a function a flow: the tasks that it calls become its nodes, and what it returns its outputs."""
    check_options(settings, FlowOptions.__annotations__)
    return functools.partial(_define, settings=settings) if function is None else _define(function, settings)
