"""Compile a FlowSpec into a Plan, working out once all that does not depend on a run."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from dagy.engine.plan import bindings
from dagy.engine.plan.bindings import Binding
from dagy.engine.plan.definitions import Definition
from dagy.engine.plan.limited import limit_of_node, limit_of_run
from dagy.engine.plan.model import (
    MOST_BODIES,
    Block,
    Code,
    DurableBody,
    EachBody,
    Input,
    Plan,
    PlanNode,
    SubflowBody,
    WhileBody,
)
from dagy.engine.plan.names import Level
from dagy.engine.plan.spending import records_usage
from dagy.executors.protocol import Work
from dagy.executors.work import is_blocking
from dagy.nodes.base import FlowNode
from dagy.nodes.traits import Traits
from dagy.spec.calls import is_async, listed_positional, positional_inputs
from dagy.spec.expressions.templates import (
    Constant,
    Edge,
    ListOf,
    Template,
    code_fields,
    parse,
    parse_config,
    references,
)
from dagy.spec.importing.targets import import_target
from dagy.spec.literals import unwrap
from dagy.spec.model import BODY, TASK_OPTIONS, UNSET, FlowSpec, NodeSpec
from dagy.spec.ports import ANY_PORT, Port, Ports, is_durable, is_map, node_class, ports_of, ports_outside
from dagy.spec.problems import InvalidFlow
from dagy.spec.validation.flow_rules import validate
from dagy.spec.wiring import variables_inside
from dagy.structs import dataclass
from dagy.values.annotations import adapter
from dagy.values.tables import is_table, to_arrow
from dagy.values.types import DataType, converter

Convert = Callable[[Any], Any]


Adjust = Callable[[PlanNode, NodeSpec, FlowSpec], None]


def compile_plan(spec: FlowSpec, adjust: Adjust | None = None) -> Plan:
    """Raises InvalidFlow, with every error. `adjust` may change each node once it is made."""
    compiler = _Compiler()
    block = compiler.whole(spec, "", _Inherited(None, True, False, spec.name, bool(spec.budget), adjust))
    return Plan(spec, block, compiler.nodes, Definition.of(spec), limit_of_run(spec), compiler.has_bodies)


def _compile_call(
    flow: FlowSpec, prefix: str, inherited: _Inherited, call: FlowSpec, code: Code | None
) -> Block:
    """The one node takes its path from its scope, and the body decides what its failure means."""
    call = replace(call, name=flow.name, version=flow.version, file=flow.file)
    block = _Compiler().whole(call, prefix, inherited)
    [planned] = block.nodes
    planned.name, planned.handled = "", True
    if planned.work is not None and planned.traits.joins_lists:
        planned.work.fan_in = frozenset(given.port for given in planned.inputs)
    if code is not None and planned.work is not None:
        planned.code, planned.on_body_loop = code, planned.work.is_async
    return block


@dataclass(frozen=True, slots=True)
class _Inherited:
    """The options that a loop or sub-flow hands down to the nodes inside it."""

    executor: str | None
    reuse: bool
    pickle: bool
    root: str  # the name of the outermost flow
    has_budget: bool
    adjust: Adjust | None
    in_body: bool = False  # of a durable flow, at any depth

    def inside(self, node: NodeSpec) -> _Inherited:
        flow = _flow_of(node)
        executor = node.executor or (flow and flow.executor) or self.executor
        return replace(
            self, executor=executor, reuse=self.reuse and node.reuse, pickle=self.pickle or node.pickle
        )


@dataclass(frozen=True, slots=True)
class _Function:
    """What the nodes that call one function have in common."""

    target: Callable[..., Any]
    is_async: bool
    positional: tuple[tuple[str, Any], ...]
    adapters: dict[str, Convert]
    paths: frozenset[str]  # inputs annotated as Path
    code: Code


class _Compiler:
    def __init__(self) -> None:
        self.nodes: dict[str, PlanNode] = {}
        self.has_bodies = False
        self._codes: dict[tuple[Any, ...], Code] = {}
        self._functions: dict[int, _Function] = {}
        self._folders: dict[int, Path] = {}

    def whole(self, spec: FlowSpec, prefix: str, inherited: _Inherited) -> Block:
        if errors := [problem for problem in validate(spec) if problem.severity == "error"]:
            raise InvalidFlow(errors)
        block = self.flow(spec, prefix, inherited)
        _trace_failures(block, False, 0 if spec.fail_fast else None)
        if inherited.has_budget:
            spends = cache(records_usage)
            for planned in self.nodes.values():
                planned.spends = planned.work is not None and spends(planned.code)
        return block

    def flow(self, spec: FlowSpec, prefix: str, inherited: _Inherited) -> Block:
        self._folders[id(spec)] = spec.folder
        level = Level(spec)
        self._fill(level, spec.nodes, prefix, inherited)
        level.block.outputs = {name: level.output(value) for name, value in spec.outputs.items()}
        return level.block

    def _fill(self, level: Level, nodes: dict[str, NodeSpec], prefix: str, inherited: _Inherited) -> None:
        declared = [ports_of(node, level.flow) for node in nodes.values()]
        planned_nodes = level.block.nodes = [
            PlanNode(index, name, prefix + name) for index, name in enumerate(nodes)
        ]
        for planned, node, ports in zip(planned_nodes, nodes.values(), declared, strict=True):
            level.nodes[planned.name] = planned, ports_outside(node, ports)
        for planned, node, ports in zip(planned_nodes, nodes.values(), declared, strict=True):
            if planned.name == BODY and not prefix and level.flow.is_durable:
                planned.name = planned.address = ""  # its calls are the run's own nodes
            level.reader = self.nodes[planned.address] = planned
            planned.when = level.setting(node.when)
            if node.after or node.after_any:
                planned.after = tuple(map(level.after, node.after))
                planned.after_any = tuple(map(level.after, node.after_any))
            if is_map(node):
                self._map(planned, node, ports, level, inherited)
            elif node.is_loop:
                self._loop(planned, node, level, inherited.inside(node))
            else:
                self._single(planned, node, ports, level, inherited)
            own = self.nodes[planned.address]
            own.is_plain = own.work is not None and not (
                own.work.is_async or own.executor or own.needs_process or own.limit
            )
            if inherited.adjust is not None:
                inherited.adjust(own, node, level.flow)
        level.reader = None
        _count_upstream(level.block)

    def _single(
        self, planned: PlanNode, node: NodeSpec, ports: Ports, level: Level, inherited: _Inherited
    ) -> None:
        node = _with_task_options(node)
        inner = _flow_of(node) if planned.address != BODY else None  # A run sees to its own flow's bounds.
        planned.timeout = node.timeout_seconds or (inner.timeout_seconds if inner else None)
        if node.limit or (inner and inner.limit):
            planned.limited = limit_of_node(node, inner, level, planned.address)
        if node.flow is not None:
            self._subflow(planned, node, ports, level, inherited.inside(node))
            return
        flow = _flow_of(node) or level.flow
        work = planned.work = Work(
            None,
            node.type,
            False,
            False,
            flow.name,
            flow.version,
            self._folders.get(id(flow)) or flow.folder,
            node.retries,
        )
        work.timeout, work.resources = node.timeout_seconds, node.resources
        work.pickle, work.stores_exception = node.pickle or inherited.pickle, inherited.in_body
        paths: frozenset[str] = frozenset()
        if (cls := node_class(node)) is not None:
            self._node_class(planned, work, cls, node, ports, level)
        else:
            function = self._functions.get(id(node.target)) or self._function(node.target, ports)
            work.target, work.is_async, work.positional = (
                function.target,
                function.is_async,
                function.positional,
            )
            work.adapters, planned.code, paths = function.adapters, function.code, function.paths
            if (traits := getattr(work.target, "_traits", None)) is not None and type(traits) is Traits:
                planned.traits, work.timeout = traits, None
            if node.config:
                work.positional = positional_inputs(work.target, listed_positional(node))
        self._inputs(planned, node, ports, level, paths, work.folder)
        work.has_limit = planned.limited is not None
        if planned.traits.limits_requests:
            planned.limited, planned.limited_requests = None, planned.limited
        if is_durable(node) or planned.traits.is_durable:
            planned.retry_delay = node.retry_delay_seconds
            self._durable(planned, work, flow, replace(inherited.inside(node), in_body=True))
            return
        planned.retries, planned.retry_delay = node.retries, node.retry_delay_seconds
        planned.cache, planned.reuse = node.cache, node.reuse and inherited.reuse
        planned.executor = node.executor or inherited.executor
        planned.needs_process |= work.timeout is not None and not work.is_async
        if node.concurrency_limit:
            # A function's limit holds over all the nodes that call it, as the author of a task expects.
            name = (work.folder, node.call) if node.call else (work.folder, inherited.root, planned.address)
            planned.limit = (*name, node.concurrency_limit), node.concurrency_limit

    def _durable(self, planned: PlanNode, work: Work, flow: FlowSpec, inherited: _Inherited) -> None:
        work.is_body, work.timeout, work.result_port = True, None, "result"
        compile_call = partial(_compile_call, flow, planned.address and f"{planned.address}/", inherited)
        planned.work, planned.body = None, DurableBody(work, work.target, compile_call)
        self.has_bodies = True

    def _function(self, target: Any, ports: Ports) -> _Function:
        function = getattr(target, "plain_function", target)  # a task, outside a flow, only passes calls on
        function = getattr(target, "durable_function", function)
        annotations = {name: port.annotation for name, port in ports.inputs.items()}
        self._functions[id(target)] = described = _Function(
            function,
            is_async(function),
            positional_inputs(function, []),
            {name: adapt for name, annotation in annotations.items() if (adapt := adapter(annotation))},
            frozenset(name for name, annotation in annotations.items() if _is_path(annotation)),
            self._code((function,), ""),
        )
        return described

    def _node_class(
        self, planned: PlanNode, work: Work, cls: type[FlowNode], node: NodeSpec, ports: Ports, level: Level
    ) -> None:
        work.target, work.is_node, work.is_async = cls, True, not is_blocking(cls)
        work.node_type, work.ports = cls.metadata().node_type, frozenset(ports.outputs)
        work.adapters = {
            name: _as_arrow for name, port in ports.inputs.items() if DataType.DATAFRAME in port.types
        }
        planned.needs_process = cls.isolated
        traits = planned.traits = cls._traits
        if traits.steers:
            work.timeout = None  # a wait's timeout is a deadline, which the machine keeps
        planned.reads_files = cls.source_files.__func__ is not FlowNode.source_files.__func__  # type: ignore[attr-defined]
        templates = parse_config(node, level.variables)
        config = {name: level.bind(template) for name, template in sorted(templates.items())}
        if traits.cases_setting and isinstance(cases := node.config[traits.cases_setting], list):
            config[traits.cases_setting] = bindings.Cases(
                [(level.bind(parse(case["when"], level.variables)), case["port"]) for case in cases]
            )
        planned.config = tuple(config.items())
        planned.code_fields = code_fields(node) & templates.keys()
        show = _without_comments if traits.has_python and traits.has_python(node.config) else repr
        texts = [show(unwrap(node.config[name])) for name in sorted(planned.code_fields)]
        if traits.revision and (revision := traits.revision(node.config)):
            texts.append(revision)
        objects: tuple[Any, ...] = (cls,)
        if isinstance(path := templates.get(traits.function_setting), Constant) and path.value:
            objects += (import_target(path.value, work.folder),)
        planned.code = self._code(objects, "\0".join(texts))

    def _code(self, objects: tuple[Any, ...], text: str) -> Code:
        return self._codes.setdefault((*map(id, objects), text), Code(objects, text))

    def _inputs(
        self,
        planned: PlanNode,
        node: NodeSpec,
        ports: Ports,
        level: Level,
        paths: frozenset[str],
        folder: Path,
    ) -> None:
        inputs, work = [], planned.work
        for name in sorted(node.inputs):
            port = ports.input(name) or ANY_PORT
            template = parse(node.inputs[name], level.variables)
            if port.many and isinstance(template, ListOf):
                edges = [_converting(*_edge(item, port, level)) for item in template.items]
                binding = edges[0] if len(edges) == 1 else bindings.ListBinding(edges, drops_dead=True)
                is_edge = any(isinstance(item, Edge) and _is_node(item, level) for item in template.items)
            else:
                binding, convert = _edge(template, port, level)
                is_edge = isinstance(template, Edge) and _is_node(template, level)
                if work is None:
                    binding = _converting(binding, convert)
                elif convert is not None:  # done by the worker, so the converted form is never stored
                    adapt = work.adapters.get(name)
                    work.adapters = {
                        **work.adapters,
                        name: partial(_both, convert, adapt) if adapt else convert,
                    }
            if work is not None and port.many and _has_several(template, planned.traits):
                work.fan_in |= {name}
            if name in paths:
                binding = bindings.Converting(binding, partial(_as_path, folder))
            planned.has_edges |= is_edge
            inputs.append(Input(name, binding, is_edge, port.required))
        planned.inputs = tuple(inputs)

    def _subflow(
        self, planned: PlanNode, node: NodeSpec, ports: Ports, level: Level, inherited: _Inherited
    ) -> None:
        assert node.flow is not None
        params = node.flow.params
        paths = frozenset(name for name, param in params.items() if param.type == "path")
        self._inputs(planned, node, ports, level, paths, level.flow.folder)
        defaults = {}
        for name, param in params.items():
            if param.default is not UNSET:
                default = unwrap(param.default)
                defaults[name] = bindings.constant(
                    _as_path(node.flow.folder, default) if name in paths else default
                )
        planned.body = SubflowBody(
            self.flow(node.flow, f"{planned.address}/", inherited), defaults, node.flow.fail_fast
        )

    def _map(
        self, planned: PlanNode, node: NodeSpec, ports: Ports, level: Level, inherited: _Inherited
    ) -> None:
        inner = Level(level.flow, level, frozenset({node.as_, "index"}))
        only = inner.reader = self.nodes[planned.address] = PlanNode(0, "", planned.address)
        self._single(only, node, ports, inner, inherited)
        only.has_edges = False  # the item is a live input
        inner.reader, inner.block.nodes, inner.nodes[planned.name] = None, [only], (only, ports)
        _count_upstream(inner.block)
        names = [name for name in ports.outputs if name not in ("error", "failed")]
        inner.block.outputs = {name: bindings.OrNull(bindings.Output(0, 0, name)) for name in names}
        # What would skip every item skips the map, rather than giving a list of nulls.
        shared = {
            given.port: template
            for given in only.inputs
            if (given.required or not given.is_edge)
            and not (ports.input(given.port) or ANY_PORT).many
            and not isinstance(template := parse(node.inputs[given.port], inner.variables), Constant)
            and not any(reference.name in inner.own_variables for reference in references(template))
        }
        planned.inputs = tuple(Input(name, level.bind(value), False, True) for name, value in shared.items())
        self._each(planned, node, level, inner, sequential=False)

    def _loop(self, planned: PlanNode, node: NodeSpec, level: Level, inherited: _Inherited) -> None:
        planned.timeout = node.timeout_seconds
        over_items = node.for_each is not UNSET
        inner = Level(level.flow, level, variables_inside(node, frozenset()))
        self._fill(inner, node.nodes, f"{planned.address}/", inherited)
        state = tuple((k, level.bind(parse(v, level.variables))) for k, v in (node.state or {}).items())
        following = {name: inner.bind(parse(value, inner.variables)) for name, value in node.next.items()}
        if over_items:
            inner.block.outputs = {name: inner.output(value) for name, value in node.outputs.items()}
            body = self._each(planned, node, level, inner, sequential=node.concurrency is None)
            planned.config += tuple((f"state.{name}", binding) for name, binding in state)
            body.next = None if node.state is None else following
            return
        planned.config = state
        planned.body = WhileBody(
            inner.block,
            inner.setting(node.break_if),
            inner.setting(node.continue_if),
            inner.setting(node.while_),
            following,
            node.max_iterations or 0,
        )

    def _each(
        self, planned: PlanNode, node: NodeSpec, level: Level, inner: Level, *, sequential: bool
    ) -> EachBody:
        planned.config = (("for_each", level.bind(parse(node.for_each, level.variables))),)
        planned.body = EachBody(
            inner.block,
            inner.setting(node.break_if),
            inner.setting(node.continue_if),
            node.as_,
            replace(inner, nodes={}).setting(node.key),
            _concurrency(node, self._holds_bodies(planned)),
            sequential,
            node.keep_going,
        )
        return planned.body

    def _holds_bodies(self, planned: PlanNode) -> bool:
        inside = (
            node for address, node in self.nodes.items() if f"{address}/".startswith(f"{planned.address}/")
        )
        return self.has_bodies and any(isinstance(node.body, DurableBody) for node in inside)


def _flow_of(node: NodeSpec) -> FlowSpec | None:
    flow: FlowSpec | None = node.target.spec if is_durable(node) else node.flow
    return flow


def _with_task_options(node: NodeSpec) -> NodeSpec:
    """A `call:` that names a task takes the task's options, where the node gives none of its own."""
    options = getattr(node.target, "node_options", None)
    if not options:
        return node
    usual = NodeSpec()
    unset = (
        key for key in TASK_OPTIONS if key not in node.stated and getattr(node, key) == getattr(usual, key)
    )
    return replace(node, **{key: options[key] for key in unset if key in options})


