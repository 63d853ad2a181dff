"""What every vector store node does: its ports, its settings, batching and the shape of results.

A store supplies a `VectorStore` with four small methods, and a `VectorNode` that opens it.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any, ClassVar, Literal, Protocol, TypeVar

from pydantic import field_validator

from dagy.nodes import (
    BlockingNode,
    ConfigError,
    ConnectorDef,
    DataType,
    ExecutionContext,
    NodeError,
    PermanentError,
    inbound,
    outbound,
)
from dagy.nodes.builtin._batches import batches
from dagy.nodes.builtin._tables import TABLE_TYPES, ColumnNames
from dagy.nodes.builtin.vector.records import (
    Match,
    Record,
    Vector,
    read_ids,
    read_queries,
    read_records,
    stored_form,
)
from dagy.nodes.typed import NodeConfig, TypedNode, setting

__all__ = ["Filter", "Match", "Record", "Vector", "VectorConfig", "VectorNode", "VectorStore"]

Filter = Mapping[str, list[Any]]
"""A record matches if each of these metadata fields is one of its values, or is a list that holds one."""


def joined(operator: str, tests: list[Any]) -> dict[str, Any] | None:
    """Tests under `$and` or `$or`, in the query language that several stores share, where those need two."""
    return {operator: tests} if len(tests) > 1 else next(iter(tests), None)


class VectorStore(Protocol):
    """Each method raises if any part of its work failed."""

    def upsert(self, records: list[Record]) -> None: ...

    def query(self, vector: Vector, top_k: int, where: Filter) -> list[Match]: ...

    def delete(self, ids: list[str]) -> None: ...

    def delete_where(self, where: Filter) -> None: ...


class VectorConfig(NodeConfig):
    operation: Literal["upsert", "query", "delete"] = setting(
        "upsert", description="Store rows, find the nearest records, or remove records."
    )
    id_column: str | None = setting(
        None,
        label="ID column",
        description="By default `id`. Without that, ids come from each row's content.",
    )
    vector_column: str = setting("embedding", description="The column that holds each row's vector.")
    text_column: str = setting("text", description="The column stored as the record's text, if there is one.")
    metadata_columns: ColumnNames | None = setting(
        None, description="The columns stored as metadata. By default, all the others."
    )
    top_k: int = setting(5, ge=1, le=10_000, label="Matches", description="Query: how many records to give.")
    filter: dict[str, Any] = setting(
        {}, description="Query and delete: metadata fields, each with the value or values that it must have."
    )
    batch_size: int = setting(500, ge=1, le=1000, description="The most records or ids in one request.")

    @field_validator("filter")
    @classmethod
    def _plain_values(cls, given: dict[str, Any]) -> Filter:
        where = {name: v if isinstance(v, list | tuple) else [v] for name, v in given.items()}
        for name, values in where.items():
            if name.startswith("$") or any(
                stored_form(v) is None or isinstance(v, dict | list | tuple) for v in values
            ):
                raise ValueError(f"'{name}' needs a value or a list of values, as in {{year: [2026, 2027]}}")
        return {name: list(map(stored_form, values)) for name, values in where.items()}


Config = TypeVar("Config", bound=VectorConfig)
T = TypeVar("T")


class VectorNode(TypedNode[Config], BlockingNode):
    request_bytes: ClassVar[int] = 2_000_000

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size

    @abstractmethod
    def open(self, context: ExecutionContext) -> AbstractContextManager[VectorStore]:
        """Connect, close afterwards, and turn the client's errors into retryable or permanent ones."""

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        taken = "Upsert: rows with vectors. Query: a vector, or several. Delete: ids, or rows with ids."
        given = "Query: the matches as {query, id, score, text, metadata}, closest first. Else the ids."
        return [
            inbound("data_in", taken, *TABLE_TYPES, DataType.EMBEDDING, DataType.STRING),
            outbound("data_out", given, DataType.LIST),
            outbound("metadata_out", "The `operation`, and the `count` of ids or matches.", DataType.JSON),
        ]

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        operation = self.settings.operation
        data = context.get_upstream_data("data_in")
        if data is None and operation != "delete":
            raise PermanentError(f"There is nothing to {operation}. Connect data_in.")
        result = {"upsert": self._upsert, "query": self._query, "delete": self._delete}[operation](
            context, data
        )
        return {"data_out": result, "metadata_out": {"operation": operation, "count": len(result)}}

    def _upsert(self, context: ExecutionContext, data: Any) -> list[Any]:
        given = self.settings
        if given.filter:
            raise ConfigError("'filter' is for query and delete. Set 'operation', or leave 'filter' out.")
        records = read_records(
            data, given.id_column, given.vector_column, given.text_column, given.metadata_columns
        )
        self._write(context, records, Record.size, lambda store, batch: store.upsert(batch))
        return [record.id for record in records]

    def _query(self, context: ExecutionContext, data: Any) -> list[Any]:
        vectors = read_queries(data, self.settings.vector_column)
        if not vectors:
            return []
        matches = []
        with self.open(context) as store:
            for number, vector in enumerate(vectors):
                _stop_if_cancelled(context)
                found = (
                    store.query(vector, self.settings.top_k, self.settings.filter) if self._can_match else []
                )
                matches += [{"query": number, **asdict(match)} for match in found]
        return matches

    def _delete(self, context: ExecutionContext, data: Any) -> list[Any]:
        if (data is None) != bool(self.settings.filter):
            raise ConfigError("Delete takes either ids on data_in or a 'filter'. Give just one of them.")
        if data is not None:
            ids = read_ids(data, self.settings.id_column)
            self._write(context, ids, len, lambda store, batch: store.delete(batch))
            return ids
        if self._can_match:
            with self.open(context) as store:
                store.delete_where(self.settings.filter)
        return []

    @property
    def _can_match(self) -> bool:
        """A field with no allowed value matches nothing. Stores differ on that, so none is asked."""
        return all(self.settings.filter.values())

    def _write(
        self,
        context: ExecutionContext,
        items: list[T],
        size: Callable[[T], int],
        send: Callable[[VectorStore, list[T]], None],
    ) -> None:
        if not items:
            return
        done = 0
        try:
            with self.open(context) as store:
                for batch in batches(items, self.batch_size, self.request_bytes, size):
                    _stop_if_cancelled(context)
                    # The key changes with the settings, so a resume into another collection skips nothing.
                    context.step(
                        f"vectors1:{context.idempotency_key}:{done}:{len(batch)}", send, store, batch
                    )
                    done += len(batch)
        except NodeError as error:
            if done:
                error.args = (f"{error} (The first {done:,} of {len(items):,} records were done.)",)
            raise


def _stop_if_cancelled(context: ExecutionContext) -> None:
    if context.cancelled:
        raise PermanentError("The node was cancelled.")
