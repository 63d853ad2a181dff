"""Pickle code for a worker: by name where the worker can import it, and by value where it cannot.

A script is never imported, so its functions and classes travel by value, as closures do.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import io
import linecache
import marshal
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from dagy.executors.process.project import import_root, project_file
from dagy.forks import ForkSafeLock
from dagy.spec.importing import modules
from dagy.values import classes

_CACHED_FUNCTION = type(functools.cache(len))
_by_value_lock = ForkSafeLock()  # cloudpickle keeps one list of such modules for the process

mirror = ""
"""In a worker that cannot see the user's files: the folder that holds copies under their full paths."""


class CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)
        self.classes: dict[str, type] = {}  # those sent by value, under the names that stored values use
        self.roots: set[Path] = set()  # where the modules sent by name are imported from
        self.holds_code = False  # with the values that its variables have now
        self._by_value: list[ModuleType] = []
        self._importable: dict[str, bool] = {}

    def dumps(self, value: object) -> bytes:
        """The pickles of one pickler share objects, and are read in turn by one unpickler."""
        start = self._buffer.tell()
        with _by_value_lock:
            try:
                self.dump(value)
            finally:
                while self._by_value:
                    cloudpickle.unregister_pickle_by_value(self._by_value.pop())
        return self._buffer.getvalue()[start:]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file's name, and tracebacks their lines.
            self.holds_code = True
            return _code, (marshal.dumps(value), _own_lines(value))
        if isinstance(value, ModuleType | type | FunctionType | _CACHED_FUNCTION):
            namespace = _home(value)
            if (file := project_file(namespace)) and (by_name := self._by_name(value, namespace, file)):
                return by_name
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.classes[classes.name_of(value)] = value
        if isinstance(value, _CACHED_FUNCTION) and (file or value.__module__ == "__main__"):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return reduced

    def _by_name(self, value: Any, namespace: Mapping[str, Any], file: str) -> tuple[Any, ...] | None:
        name = namespace.get("__name__", "")
        beside_flow = modules.can_load_again(namespace)
        if file not in self._importable:
            self._importable[file] = beside_flow or _is_importable(namespace, file)
        if not self._importable[file]:
            self._send_by_value(name)
            return None
        self.roots.add(import_root(name, file))
        if isinstance(value, ModuleType):
            return _module, (name, file, beside_flow)
        qualified_name: str = value.__qualname__
        first, *rest = qualified_name.split(".")
        found = namespace.get(first)
        for attribute in rest:
            found = getattr(found, attribute, None)
        # A decorator such as @dagy.task takes the name, and keeps the function as `__wrapped__`.
        for wrappers in range(16):
            if found is value:
                return _member, ((name, file, beside_flow), qualified_name, wrappers)
            found = getattr(found, "__wrapped__", None)
        return None

    def _send_by_value(self, name: str) -> None:
        module = sys.modules.get(name)
        if module and name != "__main__" and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._by_value.append(module)


def _home(value: Any) -> Mapping[str, Any]:
    """The globals of the module that defines `value`. Another flow's module may hold its name by now."""
    if isinstance(value, ModuleType):
        return vars(value)
    if not isinstance(value, type):
        own: Mapping[str, Any] = getattr(inspect.unwrap(value), "__globals__", {})
        if own.get("__name__") == value.__module__:
            return own
    return getattr(sys.modules.get(value.__module__), "__dict__", {})


def _is_importable(namespace: Mapping[str, Any], file: str) -> bool:
    """Whether a plain import finds this module, and would not start a run as its import here did."""
    name, spec = namespace.get("__name__", ""), namespace.get("__spec__")
    if spec is None or name != spec.name or name == "__main__" or getattr(spec, "_initializing", False):
        return False
    if name not in sys.modules or name in cloudpickle.list_registry_pickle_by_value():
        return False
    top = name.partition(".")[0]
    found = next(filter(None, (finder.find_spec(top, None) for finder in sys.meta_path)), None)
    if found is None:
        return False
    return found.origin == file or any(map(Path(file).is_relative_to, found.submodule_search_locations or ()))


def _own_lines(code: CodeType) -> dict[int, str]:
    """A notebook's cell is in no file, and a script may be on another machine."""
    numbers = {number for _, _, number in code.co_lines() if number}
    return {number: linecache.getline(code.co_filename, number) for number in sorted(numbers)}


def _code(marshalled: bytes, lines: dict[int, str]) -> CodeType:
    code: CodeType = marshal.loads(marshalled)
    known = linecache.getlines(code.co_filename)
    known += ["\n"] * (max(lines, default=0) - len(known))
    for number, line in lines.items():
        known[number - 1] = line
    linecache.cache[code.co_filename] = (0, None, known, code.co_filename)
    return code


def _module(name: str, file: str, beside_flow: bool) -> ModuleType:
    file = mirror + file
    if getattr(sys.modules.get(name), "__file__", None) == file or not beside_flow:
        return importlib.import_module(name)
    return modules.load(name, import_root(name, file), None if "." in name else Path(file))


def _member(module: tuple[str, str, bool], qualified_name: str, wrappers: int) -> Any:
    attributes = [*qualified_name.split("."), *["__wrapped__"] * wrappers]
    return functools.reduce(getattr, attributes, _module(*module))


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    cached: Callable[..., Any] = functools.lru_cache(**parameters)(function)
    return cached
