"""How the journal keeps the record of what a result rests on, without repeating what results share."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgpack

from dagy.fingerprints.uses import UNKNOWN, Use, pack_uses, short_digest

Record = tuple[bytes, ...]
"""Each part is some packed uses."""

_SHORT_PART = 24
_MOST_REMEMBERED = 4096
_LOST = pack_uses([Use(UNKNOWN, "its record is incomplete", b"")])


class RecordWriter:
    """A long part is [digest, part] where it first appears, and [digest] after that."""

    def __init__(self) -> None:
        self._written: dict[bytes, bytes] = {}
        self._last: tuple[Record, bytes] = (), b""  # as it is written again, which a map's items mostly are

    def write(self, record: Record) -> bytes:
        """The caller must journal what this gives, in the order of the calls."""
        if record == self._last[0]:
            return self._last[1]
        parts: list[Any] = []
        for part in record:
            if len(part) <= _SHORT_PART:
                parts.append(part)
            elif digest := self._written.pop(part, None):
                parts.append((digest,))
                self._written[part] = digest  # now the last to be forgotten
            else:
                if len(self._written) > _MOST_REMEMBERED:
                    del self._written[next(iter(self._written))]
                digest = self._written[part] = short_digest(part)
                parts.append((digest, part))
        self._last = record, msgpack.packb([part[:1] if type(part) is tuple else part for part in parts])
        return msgpack.packb(parts)  # type: ignore[no-any-return]


class RecordReader:
    def __init__(self, written: Iterable[bytes]) -> None:
        """Takes all that one run's journal holds."""
        parts = (part for data in set(written) if data for part in msgpack.unpackb(data))
        self._long = {part[0]: part[1] for part in parts if type(part) is list and len(part) == 2}
        self.read = lru_cache(maxsize=_MOST_REMEMBERED)(self._read)

    def _read(self, data: bytes) -> Record:
        parts = msgpack.unpackb(data) if data else ()
        return tuple(self._long.get(part[0], _LOST) if type(part) is list else part for part in parts)
