"""Find the user's files that a process has imported, and notice when they are edited."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from importlib import machinery
from pathlib import Path
from typing import Any

from dagy.fingerprints.loads import loads
from dagy.fingerprints.user_code import is_user_path

_CLOCK_TICK_NS = 20_000_000  # file times come from a clock that lags the real one

Stamp = tuple[int, int] | None


def project_file(namespace: Mapping[str, Any]) -> str | None:
    """The file behind a module's globals, if it is one of the user's own."""
    file = namespace.get("__file__")
    return file if isinstance(file, str) and is_user_path(file) else None


def loaded_files() -> set[str]:
    """The user's files that this process has imported."""
    namespaces = [_namespace(module) for module in list(sys.modules.values())]
    return {file for namespace in namespaces if (file := project_file(namespace))}


def loaded_files_and_data() -> set[str]:
    """With what those modules read while they were loading, and so hold as it was then."""
    files = loaded_files()
    return files.union(*(loads[file].paths() for file in files if file in loads))


def _namespace(module: object) -> Mapping[str, Any]:
    try:
        # Any ordinary look at a lazily loaded module would load it.
        return object.__getattribute__(module, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def write_no_bytecode() -> None:
    """For the user's modules, where a .pyc would hide an edit of the same size within the same second."""
    sys.path_hooks.insert(0, _finder)
    sys.path_importer_cache.clear()


class _Uncached(machinery.SourceFileLoader):
    def set_data(self, *_: Any, **__: Any) -> None:
        """Would write the .pyc."""


def _finder(folder: str) -> machinery.FileFinder:
    if not is_user_path(folder) or not os.path.isdir(folder):
        raise ImportError(folder)  # The next hook gets it.
    return machinery.FileFinder(
        folder,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_Uncached, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


def import_root(name: str, file: str) -> Path:
    """The folder from which `file` is imported as `name`."""
    path = Path(file)
    return path.parents[min(name.count(".") + (path.stem == "__init__"), len(path.parents) - 1)]


def raw_environment() -> Mapping[Any, Any]:
    """To tell whether the environment has changed. Going through `os.environ` takes longer than a step."""
    return getattr(os.environ, "_data", os.environ)


def stamp(file: str, read_after_ns: int | None = None) -> Stamp:
    """Changes when the file does. None if it may have changed since it was read."""
    try:
        status = os.stat(file)
    except OSError:
        return 0, -1
    if read_after_ns is not None and status.st_ctime_ns >= read_after_ns - _CLOCK_TICK_NS:
        return None
    return status.st_ctime_ns, status.st_size
