"""Which inputs of a function's node are passed by position, so that it is called as the flow wrote it.

A plain function cannot tell. One that takes `*args`, as a decorator's wrapper does, can, so its node lists
those inputs in the setting `positional`.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import combinations, islice
from types import FunctionType, MethodType
from typing import Any, Final

from dagy.spec.model import NodeSpec
from dagy.values.codec import UnstorableValue, pack

POSITIONAL: Final = "positional"
_MOST_SPELLINGS = 64


def _takes_more(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return code is None or bool(code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS))


def _anything(*args: Any, **kwargs: Any) -> None: ...


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """That of the outermost layer which names all its parameters. Raises TypeError."""
    bound = function.__self__ if type(function) is MethodType else None
    layer = inspect.unwrap(getattr(function, "__func__", function), stop=lambda layer: not _takes_more(layer))
    if _takes_more(layer) or not hasattr(layer, "__wrapped__"):
        try:
            return inspect.signature(function)
        except ValueError:  # a built-in one that does not tell, such as `time.time`
            return inspect.signature(_anything)
    return inspect.signature(layer if bound is None else partial(layer, bound), follow_wrapped=False)


def wrappers_of(function: Any) -> list[FunctionType]:
    """The layers outside that signature, which may read, add or remove any argument."""
    function, found = getattr(function, "__func__", function), list[FunctionType]()
    while hasattr(function, "__wrapped__") and _takes_more(function) and function not in found:
        if type(function) is FunctionType:
            found.append(function)
        function = function.__wrapped__
    return found


def positional_names(function: Callable[..., Any]) -> tuple[str, ...]:
    parameters = signature_of(function).parameters.values()
    return tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))


def sees_positions(function: Callable[..., Any]) -> bool:
    parameters = signature_of(function).parameters.values()
    return bool(wrappers_of(function)) or any(p.kind is p.VAR_POSITIONAL for p in parameters)


def name_arguments(function: Callable[..., Any], count: int, keywords: Collection[str]) -> list[str]:
    """The inputs for a call's first `count` arguments. Those with no known parameter are `arg1`, `arg2`."""
    names, parameters = positional_names(function), signature_of(function).parameters
    supplied = {word for wrapper in wrappers_of(function) for word in _words(wrapper)}
    unfilled = [name for name in names[count:] if name not in keywords and name not in supplied]
    if wrappers_of(function) and any(
        parameters[name].default is inspect.Parameter.empty for name in unfilled
    ):
        names = ()  # a wrapper adds an argument of its own, at a place that cannot be told
    named = list(names[:count])
    for number in range(len(named) + 1, count + 1):
        name = f"arg{number}"
        while name in parameters or name in keywords:
            name += "_"
        named.append(name)
    return named


def plain_defaults(function: Any) -> dict[str, Any]:
    """Those that mean the same whether a call spells them out or not."""
    with suppress(TypeError):
        parameters = signature_of(function).parameters.values()
        return {p.name: p.default for p in parameters if p.default is not p.empty and _can_store(p.default)}
    return {}


def _can_store(value: Any) -> bool:
    with suppress(UnstorableValue):
        return bool(pack(value))
    return False


def other_spellings(inputs: Mapping[str, Any], defaults: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """The inputs of the same call with more of its defaults spelled out, or fewer. The nearest come first."""
    free = [name for name, default in defaults.items() if _is_same(inputs.get(name, default), default)]
    changes = (names for size in range(len(free)) for names in combinations(free, size + 1))
    for names in islice(changes, _MOST_SPELLINGS):
        kept = {name: value for name, value in inputs.items() if name not in names}
        yield kept | {name: defaults[name] for name in names if name not in inputs}


def _is_same(given: Any, default: Any) -> bool:
    return given is default or (
        type(given) is type(default) and _can_store(given) and pack(given) == pack(default)
    )


def wants_names(function: Callable[..., Any], inputs: list[str]) -> bool:
    """Whether a wrapper can find these inputs only by name, as one that reads `kwargs["user"]` does."""
    for code in (wrapper.__code__ for wrapper in wrappers_of(function)):
        if not code.co_flags & inspect.CO_VARARGS:
            return code.co_argcount < len(inputs)
        rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount]
        uses = sum(step.argval == rest for step in dis.get_instructions(code) if "LOAD" in step.opname)
        if uses == 1 and not code.co_argcount and any(name in code.co_consts for name in inputs):
            return True
    return False


def _words(wrapper: FunctionType) -> list[Any]:
    """Among them are the names of the keywords that it passes on."""
    constants = (each if type(each) is tuple else (each,) for each in wrapper.__code__.co_consts)
    return [word for group in constants for word in group]


def listed_positional(node: NodeSpec) -> list[str]:
    listed = node.config.get(POSITIONAL)
    return [name for name in listed if isinstance(name, str)] if isinstance(listed, list) else []


def is_in_order(function: Any, listed: list[str]) -> bool:
    """Each name tells its place, so equal inputs make an equal call, whose result can be reused."""
    names: tuple[str, ...] = ()
    with suppress(TypeError, ValueError):
        names = positional_names(function)
    return all(
        name in names[at : at + 1] or name.rstrip("_") == f"arg{at + 1}" for at, name in enumerate(listed)
    )


def positional_inputs(function: Callable[..., Any], listed: list[str]) -> tuple[tuple[str, Any], ...]:
    """The inputs to pass by position, each with the default that stands in when it is skipped."""
    parameters: Any = {}
    with suppress(TypeError, ValueError):  # Some built-in functions do not tell.
        parameters = signature_of(function).parameters
    names = listed or [name for name, p in parameters.items() if p.kind is p.POSITIONAL_ONLY]
    return tuple((name, parameters[name].default if name in parameters else None) for name in names)


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
