"""A database's URL: which client it needs. PostgreSQL has its own, for COPY; SQLAlchemy serves the rest."""

import re
from pathlib import Path
from urllib.parse import unquote

from dagy.nodes import ConfigFieldType
from dagy.nodes.typed import NodeConfig, setting

_POSTGRES = re.compile(r"^postgres(ql)?(\+\w+)?://")
_SQLITE = re.compile(r"sqlite(?:\+pysqlite)?:///(?!file:|:memory:)([^?]+)")


class Address(NodeConfig):
    url: str = setting(
        label="Connection URL",
        kind=ConfigFieldType.SECRET,
        description="As in postgresql://user@host/database, mysql://user@host/database or sqlite:///file.db.",
    )
    password: str | None = setting(None, kind=ConfigFieldType.SECRET, description="If the URL has none.")


def libpq_url(url: str) -> str | None:
    return _POSTGRES.sub("postgresql://", url) if _POSTGRES.match(url) else None


def sqlite_file(url: str, folder: Path) -> Path | None:
    found = _SQLITE.match(url)
    return found and folder / Path(unquote(found[1])).expanduser()


def needed_for(url: object) -> dict[str, str]:
    """A URL that is a secret or an expression may be of any database."""
    return {"psycopg": "sql"} if libpq_url(str(url)) else {"sqlalchemy": "sql"}
