"""The node that reads the result of a PostgreSQL query."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from dagy.nodes import (
    BlockingNode,
    ConfigFieldType,
    ConnectorDef,
    ExecutionContext,
    NodeCategory,
    NodeMetadata,
    PermanentError,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._cancelling import interrupt_on_cancel
from dagy.nodes.builtin._tables import source_outputs, source_ports
from dagy.nodes.builtin.databases._postgres import connect, explained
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
            "postgres_ingest", "Read PostgreSQL", about, NodeCategory.INGESTION, "database", "sql"
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return source_ports("The query's rows.", "and the `database`.")

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return {"psycopg": "postgres"}

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        import psycopg

        from dagy.nodes.builtin.databases._copy import read_query

        given = self.settings
        try:
            with (
                closing(connect(given.url, given.password)) as connection,
                interrupt_on_cancel(context, connection.cancel_safe),
            ):
                connection.read_only = True
                if given.statement_timeout_seconds:
                    limit = str(max(1, round(given.statement_timeout_seconds * 1000)))
                    connection.execute("SELECT set_config('statement_timeout', %s, true)", [limit])
                table = read_query(connection, self._bound(connection), context.log_warning)
                return source_outputs(table, database=connection.info.dbname)
        except psycopg.Error as error:
            raise explained(error, "The query must be one SELECT, with its values in 'params'.") from None

    def _bound(self, connection: Any) -> str:
        """COPY takes no parameters on the server, so psycopg binds them here, as quoted literals."""
        from psycopg import ClientCursor
        from psycopg.types.json import JsonbDumper

        connection.adapters.register_dumper(dict, JsonbDumper)
        query = re.sub(r";[\s;]*(--[^\n']*\s*)*\Z", "", self.settings.query)
        try:
            return ClientCursor(connection).mogrify(query, self.settings.params or None)
        except TypeError as error:
            raise PermanentError(
                f"PostgreSQL: {error}. Use %(name)s with a mapping, or %s with a list."
            ) from None
