"""Outline a function or a class by what it would do, following the project's code that it uses.

The walk is breadth-first. Each object gets a number when it is first met and one entry in an outline, in
which other objects appear by their numbers, so recursion needs no special care. The outline is then hashed.

Results of release 0.1 are found by exactly this outline, so what more must count goes in `dependencies.py`.
"""

import dataclasses
import hashlib
import sys
from collections import deque
from collections.abc import Callable
from enum import Enum
from functools import cached_property, partial, partialmethod, singledispatchmethod
from operator import attrgetter, itemgetter, methodcaller
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, TypeVar, get_args, get_origin

from dagy.fingerprints.bytecode import MUTATORS, Import, Use, analyse
from dagy.fingerprints.mutation import UNSET, State, attribute, holder_of, own_attributes, variable
from dagy.fingerprints.own_names import lasting_module
from dagy.fingerprints.user_code import (
    imported_sources,
    is_installed,
    is_library_file,
    is_library_module,
    is_library_namespace,
)
from dagy.fingerprints.wrapping import Watched
from dagy.values import wire
from dagy.values.codec import pack
from dagy.values.forms.walk import SCALARS, short_name
from dagy.values.jsonform import to_text
from dagy.values.shapes import is_model_class

W = TypeVar("W", bound="Walk")

_LOCATIONS = frozenset({"__name__", "__file__", "__doc__", "__spec__", "__package__"})
_PLAIN_RECORDS = frozenset({"types.SimpleNamespace", "argparse.Namespace", "string.Template"})
_MODEL_FIELD_PARTS = ("annotation", "default", "default_factory", "alias", "description", "metadata")
_WRAPPERS: tuple[tuple[Any, tuple[str, ...]], ...] = (
    (partial | partialmethod, ("func", "args", "keywords")),
    (classmethod | staticmethod, ("__func__",)),
    (property, ("fget", "fset", "fdel")),
    (cached_property, ("func",)),
    (singledispatchmethod, ("dispatcher",)),
)


def released_fingerprint(target: Any) -> bytes:
    """The fingerprint under which release 0.1 stored its results."""
    root = unwrapped(target)
    if type(root) is FunctionType and not (root.__defaults__ or root.__kwdefaults__ or root.__dict__):
        analysis = analyse(root.__code__)
        uses_nothing = all(variable(root, use)[1] is UNSET for use in analysis.reads)
        if uses_nothing and not analysis.changes and not analysis.imports and root.__closure__ is None:
            return analysis.digest
    state, memo = State(), dict[Any, Any]()
    return hashlib.sha256(wire.dump(settled(lambda: Walk(root, state, memo)).entries)).digest()


def settled(new_walk: Callable[[], W]) -> W:
    """Code met late in a walk may turn out to change what was taken for a constant early in it."""
    while not (walk := new_walk()).go():
        pass
    return walk


def unwrapped(target: Any) -> Any:
    while is_dagy_wrapper(target):
        target = target.__wrapped__
    return target


def is_dagy_wrapper(value: Any) -> bool:
    return str(type(value).__module__).startswith("dagy.") and attribute(value, "__wrapped__") is not UNSET


