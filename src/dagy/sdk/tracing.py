"""Collect the nodes that a flow function's calls add, and the helpers that shape them."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from dagy.errors import DagyError
from dagy.sdk.refs import SCALARS, FlowDefinitionError, Ref, refs_in, source_of
from dagy.spec.expressions.references import KEYWORDS
from dagy.spec.expressions.templates import substitute
from dagy.spec.model import RESERVED_NAMES, TASK_OPTIONS, UNSET, FlowSpec, NodeSpec, Verbatim
from dagy.spec.shared_limits import declare
from dagy.values.codec import pack

_ITERATION_OPTIONS = ("key", "break_if", "continue_if")
_NOT_COPIED = frozenset({"id", "after", "after_any", "for_each", "limit", "limit_key", *_ITERATION_OPTIONS})


class Trace:
    """One flow function being traced, or the body of a loop in one."""

    def __init__(self, spec: FlowSpec, nodes: dict[str, NodeSpec], outer: Trace | None = None) -> None:
        self.spec = spec
        self.nodes = nodes
        self.outer = outer
        self.keys: tuple[str, ...] = ("nodes",)  # where its nodes are in the flow's document
        self.has_state = False
        self.conditions: list[str] = []
        self._counts: dict[str, int] = outer._counts if outer else {}  # by node id, across the whole flow

    def new_id(self, name: str, chosen: str | None) -> str:
        if chosen is not None and chosen in self._counts:
            raise FlowDefinitionError(f"Two nodes have the id '{chosen}'. Give each its own.")
        node_id = name = chosen or node_name(name)
        while node_id in self._counts:
            self._counts[name] += 1
            node_id = f"{name}_{self._counts[name]}"
        self._counts[node_id] = 1
        return node_id

    def add(
        self, node_id: str, node: NodeSpec, inputs: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        for port, value in inputs.items():
            node.inputs[port] = self.setting(value, f"Node '{node_id}', input '{port}'")
        if options:
            node.stated = frozenset(options.keys() & TASK_OPTIONS)
        for name, value in options.items():
            if name not in _NOT_COPIED:
                setattr(node, name, value)
            elif name in ("after", "after_any"):
                setattr(node, name, self._edges(value))
            elif name == "limit":
                node.limit = declare(value, self.spec.limits)
            elif name == "limit_key":
                if type(value) is not Ref and callable(value) and node.for_each is not UNSET:
                    value = value(Ref(self, "item"))
                node.limit_key = self.setting(value, f"Node '{node_id}', its `limit_key`")
        if self.conditions:
            joined = " and ".join(self.conditions)
            node.when = f"${{{{ {joined} }}}}"
        self.nodes[node_id] = node
        self._note_line(node_id)

    def setting(self, value: Any, place: str, *, dead_is_null: bool = False) -> Any:
        try:
            return _setting_of(value, self, dead_is_null=dead_is_null)
        except DagyError as error:
            raise FlowDefinitionError(f"{place}: {error}") from None

    def iteration_options(self, node: NodeSpec, options: Mapping[str, Any], item: Ref, result: Any) -> None:
        """Each is an expression over `item`, `index` and `result`, or a function that builds one."""
        for name in _ITERATION_OPTIONS:
            if (given := options.get(name)) is not None:
                names = {"item": item} if name == "key" else {"item": item, "result": result}
                setattr(node, name, self.condition(given, name, item if name == "key" else result, names))

    def condition(self, given: Any, place: str, argument: Any, names: Mapping[str, Any]) -> Any:
        if isinstance(given, str):
            given = expr(given, **names)
        elif type(given) is not Ref and callable(given):
            given = given(argument)
        return self.setting(given, f"`{place}`")

    def check_reach(self, ref: Ref) -> None:
        trace: Trace | None = self
        while trace is not ref._trace and trace is not None:
            if trace.has_state and ref._source.partition("[")[0] == "state":
                raise FlowDefinitionError(
                    "an outer loop's state is hidden here. Pass it in this loop's `state`."
                )
            trace = trace.outer
        if trace is not ref._trace:
            raise FlowDefinitionError(
                f"{ref!r} belongs to another flow or to a finished loop. "
                "Pass it in as an argument, or return it from there."
            )

    def _edges(self, given: Any) -> tuple[str, ...]:
        edges = []
        for item in given if isinstance(given, list | tuple | set) else [given]:
            edge = item._edge if type(item) is Ref else item
            if not isinstance(edge, str):
                raise FlowDefinitionError(f"`after` takes what tasks return, or nodes' ids, not {item!r}.")
            edges.append(edge)
        return tuple(edges)

    def _note_line(self, node_id: str) -> None:
        frame: Any = sys._getframe(2)
        while frame is not None and frame.f_globals.get("__package__") == __package__:
            frame = frame.f_back
        if frame is not None and self.spec.file and frame.f_code.co_filename == str(self.spec.file):
            self.spec.lines[*self.keys, node_id] = frame.f_lineno


def _setting_of(value: Any, trace: Trace, *, dead_is_null: bool = False) -> Any:
    """A Python value, with any references in it, as a flow file would hold it."""
    kind = type(value)
    if kind is Ref:
        if value._trace is not trace:
            trace.check_reach(value)
        if value._fields:
            return {name: _setting_of(value.port(name), trace) for name in value._fields}
        return f"${{{{ {value._source} }}}}"
    if kind is str:
        return Verbatim(value) if "${{" in value else value
    if kind in SCALARS:
        return value
    if kind is list:
        return [_setting_of(item, trace, dead_is_null=dead_is_null) for item in value]
    if kind is dict and all(type(key) is str for key in value):
        return {key: _setting_of(item, trace, dead_is_null=dead_is_null) for key, item in value.items()}
    refs = list(refs_in(value))
    if not refs:
        pack(value)  # raises now, while the node can still be named
        return Verbatim(value)
    for ref in refs:
        trace.check_reach(ref)
    return f"${{{{ {source_of(value, dead_is_null)} }}}}"


def node_name(name: str) -> str:
    """A function's name as a node's id."""
    if not name.isidentifier():
        name = re.sub(r"\W+", "_", name).strip("_0123456789") or "node"
    return f"{name}_node" if name in RESERVED_NAMES or name in KEYWORDS else name


current_trace: ContextVar[Trace | None] = ContextVar("dagy_trace", default=None)


def tracing(feature: str) -> Trace:
    if (trace := current_trace.get()) is None:
        raise FlowDefinitionError(f"{feature} works only inside a function marked with @dagy.flow.")
    return trace


@contextmanager
def inside(trace: Trace) -> Iterator[None]:
    token = current_trace.set(trace)
    try:
        yield
    finally:
        current_trace.reset(token)


@contextmanager
def _under(feature: str, condition: Any, prefix: str) -> Iterator[None]:
    trace = tracing(feature)
    for ref in refs_in(condition):
        trace.check_reach(ref)
    trace.conditions.append(prefix + source_of(condition if type(condition) is Ref else bool(condition)))
    try:
        yield
    finally:
        trace.conditions.pop()


def when(condition: Any) -> AbstractContextManager[None]:
    """The nodes added inside this block run only if the condition turns out true."""
    return _under("dagy.when", condition, "")


def unless(condition: Any) -> AbstractContextManager[None]:
    """The nodes added inside this block run only if the condition turns out false."""
    return _under("dagy.unless", condition, "not ")


def expr(source: str, /, **names: Any) -> Any:
    """A value worked out in the run, such as `expr("n > 100", n=total)`. It adds no node."""
    trace = tracing("dagy.expr")
    for ref in refs_in(names):
        trace.check_reach(ref)
    written = substitute(source, {name: source_of(value) for name, value in names.items()})
    return Ref(trace, written if written in ("item", "index") else f"({written})")


def secret(name: str) -> Any:
    """A reference to a secret, whose value never enters the flow's definition."""
    if not name.isidentifier():
        raise FlowDefinitionError(
            f"'{name}' cannot name a secret. Use letters, digits and _, as in OPENAI_KEY."
        )
    return Ref(None, f"secrets.{name}")
