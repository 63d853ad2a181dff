"""Decide where a run of bytes is kept: inline or in a blob, in the clear or sealed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from dagy.values import wire
from dagy.values.secrecy import Cipher, Masker
from dagy.values.wire import HEADS, INLINE_LIMIT, LostValue, Tag

Pieces = Callable[[], Iterable[bytes]]
"""Data that is made a piece at a time. Each call gives all of it again."""


class Blobs(Protocol):
    def put(self, data: bytes | memoryview) -> str:
        """Keep a copy of `data`, which may change afterwards, and give its SHA-256 in hex."""

    def put_pieces(self, pieces: Pieces) -> str: ...

    def get(self, digest: str) -> bytes | memoryview:
        """Raises LostValue."""

    def check(self, digest: str) -> None:
        """`get`, for a caller who does not need the content."""


class Sealed(NamedTuple):
    """A sealed payload as read, not yet opened."""

    secrets: bytes
    payload: bytes | str


class Storage(NamedTuple):
    blobs: Blobs
    cipher: Cipher
    masker: Masker

    def keep(self, data: bytes | memoryview, *, in_blob: bool = False, wide_text: bool = False) -> Any:
        """Give the payload for `data`. NumPy's fixed-width text is `wide_text`: UTF-32."""
        secrets = self.masker.found_in(data)
        if wide_text:
            secrets = sorted({*secrets, *self.masker.found_in(data, "utf-32-le")})
        return self._seal(data, secrets, in_blob) if secrets else self._place(data, in_blob)

    def keep_pieces(self, pieces: Pieces) -> Any:
        """`keep` in a blob, holding all the data only if it must be sealed. No text spans two pieces."""
        if self.masker.secrets and any(map(self.masker.found_in, pieces())):
            return self.keep(b"".join(pieces()), in_blob=True)
        return wire.blob_reference(self.blobs.put_pieces(pieces))

    def fetch(self, payload: bytes | str | Sealed) -> bytes | memoryview:
        if isinstance(payload, str):
            return self.blobs.get(payload)
        if not isinstance(payload, Sealed):
            return payload
        # Whoever is given the value may print or return it, in a process that never read the secret.
        for secret in wire.load(self.cipher.open(payload.secrets)):
            self.masker.add(secret)
        return self.cipher.open(self.fetch(payload.payload))

    def finish(self, data: bytes) -> bytes:
        """Seal an encoded value if it holds a secret, and move it to a blob if it is large."""
        if self.masker.secrets and (secrets := self.masker.found_in(data)):
            # Naming the blobs outside the seal lets them be kept alive without the key.
            named = map(wire.blob_reference, self.digests(data))
            data = _packed([*self._seal(data, secrets, in_blob=False), *named], data, names_blobs=False)
        return self.spill(data)

    def spill(self, data: bytes) -> bytes:
        if len(data) <= INLINE_LIMIT:
            return data
        return _packed(self._place(data, in_blob=True), data, names_blobs=wire.BLOB_SIGNATURE in data)

    def digests(self, data: bytes) -> Iterator[str]:
        """Each blob that an encoded value needs, directly or through another, once."""
        if wire.BLOB_SIGNATURE not in data:
            return iter(())
        found: dict[str, None] = {}
        unread: list[str] = []
        read: set[str] = set()

        def note_blob(code: int, digest: bytes) -> Tag | str:
            extension = wire.read_extension(code, digest)
            if isinstance(extension, str):
                found[extension] = None
            return extension

        def note_array(items: list[Any]) -> None:
            if items and is_packed(items[0]) and items[2] and items[1] not in read:
                read.add(items[1])
                unread.append(items[1])

        _scan(data, note_array, note_blob)
        while unread:
            with suppress(LostValue):  # It is listed itself, and what it named is of no use without it.
                _scan(self.blobs.get(unread.pop()), note_array, note_blob)
        return iter(found)

    def paths(self, data: bytes) -> Iterator[str]:
        """The text of each `Path` in an encoded value, once. Only the blobs that may hold one are fetched."""
        found: dict[str, None] = {}
        unread: list[bytes | str | Sealed] = [data]

        def note_array(items: list[Any]) -> Sealed | None:
            tag = items[0] if items else None
            if tag is Tag.PATH:
                found[items[1]] = None
            elif tag is Tag.PACKED_WITH_PATHS:
                unread.append(items[1])
            return Sealed(*items[1:3]) if tag is Tag.SEALED else None

        while unread:
            _scan(self.fetch(unread.pop()), note_array)
        return iter(found)

    def _place(self, data: bytes | memoryview, in_blob: bool) -> Any:
        if in_blob or len(data) > INLINE_LIMIT:
            return wire.blob_reference(self.blobs.put(data))
        return bytes(data)

    def _seal(self, data: bytes | memoryview, secrets: list[str], in_blob: bool) -> list[Any]:
        payload = self._place(self.cipher.seal(data), in_blob)
        return [HEADS[Tag.SEALED], self.cipher.seal(wire.dump(secrets)), payload]


def is_packed(tag: object) -> bool:
    return tag is Tag.PACKED or tag is Tag.PACKED_WITH_PATHS


def _scan(
    data: bytes | memoryview,
    on_array: Callable[[list[Any]], Any],
    on_extension: Callable[[int, bytes], Any] = wire.read_extension,
) -> None:
    """Visit each array, innermost first, and build no value."""
    wire.load(data, ext_hook=on_extension, list_hook=on_array, object_pairs_hook=len)


def _packed(payload: Any, data: bytes, names_blobs: bool) -> bytes:
    tag = Tag.PACKED_WITH_PATHS if wire.PATH_SIGNATURE.search(data) else Tag.PACKED
    return wire.dump([HEADS[tag], payload, names_blobs])
