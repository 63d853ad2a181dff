"""Tell cheaply whether the files behind something that was worked out have changed since."""

import os
import time
from collections.abc import Iterable
from typing import Final

Stamps = dict[str, list[int] | None]

_FILE_CLOCK_SLACK_NS: Final = 20_000_000  # file times come from a coarse clock


def stamp(path: str | os.PathLike[str]) -> list[int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def stamps_of(files: Iterable[str | os.PathLike[str]], read_from_ns: int) -> Stamps:
    """A file that may have changed while it was being read gets a stamp that never matches."""
    stamps = {os.fspath(file): stamp(file) for file in files}
    reading = range(read_from_ns - _FILE_CLOCK_SLACK_NS, time.time_ns() + _FILE_CLOCK_SLACK_NS)
    return {file: [] if found and found[0] in reading else found for file, found in stamps.items()}


def unchanged(stamps: Stamps) -> bool:
    return all(stamp(file) == found for file, found in stamps.items())
