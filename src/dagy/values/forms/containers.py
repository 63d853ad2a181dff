"""Stored forms of the standard library's containers."""

from collections import Counter, OrderedDict, defaultdict, deque
from types import SimpleNamespace
from typing import Any

from dagy.values.forms.walk import ALLOW_PICKLE, Reader, Writer, reads, writes
from dagy.values.jsonform import in_order
from dagy.values.shapes import Answer
from dagy.values.wire import Tag, UnstorableValue

_FACTORIES: dict[str, Any] = {
    factory.__name__: factory
    for factory in (
        bool,
        bytes,
        dict,
        float,
        frozenset,
        int,
        list,
        set,
        str,
        tuple,
        Counter,
        OrderedDict,
        deque,
    )
} | {"None": None}


@writes("builtins.tuple")
def _write_tuple(writer: Writer, value: tuple[Any, ...]) -> list[Any]:
    return [Tag.TUPLE, *writer.items(value)]


@reads(Tag.TUPLE)
def _read_tuple(reader: Reader, *items: Any) -> tuple[Any, ...]:
    return items


@writes("builtins.set", "builtins.frozenset")
def _write_set(writer: Writer, value: set[Any] | frozenset[Any]) -> list[Any]:
    return [Tag.SET if type(value) is set else Tag.FROZENSET, *writer.items(in_order(value))]


@reads(Tag.SET)
def _read_set(reader: Reader, *items: Any) -> set[Any]:
    return set(items)


@reads(Tag.FROZENSET)
def _read_frozenset(reader: Reader, *items: Any) -> frozenset[Any]:
    return frozenset(items)


@writes("collections.deque")
def _write_deque(writer: Writer, value: deque[Any]) -> list[Any]:
    return [Tag.DEQUE, value.maxlen, *writer.items(value)]


@reads(Tag.DEQUE)
def _read_deque(reader: Reader, maxlen: int | None, *items: Any) -> deque[Any]:
    return deque(items, maxlen)


@writes("builtins.range")
def _write_range(writer: Writer, value: range) -> list[Any]:
    return [Tag.RANGE, value.start, value.stop, value.step]


@reads(Tag.RANGE)
def _read_range(reader: Reader, start: int, stop: int, step: int) -> range:
    return range(start, stop, step)


@writes("collections.OrderedDict", "collections.Counter")
def _write_mapping(writer: Writer, value: dict[Any, Any]) -> list[Any]:
    return [Tag.COUNTER if type(value) is Counter else Tag.ORDERED_DICT, writer.mapping(value)]


@writes("dagy.Answer")
def _write_answer(writer: Writer, value: Answer) -> list[Any]:
    return [Tag.ANSWER, writer.mapping(value)]


@reads(Tag.ANSWER)
def _read_answer(reader: Reader, items: dict[str, Any]) -> Answer:
    return Answer(items)


@reads(Tag.ORDERED_DICT)
def _read_ordered_dict(reader: Reader, items: dict[Any, Any]) -> OrderedDict[Any, Any]:
    return OrderedDict(items)


@reads(Tag.COUNTER)
def _read_counter(reader: Reader, items: dict[Any, Any]) -> Counter[Any]:
    return Counter(items)


@writes("collections.defaultdict")
def _write_default_dict(writer: Writer, value: defaultdict[Any, Any]) -> list[Any]:
    for name, factory in _FACTORIES.items():
        if value.default_factory is factory:
            return [Tag.DEFAULT_DICT, name, writer.mapping(value)]
    raise UnstorableValue(
        "it is a defaultdict whose factory is not a built-in type",
        f"Convert it with dict(...), or {ALLOW_PICKLE}.",
    )


@reads(Tag.DEFAULT_DICT)
def _read_default_dict(reader: Reader, factory: str, items: dict[Any, Any]) -> defaultdict[Any, Any]:
    return defaultdict(_FACTORIES[factory], items)


@writes("types.SimpleNamespace")
def _write_namespace(writer: Writer, value: SimpleNamespace) -> list[Any]:
    return [Tag.NAMESPACE, writer.mapping(vars(value), ".{}")]


@reads(Tag.NAMESPACE)
def _read_namespace(reader: Reader, attributes: dict[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(**attributes)
