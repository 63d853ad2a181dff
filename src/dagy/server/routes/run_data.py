"""Look inside a run: its nodes, events, logs and values."""

from typing import Annotated, Any, Final

from fastapi import APIRouter, Depends, Header, Query
from starlette.responses import Response, StreamingResponse

from dagy.server.models.common import Page
from dagy.server.models.runs import (
    Call,
    Decision,
    Logs,
    NodeDetails,
    NodeRecord,
    NodeState,
    Preview,
    RunDetails,
)
from dagy.server.routes.dependencies import Limit, Offset, Server, Viewer
from dagy.server.run_views import events as run_events
from dagy.server.run_views.conversations import Turn
from dagy.server.run_views.documents import Side
from dagy.server.run_views.downloads import Format, attachment, download
from dagy.server.run_views.logs import log_lines, log_page, log_text
from dagy.store.runs import RunRow
from dagy.values.jsonform import preview

router = APIRouter(prefix="/runs/{run_id}", tags=["runs"])

_ANY_FILE: Final[dict[int | str, dict[str, Any]]] = {200: {"content": {"*/*": {}}}}
_EVENTS: Final[dict[int | str, dict[str, Any]]] = {200: {"content": {"text/event-stream": {}}}}
_CHARACTERS_PER_ROW: Final = 100


def _run(caller: Viewer, server: Server, run_id: str) -> RunRow:
    return server.requests.get(caller.org, run_id)


Run = Annotated[RunRow, Depends(_run)]
Search = Annotated[str, Query(max_length=1000, description="Only lines that hold this, in any case.")]
ValuePath = Annotated[
    str | None, Query(description="A node path. Without one: the run's outputs or parameters.")
]


@router.get("/details")
def get_run_details(run: Run, server: Server) -> RunDetails:
    """The run with its flow, what it waits for, and totals for each node. Long values are cut."""
    return server.views.details(run)


@router.get("/nodes")
def list_run_nodes(
    run: Run,
    server: Server,
    node: Annotated[str | None, Query(description="Only executions of this path without indexes.")] = None,
    prefix: str = "",
    state: NodeState | Decision | None = None,
    limit: Limit = 200,
    offset: Offset = 0,
) -> Page[NodeRecord]:
    return server.views.records(run, node, prefix, state, limit, offset)


@router.get("/calls")
def list_run_calls(run: Run, server: Server, limit: Limit = 200, offset: Offset = 0) -> Page[Call]:
    """A durable run's calls in their order, each followed by those that it made."""
    return server.views.calls(run, limit, offset)


@router.get("/node")
def get_run_node(run: Run, server: Server, path: str) -> NodeDetails:
    return server.views.node(run, path)


@router.get("/conversation")
def get_run_conversation(run: Run, server: Server, limit: Limit = 200) -> Page[Turn]:
    """The latest turns of the run's agents and chats, with their tool calls and approvals."""
    return server.conversations.latest(run, limit)


@router.get("/logs")
def get_run_logs(
    run: Run,
    server: Server,
    path: str | None = None,
    search: Search = "",
    after: Offset = 0,
    limit: Limit = 500,
) -> Logs:
    return log_page(log_lines(server.store.runs, run, path, search, after), limit)


@router.get("/logs/download", response_class=Response, responses=_ANY_FILE)
def download_run_logs(run: Run, server: Server, path: str | None = None, search: Search = "") -> Response:
    """Every line, as text."""
    text = log_text(log_lines(server.store.runs, run, path, search, 0))
    return attachment(text, f"{run.flow}.{run.id}", "log", "text/plain")


@router.get("/events", response_class=Response, responses=_EVENTS)
async def stream_run_events(
    run: Run,
    server: Server,
    after: Offset = 0,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**31)] = None,
) -> Response:
    """Server-sent events `run`, `node`, `log`, `usage` and `emit`, then `end`."""
    events = run_events.stream(
        server.store, server.listeners, run.id, after if last_event_id is None else last_event_id
    )
    return StreamingResponse(events, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


@router.get("/preview")
def preview_value(
    run: Run,
    server: Server,
    port: str,
    path: ValuePath = None,
    side: Side = "output",
    rows: Limit = 20,
    columns: Limit = 100,
) -> Preview:
    value = server.views.value(run, path, side, port)
    return Preview(preview=preview(value, rows, max(rows, 20) * _CHARACTERS_PER_ROW, columns))


@router.get("/download", response_class=Response, responses=_ANY_FILE)
def download_value(
    run: Run,
    server: Server,
    port: str,
    path: ValuePath = None,
    side: Side = "output",
    format: Format | None = None,
) -> Response:
    """The whole value. By default a table is CSV, bytes and text are as they are, and the rest is JSON."""
    return download(server.views.value(run, path, side, port), f"{path or run.flow}.{port}", format)
