"""A node's inputs on their way to it: encoded values, or recipes that are worked out where they are used.

A secret is looked up only at that point, and a large value need not pass through the run's owner.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from dagy.nodes.exceptions import MissingSecret
from dagy.spec.expressions.templates import DEAD, Expression
from dagy.structs import dataclass
from dagy.values.codec import Codec, is_plain
from dagy.values.wire import array_header

_SHORT_LIST_BYTES = 1024  # far from the size at which a value goes to a blob


@dataclass(slots=True)
class Secret:
    name: str
    optional: bool = False


@dataclass(slots=True)
class Computed:
    expression: Expression
    sources: Sequence[Argument | None]  # one for each reference; None for a dead one


@dataclass(slots=True)
class Items:
    items: Sequence[Argument]


@dataclass(slots=True)
class Fields:
    items: Mapping[Any, Argument]


@dataclass(slots=True)
class Converted:
    source: Argument
    convert: Callable[[Any], Any]


Argument = bytes | Secret | Computed | Items | Fields | Converted
Secrets = Callable[[str], str | None]


def listed(items: Sequence[Argument]) -> Argument:
    """A list of them. A short one of plain values is joined at once, which spares its node the recipe."""
    pieces, size = [array_header(len(items))], 0
    for item in items:
        if type(item) is not bytes or (size := size + len(item)) > _SHORT_LIST_BYTES:
            return Items(items)
        pieces.append(item)
    return joined if is_plain(joined := b"".join(pieces)) else Items(items)


def realize(argument: Argument, codec: Codec, secrets: Secrets) -> Any:
    """The argument's value, as a copy of the caller's own."""
    if isinstance(argument, bytes):
        return codec.decode(argument)
    if isinstance(argument, Computed):
        values = [DEAD if part is None else realize(part, codec, secrets) for part in argument.sources]
        return argument.expression.evaluate(values)
    if isinstance(argument, Items):
        return [realize(item, codec, secrets) for item in argument.items]
    if isinstance(argument, Fields):
        return {key: realize(item, codec, secrets) for key, item in argument.items.items()}
    if isinstance(argument, Converted):
        return argument.convert(realize(argument.source, codec, secrets))
    value = secrets(argument.name)
    if value is not None:
        codec.masker.share(value)
        return value
    if argument.optional:
        return DEAD
    raise MissingSecret.named(argument.name)


def encoded(argument: Argument, codec: Codec, secrets: Secrets) -> bytes:
    """The argument's value, encoded. Lists and mappings of values are joined without being decoded."""
    if isinstance(argument, bytes):
        return argument
    if isinstance(argument, Items):
        return codec.join_list([encoded(item, codec, secrets) for item in argument.items])
    if isinstance(argument, Fields) and all(isinstance(key, str) for key in argument.items):
        return codec.join_dict({key: encoded(item, codec, secrets) for key, item in argument.items.items()})
    # Only a value whose producer asked for pickling can give a result that needs it.
    return codec.encode(realize(argument, codec, secrets), pickle=True)


def parts(argument: Argument) -> Iterator[Argument]:
    """The argument and everything inside it."""
    pending: list[Argument | None] = [argument]
    while pending:
        part = pending.pop()
        if part is None:
            continue
        yield part
        if isinstance(part, Computed):
            pending.extend(part.sources)
        elif isinstance(part, Items):
            pending.extend(part.items)
        elif isinstance(part, Fields):
            pending.extend(part.items.values())
        elif isinstance(part, Converted):
            pending.append(part.source)
