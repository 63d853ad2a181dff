"""A flow's state as a person reads and sets it, on the command line or over HTTP."""

from __future__ import annotations

from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from dagy.nodes.execution import check_state_key
from dagy.runs.errors import NotFound, Refused
from dagy.spec.params import read_text_as
from dagy.spec.problems import shown, suggest
from dagy.store.run_meta import DEFAULT_ENVIRONMENT
from dagy.store.store import Store
from dagy.store.tables.state import StateKey, StateRow
from dagy.values.jsonform import to_json
from dagy.values.wire import LostValue


def checked_key(store: Store, org: str, environment: str | None, flow: str, key: str) -> StateKey:
    """With no environment given, it is the one in which the flow has state, or is deployed."""
    check_state_key(key)
    if environment is None:
        used = {row.environment for row in store.state.find(org=org, flow=flow)}
        used = used or {row.environment for row in store.triggers.find(org=org, flow=flow)}
        if len(used) > 1:
            raise Refused(
                f"Flow '{flow}' is in the environments {', '.join(sorted(used))}. Name one.", "environment"
            )
        environment = next(iter(used), DEFAULT_ENVIRONMENT)
    return StateKey(org, environment, flow, key)


def existing(store: Store, key: StateKey) -> StateRow:
    if row := store.state.get(key):
        return row
    others = [row.key for row in store.state.find(org=key.org, flow=key.flow, environment=key.environment)]
    fix = suggest(key.key, others, "`dagy state` lists what there is.")
    raise NotFound(f"Flow '{key.flow}' has no state '{key.key}' in '{key.environment}'. {fix}", field="key")


def describe(store: Store, row: StateRow) -> dict[str, Any]:
    return {
        "flow": row.flow,
        "environment": row.environment,
        "key": row.key,
        "value": to_json(store.codec().view(row.value)),
        "updated_at": datetime.fromtimestamp(row.updated_at, UTC).isoformat(),
        "run_id": row.run,
    }


def value_like(store: Store, key: StateKey, text: str, *, may_be_json: bool = True) -> Any:
    """Text as a value of the kind that the key has now, since that is what the flow's code expects."""
    row = store.state.get(key)
    try:
        was = store.codec().view(row.value) if row else None
    except LostValue:
        was = None
    try:
        if isinstance(was, datetime):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=was.tzinfo) if moment.tzinfo is None else moment
        if isinstance(was, date | Decimal):
            return date.fromisoformat(text) if isinstance(was, date) else Decimal(text)
    except (ValueError, ArithmeticError):
        message = (
            f"The state '{key.key}' holds a {type(was).__name__}, such as {was}, and {shown(text)} is none."
        )
        raise Refused(f"{message} Delete it first to give it another kind of value.", "value") from None
    return text if isinstance(was, str) or not may_be_json else read_text_as("any", text)
