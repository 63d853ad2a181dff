"""Keep the Python modules that sit beside a flow: apart from other folders', and never stale.

The folder is not put on `sys.path`, where its `email.py` would shadow the standard library's for
everyone. A finder serves it only to the modules that were themselves loaded from it.
"""

from __future__ import annotations

import importlib
import linecache
import re
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from dagy.fingerprints.loads import Load, loads, read
from dagy.fingerprints.user_code import is_installed
from dagy.forks import ForkSafeLock


class StopImport(BaseException):
    """Ends the import of a script at the point where it starts a run. What it defined so far is kept."""


class _Progress(threading.local):
    depth = 0


_progress = _Progress()
_lock = ForkSafeLock()
_folders: dict[Path, _Folder] = {}


def importing() -> bool:
    """Whether this thread is importing a module for a flow."""
    return _progress.depth > 0


def stop_if_importing() -> None:
    """Call before starting a run: a script without a main guard must not run while it is read for a flow."""
    if importing():
        raise StopImport


@contextmanager
def _in_progress() -> Iterator[None]:
    _progress.depth += 1
    try:
        yield
    finally:
        _progress.depth -= 1


def package_root(folder: Path) -> Path:
    """The folder from which the package that holds `folder` is imported; itself if it is no package."""
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    return folder


def load(name: str, folder: Path, file: Path | None = None) -> ModuleType:
    """Import a module as it is on disk now: `file` if given, else from the folder, else from anywhere."""
    with _lock, _in_progress():
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)
        if folder not in _folders:
            _folders[folder] = _Folder(folder)
        return _folders[folder].load(name, file)


def forget_edited_imports() -> None:
    """For a process of dagy's own: `load` keeps only its own modules fresh, and not an importable package.

    Any of the user's modules may hold something of an edited one, so all are dropped.
    """
    with _lock:
        files = {
            name: file
            for name, module in list(sys.modules.items())
            if type(module) is ModuleType
            and name != "__main__"
            and (file := vars(module).get("__file__")) in loads
        }
        imported = [file for name, file in files.items() if not _loader_of(sys.modules.get(name))]
        if any(read(file) != loads[file].text or loads[file].is_outdated() for file in imported):
            for name in files:
                sys.modules.pop(name, None)
            _folders.clear()
        importlib.invalidate_caches()


def can_load_again(namespace: Mapping[str, Any]) -> bool:
    """Whether these are the globals of a module that `load` imported to its end, and so may import anew."""
    loader = namespace.get("__loader__")
    return isinstance(loader, _Loader) and loader.ran_to_end


class _Loader(SourceFileLoader):
    """Compiles from source: a cached .pyc misses an edit of the same size within the same second."""

    def __init__(self, name: str, path: str, folder: _Folder) -> None:
        super().__init__(name, path)
        self.folder = folder
        self.source = b""
        self.ran_to_end = False
        self._load: Load | None = None

    def exec_module(self, module: ModuleType) -> None:
        self.source = Path(self.path).read_bytes()
        linecache.cache.pop(self.path, None)
        code = compile(self.source, self.path, "exec", dont_inherit=True)
        with _in_progress(), suppress(StopImport):
            exec(code, module.__dict__)
            self.ran_to_end = True
        self._load = loads.get(self.path)
        self.folder.modules[self.name] = module

    def is_stale(self) -> bool:
        try:
            return Path(self.path).read_bytes() != self.source or bool(
                self._load and self._load.is_outdated()
            )
        except OSError:
            return True


class _NamespaceLoader(_Loader):
    """Stands for a folder without `__init__.py`."""

    def exec_module(self, module: ModuleType) -> None:
        self.folder.modules[self.name] = module

    def is_stale(self) -> bool:
        return False


def _loader_of(module: ModuleType | None) -> _Loader | None:
    loader = getattr(module, "__dict__", {}).get("__loader__")
    return loader if isinstance(loader, _Loader) else None


