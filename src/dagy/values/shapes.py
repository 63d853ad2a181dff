"""Recognise values of optional libraries, and records, without importing anything."""

import dataclasses
import sys
from collections import UserList
from collections.abc import Callable, Generator, Mapping
from typing import Any, Self

MAX_DEPTH = 100
"""How many containers a value may nest."""


class ErrorDetails(dict[str, Any]):
    """A failure's `type`, `message`, `node` and `traceback`, as keys and as attributes. Stored as a dict."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"An error has no '{name}'. It has {', '.join(self)}.")
        return self[name]


class Answer(dict[str, Any]):
    """What a person answered to `dagy.confirm`."""

    def __bool__(self) -> bool:
        return self.get("approved") is True


class MapResults(UserList[Any]):
    """What `map` gives in an async body: a list once it is looked at or awaited. Stored as a list."""

    @classmethod
    def later(
        cls, wait: Callable[[], list[Any]], awaited: Callable[[], Generator[Any, None, list[Any]]]
    ) -> Self:
        results = cls.__new__(cls)
        vars(results).update(wait=wait, awaited=awaited)
        return results

    def __getattr__(self, name: str) -> Any:
        if name != "data":
            raise AttributeError(name)
        self.data = vars(self)["wait"]()
        return self.data

    def __await__(self) -> Generator[Any, None, list[Any]]:
        if "data" not in vars(self):
            self.data = yield from vars(self)["awaited"]()
        return self.data

    __hash__ = object.__hash__  # type: ignore[assignment]  # `asyncio.gather` needs one


def is_instance(value: Any, library: str, name: str) -> bool:
    """A value cannot be of a library's class unless that library is loaded already."""
    cls = getattr(sys.modules.get(library), name, None)
    return cls is not None and isinstance(value, cls)


def is_subclass(candidate: Any, library: str, name: str) -> bool:
    cls = getattr(sys.modules.get(library), name, None)
    return cls is not None and isinstance(candidate, type) and cls in candidate.__mro__


def is_namedtuple_class(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_make")


def is_model_class(cls: type) -> bool:
    return is_subclass(cls, "pydantic.main", "BaseModel")


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The named parts of a mapping, dataclass, named tuple or pydantic model; None for anything else."""
    if isinstance(value, Mapping):
        return value
    cls = type(value)
    if dataclasses.is_dataclass(cls):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(cls) if hasattr(value, f.name)}
    if is_namedtuple_class(cls):
        return dict(zip(value._fields, value, strict=True))
    if is_model_class(cls):
        declared = {name: item for name, item in vars(value).items() if name in value.__pydantic_fields__}
        return declared | (value.__pydantic_extra__ or {})
    return None


def type_name(value: Any) -> str:
    cls = type(value)
    return cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"
