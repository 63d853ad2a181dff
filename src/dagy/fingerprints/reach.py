"""Find what a function's code can get at by name, without running it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

CONTAINERS = (list, tuple, set, frozenset, dict, partial)


def reachable(roots: Iterable[Any], inside: Callable[[Any], Iterable[Any] | None]) -> Iterator[Any]:
    """Each object once: functions with their code, globals and closures, and what containers hold.

    `inside` gives the parts of any other object, and None for one whose usual parts are wanted.
    """
    pending, seen = list(roots), set()
    for found in pending:
        if id(found) not in seen:
            seen.add(id(found))
            yield found
            parts = inside(found)
            pending.extend(_parts(found) if parts is None else parts)


def _parts(found: Any) -> Iterable[Any]:
    if type(found) is FunctionType:
        return _used_by(found)
    if type(found) is partial:
        return found.func, found.args, found.keywords
    if type(found) is dict:
        return *found, *found.values()
    return found if type(found) in CONTAINERS else ()


def _used_by(function: FunctionType) -> Iterator[Any]:
    codes = [function.__code__]
    for code in codes:
        codes.extend(constant for constant in code.co_consts if type(constant) is CodeType)
    yield from codes
    names = {name for code in codes for name in code.co_names}
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            used.append(cell.cell_contents)
    modules = set()
    for value in used:
        if not isinstance(value, ModuleType):
            yield value
        elif value not in modules:
            modules.add(value)
            used.extend([vars(value)[name] for name in names & vars(value).keys()] or [value.__spec__])
    yield from (function.__defaults__, function.__kwdefaults__)
