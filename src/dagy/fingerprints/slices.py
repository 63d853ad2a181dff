"""Gather the statements that build a name, across the user's modules, without running or importing any.

They stand for what cannot be looked into: a library's object, the start of some state, a module not loaded.
"""

import os
import sys
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import NamedTuple

from dagy.fingerprints.loads import text_to_import
from dagy.fingerprints.statements import Dotted, Imported, Statement, statements_of
from dagy.fingerprints.user_code import is_user_path
from dagy.fingerprints.uses import short_digest

_NOTES = "<notes>"
_REFLECTION = frozenset({"globals", "eval", "exec"})


class Part(NamedTuple):
    """The statements that build one name of one module."""

    digest: bytes
    lines: frozenset[int]


class Slice:
    def __init__(self, roots: Sequence[str], *, for_objects: bool = False) -> None:
        """`for_objects` is for those of a library, which may read docstrings and annotations too."""
        self.roots = roots
        self._for_objects = for_objects
        self.texts: dict[str, bytes] = {}
        self.located: dict[str, str | None] = {}  # top-level modules
        self.parts: dict[tuple[str, str], Part] = {}  # by file and name
        self._seen: set[tuple[str, Dotted]] = set()
        self._pending: list[tuple[str, Dotted]] = []

    def add(self, module: str, path: Dotted = ()) -> None:
        """`module` is a file, or the folder of a namespace package. With no path, all of it counts."""
        self._pending.append((module, path))
        if len(self._pending) > 1:
            return  # the loop below is running, further up
        for wanted in self._pending:
            if wanted not in self._seen:
                self._seen.add(wanted)
                self._take(*wanted)
        self._pending.clear()

    def add_attributes(self, module: str, names: Collection[str]) -> None:
        """Those of the names that the module has. If it has none of them, all of it counts."""
        statements = statements_of(self.text(module))
        paths: list[Dotted] = [(name,) for name in (statements.names if statements else ()) if name in names]
        for path in paths or [()]:
            self.add(module, path)

    def module_named(self, name: str) -> str | None:
        top, *rest = name.split(".")
        module = self.locate(top)
        for part in rest:
            module = module and _inside(module, part)
        return module

    def add_import(self, importer: str, imported: Imported, attributes: Dotted = ()) -> None:
        path = imported.path + attributes
        if imported.level:
            folder = importer
            for _ in range(imported.level):
                folder = os.path.dirname(folder)
            self.add(_package(folder), path)
        elif module := self.locate(path[0]):
            self.add(module, path[1:])

    def add_statements(self, file: str, statements: Iterable[Statement]) -> bytes:
        """Follow what these statements of the file read, and give their own digest."""
        digests = []
        for statement in statements:
            digests.append(statement.digest)
            for path in () if statement.is_flow else statement.reads:
                self.add(file, () if path[0] in _REFLECTION else path)
                if self._for_objects and path not in statement.calls and path not in statement.uses:
                    self.add(file, (*path, _NOTES))  # handed over, as a model's tool is
                for name, imported in statement.imports:
                    if name == path[0]:
                        self.add_import(file, imported, path[1:])
        return short_digest(b"".join(dict.fromkeys(reversed(digests))))  # a notebook repeats its cells

    def locate(self, name: str) -> str | None:
        if name not in self.located:
            self.located[name] = locate(name, self.roots)
        return self.located[name]

    def text(self, file: str) -> bytes:
        if file not in self.texts:
            self.texts[file] = text_to_import(file)
        return self.texts[file]

    def _take(self, module: str, path: Dotted) -> None:
        if path and (inner := _inside(module, path[0])):
            self.add(inner, path[1:])
        if os.path.isdir(module):
            return
        statements = statements_of(self.text(module))
        if statements is None:  # The import itself will say what is wrong.
            self.parts[module, ""] = Part(short_digest(self.text(module)), frozenset())
        elif not path:
            for name in statements.names:
                if not any(statement.is_flow for statement in statements.building(name)):
                    self.add(module, (name,))
        elif building := statements.building(path[0]):
            for imported in () if self._for_objects else statements.imported_for_effect:
                self.add_import(module, imported)
            self._take_name(module, path, building)
        else:
            for statement in statements.building("*"):
                self.add_import(module, statement.imports[0][1], path)
            if statements.building("__getattr__"):
                self.add(module, ("__getattr__",))

    def _take_name(self, module: str, path: Dotted, building: list[Statement]) -> None:
        if (module, path[0]) not in self.parts:
            lines = frozenset(line for statement in building for line in statement.lines)
            self.parts[module, path[0]] = Part(self.add_statements(module, building), lines)
        if path[1:] == (_NOTES,):
            notes = short_digest(b"".join(dict.fromkeys(statement.notes for statement in building)))
            self.parts[module, f"{path[0]}.__doc__"] = Part(notes, frozenset())
        for statement in building:
            for name, imported in statement.imports:
                if name == path[0]:
                    self.add_import(module, imported, path[1:])


def locate(name: str, roots: Sequence[str]) -> str | None:
    """The user's module that a top-level name means, beside the flow or wherever Python would find it."""
    if name in sys.stdlib_module_names or name == "dagy":
        return None
    if beside := next(filter(None, (_in_folder(root, name) for root in roots)), None):
        return beside
    with suppress(ImportError, ValueError):
        if spec := find_spec(name):
            place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
            return place if is_user_path(place) and (place.endswith(".py") or not spec.origin) else None
    return next(filter(None, (_folder(root, name) for root in roots)), None)


def _inside(package: str, name: str) -> str | None:
    folder = os.path.dirname(package) if os.path.basename(package) == "__init__.py" else package
    return _in_folder(folder, name) or _folder(folder, name)


def _in_folder(folder: str, name: str) -> str | None:
    files = os.path.join(folder, name, "__init__.py"), os.path.join(folder, f"{name}.py")
    return next(filter(os.path.isfile, files), None)


def _folder(parent: str, name: str) -> str | None:
    return folder if os.path.isdir(folder := os.path.join(parent, name)) else None


def _package(folder: str) -> str:
    return file if os.path.isfile(file := os.path.join(folder, "__init__.py")) else folder


def roots_of(folder: str | os.PathLike[str]) -> list[str]:
    """Where the modules beside a flow are: its folder, and the one from which its package is imported."""
    roots = [root := os.fspath(folder)]
    while os.path.isfile(os.path.join(root, "__init__.py")) and root != os.path.dirname(root):
        root = os.path.dirname(root)
    return roots if root in roots else [*roots, root]
