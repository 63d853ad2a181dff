"""One run's use of the blobs, in which a value that grew from another is kept as the difference.

A blob is always known by the SHA-256 of its whole content, so keys do not depend on how it is kept. The file
`DIGEST.delta` holds the MessagePack array `[digest of the base, level, delta]`. A base is only ever a blob
that the same run has read or written, which `prune` is therefore keeping.
"""

from __future__ import annotations

import hashlib
import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Final, NamedTuple

from dagy.forks import after_fork
from dagy.store.blobs import DELTA, BlobInfo, BlobLost, BlobStore
from dagy.values import wire
from dagy.values.deltas import Delta, applied, delta_between
from dagy.values.storage import Pieces

# Every eighth version is a difference from the eighth before it, every 64th from the 64th, and so on.
# Reading then takes at most seven files of each level, and a byte is stored once on each.
_PER_LEVEL: Final = 7
_SHARED_SIZES: Final = range(wire.INLINE_LIMIT, 64 << 20)
_REMEMBERED: Final = 4096  # blobs of a run that may become a base
_NEWEST: Final = 4  # of those, which are looked for more widely
_SAMPLE: Final = 256  # longer than what the items of a list have in common
_SHIFT: Final = 32  # how far the sample of any other may have moved, as when a count before it gains a digit
_AT_HAND_BYTES: Final = 32 << 20


class _Link(NamedTuple):
    """A blob that is kept as a difference."""

    digest: str
    base: str
    level: int


class _Known(NamedTuple):
    size: int
    samples: list[tuple[int, bytes]]  # places and what they hold, by which a later version is recognised
    chain: tuple[_Link, ...]  # from the first difference to its own; empty if it is kept whole


