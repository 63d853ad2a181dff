"""Find the files that a deployment freezes: the project's code that a flow can reach, and its packages' data.

It runs where the flow has been imported, so that a name means what it means to the flow.
"""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import Final

from dagy.fingerprints.loads import loads
from dagy.fingerprints.user_code import is_user_path
from dagy.runs.deployments.programs import Program
from dagy.runs.errors import TooLarge
from dagy.runs.project_files import project_files
from dagy.spec.files.flow_file import read_flow
from dagy.spec.importing.frozen import Index
from dagy.spec.importing.modules import package_root
from dagy.spec.model import FlowSpec, NodeSpec
from dagy.spec.ports import node_class

MAX_SNAPSHOT_BYTES: Final = 32 << 20
MAX_DATA_FILE_BYTES: Final = 1 << 20

_PROJECT_MARKS: Final = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
# Credentials must not be copied into the store, and databases and logs change as the flow runs.
_NEVER_FROZEN: Final = re.compile(
    r"secret|credential|\.(pem|key|p12|pfx|env|db|sqlite3?|duckdb|log|lock|pyc)(-\w+)?$", re.IGNORECASE
)
_DOTTED_NAME: Final = re.compile(r"[^\W\d]\w*(?:\.\w+)*[.:]\w*")
_IMPORTERS: Final = frozenset({"import_module", "__import__"})


def find_code(program: Program) -> Index:
    search = _Search(_code_folders(program))
    flow_files = {flow.file for _, _, flow in program.spec.walk() if flow.file}
    if is_python := (program.source.file or "").endswith(".py"):
        search.reach_file(Path(program.source.file or ""))
    for node, flow, named in _with_tools(program.spec):
        registered = program.origin.node_types.get(node.type, {})
        cls = None if registered else node_class(node)
        for target in (node.call, node.config.get("import_path"), registered.get("import_path"), *named):
            if isinstance(target, str) and (file := target.rpartition(":")[0]).endswith(".py"):
                search.reach_file((flow.folder / file).resolve())
            elif isinstance(target, str):
                search.reach([target.replace(":", ".")])
        search.reach([*search.imports_in(str(node.config.get("code", ""))), cls.__module__ if cls else ""])
    search.finish()
    # A Python flow reads its sub-flows' files again on each run. A flow file's are part of its record.
    data = search.data | flow_files if is_python else search.data - flow_files
    data |= {flow.file for _, flow, _ in _with_tools(program.spec) if flow.file} - flow_files
    projects = {_project_around(root) for root in search.roots}
    data |= {file for file in search.read_on_import() if _is_in_sight(file, projects)}
    files, live = _within_the_limit(search.code, data - search.code)
    return Index(_names(files), search.modules, _names(projects), _names(live))


def _with_tools(spec: FlowSpec) -> Iterator[tuple[NodeSpec, FlowSpec, list[str]]]:
    """Each node, with its flow and the functions that its settings name. An agent's flow files count too."""
    specs, seen = [spec], {spec.file}
    for each in specs:
        for _, node, flow in each.walk():
            named_code = cls._traits.named_code if (cls := node_class(node)) else None
            named = list(named_code(node.config)) if named_code else []
            files = {name: (flow.folder / name).resolve() for name in named if ":" not in name}
            specs += [read_flow(file) for file in set(files.values()) - seen if file.suffix != ".py"]
            seen.update(files.values())
            yield node, flow, [name for name in named if name not in files]


def _code_folders(program: Program) -> set[Path]:
    """The folders from which the flow imports."""
    spec, registered = program.spec, program.origin.node_types
    folders = {spec.folder} if (program.source.file or "").endswith(".py") else set()
    for node, flow, named in _with_tools(spec):
        imports = node.call or node.config.get("import_path") or named
        words = set(re.findall(r"\w+", str(node.config.get("code", ""))))
        if "import" in words:
            imports = imports or any(file.stem in words for file in flow.folder.glob("*"))
        if imports or (node.type in registered and registered[node.type].get("import_path")):
            folders.add(flow.folder)
        if (file := (node.call or "").rpartition(":")[0]).endswith(".py"):
            folders.add((flow.folder / file).resolve().parent)
    return folders


def _within_the_limit(code: set[Path], data: set[Path]) -> tuple[set[Path], set[Path]]:
    """The files to freeze, and the data files that are left as they are."""
    room = MAX_SNAPSHOT_BYTES - (size := sum(file.stat().st_size for file in code))
    if room < 0:
        raise TooLarge(
            f"The flow's Python files take {size >> 20} MiB, and a deployment may hold "
            f"{MAX_SNAPSHOT_BYTES >> 20}. Move the flow and its code to a folder of their own, and install "
            "large libraries without -e."
        )
    taken = set()
    for size, file in sorted((file.stat().st_size, file) for file in data if file.is_file()):
        if size <= min(room, MAX_DATA_FILE_BYTES) and not _NEVER_FROZEN.search(file.name):
            taken.add(file)
            room -= size
    return code | taken, data - taken


def _is_in_sight(file: Path, projects: set[Path]) -> bool:
    inside = (file.relative_to(project).parts for project in projects if file.is_relative_to(project))
    return file.is_file() and any(all(part[0] != "." for part in parts) for parts in inside)


def _project_around(root: Path) -> Path:
    marked = (up for up in (root, *root.parents) if any((up / mark).exists() for mark in _PROJECT_MARKS))
    return next(marked, root.parent if root.name == "src" else root)


