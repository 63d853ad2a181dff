"""Start runs, list them, and act on them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Final

from fastapi import APIRouter, Depends, Header, Query, Request
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from dagy.server.limits import MAX_WAIT_SECONDS
from dagy.server.models.common import AnyCase, Page, page_of
from dagy.server.models.runs import (
    Approval,
    MessageRequest,
    RerunRequest,
    RerunStep,
    ResumeRequest,
    RunDocument,
    RunReceipt,
    RunRequest,
    RunState,
    RunSummary,
    SignalRequest,
)
from dagy.server.routes.dependencies import Limit, Offset, Runner, Server, Viewer
from dagy.store.runs import RunRow

router = APIRouter(tags=["runs"])

_POLL_SECONDS: Final = 0.25  # for a run that another server has
_ACCEPTS: Final[dict[str, Any]] = {
    "status_code": 202,
    "response_model": RunReceipt,
    "responses": {
        200: {"model": RunDocument, "description": "With `wait`: it has ended, or waits for a signal."}
    },
}


@dataclass(frozen=True, slots=True)
class _Reply:
    """Answers a request that sets a run going: at once, or when the run can go no further."""

    request: Request
    server: Server
    seconds: float

    async def after(self, action: Callable[[], RunRow], warnings: Sequence[str] = ()) -> Response:
        run = await run_in_threadpool(action)
        deadline = time.monotonic() + self.seconds
        with self.server.listeners.about(run.id) as listener:
            while self.seconds:
                run, document = await run_in_threadpool(self._look, run, warnings)
                if document is not None:
                    return Response(document, media_type="application/json")
                if time.monotonic() >= deadline or self.server.listeners.closing:
                    break
                if not await listener.wait(_POLL_SECONDS) and await self.request.is_disconnected():
                    break
        receipt = RunReceipt(run_id=run.id, state=run.state.value, warnings=list(warnings))
        return Response(receipt.model_dump_json(), 202, media_type="application/json")

    def _look(self, run: RunRow, warnings: Sequence[str]) -> tuple[RunRow, str | None]:
        run, views = self.server.requests.get(run.org, run.id), self.server.views
        is_stuck = run.state == "waiting" and (
            run.wake_at is None or (run.wake_at > time.time() and not views.is_sleeping(run))
        )
        if not (run.state.ended or is_stuck):
            return run, None
        return run, views.document(run).model_copy(update={"warnings": list(warnings)}).model_dump_json()


async def _reply(
    request: Request,
    server: Server,
    wait: Annotated[bool, Query(description="Answer with the finished run.")] = False,
    timeout: Annotated[
        float, Query(gt=0, le=MAX_WAIT_SECONDS, description="Seconds to wait before answering 202 after all.")
    ] = 300,
) -> _Reply:
    return _Reply(request, server, timeout if wait else 0)


Reply = Annotated[_Reply, Depends(_reply)]


@router.post("/flows/{name}/runs", **_ACCEPTS)
async def start_run(
    caller: Runner,
    reply: Reply,
    name: str,
    body: RunRequest | None = None,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> Response:
    """Queue a run. The same `Idempotency-Key` again gives the same run."""
    start = reply.server.requests.start
    return await reply.after(partial(start, caller, name, body or RunRequest(), idempotency_key))


@router.get("/runs")
def list_runs(
    caller: Viewer,
    server: Server,
    run_id: Annotated[str | None, Query(max_length=200, description="How the id starts.")] = None,
    flow: str | None = None,
    state: Annotated[RunState | None, AnyCase] = None,
    trigger: str | None = None,
    environment: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Page[RunSummary]:
    """Newest first. `since` and `until` bound when a run was created, by default in UTC."""
    start, end = (at and at.replace(tzinfo=at.tzinfo or UTC).timestamp() for at in (since, until))
    wanted = {"flow": flow, "state": state, "trigger": trigger, "environment": environment}
    return server.views.page(limit, offset, org=caller.org, id_start=run_id, since=start, until=end, **wanted)


@router.get("/approvals")
def list_approvals(
    caller: Viewer,
    server: Server,
    flow: str | None = None,
    run_id: str | None = None,
    limit: Limit = 50,
    offset: Offset = 0,
) -> Page[Approval]:
    """Those that wait for an answer, in every run. Oldest first."""
    return server.views.inbox.page(caller.org, flow, run_id, limit, offset)


@router.get("/runs/{run_id}")
def get_run(caller: Viewer, server: Server, run_id: str) -> RunDocument:
    return server.views.document(server.requests.get(caller.org, run_id))


@router.post("/runs/{run_id}/cancel", **_ACCEPTS)
async def cancel_run(caller: Runner, reply: Reply, run_id: str) -> Response:
    requests = reply.server.requests
    return await reply.after(lambda: requests.cancel(requests.get(caller.org, run_id), caller.name))


@router.post("/runs/{run_id}/signal", **_ACCEPTS)
async def signal_run(caller: Runner, reply: Reply, run_id: str, body: SignalRequest) -> Response:
    requests = reply.server.requests
    return await reply.after(
        lambda: requests.signal(requests.get(caller.org, run_id), body.node_path, body.value, caller.name)
    )


@router.post("/runs/{run_id}/messages", **_ACCEPTS)
async def send_to_run(caller: Runner, reply: Reply, run_id: str, body: MessageRequest) -> Response:
    """Kept for the run's `dagy.receive` on that topic."""
    requests = reply.server.requests
    return await reply.after(lambda: requests.send(requests.get(caller.org, run_id), body.topic, body.value))


@router.post("/runs/{run_id}/resume", **_ACCEPTS)
async def resume_run(
    caller: Runner, reply: Reply, run_id: str, body: ResumeRequest | None = None
) -> Response:
    requests, budget = reply.server.requests, body.budget if body else None
    run = partial(requests.get, caller.org, run_id)
    warnings = await run_in_threadpool(lambda: requests.resume(run(), budget, caller.name))
    return await reply.after(run, warnings)


@router.post("/runs/{run_id}/rerun", **_ACCEPTS)
async def rerun_run(caller: Runner, reply: Reply, run_id: str, body: RerunRequest | None = None) -> Response:
    """A new run that reuses what has not changed. A deployed run takes the version that is now active."""
    requests = reply.server.requests
    return await reply.after(
        lambda: requests.rerun(caller, requests.get(caller.org, run_id), body or RerunRequest())
    )


@router.post("/runs/{run_id}/rerun/preview")
def preview_rerun(
    caller: Runner, server: Server, run_id: str, body: RerunRequest | None = None
) -> Page[RerunStep]:
    earlier = server.requests.get(caller.org, run_id)
    return page_of(server.requests.preview_rerun(caller, earlier, body or RerunRequest()))