class _AtHand:
    """The latest contents that would otherwise have to be put together again, for the whole process."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.contents: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def add(self, digest: str, data: bytes) -> None:
        with self._lock:
            self._size += len(data) - len(self.contents.pop(digest, b""))
            self.contents[digest] = data
            while self._size > _AT_HAND_BYTES:
                self._size -= len(self.contents.popitem(last=False)[1])


_at_hand = _AtHand()
after_fork(_at_hand.clear)


class RunBlobs:
    def __init__(self, store: BlobStore) -> None:
        self._store = store
        self._known: dict[str, _Known] = {}
        self._by_sample: dict[bytes, tuple[str, _Known]] = {}
        self._newest: deque[tuple[str, _Known]] = deque(maxlen=_NEWEST)

    def __reduce__(self) -> tuple[Any, ...]:
        return RunBlobs, (self._store,)

    def put(self, data: bytes | memoryview) -> str:
        # A view is the memory of an array or a table, which is not worth copying to compare.
        if not isinstance(data, bytes) or len(data) not in _SHARED_SIZES:
            return self._store.put(data)
        chain: tuple[_Link, ...] = ()
        if (similar := self._similar(data)) is not None:
            digest = hashlib.sha256(data).hexdigest()
            with suppress(BlobLost):
                chain = self._put_delta(digest, data, *similar)
        if not chain:
            digest = self._store.put(data)
        self._remember(digest, data, chain)
        return digest

    def put_pieces(self, pieces: Pieces) -> str:
        return self._store.put_pieces(pieces)

    def get(self, digest: str) -> bytes | memoryview:
        data, chain = self._load(digest)
        self._remember(digest, data, chain)
        return data

    def check(self, digest: str) -> None:
        try:
            self._store.check(digest)
        except BlobLost as lost:
            if lost.is_damaged:
                raise
            self.get(digest)

    def scan(self) -> Iterator[BlobInfo]:
        return self._store.scan()

    def _similar(self, data: bytes) -> tuple[str, _Known] | None:
        """A blob of this run that `data` seems to be a version of."""
        size = len(data)
        mark, stride = _mark(size)
        places = [
            *range(mark - _SHIFT, mark + _SHIFT),
            *range(mark - stride - _SHIFT, mark - stride + _SHIFT),
        ]
        found = [each for at in places if (each := self._by_sample.get(data[at : at + _SAMPLE]))]
        for digest, known in list(self._newest)[::-1]:
            reach = abs(size - known.size) + 2048
            if known.size < 2 * size < 4 * known.size and any(
                data.find(sample, max(at - reach, 0), at + reach) >= 0 for at, sample in known.samples
            ):
                found.append((digest, known))
        return min(found, key=lambda each: abs(size - each[1].size), default=None)

    def _put_delta(self, digest: str, data: bytes, base: str, known: _Known) -> tuple[_Link, ...]:
        """Give the blob's chain, or none if it should be put whole. That also repairs a damaged one."""
        if (own := self._known.get(digest)) is not None:
            return own.chain
        if self._store.renew(digest):
            return ()
        if self._store.renew(digest + DELTA):
            chain = self._load(digest)[1]
            names = [link.digest + DELTA for link in chain[:-1] if link.digest not in self._known]
            names += [link.base for link in chain[:1] if link.base not in self._known]
            return chain if all(map(self._store.renew, names)) else ()
        chain, level = known.chain, 0
        while [link.level for link in chain[-_PER_LEVEL:]] == [level] * _PER_LEVEL:
            base, chain, level = chain[-_PER_LEVEL].base, chain[:-_PER_LEVEL], level + 1
        record = wire.dump([base, level, delta_between(bytes(self._load(base)[0]), data)])
        if len(record) > len(data) // 2:
            return ()
        self._store.write(digest + DELTA, record)
        return (*chain, _Link(digest, base, level))

    def _load(self, digest: str) -> tuple[bytes | memoryview, tuple[_Link, ...]]:
        steps: dict[str, tuple[_Link, Delta]] = {}
        name, chain = digest, tuple[_Link, ...]()
        data: bytes | memoryview | None
        while True:
            if (known := self._known.get(name)) and (data := _at_hand.contents.get(name)):
                chain = known.chain
                break
            try:
                data = self._store.get(name)
                break
            except BlobLost as lost:
                if lost.is_damaged or name in steps or (step := _read_delta(self._store, name)) is None:
                    raise self._store.lost(digest, lost.is_damaged or bool(steps)) from None
            steps[name] = step
            name = step[0].base
        for link, delta in reversed(steps.values()):
            data, chain = applied(delta, data), (*chain, link)
        if steps and hashlib.sha256(data).hexdigest() != digest:
            raise self._store.lost(digest, is_damaged=True)
        return data, chain

    def _remember(self, digest: str, data: bytes | memoryview, chain: tuple[_Link, ...]) -> None:
        if (size := len(data)) not in _SHARED_SIZES:
            return
        samples = [(at, bytes(data[at : at + _SAMPLE])) for at in (_mark(size)[0], size // 3)]
        if len(self._known) >= _REMEMBERED:
            self._known, self._by_sample = {}, {}
        known = self._known[digest] = _Known(size, samples, chain)
        self._by_sample[samples[0][1]] = digest, known
        self._newest.append((digest, known))
        if chain:
            _at_hand.add(digest, bytes(data))


def _mark(size: int) -> tuple[int, int]:
    """A place near the end that stays the same while a value grows a little, and the step to the next."""
    stride = 1 << size.bit_length() - 4
    return size * 15 // 16 // stride * stride, stride


def _read_delta(store: BlobStore, digest: str) -> tuple[_Link, Delta] | None:
    if (record := store.read(digest + DELTA)) is None:
        return None
    with suppress(wire.UnreadableValue):
        match wire.load(record):
            case [str(base), int(level), list(delta)] if _is_digest(base) and all(map(_is_part, delta)):
                return _Link(digest, base, level), delta
    raise store.lost(digest, is_damaged=True)


def _is_digest(text: str) -> bool:
    return len(text) == 64 and text.isascii() and text.isalnum()


def _is_part(part: object) -> bool:
    return type(part) is bytes or (type(part) is list and list(map(type, part)) == [int, int])


def unused_blobs(store: BlobStore, named: Iterable[str], before: float) -> list[BlobInfo]:
    """The files written before that time which no named blob needs, and no newer one."""
    needed = set(named)
    files = list(store.scan())
    needed.update(file.digest.removesuffix(DELTA) for file in files if file.written_at >= before)
    deltas = {file.digest.removesuffix(DELTA) for file in files if file.digest.endswith(DELTA)}
    unread = list(needed & deltas)
    for digest in unread:
        with suppress(BlobLost):
            if (step := _read_delta(store, digest)) and (base := step[0].base) not in needed:
                needed.add(base)
                unread.append(base)
    return [file for file in files if file.digest.removesuffix(DELTA) not in needed]
