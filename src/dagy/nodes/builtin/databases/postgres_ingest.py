"""The node that reads the result of a PostgreSQL query."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dagy.nodes import (
    BlockingNode,
    ConfigFieldType,
    ConnectorDef,
    ExecutionContext,
    NodeCategory,
    NodeMetadata,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._tables import source_ports
from dagy.nodes.typed import NodeConfig, TypedNode, setting


class PostgresConfig(NodeConfig):
    url: str = setting(
        label="Connection URL",
        kind=ConfigFieldType.SECRET,
        description="As in postgresql://user@host/database.",
    )
    query: str = setting(
        min_length=1, kind=ConfigFieldType.CODE, description="One SELECT, run in a read-only transaction."
    )
    params: dict[str, Any] | list[Any] = setting(
        {}, label="Parameters", description="Values for %(name)s, or a list for %s. With any, write % as %%."
    )
    password: str | None = setting(None, kind=ConfigFieldType.SECRET, description="If the URL has none.")
    statement_timeout_seconds: float | None = setting(
        None, gt=0, le=2_000_000, description="Have the server stop the query after this long."
    )


class PostgresIngest(TypedNode[PostgresConfig], BlockingNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Streams the result of a PostgreSQL query into a table."
        return official(
            "postgres_ingest",
            "Read PostgreSQL",
            about,
            NodeCategory.INGESTION,
            "database",
            "sql",
            version="1.1.0",
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return source_ports("The query's rows.", "and the `database`.")

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return {"psycopg": "postgres"}

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        from dagy.nodes.builtin.databases._copy import read_postgres

        given = self.settings
        timeout = given.statement_timeout_seconds
        return read_postgres(context, given.url, given.password, given.query, given.params, timeout)