class Walk:
    def __init__(self, root: Any, state: State, memo: dict[Any, Any]) -> None:
        self._root, self._state, self._memo = root, state, memo
        self._queue: list[Any] = [root]
        self._numbers = {id(root): 0}
        self.entries: list[Any] = []
        self._state_at_first_constant: int | None = None
        # A project that is itself installed would otherwise count by its name alone.
        home = getattr(root, "__module__", None)
        self._home = (
            home if is_installed(getattr(sys.modules.get(home or ""), "__file__", None) or "") else None
        )
        if self._home and self._home.startswith("dagy."):
            self._home = None

    def go(self) -> bool:
        """Fill `entries`. False if they must be made again, now that more is known to be state."""
        before = self._state.size()
        self.entries += map(self._describe, self._queue)  # The queue grows meanwhile.
        at_first = self._state_at_first_constant
        return at_first is None or self._state.size() in (before, at_first)

    def _refer(self, value: Any) -> Any:
        if self._state_at_first_constant is None:
            self._state_at_first_constant = self._state.size()
        cls = type(value)
        if cls in SCALARS or cls is bytes:
            return value
        if value is UNSET:
            return []
        if issubclass(cls, Watched):
            value = value.__wrapped__
        if id(value) in self._state.changed:
            return ["state"]
        if id(value) in self._numbers:
            return [self._numbers[id(value)]]
        # Whether two equal tuples are one object depends on how the module was compiled.
        if cls is not tuple and cls is not frozenset:
            self._numbers[id(value)] = len(self._queue)
        self._queue.append(value)
        return [len(self._queue) - 1]

    def _all(self, values: Any) -> list[Any]:
        return [self._refer(value) for value in values]

    def _named(self, owner: Any, members: Any) -> list[Any]:
        holder = id(holder_of(owner))
        kept = [(name, item) for name, item in members if (holder, name) not in self._state.rebound]
        return [[str(name), self._refer(item)] for name, item in sorted(kept, key=lambda pair: str(pair[0]))]

    def _is_ours(self, cls: type) -> bool:
        return cls.__module__ == self._home or not is_library_module(str(cls.__module__))

    def _is_followed(self, function: FunctionType) -> bool:
        at_home = self._home is not None and function.__globals__.get("__name__") == self._home
        return at_home or not is_library_file(function.__code__.co_filename)

    def _describe(self, value: Any) -> list[Any]:
        cls = type(value)
        if cls is FunctionType:
            return self._function(value)
        if cls in (list, tuple, dict, set, frozenset, MappingProxyType):
            return [cls.__name__, self._contents(value)]
        if issubclass(cls, type):
            return self._class(value)
        if issubclass(cls, ModuleType):
            return self._module(value)
        if issubclass(cls, MethodType | BuiltinFunctionType):
            return self._method(value)
        if cls.__module__ in ("typing", "types") and (origin := get_origin(value)):
            return ["generic", *self._all([origin, *get_args(value)])]
        for wrapper, parts in _WRAPPERS:
            if issubclass(cls, wrapper):
                return [cls.__name__, *self._all(getattr(value, part) for part in parts)]
        return self._instance(value)

    def _function(self, function: FunctionType) -> list[Any]:
        code, namespace = function.__code__, function.__globals__
        if not self._is_followed(function):
            module = lasting_module(str(namespace.get("__name__")), code.co_qualname)
            return ["library", module, code.co_qualname, self._wrapped_by(function)]
        analysis = analyse(code)
        self._state.note_function(function, analysis)
        entry = [analysis.digest, [self._read(function, use) for use in analysis.reads]]
        if function.__defaults__ or function.__kwdefaults__:
            keywords = function.__kwdefaults__ or {}
            entry += [self._all(function.__defaults__ or ()), self._named(function, keywords.items())]
        if function.__dict__:
            entry.append(self._named(function, [item for item in vars(function).items() if _counts(*item)]))
        if analysis.imports:
            entry.append(self._imports(function, analysis.imports))
        return entry

    def _imports(self, function: FunctionType, imports: tuple[Import, ...]) -> list[bytes]:
        return imported_sources(imports, function.__globals__.get("__package__") or "")

    def _wrapped_by(self, function: FunctionType) -> list[Any]:
        """The code that a library's decorator was given."""
        attributes = vars(function)
        if "__wrapped__" in attributes:
            return self._all([attributes["__wrapped__"], attributes.get("registry")])
        held = []
        for cell in function.__closure__ or ():
            try:
                held.append(cell.cell_contents)
            except ValueError:
                continue
        return self._all(item for item in held if type(item) is FunctionType)

    def _read(self, function: FunctionType, use: Use) -> Any:
        holder, value = variable(function, use)
        name = use.name
        for step in use.path:
            if (id(holder), name) in self._state.rebound or not self._is_read_by_part(value, step):
                break
            holder, name, value = holder_of(value), step, own_attributes(value).get(step, UNSET)
        return (
            ["state"]
            if (id(holder), name) in self._state.rebound or name in _LOCATIONS
            else self._refer(value)
        )

    def _is_read_by_part(self, value: Any, step: str) -> bool:
        """Whether `value.step` is all that matters of `value`, so that editing the rest changes nothing."""
        cls = type(value)
        if issubclass(cls, ModuleType):
            attributes = own_attributes(value)
            return not is_library_namespace(attributes) and (
                step in attributes or "__getattr__" not in attributes
            )
        if cls is FunctionType or issubclass(cls, type) or id(value) in self._state.changed:
            return False
        if step not in own_attributes(value) or not self._has_visible_attributes(cls):
            return False
        self._state.note_methods(value)
        # An attribute that is state may not exist yet, and it must make no difference whether it does.
        return (id(value), step) not in self._state.rebound

    def _module(self, module: ModuleType) -> list[Any]:
        namespace = own_attributes(module)
        if is_library_namespace(namespace):
            return ["library", str(namespace.get("__name__"))]
        # Which submodules a package holds depends on what has been imported so far.
        prefix = f"{namespace.get('__name__')}."
        members = [
            (name, item)
            for name, item in list(namespace.items())
            if _counts(name, item) and sys.modules.get(prefix + name, UNSET) is not item
        ]
        return ["module", self._named(module, members)]

    def _method(self, method: Any) -> list[Any]:
        self._state.mentioned.add(getattr(method, "__name__", ""))
        if type(method) is MethodType:
            return ["method", *self._all([method.__func__, method.__self__])]
        owner = None if method.__name__ in MUTATORS else method.__self__
        return ["library", method.__qualname__, self._refer(owner)]

    def _class(self, cls: Any) -> list[Any]:
        if not self._is_ours(cls):
            module = lasting_module(str(cls.__module__), cls.__qualname__)
            return ["library", module, cls.__qualname__, _node_version(cls)]
        self._state.note_methods(cls, all_are_called=cls is self._root)
        entry = ["class", cls.__name__, self._all(cls.__bases__), self._named(cls, self._members(cls))]
        if issubclass(cls, Enum):
            entry += [[name, self._refer(member._value_)] for name, member in cls.__members__.items()]
        elif is_model_class(cls):
            for name, field in cls.__pydantic_fields__.items():
                entry.append([name, *self._all(getattr(field, part) for part in _MODEL_FIELD_PARTS)])
        else:
            entry.append(self._refer(vars(cls).get("__annotations__") or None))
        return entry

    def _members(self, cls: type) -> list[tuple[str, Any]]:
        return [item for item in list(vars(cls).items()) if _counts(*item)]

    def _has_visible_attributes(self, cls: type) -> bool:
        is_record = dataclasses.is_dataclass(cls) or is_model_class(cls) or short_name(cls) in _PLAIN_RECORDS
        return is_record or self._is_ours(cls)

    def _instance(self, value: Any) -> list[Any]:
        cls = type(value)
        entry = ["instance", self._refer(cls)]
        if issubclass(cls, Enum):
            return [*entry, self._refer(value._value_)]
        if cls in (attrgetter, itemgetter, methodcaller):
            return [*entry, self._refer(value.__reduce__()[1])]
        if issubclass(cls, list | tuple | dict | set | frozenset | deque):
            entry.append(self._contents(value))
        elif issubclass(cls, str | bytes | int | float) and self._is_ours(cls):
            entry.append(to_text(value))
        if self._has_visible_attributes(cls):
            self._state.note_methods(value)
            entry.append(self._named(value, self._attributes(value)))
        elif attribute(value, "__wrapped__") is not UNSET:
            entry.append(self._refer(value.__wrapped__))
        elif len(entry) == 2:
            entry.append(self._data_digest(value))
        return entry

    def _attributes(self, value: Any) -> list[tuple[str, Any]]:
        """Leaves out what a library's base class keeps for itself, such as a client's connections."""
        cls = type(value)
        found = dict(own_attributes(value))
        for base in cls.__mro__[:-1]:
            slots = [name for name, member in vars(base).items() if type(member) is MemberDescriptorType]
            found |= {name: attribute(value, name) for name in slots if not name.startswith("__")}
        if not all(self._is_ours(base) or base.__module__ in ("abc", "typing") for base in cls.__mro__[:-1]):
            found = {name: item for name, item in found.items() if not str(name).startswith("_")}
        if is_model_class(cls):
            found |= value.__pydantic_extra__ or {}
        return [item for item in found.items() if _counts(*item)]

    def _contents(self, container: Any) -> Any:
        if isinstance(container, dict | MappingProxyType):
            items = [part for pair in list(container.items()) for part in pair]
        elif isinstance(container, set | frozenset):
            items = sorted(container, key=lambda item: (to_text(item), short_name(type(item)), _name(item)))
        else:
            items = list(container)
        return items if SCALARS.issuperset(map(type, items)) else self._all(items)

    def _data_digest(self, value: Any) -> bytes | None:
        """A date, an array, a table and the like count by their content; what cannot be stored does not."""
        key = "data", id(value)
        if key not in self._memo:
            try:
                self._memo[key] = hashlib.sha256(pack(value)).digest(), value
            except wire.UnstorableValue:
                self._memo[key] = None, value
        digest: bytes | None = self._memo[key][0]
        return digest


def _counts(name: Any, member: Any) -> bool:
    """Leaves out the notes and caches that Python and libraries hang on classes, modules and functions."""
    if not isinstance(name, str) or name == "__wrapped__":
        return True
    if name.startswith("_") and name.endswith("_") and len(name) > 2:
        return type(member) in (FunctionType, classmethod, staticmethod, property) and "annotate" not in name
    return name != "_abc_impl"


def _name(value: Any) -> str:
    return value.__qualname__ if isinstance(value, type | FunctionType) else ""


def _node_version(cls: Any) -> str | None:
    """A built-in node's code counts by the version that its metadata states."""
    is_built_in = str(cls.__module__).startswith("dagy.nodes.builtin.") and hasattr(cls, "metadata")
    if not is_built_in or getattr(cls.metadata, "__isabstractmethod__", False):
        return None
    return str(cls.metadata().version)
