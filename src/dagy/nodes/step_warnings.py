"""Warn of a `context.step` that will not do what it seems to."""

from __future__ import annotations

import logging
from contextlib import suppress
from types import FunctionType
from typing import Any

from dagy.values.shapes import fields_of

_log = logging.getLogger("dagy")
_SCALARS = frozenset({str, int, bool, bytes, type(None)})
_MOST_PARTS = 8
_DEEPEST = 4
_IS_SAME: Any = object.__eq__


class StepWarnings:
    """For one attempt. In the next, other arguments are expected: a step may be there to record them."""

    def __init__(self) -> None:
        self._calls: dict[str, int | None] = {}  # None once it has been warned of
        self._tasks: set[str] = set()

    def check(self, key: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Call it after the step, which may have changed its own arguments."""
        options = getattr(function, "node_options", None) if hasattr(function, "plain_function") else None
        if options and (dropped := options.keys() - {"description"}) and function.__name__ not in self._tasks:
            self._tasks.add(function.__name__)
            _log.warning(
                "Step '%s' calls the task %s as a plain function, without its %s. "
                "To keep them, call it from a flow marked @dagy.durable.",
                *(key, function.__name__, ", ".join(sorted(dropped))),
            )
        held = _held_by(function) if type(function) is FunctionType else ()
        named = frozenset((name, _outline(value)) for name, value in kwargs.items()) if kwargs else None
        call = hash((held, named, *map(_outline, args)))
        if self._calls.setdefault(key, call) not in (call, None):
            self._calls[key] = None
            _log.warning(
                "Step '%s' is used again with other arguments, and gives its first result. "
                "Give each call a key of its own, or use @dagy.durable, which needs none.",
                key,
            )


def _held_by(function: FunctionType) -> tuple[Any, ...]:
    """A lambda's arguments are its defaults and the names around it."""
    held = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            held.append(cell.cell_contents)
    return tuple(_outline(part, _DEEPEST - 1) for part in held)


def _outline(value: Any, depth: int = 0) -> Any:
    """The same for equal values, and seldom for others. It takes no longer for a large one."""
    if type(value) in _SCALARS:
        return value
    if depth == _DEEPEST:
        return None
    if isinstance(value, list | tuple):
        return len(value), *(_outline(part, depth + 1) for part in value[-_MOST_PARTS:])
    if (fields := fields_of(value)) is not None:
        parts = fields.values() if len(fields) <= _MOST_PARTS else ()
        return len(fields), frozenset(_outline(part, depth + 1) for part in parts)
    with suppress(Exception):  # Such as a date, a path or a number. One that equals only itself says nothing.
        if type(value).__eq__ is not _IS_SAME and value == value:
            return hash(value)
    return None
