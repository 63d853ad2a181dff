"""The flows in the served folder: list, read, save, validate, import and export them."""

from pathlib import PurePath
from typing import Annotated, Any, Final

from fastapi import APIRouter, Depends, Header, Query, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from dagy.server.access.bodies import body_text, checked_flow_text, parse_json
from dagy.server.errors import Refusal
from dagy.server.flows import views as flow_views
from dagy.server.flows.advice import with_advice
from dagy.server.flows.discretion import as_seen_by
from dagy.server.inspector.answers import FlowReport
from dagy.server.models.common import Document, Page, page_of
from dagy.server.models.flows import (
    Exported,
    ExportFormat,
    ExportRequest,
    FlowDetails,
    FlowSummary,
    Imported,
    ImportRequest,
    TextRequest,
    Validation,
)
from dagy.server.parts import ServerParts
from dagy.server.routes.dependencies import Editor, Server, Viewer

router = APIRouter(prefix="/flows", tags=["flows"])

_FLOW_BODY: Final[dict[str, Any]] = {
    "requestBody": {
        "required": True,
        "description": "What a flow file holds: its document as JSON, or its text.",
        "content": {
            "application/json": {"schema": {"type": "object", "additionalProperties": True}},
            "application/yaml": {"schema": {"type": "string"}},
        },
    }
}


async def _written(request: Request) -> str | Document:
    body = await request.body()
    if "json" not in request.headers.get("content-type", "").lower():
        return checked_flow_text(body_text(body), "body")
    if not isinstance(document := parse_json(body), dict):
        raise Refusal(422, "A flow is a JSON object, with `name` and `nodes`.", field="body")
    return document


Written = Annotated[str | Document, Depends(_written)]
Condition = Annotated[str | None, Header()]
ReadFrom = Annotated[
    str | None,
    Query(description="The file that it was read from, where it may since have been renamed or broken."),
]


@router.get("")
def list_flows(caller: Viewer, server: Server) -> Page[FlowSummary]:
    return page_of(flow_views.summaries(server, caller))


@router.post("/validate", openapi_extra=_FLOW_BODY)
def validate_flow(
    caller: Editor,
    server: Server,
    written: Written,
    flow: Annotated[str | None, Query(description="The stored flow that this is a draft of.")] = None,
) -> Validation:
    """Every problem of a flow, which is not saved. It imports the modules that the flow calls."""
    return _validation(server, caller.org, server.flows.check(caller.org, written, flow))


@router.post("/import")
def import_flow(caller: Editor, server: Server, body: ImportRequest) -> Imported:
    """Read YAML, JSON or a FlowGram document as a flow's document. Nothing is saved."""
    text, name = checked_flow_text(body.text, "text"), PurePath(body.filename or "flow").stem
    parsed = server.inspectors.ask(caller.org, "parse", text=text, name=name)
    return Imported(
        **dict(_validation(server, caller.org, server.flows.check(caller.org, parsed["document"]))), **parsed
    )


@router.post("/text")
def write_text(caller: Editor, server: Server, body: TextRequest) -> Exported:
    """A changed document as the text of its file, for `PUT`. Nothing is saved."""
    return Exported(text=server.inspectors.ask(caller.org, "write", **dict(body)), notes=[])


@router.post("/export")
def export_draft(caller: Editor, server: Server, body: ExportRequest) -> Exported:
    """A flow for passing on: it names a secret in place of each credential that is written into it."""
    stored = server.flows.find(caller.org, body.flow) if body.flow and not body.text else None
    text = stored.text if stored and not stored.read_only else body.text
    return server.flows.export(caller.org, body.model_copy(update={"text": text}))


@router.get("/{name}", response_model=Document)
def get_flow(caller: Viewer, server: Server, name: str) -> Response:
    """The flow's document, as `PUT` takes it. Its `ETag` goes in `If-Match`."""
    flow = as_seen_by(caller, server.flows.get(caller.org, name))
    return JSONResponse(flow.readable(), headers={"ETag": flow.etag})


@router.get("/{name}/details")
def get_flow_details(
    caller: Viewer, server: Server, name: str, response: Response, file: ReadFrom = None
) -> FlowDetails:
    flow = server.flows.get(caller.org, name, file)
    response.headers["ETag"] = flow.etag
    return flow_views.details(server, caller, flow)


@router.put("/{name}", openapi_extra=_FLOW_BODY, responses={201: {"model": FlowDetails}})
def save_flow(
    caller: Editor,
    server: Server,
    name: str,
    written: Written,
    response: Response,
    if_match: Condition = None,
    if_none_match: Condition = None,
    file: ReadFrom = None,
) -> FlowDetails:
    """Write the flow's file, keeping its comments. A draft with problems is saved, and cannot run."""
    flow, is_new = server.flows.save(caller.org, name, written, if_match, if_none_match == "*", file)
    response.status_code, response.headers["ETag"] = 201 if is_new else 200, flow.etag
    return flow_views.details(server, caller, flow)


@router.delete("/{name}", status_code=204)
def delete_flow(caller: Editor, server: Server, name: str, if_match: Condition = None) -> None:
    """Remove the flow's file. Its runs and deployments stay."""
    server.flows.delete(caller.org, server.flows.get(caller.org, name), if_match)


@router.get("/{name}/export", response_class=PlainTextResponse)
def export_flow(caller: Viewer, server: Server, name: str, to: ExportFormat = "yaml") -> str:
    flow = as_seen_by(caller, server.flows.get(caller.org, name))
    draft = ExportRequest(
        document=flow.readable(), text="" if flow.read_only else flow.text, to=to, flow=name
    )
    return server.flows.export(caller.org, draft).text


def _validation(server: ServerParts, org: str, report: FlowReport) -> Validation:
    return Validation(
        valid=report.program is not None, problems=with_advice(server, org, report), ports=report.ports
    )
