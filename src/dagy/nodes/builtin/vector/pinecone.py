"""Pinecone, through its official client."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Final

from dagy.nodes import (
    ConfigFieldType,
    ExecutionContext,
    NodeCategory,
    NodeMetadata,
    PermanentError,
    RetryableError,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._http import is_untrusted, status_error
from dagy.nodes.builtin.vector.store import Filter, Match, Record, Vector, VectorConfig, VectorNode, joined
from dagy.nodes.typed import NodeConfig, setting

_DISPLACED_TEXT: Final = "dagy_text"  # a metadata field `text`, when the record's own text takes that name
_MOST_VALUES: Final = 10_000  # in one $in


class _Connection(NodeConfig):
    host: str = setting(min_length=1, description="The index's host, as Pinecone's console shows it.")
    api_key: str | None = setting(
        None,
        label="API key",
        kind=ConfigFieldType.SECRET,
        description="By default the secret PINECONE_API_KEY.",
    )
    namespace: str = setting("", description="The part of the index to use.")


class PineconeConfig(VectorConfig, _Connection):
    pass


class Pinecone(VectorNode[PineconeConfig]):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Upserts, queries or deletes vectors in a Pinecone index."
        return official("pinecone", "Pinecone", about, NodeCategory.VECTOR_DB, "database", "vector", "rag")

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return {"pinecone": "pinecone"}

    @contextmanager
    def open(self, context: ExecutionContext) -> Iterator[_Index]:
        from pinecone import ApiError, Index, PineconeConnectionError, PineconeError

        key = self.settings.api_key or context.get_secret("PINECONE_API_KEY")
        try:
            with closing(Index(host=self.settings.host, api_key=key)) as index:
                yield _Index(index, self.settings.namespace)
        except ApiError as error:
            if getattr(error, "reason", None) == "MONTHLY_LIMIT_EXCEEDED":
                raise PermanentError(f"Pinecone's monthly quota is spent: {error.message}") from None
            raise status_error("Pinecone", error.status_code, error.message, error.headers or {}) from None
        except PineconeError as error:
            is_passing = isinstance(error, PineconeConnectionError | TimeoutError) and not is_untrusted(error)
            kind = RetryableError if is_passing else PermanentError
            raise kind(f"The request to Pinecone failed: {error}") from None


@dataclass
class _Index:
    index: Any
    namespace: str

    def upsert(self, records: list[Record]) -> None:
        vectors = [(record.id, record.vector, _fields(record)) for record in records]
        stored = self.index.upsert(vectors=vectors, namespace=self.namespace).upserted_count
        if stored != len(records):
            raise PermanentError(f"Pinecone stored only {stored} of a batch of {len(records)} records.")

    def query(self, vector: Vector, top_k: int, where: Filter) -> list[Match]:
        found = self.index.query(
            vector=vector, top_k=top_k, filter=_filter(where), namespace=self.namespace, include_metadata=True
        )
        return list(map(_match, found.matches))

    def delete(self, ids: list[str]) -> None:
        self._delete(ids=ids)

    def delete_where(self, where: Filter) -> None:
        self._delete(filter=_filter(where))

    def _delete(self, **selection: Any) -> None:
        from pinecone import NotFoundError

        try:
            self.index.delete(namespace=self.namespace, **selection)
        except NotFoundError as error:
            # A namespace exists only once it has been written to, and until then holds nothing to delete.
            if "namespace not found" not in error.message.lower():
                raise


def _fields(record: Record) -> dict[str, Any]:
    if record.text is None:
        return record.metadata
    fields = {_DISPLACED_TEXT if name == "text" else name: value for name, value in record.metadata.items()}
    return fields | {"text": record.text}


def _match(found: Any) -> Match:
    fields = dict(found.metadata or {})
    text = fields.pop("text", None)
    if _DISPLACED_TEXT in fields:
        fields["text"] = fields.pop(_DISPLACED_TEXT)
    return Match(found.id, found.score, text, fields)


def _filter(where: Filter) -> dict[str, Any] | None:
    fields = []
    for name, values in where.items():
        # $in takes texts or numbers, and no booleans.
        tests: list[Any] = [{name: {"$eq": value}} for value in values if isinstance(value, bool)]
        for kinds in ((str,), (int, float)):
            alike = [value for value in values if type(value) in kinds]
            tests += [
                {name: {"$in": alike[at : at + _MOST_VALUES]}} for at in range(0, len(alike), _MOST_VALUES)
            ]
        fields.append(joined("$or", tests))
    return joined("$and", fields)
