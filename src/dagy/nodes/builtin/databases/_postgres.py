"""Connect to PostgreSQL, and turn its errors into retryable or permanent ones."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from dagy.nodes import ExecutionContext, NodeError, PermanentError, RetryableError
from dagy.nodes.builtin._cancelling import interrupt_on_cancel

# SQLSTATEs of a lost connection, a conflict, a lack of resources, a held lock and a restart.
_PASSING_STATES = ("08", "40", "53", "55P03", "57P")
# A refused connection has no SQLSTATE, only words.
_REFUSED = re.compile(r"authentication failed|no password|does not exist|pg_hba|not permitted|certificate")


@contextmanager
def connected(url: str, password: str | None, context: ExecutionContext) -> Iterator[Any]:
    """A connection whose statement is stopped when the node is cancelled."""
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    try:
        chosen: dict[str, Any] = conninfo_to_dict(url, password=password)
    except psycopg.ProgrammingError:  # Its message quotes the URL, password and all.
        raise PermanentError(
            "PostgreSQL: 'url' is not valid. Write postgresql://user@host/database."
        ) from None
    usual = {"connect_timeout": 15, "application_name": "dagy"}
    connection = psycopg.connect(**{**usual, **chosen, "client_encoding": "UTF8"})
    with closing(connection), interrupt_on_cancel(context, connection.cancel_safe):
        yield connection


def explained(error: Any, on_bad_syntax: str = "") -> NodeError:
    import psycopg

    said = error.diag.message_primary or " ".join(str(error).split())
    message = " ".join(filter(None, [f"PostgreSQL: {said}.", error.diag.message_hint]))
    if error.sqlstate:
        is_passing = error.sqlstate.startswith(_PASSING_STATES)
    else:
        is_passing = isinstance(error, psycopg.OperationalError) and not _REFUSED.search(said)
    if isinstance(error, psycopg.errors.SyntaxError):
        message += f" {on_bad_syntax}".rstrip()
    return RetryableError(message) if is_passing else PermanentError(message)
