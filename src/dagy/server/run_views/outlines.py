"""A journal without its long values, for views that stay in memory. Each leaves a note of where it is."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, Final

from dagy.store.journal import Entry
from dagy.store.runs import RunNotFound, RunRow
from dagy.store.tables.run_reader import RunReader

_LONG: Final = 256
_NOTE: Final = struct.Struct("!cII")  # a mark, the entry's number, and the value's among those of the entry
_MARK: Final = b"\xc1"  # No encoded value starts with it.


def outlined(entries: Iterable[Entry], first: int) -> Iterator[Entry]:
    """`first` is the number of the first entry."""
    for number, entry in enumerate(entries, first):
        notes = {
            value: _NOTE.pack(_MARK, number, index)
            for index, value in enumerate(entry.values())
            if len(value) > _LONG
        }
        yield tuple.__new__(type(entry), _swapped(entry, notes)) if notes else entry


def _swapped(part: Any, notes: dict[bytes, bytes]) -> Any:
    if isinstance(part, tuple):
        return tuple(_swapped(inner, notes) for inner in part)
    if isinstance(part, dict):
        return {name: _swapped(inner, notes) for name, inner in part.items()}
    return notes.get(part, part) if isinstance(part, bytes) else part


def restored(value: bytes, runs: RunReader, run: RunRow) -> bytes:
    if not value.startswith(_MARK):
        return value
    _, number, index = _NOTE.unpack(value)
    if (entry := next(runs.read(run, number), None)) is None:
        raise RunNotFound(f"Run {run.id} has just been pruned.")
    return bytes(list(entry.values())[index])