def _concurrency(node: NodeSpec, holds_bodies: bool) -> int | None:
    """A loop or a sub-flow makes no attempts of its own, so its `concurrency_limit` bounds its items."""
    limit = node.concurrency_limit if node.is_loop or _flow_of(node) else 0
    return min(filter(None, (node.concurrency or holds_bodies * MOST_BODIES, limit)), default=None)


def _count_upstream(block: Block) -> None:
    block.upstream_counts = [len(planned.upstream) for planned in block.nodes]
    block.roots = [planned for planned in block.nodes if not planned.upstream]


def _trace_failures(block: Block, handled: bool, stops_up: int | None) -> None:
    """Work out, for each node, how far its failure travels."""
    for planned in block.nodes:
        planned.handled = handled or planned.catches
        planned.stops_up = None if planned.catches else stops_up
        if (body := planned.body) is not None and not isinstance(body, DurableBody):
            fails_fast = isinstance(body, SubflowBody) and body.fail_fast
            keeps_going = isinstance(body, EachBody) and body.keep_going
            outward = None if keeps_going or planned.stops_up is None else planned.stops_up + 1
            _trace_failures(
                body.block, planned.handled or keeps_going, outward or (0 if fails_fast else None)
            )


def _is_node(edge: Edge, level: Level) -> bool:
    name = edge.reference.name
    return name not in level.variables and name not in ("params", "secrets", "run")


