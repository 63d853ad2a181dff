"""Turn values into bytes and back, exactly, and work on those bytes without decoding them.

`wire.py` defines the format, and `forms/` has the form of each type.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

from dagy.values import wire
from dagy.values.files import file_digest
from dagy.values.forms import arrays, containers, frames, records, scalars, times  # noqa: F401 (they register)
from dagy.values.forms.walk import SCALARS, NotATree, Reader, Writer
from dagy.values.jsonform import is_array
from dagy.values.redaction import redact
from dagy.values.secrecy import Cipher, Masker
from dagy.values.shapes import type_name
from dagy.values.storage import Blobs, Storage, is_packed
from dagy.values.tables import is_table, to_rows
from dagy.values.wire import (
    CODEC_VERSION,
    EXTENSION_BYTE,
    INLINE_LIMIT,
    LostValue,
    Tag,
    UnreadableValue,
    UnstorableValue,
)

__all__ = [
    "CODEC_VERSION",
    "NULL",
    "Blobs",
    "Codec",
    "UnreadableValue",
    "UnstorableValue",
    "has_blobs",
    "is_plain",
    "pack",
    "unpack",
]

NULL = wire.dump(None)

# How many parts come before the items, in the forms that end with them.
_SEQUENCES = {None: 0, Tag.TUPLE: 0, Tag.SET: 0, Tag.FROZENSET: 0, Tag.DEQUE: 1, Tag.NAMED_TUPLE: 2}


def pack(value: Any) -> bytes:
    """Encode a value wholly inline: nothing goes to a blob, and nothing is sealed."""
    return wire.dump(value if type(value) in SCALARS else Writer(None).write(value))


def unpack(data: bytes) -> Any:
    return Reader(None).read(data) if EXTENSION_BYTE in data else wire.load(data)


def is_plain(data: bytes) -> bool:
    """True only if the value has no blob, `Path` or sealed part. Rarely False although it has none."""
    return EXTENSION_BYTE not in data or wire.STORAGE_SIGNATURE.search(data) is None


def has_blobs(data: bytes) -> bool:
    """False only if the value needs no blob. Rarely True although it needs none."""
    return EXTENSION_BYTE in data and wire.BLOB_SIGNATURE in data


class Codec:
    """Encodes for one store. Safe to share between threads, and picklable if its three parts are."""

    def __init__(self, blobs: Blobs, cipher: Cipher, masker: Masker) -> None:
        self.blobs, self.cipher, self.masker = blobs, cipher, masker
        self._storage = Storage(blobs, cipher, masker)

    def encode(self, value: Any, *, pickle: bool = False) -> bytes:
        """With `pickle`, the parts that have no form of their own are pickled instead of refused."""
        if type(value) not in SCALARS:
            writer = Writer(self._storage, pickle)
            try:
                value = writer.write(value)
            except NotATree:
                if not pickle:
                    raise
                value = writer.pickled(value)
        data = wire.dump(value)
        return self._storage.finish(data) if self.masker.secrets or len(data) > INLINE_LIMIT else data

    def decode(self, data: bytes) -> Any:
        """Give a private copy of the value. The secrets sealed in it are added to the masker."""
        return Reader(self._storage).read(data) if EXTENSION_BYTE in data else wire.load(data)

    def view(self, data: bytes) -> Any:
        """For display: records are dicts, enums their values, secrets masked, and nothing is unpickled."""
        value = Reader(self._storage, display=True).read(data)
        return redact(value, self.masker) if self.masker.secrets else value

    def join_list(self, items: Sequence[bytes]) -> bytes:
        return self._storage.spill(b"".join([wire.array_header(len(items)), *items]))

    def join_dict(self, items: Mapping[str, bytes]) -> bytes:
        pieces = [wire.map_header(len(items))]
        for key, item in items.items():
            pieces += self.encode(key), item
        return self._storage.spill(b"".join(pieces))

    def split_list(self, data: bytes) -> Sequence[bytes]:
        """Give the encoded items of a sequence, set, range or array, or the rows of a table."""
        array = wire.split_array(data)
        while array and is_packed(array[0]):
            reader = Reader(self._storage)
            array = wire.split_array(reader.payload(reader.read(array[1][0])))
        if array and array[0] in _SEQUENCES:
            return [self._storage.finish(item) for item in array[1][_SEQUENCES[array[0]] :]]
        if array and array[0] in records.KINDS:
            name = self.decode(array[1][0]).partition(":")[2]
        elif array and array[0] is Tag.PICKLE:
            name = f"pickled {self.decode(array[1][1])}"
        else:
            value = self.decode(data) if array else self.view(data)
            if isinstance(value, range):
                return _EncodedRange(value)
            if is_table(value) or is_array(value):
                return [self.encode(item) for item in _items(value)]
            name = type_name(value)
        raise TypeError(f"a list, tuple, set, range or table is needed, but the value is of type {name}")

    def blob_digests(self, data: bytes) -> Iterator[str]:
        """Each blob that the value needs, directly or through another. This needs no key."""
        return self._storage.digests(data)

    def loss(self, values: Iterable[bytes]) -> str | None:
        """Why a result with these values can no longer be read, if that is so. It may read every blob."""
        try:
            for data in values:
                for digest in self._storage.digests(data):
                    self.blobs.check(digest)
        except LostValue as lost:
            return f"its stored result is {'damaged' if lost.is_damaged else 'missing'}"
        return None

    def content_digest(self, data: bytes) -> bytes:
        """A fingerprint of the value and of what each `Path` in it holds now."""
        return hashlib.sha256(b"".join([data, *map(file_digest, self.paths(data))])).digest()

    def paths(self, data: bytes) -> Iterator[str]:
        """The text of each `Path` in an encoded value."""
        has_paths = EXTENSION_BYTE in data and wire.PATH_SIGNATURE.search(data)
        return self._storage.paths(data) if has_paths else iter(())


def _items(value: Any) -> Any:
    if is_table(value):
        return to_rows(value)
    return value.to_pylist() if hasattr(value, "to_pylist") else value


class _EncodedRange(Sequence[bytes]):
    """A range takes no memory however long it is, and neither does this."""

    def __init__(self, numbers: range) -> None:
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[bytes]: ...
    def __getitem__(self, index: int | slice) -> bytes | Sequence[bytes]:
        found = self._numbers[index]
        return _EncodedRange(found) if isinstance(found, range) else wire.dump(found)