def _names(paths: Iterable[Path]) -> list[str]:
    return sorted(map(str, paths))


class _Search:
    """All the code beside the flow is frozen. What it reaches brings in other modules, and data."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._own_roots = {root for folder in folders for root in (folder, package_root(folder))}
        self.roots = set(self._own_roots)  # from which modules are imported
        self.code = {
            file
            for root in self.roots
            for file in project_files(root)
            if file.suffix == ".py" and file.is_file()
        }
        self.data: set[Path] = set()
        self.modules: dict[str, str] = {}
        self._imports_any_name = False
        self._seen: set[str | Path] = set()
        self._unread: list[Path] = []
        self._reached: dict[Path, bytes] = {}

    def reach(self, names: Iterable[str]) -> None:
        for name in names:
            top = name.partition(".")[0]
            if name not in self._seen and top.isidentifier() and top not in sys.stdlib_module_names:
                self._seen.add(name)
                if not any([self._take_beside(root, top) for root in self._own_roots]):  # noqa: C419
                    self._take_elsewhere(name.split("."))

    def reach_file(self, file: Path) -> None:
        self._take(file)
        if (root := package_root(file.parent)) != file.parent:
            self._take_beside(root, file.relative_to(root).parts[0])

    def finish(self) -> None:
        self._read()
        if self._imports_any_name:
            folders = [*self.roots, *(Path(entry) for entry in sys.path if is_user_path(entry))]
            projects = {_project_around(root) for root in self.roots}
            for folder in folders:
                if folder.is_dir() and any(map(folder.is_relative_to, projects)):
                    self.reach(entry.name.removesuffix(".py") for entry in sorted(folder.iterdir()))
            self._read()

    def imports_in(self, source: str | bytes) -> Iterator[str]:
        """Each name that may be a module's. Libraries import by text too, as in "shop.settings"."""
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):
            return
        for node in ast.walk(tree):
            match node:
                case ast.Import(names=names):
                    yield from (alias.name for alias in names)
                case ast.ImportFrom(module=str(module), names=names, level=0):
                    yield from (f"{module}.{alias.name}" for alias in names)
                case ast.Constant(value=str(text)) if len(text) < 200 and _DOTTED_NAME.fullmatch(text):
                    yield text.replace(":", ".")
                case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called), args=[first, *_]):
                    if called in _IMPORTERS and isinstance(first, ast.Constant):
                        yield str(first.value)
                    elif called in _IMPORTERS:
                        self._imports_any_name = True

    def _read(self) -> None:
        while self._unread:
            file = self._unread.pop()
            source = self._reached[file] = file.read_bytes()
            self.reach(self.imports_in(source))

    def read_on_import(self) -> set[Path]:
        """None, unless the code can find files from its own place: no other path leads to a copy."""
        if not any(b"__file__" in source for source in self._reached.values()):
            return set()
        return {
            Path(path) for file in self._reached if str(file) in loads for path in loads[str(file)].paths()
        }

    def _take_beside(self, root: Path, name: str) -> bool:
        """Whether the name means a module or a package in this folder."""
        package, module = root / name / "__init__.py", root / f"{name}.py"
        if package.is_file():
            self.modules.setdefault(name, str(package))  # so that no installed copy of the project hides it
        self._take(module if module.is_file() and not package.is_file() else root / name)
        return package.is_file() or module.is_file()

    def _take_elsewhere(self, parts: list[str]) -> None:
        """Take the outermost module or package of the name, if it is the user's own."""
        spec = _top_level_spec(parts[0])
        for length in range(2, len(parts) + 1):
            if spec is not None and spec.origin is None:
                spec = _spec(".".join(parts[:length]))  # This imports only namespaces, which have no code.
        if spec is not None and spec.origin is None:
            for folder in filter(is_user_path, spec.submodule_search_locations or ()):
                self.reach(f"{spec.name}.{file.stem}" for file in sorted(Path(folder).glob("*.py")))
        elif spec and str(spec.origin).endswith(".py") and is_user_path(os.path.abspath(str(spec.origin))):
            file = Path(os.path.abspath(str(spec.origin)))
            place = file.parent if file.name == "__init__.py" else file
            self.modules[spec.name] = str(file)
            root = place.parents[min(spec.name.count("."), len(place.parents) - 1)]
            self.roots.add(root)
            self._take(place)
            if "." in spec.name and (root / parts[0]).is_dir():  # a package with no `__init__.py`
                self._take(root / parts[0], is_package=True)

    def _take(self, place: Path, is_package: bool = False) -> None:
        if place in self._seen or (place.is_file() and place.suffix != ".py"):
            return
        self._seen.add(place)
        packages = {place} if is_package else set()
        for file in [place] if place.is_file() else project_files(place):
            if (file.parent / "__init__.py").is_file():
                packages.add(file.parent)
            if file.suffix == ".py" and file.is_file():
                self.code.add(file)
                self._unread.append(file)
            elif not packages.isdisjoint(file.parents):
                self.data.add(file)


def _top_level_spec(name: str) -> ModuleSpec | None:
    """By the finders alone, since another flow's module may hold the name in this process."""
    with suppress(ImportError, ValueError):
        return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)
    return None


def _spec(name: str) -> ModuleSpec | None:
    with suppress(ImportError, ValueError):
        return find_spec(name)
    return None
