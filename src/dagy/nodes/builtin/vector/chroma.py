"""Chroma, in a local folder or on a server, through its official client."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, Final, Self
from urllib.parse import urlsplit

from pydantic import model_validator

from dagy.nodes import (
    ConfigFieldType,
    ExecutionContext,
    NodeCategory,
    NodeError,
    NodeMetadata,
    PermanentError,
    RetryableError,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._http import status_error
from dagy.nodes.builtin.vector.store import Filter, Match, Record, Vector, VectorConfig, VectorNode, joined
from dagy.nodes.typed import NodeConfig, setting

_CLOUD_BATCH: Final = 300  # Chroma Cloud's quotas for one request
_CLOUD_TESTS: Final = 8
_MOST_TESTS: Final = 200  # elsewhere a filter becomes an SQLite expression, whose depth is limited


class _Connection(NodeConfig):
    collection: str = setting(
        pattern=r"^[a-zA-Z0-9][a-zA-Z0-9._-]{1,510}[a-zA-Z0-9]$",
        description="At least three letters, digits, dots, dashes or underscores. The first upsert makes it.",
    )
    path: str | None = setting(None, description="A folder for an embedded database, which needs no server.")
    url: str | None = setting(
        None, label="URL", pattern="^(https?://|$)", description="A Chroma server, in place of a folder."
    )
    api_key: str | None = setting(
        None, label="API key", kind=ConfigFieldType.SECRET, description="The server's token, if it has one."
    )
    tenant: str = setting("default_tenant", description="The tenant on a server.")
    database: str = setting("default_database", description="The database on a server.")


class ChromaConfig(VectorConfig, _Connection):
    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if bool(self.path) == bool(self.url):
            raise ValueError("set either 'path', a local folder, or 'url', a server")
        return self


class Chroma(VectorNode[ChromaConfig]):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Upserts, queries or deletes vectors in Chroma: a local folder with no account, or a server."
        return official(
            "chroma", "Chroma", about, NodeCategory.VECTOR_DB, "database", "vector", "rag", "local"
        )

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return {"chromadb": "chroma"}

    @property
    def batch_size(self) -> int:
        return min(super().batch_size, _CLOUD_BATCH) if self.settings.url else super().batch_size

    @contextmanager
    def open(self, context: ExecutionContext) -> Iterator[_Collection]:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Chroma may import onnxruntime
        try:
            with ExitStack() as stack:
                client = stack.enter_context(closing(self._client(context, stack)))
                is_cloud = (urlsplit(self.settings.url or "").hostname or "").endswith(".trychroma.com")
                yield _Collection(self._collection(client), _CLOUD_TESTS if is_cloud else _MOST_TESTS)
        except NodeError:
            raise
        except Exception as error:  # the client raises bare Exception and ValueError too
            raise _explained(error) from None

    def _client(self, context: ExecutionContext, stack: ExitStack) -> Any:
        import chromadb
        from filelock import FileLock

        given = self.settings
        quiet = chromadb.Settings(anonymized_telemetry=False)
        if given.path:
            folder = context.resolve_path(given.path)
            if given.operation == "query" and not folder.exists():
                raise PermanentError(f"There is no Chroma database in {folder}. Upsert into it first.")
            folder.mkdir(parents=True, exist_ok=True)
            # An embedded database is not safe in two processes at once, and neither sees the other's writes.
            stack.enter_context(FileLock(folder / "dagy.lock"))
            return chromadb.PersistentClient(folder, quiet, given.tenant, given.database)
        url = urlsplit(given.url or "")
        is_secure = url.scheme == "https"
        port = url.port or (443 if is_secure else 80)
        key = given.api_key
        headers = {"x-chroma-token": key, "Authorization": f"Bearer {key}"} if key else None
        return chromadb.HttpClient(given.url, port, is_secure, headers, quiet, given.tenant, given.database)

    def _collection(self, client: Any) -> Any:
        # Without `embedding_function=None`, the client would download a model of its own.
        if self.settings.operation == "query":
            return client.get_collection(self.settings.collection, embedding_function=None)
        cosine = {"hnsw": {"space": "cosine"}}
        return client.get_or_create_collection(
            self.settings.collection, configuration=cosine, embedding_function=None
        )


@dataclass
class _Collection:
    collection: Any
    most_tests: int

    def upsert(self, records: list[Record]) -> None:
        ids = [record.id for record in records]
        # Chroma merges new metadata into the old. Naming the old fields with None replaces it instead.
        old = self.collection.get(ids=ids, include=["metadatas"])
        stale = {key: dict.fromkeys(m or ()) for key, m in zip(old["ids"], old["metadatas"], strict=True)}
        self.collection.upsert(
            ids=ids,
            embeddings=[record.vector for record in records],
            documents=[record.text or "" for record in records],
            metadatas=[(stale.get(record.id, {}) | record.metadata) or None for record in records],
        )

    def query(self, vector: Vector, top_k: int, where: Filter) -> list[Match]:
        matches = {}
        for part in _filters(where, self.most_tests):
            found = self.collection.query(query_embeddings=[vector], n_results=top_k, where=part)
            columns = (found[name][0] for name in ("ids", "distances", "documents", "metadatas"))
            for key, distance, text, metadata in zip(*columns, strict=True):
                matches[key] = Match(key, 1 - distance, text or None, dict(metadata or {}))
        return sorted(matches.values(), key=lambda match: -match.score)[:top_k]

    def delete(self, ids: list[str]) -> None:
        self.collection.delete(ids=ids)

    def delete_where(self, where: Filter) -> None:
        for part in _filters(where, self.most_tests):
            self.collection.delete(where=part)


def _filters(where: Filter, most_tests: int) -> Iterator[dict[str, Any] | None]:
    """Filters of at most so many tests each, which between them match what `where` does."""
    fields = [[test for value in values for test in _tests(name, value)] for name, values in where.items()]
    share = max(most_tests // max(len(fields), 1), 1)
    groups = [[tests[at : at + share] for at in range(0, len(tests), share)] for tests in fields]
    for chosen in itertools.product(*groups):
        yield joined("$and", [joined("$or", tests) for tests in chosen])


def _tests(name: str, value: Any) -> list[dict[str, Any]]:
    # $eq never looks into a list, and $contains only does.
    if isinstance(value, str):
        return [{name: {"$eq": value}}, {name: {"$contains": value}}]
    return [{name: {"$eq": value}}]


def _explained(error: Exception) -> NodeError:
    import httpx
    from chromadb.errors import ChromaError

    # The client hides what happened behind its own wording, and keeps the original only as context.
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ChromaError):
            return status_error("Chroma", cause.code(), str(cause), {})
        if isinstance(cause, httpx.HTTPStatusError):
            return status_error(
                "Chroma", cause.response.status_code, cause.response.text, cause.response.headers
            )
        if isinstance(cause, httpx.TransportError):
            return RetryableError(f"Chroma could not be reached: {cause}. Check 'url'.")
        cause = cause.__context__
    return PermanentError(f"Chroma refused the request: {error}")
