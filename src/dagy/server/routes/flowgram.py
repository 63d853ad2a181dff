"""FlowGram's task API. A task is a run, and its id the run's."""

import json
import time
from datetime import UTC, datetime
from typing import Annotated, Any, Final

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field
from starlette.responses import Response

import dagy
from dagy.flowgram.documents import written_type
from dagy.flowgram.inputs import input_faults
from dagy.flowgram.lowering import lower, refusal
from dagy.flowgram.reports import Task
from dagy.flowgram.validation import document_faults, start_of
from dagy.flowgram.values import parse_json
from dagy.runs.deployments.programs import Program
from dagy.server.access.bodies import checked_flow_text
from dagy.server.errors import Refusal
from dagy.server.models.common import Answer, Text
from dagy.server.models.system import Info
from dagy.server.routes.dependencies import Editor, Runner, Server, Viewer
from dagy.store.runs import RunRow, run_error

router = APIRouter(tags=["flowgram"])

_NAME: Final = "flowgram"  # of every task's flow, and of its trigger
_CANCEL_SECONDS: Final = 5

TaskId = Annotated[str, Query(alias="taskID")]


class TaskRequest(BaseModel):
    document: str = Field(alias="schema", description="A FlowGram document, as JSON text.")
    inputs: dict[str, Any]


class TaskVerdict(BaseModel):
    valid: bool
    errors: list[str] = []


class TaskName(BaseModel):
    task_id: Text = Field(alias="taskID")


class TaskCancelled(Answer):
    success: bool


@router.get("/info")
async def info() -> Info:
    return Info(
        name="dagy",
        title="dagy",
        description="Runs FlowGram documents durably.",
        runtime="python",
        version=dagy.__version__,
        time=datetime.now(UTC),
    )


@router.post("/api/task/validate", response_model_exclude_defaults=True)
def validate_task(caller: Editor, request: TaskRequest) -> TaskVerdict:
    try:
        errors = _problems(_document(request), request.inputs)
    except Refusal as unreadable:
        errors = [str(unreadable)]
    return TaskVerdict(valid=not errors, errors=errors)


@router.post("/api/task/run")
def run_task(caller: Editor, server: Server, request: TaskRequest) -> TaskName:
    """A document or inputs that are not valid give a task that has already failed."""
    document, inputs = _document(request), request.inputs
    problems = _problems(document, inputs)
    spec = refusal(_NAME, inputs, problems) if problems else lower(document, _NAME, inputs)
    spec.file = server.settings.folder_of(caller.org) / _NAME  # so that module:Class is looked for beside it
    program = Program.of(spec)
    own_types = {kind for _, node, _ in spec.walk() if (kind := written_type(node)) != node.type}
    used = server.catalogue.among(caller.org, filter(str.isprintable, own_types))
    program.origin.node_types = {kind: node.model_dump(mode="json") for kind, node in used.items()}
    draft = server.requests.maker(caller.org, program).draft(inputs, trigger=_NAME, problems=problems)
    if problems:
        draft.run.error = run_error("InvalidFlow", "\n".join(problems))
    server.submitter.submit(draft)
    return TaskName(taskID=draft.run.id)


@router.get("/api/task/report", response_model=dict[str, Any])
def task_report(caller: Viewer, server: Server, task_id: TaskId) -> Response:
    return _json(Task(server.store, _task(server, caller.org, task_id)).report())


@router.get("/api/task/result", response_model=dict[str, Any])
def task_result(caller: Viewer, server: Server, task_id: TaskId) -> Response:
    """The task's outputs once it has ended, and an empty body before that."""
    run = _task(server, caller.org, task_id)
    return _json(Task(server.store, run).outputs()) if run.state.ended else Response()


@router.put("/api/task/cancel")
def cancel_task(caller: Runner, server: Server, request: TaskName) -> TaskCancelled:
    """Succeeds for any known task, even one that has ended."""
    try:
        run = _task(server, caller.org, request.task_id)
    except Refusal:
        return TaskCancelled(success=False)
    server.requests.cancel(run, caller.name)
    deadline = time.monotonic() + _CANCEL_SECONDS  # A caller expects the next report to say so.
    while (
        (latest := server.store.runs.find(run.id)) and not latest.state.ended and time.monotonic() < deadline
    ):
        time.sleep(0.02)
    return TaskCancelled(success=True)


def _document(request: TaskRequest) -> Any:
    try:
        return parse_json(checked_flow_text(request.document, "schema"))
    except ValueError as error:
        message = f"`schema` cannot be read as JSON: {error}. Send the document as JSON.stringify gives it."
        raise Refusal(400, message, field="schema") from None


def _problems(document: Any, inputs: dict[str, Any]) -> list[str]:
    texts = [str(problem) for _, problem in document_faults(document)]
    return texts or input_faults(start_of(document)["data"].get("outputs"), inputs)


def _task(server: Server, org: str, task_id: str) -> RunRow:
    run = server.store.runs.find(task_id)
    if run is None or run.org != org or run.meta.trigger != _NAME:
        raise Refusal(
            404, f"There is no task '{task_id}'. Use an id that /api/task/run gave.", field="taskID"
        )
    return run


def _json(data: Any) -> Response:
    # Escaped to ASCII, since a script's error can hold half a character.
    return Response(json.dumps(data, separators=(",", ":")), media_type="application/json")
