"""Store an exception, and build it again as its own class without running that class's code."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, MemberDescriptorType
from typing import Any

from dagy.errors import message_of
from dagy.values import classes
from dagy.values.codec import Codec, UnreadableValue, UnstorableValue, pack

_INNER = "\0exception"  # the one key of a dict that stands for an exception inside another's parts
_DEEPEST = 12


def encode_exception(error: BaseException, codec: Codec) -> bytes:
    """Its classes, its message, and those of its arguments and attributes that can be stored."""
    return codec.encode(_parts(error, 0))


def decode_exception(data: bytes, codec: Codec) -> BaseException | None:
    """None if it holds a value whose class has gone."""
    try:
        return _build(codec.decode(data))
    except UnreadableValue:
        return None


def _parts(error: BaseException, depth: int) -> dict[str, Any]:
    cls = type(error)
    bases = [base for base in cls.__mro__ if issubclass(base, BaseException)]
    slots = [
        name for base in bases for name, member in vars(base).items() if type(member) is MemberDescriptorType
    ]
    named = {name: value for name in slots if (value := getattr(error, name, None)) is not None} | vars(error)
    parts: dict[str, Any] = {
        "classes": list(map(classes.name_of, bases)),
        "message": message_of(error),
        "attributes": {},
    }
    for name, value in named.items():
        with suppress(UnstorableValue):
            if name == "__notes__" or not name.startswith("__"):
                parts["attributes"][name] = _storable(value, depth)
    with suppress(UnstorableValue):
        parts["args"] = _storable(error.args, depth)
    with suppress(
        Exception
    ):  # a compiled class, such as pydantic's ValidationError, has a method that makes it
        reduced: Any = error.__reduce__()
        make, args = reduced[:2]
        if getattr(make, "__self__", None) is cls:
            parts["made by"] = getattr(make, "__name__", ""), _storable(args, depth)
    return parts


def _storable(value: Any, depth: int) -> Any:
    if depth > _DEEPEST:
        raise UnstorableValue("it nests too deeply", "")
    stored = _mapped(value, lambda item: _storable(item, depth + 1))
    if isinstance(value, BaseException):
        return {_INNER: _parts(value, depth + 1)}
    if stored is value:
        pack(value)
    return stored


def _restored(value: Any) -> Any:
    return _build(value[_INNER]) if type(value) is dict and _INNER in value else _mapped(value, _restored)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: change(item) for key, item in value.items()}
    return type(value)(map(change, value)) if type(value) in (list, tuple) else value


def _build(parts: dict[str, Any]) -> BaseException:
    """A class that this process has not loaded is stood in for by a namesake of its nearest base."""
    own_name, message = parts["classes"][0], parts["message"]
    args = _restored(parts.get("args", (message,)))
    for name in parts["classes"]:
        cls: Any = _local_class(name) or classes.find(
            name, lambda cls: issubclass(cls, BaseException), lambda _: True
        )
        if cls is None:
            continue
        with suppress(Exception):
            if name == own_name and "made by" in parts:
                made: BaseException = getattr(cls, parts["made by"][0])(*_restored(parts["made by"][1]))
                return made
            if name == own_name and message_of(error := _filled(cls, args, parts)) == message:
                return error
            namesake = type(
                own_name.rpartition(":")[2].rpartition(".")[2], (cls,), {"__str__": lambda _: message}
            )
            return _filled(namesake, args, parts)
    return Exception(message)


def _local_class(name: str) -> type | None:
    """Each replay of a body defines its classes anew, and its `except` means the one that it has now."""
    frame: FrameType | None = sys._getframe() if "<locals>" in name else None
    while frame is not None:
        cls = frame.f_locals.get(name.rpartition(".")[2])
        if isinstance(cls, type) and f"{cls.__module__}:{cls.__qualname__}" == name:
            return cls
        frame = frame.f_back
    return None


def _filled(cls: type[BaseException], args: tuple[Any, ...], parts: dict[str, Any]) -> BaseException:
    built_in = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    error: BaseException = built_in.__new__(cls, *args)
    error.args = args
    for name, value in parts["attributes"].items():
        with suppress(AttributeError, TypeError):  # such as a group's members, which `__new__` has set
            object.__setattr__(error, name, _restored(value))
    return error
