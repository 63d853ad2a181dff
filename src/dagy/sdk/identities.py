"""What a function is known by in a durable body, from one version of the code to the next.

Its name, and what is bound to it: a method's object or a closure's variables, which count as arguments do.
Whatever a module holds goes by its name there, so that its settings can change as code can.
"""

from __future__ import annotations

import dis
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from dagy.fingerprints.bytecode import analyse
from dagy.sdk.callables import NodeMaker
from dagy.values.classes import module_name
from dagy.values.codec import UnstorableValue, pack
from dagy.values.tables import is_table

_FIXED = (str, bytes, int, float, bool, type(None), tuple)
_DEEPEST = 4


def function_identity(function: Any, body: Any, depth: int = 0) -> bytes:
    """`body` is the function of the durable flow that calls it."""
    if isinstance(function, partial):
        given = [*function.args, *(part for pair in sorted(function.keywords.items()) for part in pair)]
        return function_identity(function.func, body, depth) + pack(
            [_value_identity(value, body, depth) for value in given]
        )
    name = getattr(function, "__qualname__", type(function).__qualname__)
    module = module_name(str(getattr(function, "__module__", ""))).rpartition(".")[2]
    inner = inspect.unwrap(function)
    bound: list[Any] = []
    if type(function) is MethodType:
        bound = [function.__self__]
    elif type(inner) is FunctionType and "<" in name:
        name = function.__name__
        bound = [analyse(inner.__code__).digest] if name == "<lambda>" else []
        if variables := list(_variables(inner, body)):
            held = _name_in_module(function, body)
            bound += [held] if held else variables
    elif not hasattr(function, "__qualname__"):
        return f"{module}:".encode() + _object_identity(function, body, depth)
    parts = [_value_identity(value, body, depth) for value in bound]
    return f"{module}:{name}".encode(errors="surrogatepass") + (pack(parts) if parts else b"")


def _variables(function: FunctionType, body: Any) -> Iterator[Any]:
    """Those that each replay makes anew, and of the others those that cannot change."""
    code = function.__code__
    makers = [
        each for each in _under_way(body) if code.co_qualname.startswith(f"{each.co_qualname}.<locals>.")
    ]
    own = {name for maker in makers for name in maker.co_cellvars}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            if name not in _assigned(code) and (name in own or type(cell.cell_contents) in _FIXED):
                yield cell.cell_contents
    if makers:
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())


def _under_way(body: Any) -> Iterator[CodeType]:
    yield inspect.unwrap(body).__code__
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame.f_code
        frame = frame.f_back


def _value_identity(value: Any, body: Any, depth: int) -> bytes:
    if depth > _DEEPEST or isinstance(value, ModuleType):
        return b""
    if isinstance(value, NodeMaker):
        value = getattr(value, "__wrapped__", value.__name__)
    if isinstance(value, type):
        return pack(value.__qualname__)
    if isinstance(value, FunctionType | MethodType | partial):
        return function_identity(value, body, depth + 1)
    if type(value) in _FIXED:
        with suppress(UnstorableValue):
            return pack(value)
    return _object_identity(value, body, depth)


def _object_identity(value: Any, body: Any, depth: int) -> bytes:
    if name := _name_in_module(value, body):
        return pack(name)
    with suppress(UnstorableValue):
        if not hasattr(value, "__dict__") or isinstance(value, tuple | dict | list) or is_table(value):
            return pack(value)
    kind: Any = type(value)
    given, changing = _attribute_names(kind)
    state: Any = object.__getstate__(value)
    attributes = {**(state[0] or {}), **state[1]} if type(state) is tuple else state or {}
    parts = [
        (name, _value_identity(part, body, depth + 1))
        for name, part in sorted(attributes.items())
        if name not in changing and (type(part) in _FIXED or name.lstrip("_") in given)
    ]
    return pack([kind.__name__, parts])


@lru_cache(256)
def _attribute_names(cls: type) -> tuple[frozenset[str], frozenset[str]]:
    """Those that it is made with, and those that its methods set, which a replay would find unset."""
    given, changing = set[str](), set[str]()
    for base in cls.__mro__:
        given.update(inspect.get_annotations(base))
        for name, member in vars(base).items():
            if isinstance(member, FunctionType | NodeMaker | property):
                method: Any = member.fget if isinstance(member, property) else member
                code = getattr(inspect.unwrap(method), "__code__", None)
                if code is not None and name in ("__init__", "__post_init__"):
                    given.update(code.co_varnames)
                elif code is not None and not name.startswith("__"):
                    changing.update(_assigned(code))
            elif type(member) is cached_property:
                changing.add(name)
    return frozenset(given), frozenset(changing)


@lru_cache(256)
def _assigned(code: CodeType) -> frozenset[str]:
    steps = dis.get_instructions(code)
    return frozenset(step.argval for step in steps if step.opname in ("STORE_ATTR", "STORE_DEREF"))


def _name_in_module(value: Any, body: Any) -> str | None:
    """In the body's module, in one that it imports, or in the value's own."""
    names = inspect.unwrap(body).__globals__
    modules = [*list(names.values()), sys.modules.get(str(getattr(value, "__module__", "")))]
    for scope in (names, *(vars(module) for module in modules if type(module) is ModuleType)):
        for name, held in list(scope.items()):
            is_made_of = NodeMaker in type(held).__mro__ and vars(held).get("__wrapped__") is value
            if held is value or is_made_of:
                return str(name)
    return None
