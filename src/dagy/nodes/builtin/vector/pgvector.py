"""A PostgreSQL table as a vector store, with the pgvector extension."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final

from dagy.nodes import ConfigFieldType, ExecutionContext, NodeCategory, NodeMetadata, PermanentError
from dagy.nodes.builtin import official
from dagy.nodes.builtin.databases._postgres import connected, explained
from dagy.nodes.builtin.vector.store import Filter, Match, Record, Vector, VectorConfig, VectorNode
from dagy.nodes.typed import NodeConfig, setting

_MOST_INDEXED_DIMENSIONS: Final = 2000
_MOST_CANDIDATES: Final = 1000  # that an index search can be asked for


class _Connection(NodeConfig):
    url: str = setting(
        label="Connection URL",
        kind=ConfigFieldType.SECRET,
        description="As in postgresql://user@host/database.",
    )
    table: str = setting(
        pattern=r"^[^.]+(\.[^.]+)?$", description="Its name, or SCHEMA.NAME. The first upsert makes it."
    )
    password: str | None = setting(None, kind=ConfigFieldType.SECRET, description="If the URL has none.")


class PgvectorConfig(VectorConfig, _Connection):
    pass


class Pgvector(VectorNode[PgvectorConfig]):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Upserts, queries or deletes vectors in a PostgreSQL table, with pgvector."
        return official(
            "pgvector", "pgvector", about, NodeCategory.VECTOR_DB, "database", "vector", "rag", "postgres"
        )

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return {"psycopg": "postgres"}

    @contextmanager
    def open(self, context: ExecutionContext) -> Iterator[_Table]:
        import psycopg

        given = self.settings
        try:
            with connected(given.url, given.password, context) as connection:
                connection.autocommit = True
                connection.prepare_threshold = None  # a pooler may give each transaction another session
                yield _Table(connection, given.table)
        except psycopg.errors.UndefinedColumn as error:
            raise PermanentError(
                f"{explained(error)} The table '{given.table}' needs the columns id (its primary key), "
                "embedding (a vector), text, and metadata (jsonb)."
            ) from None
        except psycopg.Error as error:
            raise explained(error) from None


class _Table:
    def __init__(self, connection: Any, name: str) -> None:
        from psycopg.sql import Identifier

        self._connection, self._name = connection, name
        self._quoted = Identifier(*name.split(".")).as_string(connection)
        self._table = self._quoted.replace("%", "%%")  # for statements, which all take parameters
        self._exists = self._is_there()

    def _is_there(self) -> bool:
        return self._connection.execute("SELECT to_regclass(%s)", [self._quoted]).fetchone()[0] is not None

    def upsert(self, records: list[Record]) -> None:
        for record in records:
            if _holds_nul([record.id, record.text, *record.metadata, *record.metadata.values()]):
                raise PermanentError(
                    f"The record {record.id!r} holds a NUL character, which PostgreSQL cannot store."
                )
        if not self._exists:
            self._create(len(records[0].vector))
        statement = f"""
            INSERT INTO {self._table} (id, embedding, text, metadata) VALUES (%s, %s, %s, %s)
            ON CONFLICT (id) DO UPDATE
            SET embedding = excluded.embedding, text = excluded.text, metadata = excluded.metadata"""
        # In the order of their ids, so that two writers cannot deadlock.
        rows = sorted((r.id, json.dumps(r.vector), r.text, json.dumps(r.metadata)) for r in records)
        with self._connection.transaction():
            self._connection.cursor().executemany(statement, rows)

    def _create(self, dimensions: int) -> None:
        columns = f"id text PRIMARY KEY, embedding vector({dimensions}) NOT NULL, text text, metadata jsonb"
        statements = [
            "CREATE EXTENSION IF NOT EXISTS vector",
            f"CREATE TABLE {self._quoted} ({columns})",
            f"CREATE INDEX ON {self._quoted} USING gin (metadata jsonb_path_ops)",
        ]
        if dimensions <= _MOST_INDEXED_DIMENSIONS:
            statements.append(f"CREATE INDEX ON {self._quoted} USING hnsw (embedding vector_cosine_ops)")
        with self._connection.transaction():
            self._connection.execute("SELECT pg_advisory_xact_lock(hashtext('dagy pgvector'))")
            # Unlike taking an advisory lock, opening a table makes the session notice those made meanwhile.
            self._connection.execute("SELECT FROM pg_extension")
            if not self._is_there():
                for statement in statements:
                    self._connection.execute(statement)
        self._exists = True

    def query(self, vector: Vector, top_k: int, where: Filter) -> list[Match]:
        if not self._exists:
            raise PermanentError(f"PostgreSQL has no table '{self._name}'. Upsert into it first.")
        condition, values = _condition(where)
        select = (
            f"SELECT id::text, embedding <=> %s AS distance, text, metadata FROM {self._table} {condition}"
        )
        arguments = [json.dumps(vector), *values, top_k]
        with self._connection.transaction():
            candidates = str(min(max(4 * top_k, 100), _MOST_CANDIDATES))
            self._connection.execute("SELECT set_config('hnsw.ef_search', %s, true)", [candidates])
            rows = self._connection.execute(f"{select} ORDER BY distance LIMIT %s", arguments).fetchall()
            if len(rows) < top_k:
                # The index gives only so many candidates, before the filter. It cannot serve this order.
                exact = f"SELECT * FROM ({select}) found ORDER BY distance + 0 LIMIT %s"
                rows = self._connection.execute(exact, arguments).fetchall()
        # A vector of zeros has no direction, and so no distance.
        return [
            Match(key, 0.0 if math.isnan(distance) else 1 - distance, text, metadata or {})
            for key, distance, text, metadata in rows
            if distance is not None
        ]

    def delete(self, ids: list[str]) -> None:
        self._delete("WHERE id = ANY(%s)", [ids])

    def delete_where(self, where: Filter) -> None:
        self._delete(*_condition(where))

    def _delete(self, condition: str, values: list[Any]) -> None:
        if self._exists:
            self._connection.execute(f"DELETE FROM {self._table} {condition}", values)


def _condition(where: Filter) -> tuple[str, list[Any]]:
    shapes = [
        [json.dumps({name: held}) for value in values for held in (value, [value])]
        for name, values in where.items()
    ]
    return " AND ".join(["WHERE true", *["metadata @> ANY(%s::jsonb[])"] * len(shapes)]), shapes


def _holds_nul(value: Any) -> bool:
    return (
        any(map(_holds_nul, value)) if isinstance(value, list) else isinstance(value, str) and "\0" in value
    )
