"""The node that writes a table to any SQL database, in one transaction."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from dagy.nodes import (
    BlockingNode,
    ConnectorDef,
    DataType,
    ExecutionContext,
    NodeCategory,
    NodeMetadata,
    RetryableError,
    outbound,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._tables import ColumnNames, input_table, table_in
from dagy.nodes.builtin.databases._addresses import Address, libpq_url, needed_for
from dagy.nodes.typed import TypedNode, setting

if TYPE_CHECKING:
    from dagy.nodes.builtin.databases._writing import Destination


class DatabaseWriteConfig(Address):
    table: str = setting(min_length=1, description="The table, or schema.table. A missing one is made.")
    mode: Literal["append", "replace", "upsert"] = setting(
        "append",
        description="Add the rows; put them in place of all others; or update those with the same keys.",
    )
    keys: ColumnNames = setting([], description="The columns that identify a row: a new table's primary key.")
    schema_name: str | None = setting(
        None,
        alias="schema",
        min_length=1,
        description="The table's schema. With it, a dot is part of a name.",
    )

    @model_validator(mode="after")
    def _has_keys(self) -> Self:
        if self.mode == "upsert" and not self.keys:
            raise ValueError("an upsert needs 'keys'")
        return self


class DatabaseWrite(TypedNode[DatabaseWriteConfig], BlockingNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Appends, replaces or upserts rows in PostgreSQL, MySQL, SQLite or another database."
        tags = ("sql", "postgres", "mariadb")
        return official(
            "database_write", "Write database", about, NodeCategory.NOTIFICATION, "database", *tags
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        written = outbound("data_out", "What was written: `table` and `rows`.", DataType.JSON)
        return [table_in("The rows to write."), written]

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        return needed_for(config.get("url"))

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        from dagy.nodes.builtin.databases._writing import write

        given, rows = self.settings, input_table(context)
        # Outside a run there is no key, and nothing repeats the write.
        identity = context.idempotency_key and f"{context.idempotency_key} {given.table}"
        receipt = identity and hashlib.sha256(identity.encode()).hexdigest()
        with self._destination(context) as destination:
            if not write(destination, rows, given.mode, given.keys, receipt):
                context.log_info("An earlier attempt has appended these rows, so none are added.")
            elif context.cancelled:
                raise RetryableError("The write was cancelled, and is undone.")
            else:
                destination.commit()
        return {"data_out": {"table": given.table, "rows": rows.num_rows}}

    def _destination(self, context: ExecutionContext) -> AbstractContextManager[Destination]:
        given = self.settings
        schema, name = given.schema_name, given.table
        if schema is None and re.fullmatch(r"\w+\.\w+", name):
            schema, name = name.split(".")
        if url := libpq_url(given.url):
            from dagy.nodes.builtin.databases._postgres_table import postgres_table

            return postgres_table(url, given.password, schema, name, context)
        from dagy.nodes.builtin.databases._engine_table import engine_table

        return engine_table(given, schema, name, context)
