"""What runs share: limits, and state."""

from dataclasses import asdict

from fastapi import APIRouter

from dagy.runs.state import checked_key, describe, existing, value_like
from dagy.server.models.common import Page, page_of
from dagy.server.models.shared import NewState, SharedLimit, StateValue
from dagy.server.routes.dependencies import Editor, Server, Viewer

router = APIRouter(tags=["limits and state"])


@router.get("/limits")
def list_limits(caller: Viewer, server: Server) -> Page[SharedLimit]:
    """Each limit as it was used last, with its holders, and its waiters in their order."""
    return page_of(SharedLimit(**asdict(report)) for report in server.store.limits.report(caller.org))


@router.get("/state")
def list_state(
    caller: Viewer, server: Server, flow: str | None = None, environment: str | None = None
) -> Page[StateValue]:
    rows = server.store.state.find(org=caller.org, flow=flow, environment=environment)
    return page_of(StateValue(**describe(server.store, row)) for row in rows)


@router.get("/state/{flow}/{key:path}")
def get_state(
    caller: Viewer, server: Server, flow: str, key: str, environment: str | None = None
) -> StateValue:
    where = checked_key(server.store, caller.org, environment, flow, key)
    return StateValue(**describe(server.store, existing(server.store, where)))


@router.put("/state/{flow}/{key:path}")
def set_state(
    caller: Editor, server: Server, flow: str, key: str, body: NewState, environment: str | None = None
) -> StateValue:
    """In place of a time, a date or a decimal, text is read as one."""
    store, value = server.store, body.value
    where = checked_key(store, caller.org, environment, flow, key)
    value = value_like(store, where, value, may_be_json=False) if isinstance(value, str) else value
    store.state.set(where, store.codec().encode(value))
    return StateValue(**describe(store, existing(store, where)))


@router.delete("/state/{flow}/{key:path}", status_code=204)
def delete_state(caller: Editor, server: Server, flow: str, key: str, environment: str | None = None) -> None:
    where = checked_key(server.store, caller.org, environment, flow, key)
    existing(server.store, where)
    server.store.state.delete(where)
