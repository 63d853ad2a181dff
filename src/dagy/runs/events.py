"""A run's journal as the events that its readers follow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from dagy.store.journal import (
    Emitted,
    Entry,
    Logged,
    NodeChanged,
    NodeCompleted,
    NodeFailed,
    NodeRetrying,
    NodeSkipped,
    NodeWaiting,
    RunChanged,
    TokensUsed,
)

Kind = Literal["run", "node", "log", "usage", "emit"]


@dataclass(frozen=True, slots=True)
class Event:
    id: int
    """Its place in the run's journal. `events(after=id)` goes on from it."""
    kind: Kind
    path: str
    """The node's; empty for the run itself."""
    attempt: int
    value: Any
    """What was emitted. For the other kinds, a mapping of the details."""
    at: datetime


def event_of(number: int, entry: Entry, decode: Callable[[bytes], Any]) -> Event | None:
    """None for an entry that is only the engine's."""
    kind: Kind
    value: Any
    match entry:
        case Emitted():
            kind, value = "emit", decode(entry.value)
        case NodeChanged():
            kind, value = "node", _details(entry) | {"state": entry.kind}
        case RunChanged():
            kind, value = "run", {"state": entry.state}
        case Logged():
            kind, value = "log", {"level": entry.level, "message": entry.message}
        case TokensUsed():
            kind, value = "usage", {"input_tokens": entry.input_tokens, "output_tokens": entry.output_tokens}
            value |= {} if entry.cost_usd is None else {"cost_usd": entry.cost_usd}
        case _:
            return None
    return Event(number, kind, entry.path, entry.attempt, value, datetime.fromtimestamp(entry.at, UTC))


def _details(entry: NodeChanged) -> dict[str, Any]:
    match entry:
        case NodeFailed() | NodeRetrying():
            return {"error": entry.error}
        case NodeCompleted():
            return {"reused": entry.reused}
        case NodeSkipped():
            return {"reason": entry.reason}
        case NodeWaiting():
            return {"reason": entry.wait_kind}
    return {}
