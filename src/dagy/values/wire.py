"""The stored form of a value. It is frozen: a tag may be added, but never changed or reused.

A value is one MessagePack object. None, bool, 64-bit int, float, str (UTF-8, lone surrogates passed through),
bytes, list and dict stand for themselves. Anything else is an array that starts with a tag: an extension with
the tag's code and no data. The comment on each tag lists the items that follow it.

A *payload* is a run of bytes, in one of three forms: a MessagePack binary; the extension `BLOB`, whose data
is a blob's 32-byte SHA-256; or a `SEALED` array. A *class* is the text `module:qualified.name`.
"""

import re
import threading
from enum import IntEnum
from typing import Any

import msgpack

from dagy.errors import DagyError

CODEC_VERSION = 2  # 2 may keep a blob as its difference from another
INLINE_LIMIT = 32 * 1024


class Tag(IntEnum):
    # Storage
    BLOB = 1
    SEALED = 2  # the encrypted list of the secrets inside, encrypted payload, a BLOB for each blob it names
    PACKED = 3  # payload that is an encoded value, whether that may name blobs
    PACKED_WITH_PATHS = 4  # the same, for a value that may hold a PATH
    PATH = 5  # text
    PICKLE = 6  # payload, type name
    # Containers
    TUPLE = 10  # the items
    SET = 11  # the items, sorted
    FROZENSET = 12  # the items, sorted
    DEQUE = 13  # maximum length, the items
    RANGE = 14  # start, stop, step
    ORDERED_DICT = 15  # map
    COUNTER = 16  # map
    DEFAULT_DICT = 17  # name of the factory, map
    NAMESPACE = 18  # map
    ANSWER = 19  # map
    # Scalars
    BIG_INT = 20  # signed big-endian bytes
    BYTES = 21  # payload
    BYTEARRAY = 22  # payload
    COMPLEX = 23  # real, imaginary
    FRACTION = 24  # numerator, denominator
    TEXTUAL = 25  # a name in `scalars.TEXTUAL`, text
    PATTERN = 26  # pattern, flags
    SECRET = 27  # pydantic's SecretStr: text
    # Time
    DATE = 30  # ISO text
    TIME = 31  # ISO text without offset, fold, zone
    DATETIME = 32  # ISO text without offset, fold, zone
    TIMEDELTA = 33  # days, seconds, microseconds
    ZONE = 34  # a name in `times.ZONES`, its arguments
    # The user's classes
    ENUM = 40  # class, name, value
    NAMED_TUPLE = 41  # class, field names, the items
    DATACLASS = 42  # class, map of attributes
    MODEL = 43  # class, map of fields, names of those set, extras, private attributes
    # Arrays and tables
    NUMPY_ARRAY = 50  # dtype as in a .npy header, shape, payload in C order
    NUMPY_OBJECTS = 51  # "O" or "T", shape, the items in C order
    NUMPY_SCALAR = 52  # array of no dimensions, or str, or bytes
    ARROW = 53  # "table", "batch", "chunked", "array" or "scalar"; payload that is an Arrow IPC stream
    POLARS = 54  # "frame" or "series"; payload that is an Arrow IPC stream
    PANDAS = 55  # payload, layout: see `frames.py`
    PANDAS_SCALAR = 56  # name of the class, its arguments


class UnstorableValue(DagyError):
    """A value has a part with no exact stored form. `path` leads to it: `['rows'][0]['conn']`."""

    def __init__(self, cause: str, remedy: str, path: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy, self.path = cause, remedy, path

    def __str__(self) -> str:
        place = f"The value at {self.path}" if self.path else "The value"
        return f"{place} cannot be stored: {self.cause}. {self.remedy}"


class UnreadableValue(DagyError):
    """Stored bytes cannot be made into a value in this process."""


class LostValue(DagyError):
    """A blob is missing, or does not hold what its digest says."""

    is_damaged = False


HEADS = {tag: msgpack.ExtType(int(tag), b"") for tag in Tag}
EXTENSION_BYTE = 0xC7
"""Starts every tag and blob reference. Other data may hold it too, so only its absence is proof."""
BLOB_SIGNATURE = bytes([EXTENSION_BYTE, 32, Tag.BLOB])
PATH_SIGNATURE = re.compile(b"\xc7\x00[%c%c]" % (Tag.PACKED_WITH_PATHS, Tag.PATH))
STORAGE_SIGNATURE = re.compile(b"\xc7(?:\x00[%c-%c]|\x20%c)" % (Tag.SEALED, Tag.PATH, Tag.BLOB))


def blob_reference(digest: str) -> Any:
    return msgpack.ExtType(int(Tag.BLOB), bytes.fromhex(digest))


def _big_int(number: int) -> list[Any]:
    return [HEADS[Tag.BIG_INT], number.to_bytes(number.bit_length() // 8 + 1, signed=True)]


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self.packer = msgpack.Packer(default=_big_int, unicode_errors="surrogatepass")


_thread = _PerThread()


def dump(tree: Any) -> bytes:
    """Write a tree of MessagePack's own types and whole numbers of any size."""
    data: bytes = _thread.packer.pack(tree)
    if len(data) > 1 << 20:
        _thread.renew()  # A packer never gives back the buffer that it grew.
    return data


def load(data: bytes | memoryview, **hooks: Any) -> Any:
    try:
        return msgpack.unpackb(data, strict_map_key=False, unicode_errors="surrogatepass", **hooks)
    except msgpack.StackError:
        raise too_deep() from None
    except (ValueError, TypeError, LookupError) as error:
        raise UnreadableValue(
            f"A stored value is damaged ({type(error).__name__}: {error}). Rerun from the node that gave it."
        ) from error


def too_deep() -> UnreadableValue:
    return UnreadableValue(
        "A value is nested too deeply to be read. If a loop wraps its state on each turn, keep a flat list."
    )


def array_header(length: int) -> bytes:
    header: bytes = _thread.packer.pack_array_header(length)
    return header


def map_header(length: int) -> bytes:
    header: bytes = _thread.packer.pack_map_header(length)
    return header


def split_array(data: bytes | memoryview) -> tuple[Tag | None, list[bytes]] | None:
    """Give an array's tag, if it has one, and its other items still encoded; None if it is no array."""
    if not (0x90 <= data[0] <= 0x9F or data[0] in (0xDC, 0xDD)):
        return None
    unpacker = msgpack.Unpacker(max_buffer_size=len(data), max_array_len=len(data))
    unpacker.feed(data)
    count, items = unpacker.read_array_header(), []
    for _ in range(count):
        start = unpacker.tell()
        unpacker.skip()
        items.append(bytes(data[start : unpacker.tell()]))
    if items and items[0][0] == EXTENSION_BYTE:
        return read_tag(items[0][2]), items[1:]
    return None, items


_TAGS = {int(tag): tag for tag in Tag}


def read_tag(code: int) -> Tag:
    if code not in _TAGS:
        raise UnreadableValue(
            f"A stored value has a part of kind {code}, which is not in version {CODEC_VERSION} of the value "
            "format. Upgrade dagy to the release that wrote it."
        )
    return _TAGS[code]


def read_extension(code: int, data: bytes) -> Tag | str:
    """A tag, or the hex digest of a blob: as a payload, text can mean nothing else."""
    return data.hex() if data and code == Tag.BLOB else read_tag(code)
