"""Name the user's classes, and find them again by name without importing anything.

A script's classes are named after its file, so they are the same whether it is run or imported.
"""

import sys
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from pathlib import PurePath
from typing import Any

_MAIN = ("__main__", "__mp_main__")
_SAME_NAME_LIMIT = 32

# Classes that were encoded here and that no module holds, such as those defined in a function. Newest last.
_homeless: dict[str, tuple[type, ...]] = {}
# A class sent by another process, and what its name led to in this one at the time.
_adopted: dict[str, tuple[type, Any]] = {}
_ask: Callable[[str], type | None] | None = None

body_coroutine: ContextVar[Any] = ContextVar("dagy_body_coroutine", default=None)
"""That of the async durable body that is running. Its variables count as the caller's own do."""


def module_name(name: str) -> str:
    """A module's name, which for the running script is the name it would be imported under."""
    if name not in _MAIN:
        return name
    main = sys.modules.get(name)
    if (spec := getattr(main, "__spec__", None)) and spec.name not in _MAIN:
        return str(spec.name)
    file = getattr(main, "__file__", None)
    return PurePath(file).stem if file else "__main__"


def module_of(defined: Any) -> str:
    """The name under which another process can import the module of a function or class."""
    return module_name(str(getattr(defined, "__module__", "__main__")))


def name_of(cls: type) -> str:
    """Give the name to store, and make sure that `find` can answer to it in this process."""
    if _attribute(sys.modules.get(cls.__module__), cls.__qualname__) is cls:
        return f"{module_name(cls.__module__)}:{cls.__qualname__}"
    for name, (adopted, _) in list(_adopted.items()):
        if adopted is cls:
            return name
    name = f"{cls.__module__}:{cls.__qualname__}"
    _remember(name, cls)
    return name


def adopt(classes: dict[str, type], ask: Callable[[str], type | None] | None = None) -> None:
    """In a worker, make these names mean the classes that came with the work, and forget the last work's.

    `ask` fetches, from the run's owner, a class that this process does not have.
    """
    global _adopted, _ask
    _adopted, _ask = {name: (cls, _in_module(name)) for name, cls in classes.items()}, ask


def find(name: str, is_kind: Callable[[type], bool], fits: Callable[[type], bool]) -> type | None:
    """The class of that name and kind. Among several, `fits` tells those with the stored fields."""
    sys.audit("dagy.find_class", name)  # A result rests on the classes of the values that it was given.
    current = _in_module(name)
    if current is None and (own := _in_callers(name)) is not None and is_kind(own):
        return own
    adopted, ask = _adopted, _ask
    if current is None and name not in adopted and "[" not in name and ask and (sent := ask(name)):
        adopted[name] = sent, None
    if name in adopted and adopted[name][1] is current:
        current = adopted[name][0]
    known = [
        cls for cls in (current, *reversed(_homeless.get(name, ()))) if isinstance(cls, type) and is_kind(cls)
    ]
    if known:
        return next(filter(fits, known), known[0])
    found = _search(name, is_kind, fits) or _parametrized(name, is_kind, fits)
    if found is not None:
        _remember(name, found)
    return found


def _parametrized(name: str, is_kind: Callable[[type], bool], fits: Callable[[type], bool]) -> type | None:
    """Make a class such as `Page[int]`, which pydantic creates only where it is first written.

    Its name gives the arguments without their modules. If one cannot be told, plain `Page` stands in,
    whose instances compare equal.
    """
    plain, bracket, _ = name.partition("[")
    generic: Any = find(plain, is_kind, fits) if bracket else None
    if generic is None:
        return None
    import ast
    import typing

    places = [sys.modules.get(generic.__module__), sys.modules["builtins"], typing, types]

    def meaning(node: ast.expr) -> Any:
        match node:
            case ast.Tuple(elts=parts):
                return tuple(map(meaning, parts))
            case ast.Subscript(value=owner, slice=arguments):
                return meaning(owner)[meaning(arguments)]
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                return meaning(left) | meaning(right)
            case ast.Constant(value=value):
                return value
        written = ast.unparse(node)
        known = [found for place in places if (found := _attribute(place, written)) is not None]
        [meant] = known[:1] or [cls for cls in _newest_first() if cls.__qualname__ == written]
        return meant

    with suppress(Exception):
        made = generic[meaning(ast.parse(name[len(plain) + 1 : -1], mode="eval").body)]
        generic = made if isinstance(made, type) and is_kind(made) else generic
    return generic  # type: ignore[no-any-return]


def _remember(name: str, cls: type) -> None:
    others = _homeless.get(name, ())
    if not others or others[-1] is not cls:
        _homeless[name] = (*(other for other in others[-_SAME_NAME_LIMIT:] if other is not cls), cls)


def _in_module(name: str) -> Any:
    module, _, qualified_name = name.partition(":")
    if module == module_name("__main__") and (cls := _attribute(sys.modules.get("__main__"), qualified_name)):
        return cls
    return _attribute(sys.modules.get(module), qualified_name)


def _in_callers(name: str) -> type | None:
    """A function makes its classes anew in each call, and so a durable body in each replay."""
    module, _, qualified_name = name.partition(":")
    variable = qualified_name.rpartition(".")[2]
    for frame in _frames():
        code = frame.f_code
        if variable in code.co_varnames or variable in code.co_cellvars or variable in code.co_freevars:
            cls = frame.f_locals.get(variable)
            is_namesake = isinstance(cls, type) and cls.__qualname__ == qualified_name
            if is_namesake and module_of(cls) == module_name(module):
                return cls
    return None


def _frames() -> Iterator[types.FrameType]:
    frame: types.FrameType | None = sys._getframe(2)
    while frame is not None:
        yield frame
        frame = frame.f_back
    coroutine = body_coroutine.get()
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        yield frame
        coroutine = coroutine.cr_await


def _attribute(owner: Any, qualified_name: str) -> Any:
    # Not `getattr`: a module's own `__getattr__` may import.
    for part in qualified_name.split("."):
        owner = getattr(owner, "__dict__", {}).get(part)
    return owner


def _search(name: str, is_kind: Callable[[type], bool], fits: Callable[[type], bool]) -> type | None:
    """Look through every class alive, for one that is local, or was copied between processes."""
    module, _, qualified_name = name.partition(":")
    # A copy made by cloudpickle keeps only the last part of its name, and not its script's.
    names = {qualified_name, qualified_name.rpartition(".")[2]}

    def is_namesake(cls: type) -> bool:
        if cls.__qualname__ not in names and cls.__name__ != qualified_name:
            return False
        theirs = str(getattr(cls, "__module__", ""))
        if not is_kind(cls):
            return False
        if module_name(theirs).rpartition(".")[2] == module.rpartition(".")[2]:
            return True
        return (module in _MAIN or theirs in _MAIN) and fits(cls)

    def closeness(cls: type) -> tuple[bool, ...]:
        return cls.__module__ == module, fits(cls), cls.__qualname__ == qualified_name

    return max(filter(is_namesake, _newest_first()), key=closeness, default=None)


def _newest_first() -> Iterator[type]:
    unvisited: list[type] = [object]
    visited = set()
    while unvisited:
        cls = unvisited.pop()
        if id(cls) not in visited:
            visited.add(id(cls))
            yield cls
            unvisited += type.__subclasses__(cls)
