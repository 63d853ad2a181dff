"""The nodes that read and write files in S3, or in any store with its API."""

from __future__ import annotations

import hashlib
import io
import mimetypes
import os
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from typing import Any, BinaryIO, Self, cast

from pydantic import field_validator, model_validator

from dagy.formats.names import is_data, is_gzipped, partition_folders
from dagy.formats.options import ReadOptions, WriteOptions
from dagy.nodes import (
    BlockingNode,
    ConfigFieldType,
    ConnectorDef,
    ExecutionContext,
    NodeCategory,
    NodeMetadata,
    PermanentError,
    RetryableError,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._http import MEGABYTE, is_untrusted, status_error
from dagy.nodes.builtin._tables import source_outputs, source_ports, writer_outputs, writer_ports
from dagy.nodes.typed import NodeConfig, TypedNode, setting

_AT_ONCE = 8
_PREFETCH_BYTES = 8 * MEGABYTE


class _Account(NodeConfig):
    endpoint_url: str | None = setting(
        None, label="Endpoint", pattern="^https?://", description="The server's URL, if it is not AWS."
    )
    region: str | None = setting(None, description="The bucket's region.")
    access_key_id: str | None = setting(
        None,
        label="Access key ID",
        kind=ConfigFieldType.SECRET,
        description="Unset, AWS's usual sources apply: environment, profile or role.",
    )
    secret_access_key: str | None = setting(
        None, kind=ConfigFieldType.SECRET, description="The key's secret."
    )
    session_token: str | None = setting(None, kind=ConfigFieldType.SECRET, description="For a temporary key.")
    anonymous: bool = setting(False, description="Send no credentials, as for a public bucket.")

    @model_validator(mode="after")
    def _keys_or_none(self) -> Self:
        if self.anonymous and (self.access_key_id or self.secret_access_key):
            raise ValueError("give either 'anonymous' or keys")
        return self


class _Bucket(NodeConfig):
    bucket: str = setting(min_length=1, description="The bucket's name, without s3://.")

    @field_validator("bucket")
    @classmethod
    def _is_a_name(cls, bucket: str) -> str:
        if "/" in bucket and not bucket.startswith("arn:"):
            raise ValueError("give only the bucket's name, without s3:// or a path")
        return bucket


@lru_cache(maxsize=8)
def _shared_client(
    endpoint_url: str | None,
    region: str | None,
    keys: tuple[str | None, ...],
    anonymous: bool,
    environment: object,
) -> Any:
    """Making a client costs far more than a request. `environment` only tells cached ones apart."""
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    config = Config(retries={"total_max_attempts": 1}, connect_timeout=10, max_pool_connections=64)
    if anonymous:  # No credentials are looked for either.
        config = config.merge(Config(signature_version=UNSIGNED))
    region = region or os.environ.get("AWS_REGION") or None  # boto3 itself reads only AWS_DEFAULT_REGION.
    # A client is thread-safe, but the default session is not.
    return boto3.Session().client(
        "s3", region, endpoint_url=endpoint_url, config=config, **dict(zip(names, keys, strict=True))
    )


@contextmanager
def _client(account: _Account, place: str) -> Iterator[Any]:
    """A client whose failures become the node's errors."""
    from botocore import exceptions

    service = f"S3 ({place})"
    keys = (account.access_key_id, account.secret_access_key, account.session_token)
    environment = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    try:
        try:
            yield _shared_client(account.endpoint_url, account.region, keys, account.anonymous, environment)
        except (exceptions.ClientError, exceptions.BotoCoreError):
            _shared_client.cache_clear()  # The next attempt looks for credentials afresh.
            raise
    except exceptions.ClientError as error:
        reply, fault = error.response["ResponseMetadata"], error.response.get("Error", {})
        detail = f"{fault.get('Code')}: {fault.get('Message')}"
        if fault.get("Code") in ("RequestTimeout", "PreconditionFailed", "ConditionalRequestConflict"):
            raise RetryableError(f"{service} was too slow, or changed meanwhile. {detail}") from None
        # An upload can fail after its 200 has been sent.
        status = 500 if reply["HTTPStatusCode"] == 200 else reply["HTTPStatusCode"]
        raise status_error(service, status, detail, reply["HTTPHeaders"]) from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise PermanentError(
            f"{service}: no credentials. Set 'access_key_id' and 'secret_access_key', or 'anonymous'."
        ) from None
    except exceptions.BotoCoreError as error:
        passing = (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
            exceptions.FlexibleChecksumError,
        )
        is_passing = isinstance(error, passing) and not is_untrusted(error)
        raise (RetryableError if is_passing else PermanentError)(f"{service}: {error}") from None


def _listed(client: Any, bucket: str, prefix: str, pattern: str = "*") -> list[str]:
    """The keys of the data files. A folder that the prefix itself names is never passed over."""
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    keys = (each["Key"] for page in pages for each in page.get("Contents", ()))
    return [
        key
        for key in keys
        if not key.endswith("/")
        and is_data(key[prefix.rfind("/") + 1 :].removeprefix(f"{prefix.rpartition('/')[2]}/"))
        and fnmatchcase(key.removeprefix(prefix), pattern)
    ]


class _Objects(_Bucket):
    key: str | None = setting(None, min_length=1, description="One object to read.")
    prefix: str | None = setting(None, description="In place of a key: read every object that starts so.")
    pattern: str = setting("*", description="With a prefix: only keys whose rest matches, as in *.csv.")

    @model_validator(mode="after")
    def _key_or_prefix(self) -> Self:
        if (self.key is None) == (self.prefix is None):
            raise ValueError("give either 'key' or 'prefix'")
        return self


class S3IngestConfig(ReadOptions, _Account, _Objects):
    pass


class S3Ingest(TypedNode[S3IngestConfig], BlockingNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Reads an S3 object, or all under a prefix, into a table."
        return official(
            "s3_ingest",
            "Read S3",
            about,
            NodeCategory.INGESTION,
            "cloud-download",
            "aws",
            "minio",
            version="1.1.0",
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return source_ports("The rows of all the objects.", "`files` with their row counts, and `warnings`.")

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return {"boto3": "aws"}

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        from dagy.formats.reading import TableReader

        given = self.settings
        place = f"s3://{given.bucket}/{given.key or given.prefix}"
        reader = TableReader(given, context.log_warning)
        with _client(given, place) as client, ThreadPoolExecutor(_AT_ONCE) as pool:

            def fetch(key: str) -> Any:
                found = client.get_object(Bucket=given.bucket, Key=key)
                is_small = found["ContentLength"] <= _PREFETCH_BYTES
                return io.BytesIO(found["Body"].read()) if is_small else found["Body"]

            prefix = given.prefix or ""
            keys = [given.key] if given.key else _listed(client, given.bucket, prefix, given.pattern)
            root = prefix[: prefix.rfind("/") + 1]
            if not keys and not given.allow_empty:
                raise PermanentError(
                    f"S3 has nothing at {place}{given.pattern}. Check 'prefix', or set 'allow_empty'."
                )
            for start in range(0, len(keys), _AT_ONCE):
                batch = keys[start : start + _AT_ONCE]
                for key, body in zip(batch, pool.map(fetch, batch), strict=True):
                    folders = [] if given.key else partition_folders(root, key.removeprefix(root))
                    reader.add(f"s3://{given.bucket}/{key}", body, folders=folders)
                if context.cancelled:
                    return {}
        return source_outputs(reader.table(), files=reader.files, warnings=reader.warnings)


class _Object(_Bucket):
    key: str = setting(
        min_length=1, description="The object, such as reports/today.parquet, or the partitions' folder."
    )


class S3WriteConfig(WriteOptions, _Account, _Object):
    pass


class S3Write(TypedNode[S3WriteConfig], BlockingNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Writes a table, JSON or text to an S3 object, which appears whole or not at all."
        return official(
            "s3_write", "Write S3", about, NodeCategory.NOTIFICATION, "cloud-upload", "aws", "minio"
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return writer_ports("url")

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return {"boto3": "aws"}

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        from dagy.formats.writing import partitions_of

        given, value = self.settings, context.get_upstream_data("data_in")
        url = self._url(given.key)
        files: Iterator[tuple[str, Any]] = iter([(given.key, value)])
        if given.partition_by:
            folder = given.key.rstrip("/")
            files = ((f"{folder}/{inner}", rows) for inner, rows in partitions_of(value, url, given))
        written: list[tuple[int | None, int]] = []
        with _client(given, url) as client, ThreadPoolExecutor(_AT_ONCE) as pool:
            while batch := list(islice(files, _AT_ONCE)):
                written += pool.map(lambda file: self._write(context, client, *file), batch)
                if context.cancelled:
                    return {}
        return writer_outputs(given, [rows for rows, _ in written], sum(size for _, size in written), url=url)

    def _url(self, key: str) -> str:
        return f"s3://{self.settings.bucket}/{key}"

    def _write(self, context: ExecutionContext, client: Any, key: str, value: Any) -> tuple[int | None, int]:
        """Gives the rows and the bytes. A partition's file takes the place of all others in its folder."""
        from dagy.formats.writing import write_value

        given = self.settings
        kind = "application/gzip" if is_gzipped(key) else mimetypes.guess_type(key)[0]
        details = {"ContentType": kind or "application/octet-stream"}
        beside = _listed(client, given.bucket, key[: key.rfind("/") + 1]) if given.partition_by else []
        outdated = [other for other in beside if other != key]
        with tempfile.TemporaryFile() as draft:
            rows = write_value(value, self._url(key), given, cast(BinaryIO, draft))
            size = draft.tell()
            draft.seek(0)
            if context.cancelled:
                return rows, size
            if given.if_exists == "replace":
                client.upload_fileobj(draft, given.bucket, key, details)
            elif outdated or not self._create(client, key, draft, details):
                url = self._url(outdated[0] if outdated else key)
                raise PermanentError(f"{url} exists. Move it, or set 'if_exists' to replace.")
        for other in outdated:
            client.delete_object(Bucket=given.bucket, Key=other)
        return rows, size

    def _create(self, client: Any, key: str, draft: Any, details: dict[str, str]) -> bool:
        """False if another object is there. The same one may be, from an attempt that was killed."""
        from botocore.exceptions import ClientError

        target = {"Bucket": self.settings.bucket, "Key": key}
        digest = hashlib.file_digest(draft, "sha256").hexdigest()
        draft.seek(0)
        try:
            client.put_object(Body=draft, IfNoneMatch="*", Metadata={"sha256": digest}, **target, **details)
        except ClientError as error:
            if error.response["Error"]["Code"] != "PreconditionFailed":
                raise
            existing = client.head_object(**target)["Metadata"]
            return any(name.lower() == "sha256" and value == digest for name, value in existing.items())
        return True
