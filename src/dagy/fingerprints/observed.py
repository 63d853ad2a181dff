"""Sum up what an attempt was seen to use, in the process in which it ran."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Final, NamedTuple

import msgpack

from dagy.fingerprints.loads import Load, loads, stamp
from dagy.fingerprints.memories import forget, memories, remembered
from dagy.fingerprints.uses import (
    DATABASE,
    DATABASE_LEFT,
    FILE,
    PATH_KINDS,
    PATTERN,
    PRESENT,
    PRODUCT,
    STATUS_KINDS,
    TREE,
    VARIABLES,
    Use,
    digest_of,
    pack_uses,
    short_digest,
)
from dagy.fingerprints.watching import Watch, current_watch, imported_in_attempts, set_in_attempts
from dagy.values.codec import Codec, has_blobs, is_plain
from dagy.values.wire import EXTENSION_BYTE

LOADED: Final = "loaded"  # not a use: the digest's place holds what `loaded_modules` packed
_CLOCK_TICK_NS = 20_000_000  # file times come from a clock that lags the real one


def observed(watch: Watch, outputs: Collection[bytes], codec: Codec) -> bytes:
    """Its packed uses. Most attempts have none."""
    if (
        not watch.reads
        and not watch.written
        and not memories
        and (EXTENSION_BYTE not in b"".join(outputs) or all(map(is_plain, outputs)))
    ):
        return b""
    return pack_uses([*reads_of(watch), *_products(watch, outputs, codec), *remembered(watch.filled)])


def reads_of(watch: Watch, start: int = 0) -> Iterator[Use]:
    """Without what it wrote itself. A folder is listed as it was left."""
    written = watch.written or {}
    for (kind, name), digest in list(watch.reads.items())[start:]:
        if kind == VARIABLES and name in set_in_attempts:
            continue  # spelled only to be set
        if kind not in PATH_KINDS:
            yield Use(kind, name, digest)
        elif kind == DATABASE:
            left = digest_of(kind, name)
            yield Use(DATABASE_LEFT, "", left) if name in written or left != digest else Use(kind, name, left)
        elif name in written or (
            not os.path.lexists(name.partition("\0")[0]) and digest != digest_of(kind, name)
        ):
            continue  # its own, or a temporary one
        elif kind == FILE and name in (watch.named or ()) and (watch.named or {})[name] != stamp(name):
            forget(name)  # written by native code or a program that it started, or through the same handle
        elif (kind in STATUS_KINDS or kind == TREE) and digest_of(kind, name) != digest:
            forget(name)  # it made that so, or waited for it
        else:
            is_listing = kind == PATTERN or os.path.isdir(name)
            yield Use(
                kind,
                name,
                digest_of(kind, name) if is_listing and (written or watch.named is not None) else digest,
            )


def _products(watch: Watch, outputs: Collection[bytes], codec: Codec) -> Iterator[Use]:
    """The files that its result names, as paths or in text, and that it made."""
    written, found = watch.written or {}, {}
    for path in map(os.path.abspath, (path for data in outputs for path in codec.paths(data))):
        changed_at = stamp(path)[2:]
        is_new = changed_at > (watch.began - _CLOCK_TICK_NS,) and os.path.isfile(path)
        found[path] = is_new and not written.get(path)
        if os.path.isdir(path):
            found |= {file: not adds for file, adds in written.items() if file.startswith(path + os.sep)}
    for path in (*written, *(watch.named or ())):
        if any(_spells(data, path) for data in outputs):
            is_made = not written[path] if path in written else (watch.named or {})[path] != stamp(path)
            found[path] = is_made
    for path, is_made in found.items():
        if digest := digest_of(kind := PRODUCT if is_made else PRESENT, path):
            yield Use(kind, path, digest)


def _spells(data: bytes, path: str) -> bool:
    if os.fsencode(os.path.basename(path)) not in data:
        return False
    return any(
        msgpack.packb(form, unicode_errors="surrogatepass") in data for form in (path, os.path.relpath(path))
    )


def classes_in(arguments: Iterable[object], codec: Codec) -> bytes:
    """What an attempt would be seen to use merely by being given these."""
    token = current_watch.set(watch := Watch())
    for data in arguments:
        if isinstance(data, bytes) and not has_blobs(data):
            with suppress(Exception):  # Reusing a result does not depend on its inputs being readable.
                codec.decode(data)
    current_watch.reset(token)
    return pack_uses(reads_of(watch))


class Loaded(NamedTuple):
    """One of the user's modules, as some process has it."""

    text_digest: bytes
    in_attempt: bool
    reads: list[tuple[int, Use]]


_last: tuple[list[Load], bytes] = [], b""


def loaded_modules(mirror: str = "") -> bytes:
    """Packed as one use. `mirror` is the folder that holds this process's copies under their full paths."""
    global _last
    current = dict(loads)
    if not _last[1] or _last[0] != list(current.values()):
        modules = {
            file.removeprefix(mirror): (short_digest(load.text), file in imported_in_attempts, load.reads())
            for file, load in current.items()
        }
        packed = msgpack.packb(modules, unicode_errors="surrogatepass")
        _last = list(current.values()), pack_uses([Use(LOADED, "", packed)])
    return _last[1]


def unpack_loaded(data: bytes) -> dict[str, Loaded]:
    return {
        file: Loaded(digest, in_attempt, [(line, Use(*use)) for line, use in reads])
        for file, (digest, in_attempt, reads) in msgpack.unpackb(data, unicode_errors="surrogatepass").items()
    }
