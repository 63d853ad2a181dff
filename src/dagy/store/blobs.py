"""Large values, kept outside the database under the SHA-256 of their content."""

from __future__ import annotations

import hashlib
import math
import mmap
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from dagy.store.database import StoreError
from dagy.store.folders import write_new
from dagy.structs import dataclass
from dagy.values.wire import LostValue

DELTA = ".delta"  # ends the name of a blob that is kept as a difference: see `run_blobs.py`

_MAP_FROM_BYTES = 1 << 20  # each mapping holds a file descriptor, so small blobs are read
_TRUST_SECONDS = 600  # after which a large file that seems untouched is verified again
_TRUSTED_FILES = 4096


class BlobInfo(NamedTuple):
    digest: str  # the file's whole name
    size: int
    written_at: float


class BlobLost(StoreError, LostValue):
    """Unlike other errors of the store, this one does not pass by waiting."""

    @classmethod
    def at(cls, place: object, digest: str, is_damaged: bool) -> BlobLost:
        cause = (
            f"in {place} is damaged."
            if is_damaged
            else f"cannot be read from {place}: it is missing. Every process that uses the store needs the "
            "same blobs (DAGY_BLOBS)."
        )
        lost = cls(f"The stored value {digest[:12]} {cause} `dagy rerun` makes a lost result again.")
        lost.is_damaged = is_damaged
        return lost


class BlobStore(Protocol):
    """Can be pickled, so that workers reach the same blobs. Raises StoreError."""

    def put(self, data: bytes | memoryview) -> str:
        """Putting what is already there repairs and renews it."""

    def put_pieces(self, pieces: Callable[[], Iterable[bytes | memoryview]]) -> str:
        """`put` for data that need not be in memory all at once. Each call of `pieces` gives all of it."""

    def get(self, digest: str) -> bytes | memoryview:
        """Raises BlobLost unless the content has this digest."""

    def check(self, digest: str) -> None:
        """`get`, for a caller who does not need the content."""

    def lost(self, digest: str, is_damaged: bool) -> BlobLost: ...

    def write(self, name: str, data: bytes) -> None:
        """For a file that is not named by its own digest."""

    def read(self, name: str) -> bytes | None: ...

    def renew(self, name: str) -> bool:
        """Make a file's `written_at` now, which keeps `prune` away from it. False if it is not there."""

    def scan(self) -> Iterator[BlobInfo]: ...

    def delete(self, digest: str, written_before: float) -> bool:
        """Delete a file, unless it has been put or renewed since that time."""


# When each large file was last found whole, so that its many readers do not each go through all of it.
_verified: dict[tuple[object, ...], float] = {}


def _version(file: Path, status: os.stat_result) -> tuple[object, ...]:
    return file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_trusted(file: Path, status: os.stat_result) -> bool:
    return time.monotonic() - _verified.get(_version(file, status), -math.inf) < _TRUST_SECONDS


def _trust(file: Path, status: os.stat_result) -> None:
    if len(_verified) >= _TRUSTED_FILES:
        _verified.clear()
    _verified[_version(file, status)] = time.monotonic()


@dataclass(frozen=True)
class FolderBlobs:
    root: Path
    sync: bool = False

    def put(self, data: bytes | memoryview) -> str:
        return self.put_pieces(lambda: [data])

    def put_pieces(self, pieces: Callable[[], Iterable[bytes | memoryview]]) -> str:
        hashed, size = hashlib.sha256(), 0
        for piece in pieces():
            hashed.update(piece)
            size += memoryview(piece).nbytes
        digest = hashed.hexdigest()
        file = self._file(digest)
        with self._writing():
            if not (file.exists() and self._is_whole(digest) and self.renew(digest)):
                write_new(file, pieces(), sync=self.sync, replace=True)
            if size >= _MAP_FROM_BYTES:
                with suppress(PermissionError):  # It is another user's.
                    # A finer time than a write leaves, so that even one in this tick of the clock shows.
                    os.utime(file, ns=(time.time_ns(),) * 2)
                    _trust(file, file.stat())
        return digest

    def get(self, digest: str) -> bytes | memoryview:
        data: bytes | memoryview
        file = self._file(digest)
        try:
            with self._reading(digest), file.open("rb") as stream:
                status = os.fstat(stream.fileno())
                if is_large := status.st_size >= _MAP_FROM_BYTES:
                    data = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
                else:
                    data = stream.read()
        except FileNotFoundError:
            raise self.lost(digest, is_damaged=False) from None
        if not (is_large and _is_trusted(file, status)):
            if hashlib.sha256(data).hexdigest() != digest:
                raise self.lost(digest, is_damaged=True)
            if is_large:
                _trust(file, status)
        return data

    def check(self, digest: str) -> None:
        self.get(digest)

    def lost(self, digest: str, is_damaged: bool) -> BlobLost:
        return BlobLost.at(self.root, digest, is_damaged)

    def write(self, name: str, data: bytes) -> None:
        with self._writing():
            write_new(self._file(name), data, sync=self.sync, replace=True)

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError), self._reading(name):
            return self._file(name).read_bytes()
        return None

    def renew(self, name: str) -> bool:
        with self._writing(), suppress(FileNotFoundError):
            os.utime(self._file(name))
            return True
        return False

    def scan(self) -> Iterator[BlobInfo]:
        for file in self.root.glob("??/*"):
            with suppress(FileNotFoundError):
                status = file.stat()
                yield BlobInfo(file.name, status.st_size, status.st_mtime)

    def delete(self, digest: str, written_before: float) -> bool:
        # Moved aside first: a `put` from now on writes a new file, and an earlier one shows in the time.
        file = self._file(digest)
        aside = file.with_name(f"{digest}.deleting")
        try:
            if file.stat().st_mtime >= written_before:
                return False
            file.replace(aside)
        except FileNotFoundError:
            return False
        if aside.stat().st_mtime >= written_before:
            aside.replace(file)
            return False
        aside.unlink()
        return True

    def _is_whole(self, digest: str) -> bool:
        try:
            self.check(digest)
        except StoreError:
            return False
        return True

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            raise StoreError(
                f"The stored value {name[:12]} cannot be read from {self.root}: {error.strerror}. "
                "Every process that uses the store needs the same blob folder (DAGY_BLOBS)."
            ) from None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"A value cannot be written to {self.root}: {error.strerror}. "
                "Check that the folder can be written and that its disk has space."
            ) from None

    def _file(self, digest: str) -> Path:
        return self.root / digest[:2] / digest
