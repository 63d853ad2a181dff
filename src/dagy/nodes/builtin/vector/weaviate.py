"""Weaviate, through its official client."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, Final
from urllib.parse import urlsplit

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
from dagy.nodes.builtin.vector._weaviate_collection import Collection
from dagy.nodes.builtin.vector.store import VectorConfig, VectorNode
from dagy.nodes.typed import NodeConfig, setting

_CLOUD_DOMAINS: Final = (".weaviate.cloud", ".weaviate.network")
_HTTP_STATUS: Final = {
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}


class _Connection(NodeConfig):
    url: str = setting(
        label="URL", pattern="^https?://", description="The server's or cluster's REST address."
    )
    collection: str = setting(
        min_length=1, description="The collection. The first upsert makes it if needed."
    )
    api_key: str | None = setting(
        None, label="API key", kind=ConfigFieldType.SECRET, description="The cluster's key, if it has one."
    )
    grpc_url: str | None = setting(
        None,
        label="gRPC URL",
        pattern="^(https?://|$)",
        description="By default the same host at port 50051, or Weaviate Cloud's own.",
    )
    tenant: str | None = setting(None, description="The tenant, in a collection that has several.")
    vector_name: str = setting(
        "default", description="Which named vector to use. Empty for a collection whose vector has no name."
    )


class WeaviateConfig(VectorConfig, _Connection):
    pass


class Weaviate(VectorNode[WeaviateConfig]):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Upserts, queries or deletes vectors in a Weaviate collection."
        return official("weaviate", "Weaviate", about, NodeCategory.VECTOR_DB, "database", "vector", "rag")

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return {"weaviate": "weaviate"}

    @contextmanager
    def open(self, context: ExecutionContext) -> Iterator[Collection]:
        from httpx import TransportError
        from weaviate.exceptions import WeaviateBaseError

        given = self.settings
        try:
            with closing(self._client()) as client:
                yield Collection(client.collections, given.collection, given.tenant, given.vector_name)
        except (WeaviateBaseError, TransportError) as error:
            raise _explained(error) from None

    def _client(self) -> Any:
        import weaviate

        given = self.settings
        # The skipped checks include asking the package index for the client's latest version.
        options = {"auth_credentials": given.api_key or None, "skip_init_checks": True}
        host, port, is_secure = _endpoint(given.url)
        if not given.grpc_url and host.endswith(_CLOUD_DOMAINS):
            return weaviate.connect_to_weaviate_cloud(given.url, **options)
        grpc = _endpoint(given.grpc_url) if given.grpc_url else (host, 50051, is_secure)
        return weaviate.connect_to_custom(host, port, is_secure, *grpc, **options)


def _endpoint(url: str) -> tuple[str, int, bool]:
    parts = urlsplit(url)
    is_secure = parts.scheme == "https"
    return parts.hostname or "", parts.port or (443 if is_secure else 80), is_secure


def _explained(error: Exception) -> NodeError:
    from grpc import RpcError
    from httpx import TransportError
    from weaviate.exceptions import UnexpectedStatusCodeError

    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, RpcError):
            code, detail = cause.code().name, cause.details() or ""
            if code in _HTTP_STATUS:
                return status_error("Weaviate", _HTTP_STATUS[code], detail, {})
            return PermanentError(f"Weaviate answered {code} over gRPC: {detail}")
        if isinstance(cause, UnexpectedStatusCodeError) and cause.status_code >= 300:
            return status_error("Weaviate", cause.status_code, str(cause.error or ""), {})
        if isinstance(cause, TransportError):
            return RetryableError(f"Weaviate could not be reached: {cause}. Check 'url'.")
        cause = cause.__context__
    return PermanentError(f"Weaviate refused the request: {error}")
