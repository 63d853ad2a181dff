"""What a call returns while a flow is traced: a reference to a value that exists only in a run."""

from __future__ import annotations

import json
from collections.abc import Generator, Iterator
from typing import Any, NoReturn, get_args, get_origin

from dagy.errors import DagyError
from dagy.executors.context import current_attempt
from dagy.values.shapes import fields_of

SCALARS = (type(None), bool, int, float)
USE_DURABLE = "Or mark the flow @dagy.durable, in which calls run at once and give real values."


class FlowDefinitionError(DagyError, TypeError):
    """A flow function does something that cannot become part of a graph."""


class Ref:
    """Its own attributes start with `_`, since any other name selects a field of the value."""

    __slots__ = ("_annotation", "_edge", "_fields", "_source", "_trace")

    def __init__(
        self,
        trace: object,
        source: str,
        edge: str | None = None,
        annotation: Any = Any,
        fields: tuple[str, ...] = (),
    ) -> None:
        self._trace = trace  # of the flow or loop in which it can be used
        self._source = source  # as an expression
        self._edge = edge  # `node` or `node.port`, for `after`
        self._annotation = annotation
        self._fields = fields  # the ports of a sub-flow that returns a mapping

    def port(self, name: str) -> Any:
        """Another output of the same node, such as `invalid_out` or `error`."""
        if self._edge is None:
            raise FlowDefinitionError(f"{self!r} is not a node's result, so it has no port '{name}'.")
        edge = f"{self._edge.partition('.')[0]}.{name}"
        return Ref(self._trace, edge, edge)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is str and key in self._fields:
            return self.port(key)
        if isinstance(key, slice):
            ends = (key.start, key.stop, key.step)
            index = ":".join("" if end is None else source_of(end) for end in ends).removesuffix(":")
        else:
            index = source_of(key)
        return Ref(self._trace, f"{self._source}[{index}]", self._edge)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[Any]:
        members = get_args(self._annotation) if get_origin(self._annotation) is tuple else ()
        members = members or getattr(self._annotation, "_fields", ())
        if not members or ... in members:
            self._refuse(
                "gone through with `for` or unpacked",
                "Use `task.map(items)` to run a task on each item. To unpack a result, annotate the task "
                "with a tuple of fixed length, such as `-> tuple[int, str]`.",
            )
        return (self[position] for position in range(len(members)))

    def __await__(self) -> Generator[Any, None, Ref]:
        yield from ()
        return self

    def __bool__(self) -> bool:
        self._refuse(
            "tested with `if`", "Write `with dagy.when(condition):`, and `dagy.unless` for the else."
        )

    def __str__(self) -> str:
        self._refuse(
            "put into text", "Write `dagy.expr(\"'Total: ' ~ n\", n=value)`, or format it in a task."
        )

    def __format__(self, _: str) -> str:
        return str(self)

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        self._refuse("called", "Pass the result itself to a task, with no `.result()` or other method.")

    def _computed(self, *_: Any, **__: Any) -> NoReturn:
        self._refuse("computed with", 'Write `dagy.expr("n > 100", n=value)`, or pass it to a task.')

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = _computed
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _computed
    __floordiv__ = __mod__ = __neg__ = __and__ = __or__ = __invert__ = _computed
    __len__ = __index__ = __float__ = __fspath__ = _computed
    __hash__ = object.__hash__

    def _refuse(self, use: str, fix: str) -> NoReturn:
        if self._trace is None and (attempt := current_attempt.get()) and attempt.call.work.is_body:
            raise FlowDefinitionError(
                f"`{self._source}` only names a secret, so it cannot be {use}. Pass it to a task, which is "
                "given its value."
            )
        raise FlowDefinitionError(
            f"`{self._source}` has no value until the flow runs, so it cannot be {use}. {fix} {USE_DURABLE}"
        )

    def __repr__(self) -> str:
        return f"<reference to {self._source}>"


def refs_in(value: Any) -> Iterator[Ref]:
    pending, seen = [value], set()
    for value in pending:
        if type(value) is Ref:
            yield value
        elif type(value) not in SCALARS and type(value) is not str and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, list | tuple | set | frozenset):
                pending += value
            elif fields := fields_of(value):
                pending += *fields, *fields.values()


def source_of(value: Any, dead_is_null: bool = False) -> str:
    """A Python value as an expression."""
    kind = type(value)
    if kind is Ref:
        return f"({value._source} | default(none))" if dead_is_null else str(value._source)
    if kind is str:
        return json.dumps(value, ensure_ascii=False)
    if kind in SCALARS:
        return repr(value) if kind is not float or value - value == 0 else f"('{value}' | float)"
    if kind in (list, tuple):
        items = "".join(f"{source_of(item, dead_is_null)}, " for item in value)
        return f"[{items[:-2]}]" if kind is list else f"({items.rstrip()})"
    if kind is dict:
        pairs = (f"{source_of(key)}: {source_of(item, dead_is_null)}" for key, item in value.items())
        return f"{{{', '.join(pairs)} }}"
    raise FlowDefinitionError(
        f"A {kind.__name__} cannot hold references, be part of an expression, or sit beside references in "
        f"a tuple. Put the references in a list or a dict with text keys, or build the value in a task. "
        f"{USE_DURABLE}"
    )
