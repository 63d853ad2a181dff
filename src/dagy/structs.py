"""`dataclass` for dagy's own classes, at a third of the cost to `import dagy`.

The standard one compiles up to six methods for each class, which was the largest part of starting. This
compiles only `__init__`. It leaves it to the type checker to see that a frozen one is not changed, so classes
that users are given keep the standard one.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from reprlib import recursive_repr
from typing import Any, TypeVar, dataclass_transform, overload

T = TypeVar("T")


@overload
def dataclass(cls: type[T], /) -> type[T]: ...
@overload
def dataclass(
    *, eq: bool = True, frozen: bool = False, kw_only: bool = False, slots: bool = False
) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(field_specifiers=(dataclasses.field,))
def dataclass(cls: Any = None, /, *, eq: bool = True, frozen: bool = False, **options: bool) -> Any:
    if cls is None:
        return partial(dataclass, eq=eq, frozen=frozen, **options)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from its signature
    cls = dataclasses.dataclass(cls, repr=False, eq=False, **options)
    methods: dict[str, Any] = {"__repr__": _repr}
    if eq:
        key = attrgetter("__class__", *(field.name for field in dataclasses.fields(cls) if field.compare))
        methods["__eq__"] = lambda self, other: type(other) is type(self) and key(self) == key(other)
        methods["__hash__"] = (lambda self: hash(key(self))) if frozen else None
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    return cls


@recursive_repr()
def _repr(self: Any) -> str:
    shown = (
        f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self) if field.repr
    )
    return f"{type(self).__qualname__}({', '.join(shown)})"