def _has_several(template: Template, traits: Traits) -> bool:
    """Whether a many-port's value is a list of edges' values."""
    if isinstance(template, Constant):
        return traits.joins_lists and isinstance(template.value, list)
    return isinstance(template, ListOf) and len(template.items) > 1


def _edge(template: Template, target: Port, level: Level) -> tuple[Binding, Convert | None]:
    if not isinstance(template, Edge):
        return level.bind(template), None
    binding, source = level.resolve(template.reference)
    if source.annotation is not Any and target.annotation is not Any:
        return binding, None  # between annotated functions only table forms are converted
    return binding, converter(source.types, target.types)


def _converting(binding: Binding, convert: Convert | None) -> Binding:
    return binding if convert is None else bindings.Converting(binding, convert)


def _both(first: Convert, second: Convert, value: Any) -> Any:
    return second(first(value))


def _as_arrow(value: Any) -> Any:
    if type(value) is list and any(map(is_table, value)):  # from a many-port
        return [_as_arrow(item) for item in value]
    return to_arrow(value) if is_table(value) else value


def _is_path(annotation: Any) -> bool:
    return annotation in (Path, Path | None)


def _as_path(folder: Path, value: Any) -> Any:
    return Path(os.path.abspath(folder / os.path.expanduser(value))) if isinstance(value, str) else value


def _without_comments(python: Any) -> str:
    with suppress(SyntaxError, TypeError, ValueError, RecursionError):
        return ast.unparse(ast.parse(python))
    return repr(python)
