"""Digest what a path holds, so that a file or a folder counts by its content."""

import hashlib
import os
import stat
import time
from functools import lru_cache

# These change without the user's data changing; the first does so during every run.
NOT_DATA = frozenset({".dagy", ".git", "__pycache__"})
# Two writes within one tick of a file system's clock leave the same times.
_SETTLED_NS = 3_000_000_000


def file_digest(path: str | os.PathLike[str]) -> bytes:
    """SHA-256 of a file, or of the names and content under a folder. What cannot be read counts as such."""
    return _digest(os.fspath(path), frozenset())


def _digest(path: str, ancestors: frozenset[tuple[int, int]]) -> bytes:
    try:
        status = os.stat(path)
        identity = status.st_dev, status.st_ino
        if stat.S_ISREG(status.st_mode):
            if time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns) < _SETTLED_NS:
                return _read(path)
            return _read_settled(path, (*identity, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        # Reading a pipe or a device could block, and a link may lead back up the tree.
        if not stat.S_ISDIR(status.st_mode) or identity in ancestors:
            return hashlib.sha256(b"\0not followed").digest()
        names = sorted(set(os.listdir(path)) - NOT_DATA)
    except (OSError, ValueError) as error:
        return hashlib.sha256(b"\0" + type(error).__name__.encode()).digest()
    folder = hashlib.sha256(b"\0folder")
    for name in names:
        folder.update(os.fsencode(name) + b"\0" + _digest(os.path.join(path, name), ancestors | {identity}))
    return folder.digest()


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@lru_cache(maxsize=16384)
def _read_settled(path: str, version: tuple[int, ...]) -> bytes:
    return _read(path)