class _Folder:
    def __init__(self, path: Path) -> None:
        self.roots = list(dict.fromkeys([path, package_root(path)]))
        self.modules: dict[str, ModuleType] = {}
        self.wanted: dict[str, Path] = {}  # files asked for by path, by the module name each was given

    def load(self, name: str, file: Path | None) -> ModuleType:
        self._forget_edited()
        top = name.partition(".")[0]
        if file is None and top == name and (found := self._locate(name, self.roots)) and found.is_file():
            file = found
        if file is not None:
            for known in (sys.modules.get(name), sys.modules.get("__main__")):
                if known and not _loader_of(known) and _is_from(known, file):
                    return known
            if _is_library(name):
                name = f"{name}_beside_flow"
            self.wanted[name] = file
        with self._in_front(top):
            return importlib.import_module(name)

    def find(self, name: str, roots: Sequence[Path]) -> ModuleSpec | None:
        path = self.wanted.get(name) or self._locate(name, roots)
        if path is None:
            return None
        if path.is_file():
            is_package = path.name == "__init__.py"
            return spec_from_file_location(
                name,
                path,
                loader=_Loader(name, str(path), self),
                submodule_search_locations=[str(path.parent)] if is_package else None,
            )
        if "." not in name and any(
            finder.find_spec(name, None) for finder in sys.meta_path if finder is not _Finder
        ):
            return None  # A folder of data must not hide an installed package of the same name.
        spec = ModuleSpec(name, _NamespaceLoader(name, str(path), self), is_package=True)
        spec.submodule_search_locations = [str(path)]
        return spec

    @staticmethod
    def _locate(name: str, roots: Sequence[Path]) -> Path | None:
        last = name.rpartition(".")[2]
        for root in roots:
            for file in (root / last / "__init__.py", root / f"{last}.py"):
                if file.is_file():
                    return file
        return next((root / last for root in roots if (root / last).is_dir()), None)

    def _forget_edited(self) -> None:
        """Drop each edited module, and each that may hold something it defined."""
        loaders = {name: loader for name, module in self.modules.items() if (loader := _loader_of(module))}
        stale = [name for name, loader in loaders.items() if loader.is_stale()]
        for name in stale:
            module = self.modules.pop(name)
            if sys.modules.get(name) is module:
                del sys.modules[name]
            parent, _, last = name.rpartition(".")
            if parent in self.modules:
                vars(self.modules[parent]).pop(last, None)
            mention = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, name.split('.')))})(?!\w)".encode())
            stale += [
                other
                for other, loader in loaders.items()
                if other not in stale and (other.startswith(f"{name}.") or mention.search(loader.source))
            ]

    @contextmanager
    def _in_front(self, top: str) -> Iterator[None]:
        """Let this folder's modules take their names. The program's own modules get theirs back after."""
        names = {top, *(entry.name.removesuffix(".py") for root in self.roots for entry in _entries(root))}
        contested = {name for name in names if name in sys.modules and self._displaces(name)}
        displaced = _take_out(contested)
        sys.modules.update({name: module for name, module in self.modules.items() if name not in sys.modules})
        try:
            yield
        finally:
            # Another folder's must stay out, or an import inside one of these tasks would get it.
            returning = {name for name in contested if not _loader_of(displaced[name])}
            _take_out(returning)
            sys.modules.update({name: displaced[name] for name in displaced if _top(name) in returning})

    def _displaces(self, name: str) -> bool:
        holder = sys.modules[name]
        if loader := _loader_of(holder):
            return loader.folder is not self
        file = self.wanted.get(name) or self._locate(name, self.roots)
        return bool(file and file.is_file() and not _is_from(holder, file) and not _is_library(name))


def _top(name: str) -> str:
    return name.partition(".")[0]


def _entries(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if folder.is_dir() else []


def _take_out(tops: set[str]) -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if _top(name) in tops] if tops else []
    return {name: sys.modules.pop(name) for name in names}


def _is_from(module: ModuleType, file: Path) -> bool:
    origin = getattr(module, "__file__", None)
    return origin is not None and Path(origin).resolve() == file.resolve()


def _is_library(name: str) -> bool:
    """Whether other code relies on this name meaning the standard library's or an installed module."""
    if name in sys.stdlib_module_names or name in ("dagy", "__main__"):
        return True
    spec = None if _loader_of(sys.modules.get(name)) else PathFinder.find_spec(name)
    return bool(spec and spec.origin and is_installed(spec.origin))


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if path is not None:
            loader = _loader_of(sys.modules.get(name.rpartition(".")[0]))
            return loader.folder.find(name, [Path(entry) for entry in path]) if loader else None
        folder = _asking_folder(sys._getframe(1))
        if folder is None or (spec := folder.find(name, folder.roots)) is None:
            return None
        return None if _is_library(name) else spec


def _asking_folder(frame: FrameType | None) -> _Folder | None:
    """The folder of the code that is running an import."""
    while frame and str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back
    if frame is None:
        return None
    if frame.f_code is _Folder.load.__code__:
        folder: _Folder = frame.f_locals["self"]
        return folder
    loader = frame.f_globals.get("__loader__")
    return loader.folder if isinstance(loader, _Loader) else None
