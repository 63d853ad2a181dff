"""Tell the user's own code from libraries, and digest the modules that a function imports as it runs."""

import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterable
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from dagy.fingerprints.bytecode import Import, analyse


@lru_cache(maxsize=1)
def _platform_folders() -> tuple[str, ...]:
    folders = sysconfig.get_path("stdlib"), os.path.dirname(os.__file__), str(Path(__file__).parents[1])
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


def is_installed(file: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))


@lru_cache(maxsize=16384)
def is_library_file(file: str) -> bool:
    """True for a file or folder of the standard library, of an installed package or of dagy."""
    return (
        is_installed(file)
        or file.startswith("<frozen")
        or (file.startswith(_platform_folders()) and ".." not in file)  # as below, without asking the disk
        or os.path.join(os.path.realpath(file), "").startswith(_platform_folders())
    )


def is_user_path(path: str) -> bool:
    """True for a file or folder of the user's own, which may be edited at any time."""
    return os.path.isabs(path) and not is_library_file(path)


def is_library_module(name: str) -> bool:
    module = sys.modules.get(name)
    if module is None:
        # Either the user's, run by `exec`, or the name that a compiled library gives its classes.
        package = name.partition(".")[0]
        return package != name and package in sys.modules and is_library_module(package)
    return is_library_namespace(vars(module))


def is_library_namespace(namespace: dict[str, Any]) -> bool:
    if namespace.get("__name__") == "__main__":
        return False
    location = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
    return is_library_file(location) if location else namespace.get("__name__") in sys.stdlib_module_names


class _Source(NamedTuple):
    digest: bytes
    imports: tuple[Import, ...]
    loaded_as: Any


_sources: dict[str, _Source] = {}


def imported_sources(imports: Iterable[Import], package: str) -> list[bytes]:
    """Digest the project's modules that these imports reach. Importing them could be slow, or fail."""
    digests: dict[str, bytes] = {}
    unread = [(statement, package) for statement in imports]
    while unread:
        for name in _module_names(*unread.pop()):
            if name not in digests and (file := _project_file(name)):
                source = _source(name, file)
                digests[name] = source.digest
                inside = name if os.path.basename(file) == "__init__.py" else name.rpartition(".")[0]
                unread += [(statement, inside) for statement in source.imports]
    return list(digests.values())


def _module_names(statement: Import, package: str) -> list[str]:
    parents = package.split(".")
    parts = parents[: len(parents) - statement.level + 1] if statement.level else []
    parts = [part for part in parts + statement.module.split(".") if part]
    chain = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    return chain + [".".join([*parts, name]) for name in statement.names]


def _project_file(name: str) -> str | None:
    folders: list[str] | None = None
    file, prefix = None, ""
    for part in name.split("."):
        prefix += part
        if (module := sys.modules.get(prefix)) is not None:
            file, folders = vars(module).get("__file__"), list(vars(module).get("__path__", ()))
        elif prefix not in sys.stdlib_module_names and (spec := PathFinder.find_spec(part, folders)):
            file, folders = spec.origin, list(spec.submodule_search_locations or ())
        else:
            return None
        if file and is_library_file(file):
            return None
        prefix += "."
    return file if file and file.endswith(".py") else None


def _source(name: str, file: str) -> _Source:
    loaded_as = getattr(sys.modules.get(name), "__spec__", None)
    known = _sources.get(file)
    # A module that is loaded keeps running as it was read, whatever has been saved over its file since.
    if known and loaded_as is not None and (known.loaded_as is None or known.loaded_as is loaded_as):
        source = known._replace(loaded_as=loaded_as)
    else:
        try:
            text = Path(file).read_bytes()
        except OSError:
            text = b""
        source = _Source(*_parse(text), loaded_as)
    _sources[file] = source
    return source


@lru_cache(maxsize=256)
def _parse(text: bytes) -> tuple[bytes, tuple[Import, ...]]:
    try:
        analysis = analyse(compile(text, "<module>", "exec", dont_inherit=True))
    except (SyntaxError, ValueError):
        return hashlib.sha256(text).digest(), ()  # The import itself will say what is wrong.
    return analysis.digest, analysis.imports
