"""Remember each of the user's modules as this process loaded it, with what it read while it was loading.

A module keeps running as it was read, whatever has been saved over its file since.
"""

import os
import sys
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from dagy.fingerprints.uses import FILE, PATH_KINDS, STATUS_KINDS, Use, digest_of

_MOST_READS = 1000  # a script's top level may go on reading for as long as the process lives


class Load:
    def __init__(self, file: str) -> None:
        self.text = read(file)
        self._reads: dict[tuple[int, str, str], bytes | tuple[int, ...]] = {}
        self._written: set[str] = set()

    def note(self, line: int, kind: str, name: str) -> None:
        """A file is only stamped for now, since few turn out to matter."""
        if len(self._reads) < _MOST_READS and (line, kind, name) not in self._reads:
            self._reads[line, kind, name] = stamp(name) if kind == FILE else digest_of(kind, name)

    def note_written(self, path: str) -> None:
        if len(self._written) < _MOST_READS:
            self._written.add(path)

    def forget(self, path: str, kind: str) -> None:
        self._reads = {read: seen for read, seen in list(self._reads.items()) if read[1:] != (kind, path)}

    def reads(self) -> list[tuple[int, Use]]:
        """What it read, each with the line of the top-level statement that did."""
        found = []
        for (line, kind, name), seen in list(self._reads.items()):
            if isinstance(seen, tuple):
                seen = digest_of(kind, name) if stamp(name) == seen else os.urandom(8)  # as it no longer is
                self._reads[line, kind, name] = seen
            if name not in self._written:
                found.append((line, Use(kind, name, seen)))
        return found

    def paths(self) -> set[str]:
        """The files that it read and the folders that it looked through."""
        read = ((kind, name) for _, kind, name in list(self._reads) if name not in self._written)
        return {
            name.partition("\0")[0]
            for kind, name in read
            if (os.path.isfile(name) if kind in STATUS_KINDS else kind in PATH_KINDS)
        }

    def is_outdated(self) -> bool:
        """Whether any of those is no longer as the module saw it."""
        uses = (use for _, use in self.reads() if use.kind in PATH_KINDS)
        return any(digest_of(use.kind, use.name) != use.digest for use in uses)


loads: dict[str, Load] = {}
"""The latest load of each file."""


def read(file: str) -> bytes:
    try:
        return Path(file).read_bytes()
    except (OSError, ValueError):
        return b""


def stamp(path: str) -> tuple[int, ...]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def loaded_text(namespace: Mapping[str, Any]) -> bytes | None:
    """The source that made these globals, if it is known."""
    if isinstance(source := getattr(namespace.get("__loader__"), "source", None), bytes):
        return source
    load = loads.get(namespace.get("__file__") or "")
    return load.text if load else None


def text_to_import(file: str) -> bytes:
    """The source that an import of this file would give now: that of its module, if it is loaded."""
    path = PurePath(file)
    parts = (path.parent if path.stem == "__init__" else path.with_suffix("")).parts
    for start in range(1, len(parts)):
        namespace = getattr(sys.modules.get(".".join(parts[start:])), "__dict__", {})
        if namespace.get("__file__") == file and (text := loaded_text(namespace)) is not None:
            return text
    return read(file)
