"""Large values in an S3 bucket, for workers that share no folder."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from dagy.forks import ForkSafeLock
from dagy.store.blobs import DELTA, BlobInfo, BlobLost
from dagy.store.database import StoreError

_MISSING = ("404", "NoSuchKey")
_MARK = "dagy-name"
_ONE_REQUEST_BYTES = 32 << 20

_clients: dict[tuple[object, ...], Any] = {}
_lock = ForkSafeLock()


def _client() -> Any:
    """One for each process and set of AWS variables, which a worker takes anew from every run."""
    import boto3
    from botocore.config import Config

    key = (os.getpid(), *sorted((name, os.environ[name]) for name in os.environ if name.startswith("AWS_")))
    with _lock:
        if key not in _clients:
            _clients.clear()
            retries = {"mode": "standard", "total_max_attempts": 3}
            config = Config(connect_timeout=5, retries=retries, max_pool_connections=32)
            region = os.environ.get("AWS_REGION") or None  # boto3 itself reads only AWS_DEFAULT_REGION.
            _clients[key] = boto3.Session().client("s3", region, config=config)
        return _clients[key]


@contextmanager
def _unless_missing() -> Iterator[None]:
    from botocore.exceptions import ClientError

    try:
        yield
    except ClientError as error:
        if error.response["Error"]["Code"] not in _MISSING:
            raise


@dataclass(frozen=True)
class S3Blobs:
    """`url` is s3://bucket/prefix. boto3 finds the endpoint (AWS_ENDPOINT_URL) and the credentials."""

    url: str

    def __post_init__(self) -> None:
        if find_spec("boto3") is None:
            raise StoreError(f"Blobs in {self.url} need boto3. Install it with: pip install 'dagy[aws]'")
        if not self._bucket:
            raise StoreError(f"{self.url} names no bucket. Set DAGY_BLOBS to s3://BUCKET/PREFIX.")

    @property
    def _bucket(self) -> str:
        return self.url.removeprefix("s3://").partition("/")[0]

    @property
    def _prefix(self) -> str:
        prefix = self.url.removeprefix("s3://").partition("/")[2].strip("/")
        return f"{prefix}/" if prefix else ""

    def put(self, data: bytes | memoryview) -> str:
        digest = hashlib.sha256(data).hexdigest()
        self.write(digest, data)  # even if it is there: that repairs and renews it
        return digest

    def put_pieces(self, pieces: Callable[[], Iterable[bytes | memoryview]]) -> str:
        whole = io.BytesIO()
        whole.writelines(pieces())
        return self.put(whole.getvalue())

    def get(self, digest: str) -> bytes:
        data = self.read(digest)
        if data is None or hashlib.sha256(data).hexdigest() != digest:
            raise self.lost(digest, is_damaged=data is not None)
        return data

    def check(self, digest: str) -> None:
        """S3 guards an object and replaces it only as a whole, so one with our mark is not fetched."""
        with self._reporting(f"The stored value {digest[:12]} cannot be read from"), _unless_missing():
            if _client().head_object(**self._place(digest))["Metadata"].get(_MARK) != digest:
                self.get(digest)
            return
        raise self.lost(digest, is_damaged=False)

    def lost(self, digest: str, is_damaged: bool) -> BlobLost:
        return BlobLost.at(self.url, digest, is_damaged)

    def write(self, name: str, data: bytes | memoryview) -> None:
        with self._reporting("A value cannot be written to"):
            body, marked = io.BytesIO(data), {"Metadata": {_MARK: name}}
            if memoryview(data).nbytes <= _ONE_REQUEST_BYTES:
                _client().put_object(**self._place(name), **marked, Body=body)
            else:
                _client().upload_fileobj(body, **self._place(name), ExtraArgs=marked)

    def read(self, name: str) -> bytes | None:
        with self._reporting(f"The stored value {name[:12]} cannot be read from"), _unless_missing():
            data: bytes = _client().get_object(**self._place(name))["Body"].read()
            return data
        return None

    def renew(self, name: str) -> bool:
        """Copied onto itself, which S3 allows only with new metadata. It loses our mark, being unread."""
        with self._reporting("A value cannot be written to"), _unless_missing():
            place = self._place(name)
            _client().head_object(**place)  # Stores differ in how they refuse to copy what is not there.
            _client().copy_object(**place, CopySource=place, MetadataDirective="REPLACE")
            return True
        return False

    def scan(self) -> Iterator[BlobInfo]:
        with self._reporting("Values cannot be listed in"):
            pages = _client().get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix, Delimiter="/"):
                for entry in page.get("Contents", ()):
                    digest = entry["Key"].removeprefix(self._prefix)
                    if len(digest.removesuffix(DELTA)) == 64:
                        yield BlobInfo(digest, entry["Size"], entry["LastModified"].timestamp())

    def delete(self, digest: str, written_before: float) -> bool:
        """S3 has no delete that depends on time, so a `put` between the two requests here is not seen."""
        with self._reporting("A value cannot be deleted from"), _unless_missing():
            written_at = _client().head_object(**self._place(digest))["LastModified"].timestamp()
            if written_at + 1 <= written_before:  # S3 rounds its times down to the second
                _client().delete_object(**self._place(digest))
                return True
        return False

    def _place(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @contextmanager
    def _reporting(self, failure: str) -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:
            raise StoreError(
                f"{failure} {self.url}: {str(error).rstrip('.')}. Check DAGY_BLOBS, and that every process "
                "that uses the store has the same AWS_ENDPOINT_URL and credentials for that bucket."
            ) from None
