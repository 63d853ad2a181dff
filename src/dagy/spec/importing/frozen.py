"""Make a process import a deployment's copies of the project's code, and never the originals.

A snapshot is a folder that holds each copy under its original's full path, and an index. A process that has
imported some of the project's modules must stay with the snapshot that it has.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import field
from importlib.machinery import BuiltinImporter, ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Final

from dagy.fingerprints.user_code import is_user_path
from dagy.structs import dataclass

INDEX_FILE: Final = ".dagy-index.json"


@dataclass(frozen=True)
class Index:
    """All paths are the originals'. A snapshot from before there were indexes has an empty one."""

    files: list[str] = field(default_factory=list)
    modules: dict[str, str] = field(default_factory=dict)  # those that need not lie beside the flow
    projects: list[str] = field(default_factory=list)  # folders from which nothing else may be imported
    live: list[str] = field(default_factory=list)  # the packages' data files that are not frozen

    @classmethod
    def of(cls, root: Path) -> Index:
        file = root / INDEX_FILE
        return cls(**json.loads(file.read_bytes())) if file.is_file() else cls()


def copy_in(root: Path, original: Path | str) -> Path:
    path = Path(original)
    return path if path.is_relative_to(root) else root / path.relative_to(path.anchor)


class _Finder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.index = Index.of(root)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        modules = self.index.modules
        if name in modules:
            return spec_from_file_location(name, copy_in(self.root, modules[name]))
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if inner := [other for other in modules if other.startswith(f"{name}.")]:
            return self._namespace(name, inner, spec)
        if spec is None or not (spec.origin or "").endswith(".py") or not is_user_path(spec.origin or ""):
            return spec
        original = Path(os.path.realpath(spec.origin or ""))
        if original.is_relative_to(os.path.realpath(self.root)):
            return spec
        if (copy := copy_in(self.root, original)).is_file() and copy.resolve() != original:
            return spec_from_file_location(name, copy)
        if any(map(original.is_relative_to, self.index.projects)):
            return ModuleSpec(name, _NotDeployed(), origin=str(original))  # type: ignore[arg-type]
        return spec

    def _namespace(self, name: str, inner: list[str], installed: ModuleSpec | None) -> ModuleSpec:
        """A package with no `__init__.py`, of which libraries may supply other parts."""
        folders = []
        for other in inner:
            file = copy_in(self.root, self.index.modules[other])
            depth = other.count(".") - name.count(".") - (file.name != "__init__.py")
            folders.append(str(file.parents[depth]))
        theirs = (installed and installed.submodule_search_locations) or ()
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [
            *dict.fromkeys(folders),
            *(folder for folder in theirs if not is_user_path(folder)),
        ]
        return spec


class _NotDeployed:
    """A loader, without `importlib.abc`, which is slow to import."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        raise ModuleNotFoundError(
            f"The module '{module.__name__}' is not part of this deployment. Name it in an `import` "
            "statement of the flow's code, and deploy again.",
            name=module.__name__,
        )


_finder: _Finder | None = None


def use_snapshot(root: Path | None) -> None:
    global _finder
    if root == snapshot_in_use():
        return
    if _finder is not None:
        sys.meta_path.remove(_finder)
    _finder = _Finder(root) if root else None
    if _finder is not None:  # after the finder of the modules beside a flow, which puts itself first
        sys.meta_path.insert(sys.meta_path.index(BuiltinImporter) + 1, _finder)


def snapshot_in_use() -> Path | None:
    return _finder.root if _finder else None


def as_deployed(path: Path) -> Path:
    """The copy of a file or folder, if this process uses a snapshot that has one."""
    return copy if _finder and (copy := copy_in(_finder.root, path)).exists() else path
