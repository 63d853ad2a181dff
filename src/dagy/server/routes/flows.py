"""The flows in the served folder: list, read, save, validate, import and export them."""

from pathlib import PurePath
from typing import Annotated, Any, Final, Literal

from fastapi import APIRouter, Depends, Header, Query, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from dagy.runs.deployments.programs import masked
from dagy.server.access.bodies import checked_flow_text, parse_json
from dagy.server.errors import Refusal
from dagy.server.flows import views as flow_views
from dagy.server.inspector.answers import FlowReport
from dagy.server.models.common import Document, Page, page_of
from dagy.server.models.flows import (
    Exported,
    ExportRequest,
    FlowDetails,
    FlowSummary,
    Imported,
    ImportRequest,
    Validation,
)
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
        try:
            return checked_flow_text(body.decode(), "body")
        except UnicodeDecodeError:
            raise Refusal(422, "The body is not UTF-8 text. Save the flow as UTF-8.", field="body") from None
    if not isinstance(document := parse_json(body), dict):
        raise Refusal(422, "A flow is a JSON object, with `name` and `nodes`.", field="body")
    return document


Written = Annotated[str | Document, Depends(_written)]
Condition = Annotated[str | None, Header()]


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
    return _validation(server.flows.check(caller.org, written, flow))


@router.post("/import")
def import_flow(caller: Editor, server: Server, body: ImportRequest) -> Imported:
    """Read YAML, JSON or a FlowGram document as a flow's document. Nothing is saved."""
    text, name = checked_flow_text(body.text, "text"), PurePath(body.filename or "flow").stem
    parsed = server.inspectors.ask(caller.org, "parse", text=text, name=name)
    return Imported(**dict(_validation(server.flows.check(caller.org, parsed["document"]))), **parsed)


@router.post("/export")
def export_draft(caller: Editor, server: Server, body: ExportRequest) -> Exported:
    stored = server.flows.find(caller.org, body.flow) if body.flow else None
    old_text = stored.text if stored and not stored.read_only else None
    secrets = server.flows.check(caller.org, body.document, body.flow).secrets
    document = masked(body.document, secrets)
    return Exported(
        text=server.inspectors.ask(caller.org, "export", document=document, to=body.to, old_text=old_text)
    )


@router.get("/{name}", response_model=Document)
def get_flow(caller: Viewer, server: Server, name: str) -> Response:
    """The flow's document, as `PUT` takes it. Its `ETag` goes in `If-Match`."""
    flow = server.flows.get(caller.org, name)
    document = masked(flow.readable(), flow_views.hidden_from(caller, flow))
    return JSONResponse(document, headers={"ETag": flow.etag})


@router.get("/{name}/details")
def get_flow_details(caller: Viewer, server: Server, name: str, response: Response) -> FlowDetails:
    flow = server.flows.get(caller.org, name)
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
) -> FlowDetails:
    """Write the flow's file, keeping its comments. A draft with problems is saved, and cannot run."""
    flow, is_new = server.flows.save(caller.org, name, written, if_match, only_new=if_none_match == "*")
    response.status_code, response.headers["ETag"] = 201 if is_new else 200, flow.etag
    return flow_views.details(server, caller, flow)


@router.delete("/{name}", status_code=204)
def delete_flow(caller: Editor, server: Server, name: str, if_match: Condition = None) -> None:
    """Remove the flow's file. Its runs and deployments stay."""
    server.flows.delete(caller.org, server.flows.get(caller.org, name), if_match)


@router.get("/{name}/export", response_class=PlainTextResponse)
def export_flow(caller: Viewer, server: Server, name: str, to: Literal["yaml", "json"] = "yaml") -> str:
    flow = server.flows.get(caller.org, name)
    document, old_text = masked(flow.readable(), flow.report.secrets), None if flow.read_only else flow.text
    text: str = server.inspectors.ask(caller.org, "export", document=document, to=to, old_text=old_text)
    return text


def _validation(report: FlowReport) -> Validation:
    return Validation(valid=report.program is not None, problems=report.problems, ports=report.ports)
