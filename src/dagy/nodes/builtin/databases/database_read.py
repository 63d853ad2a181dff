"""The node that reads the result of a query from any SQL database."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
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
from dagy.nodes.builtin._tables import source_outputs, source_ports
from dagy.nodes.builtin.databases._addresses import Address, libpq_url, needed_for, sqlite_file
from dagy.nodes.builtin.databases._placeholders import for_psycopg
from dagy.nodes.typed import TypedNode, setting


class DatabaseReadConfig(Address):
    query: str = setting(min_length=1, kind=ConfigFieldType.CODE, description="One SELECT.")
    params: dict[str, Any] = setting(
        {}, label="Parameters", description="Values for :name in the query; a list for IN :name."
    )


class DatabaseRead(TypedNode[DatabaseReadConfig], BlockingNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Reads the result of a query from PostgreSQL, MySQL, SQLite or another database."
        tags = ("sql", "postgres", "mariadb")
        return official("database_read", "Read database", about, NodeCategory.INGESTION, "database", *tags)

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return source_ports("The query's rows.", "and the `database`.")

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return needed_for(config.get("url"))

    @classmethod
    def source_files(cls, config: Mapping[str, Any], folder: Path) -> Iterable[Path]:
        file = sqlite_file(str(config.get("url")), folder)
        return [each for each in (file, Path(f"{file}-wal")) if each.is_file()] if file else ()

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        given = self.settings
        if url := libpq_url(given.url):
            from dagy.nodes.builtin.databases._copy import read_postgres

            query = for_psycopg(given.query, given.params)
            return read_postgres(context, url, given.password, query, given.params)
        from dagy.nodes.builtin.databases._engines import connected, read_query

        with connected(given, context, writing=False) as connection:
            table = read_query(connection, given.query, given.params, context)
            return source_outputs(table, database=connection.engine.url.database)
