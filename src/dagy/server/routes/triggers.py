"""Schedules and webhooks."""

import time
from datetime import UTC, datetime
from itertools import islice
from typing import Final
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Request
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from dagy.runs.triggers import cron as crons
from dagy.runs.triggers.registering import Armed, select_armed
from dagy.server.errors import Refusal
from dagy.server.models.common import Page, moment, page_of
from dagy.server.models.runs import RunReceipt
from dagy.server.models.schedules import BackfilledTick, BackfillRequest, Schedule, SchedulePreview
from dagy.server.routes.dependencies import Editor, Runner, Server, Viewer
from dagy.spec.literals import write_data
from dagy.spec.model_errors import faults_of
from dagy.spec.triggers import ScheduleTrigger

router = APIRouter(tags=["triggers"])

_TICKS_SHOWN: Final = 5


@router.get("/schedules")
def list_schedules(caller: Viewer, server: Server, flow: str | None = None) -> Page[Schedule]:
    found = select_armed(server.store.database, "kind = 'schedule' AND org = ?", (caller.org,))
    return page_of(_described(server, armed) for armed in found if flow in (None, armed.flow))


@router.get("/schedules/preview")
def preview_schedule(caller: Viewer, cron: str, timezone: str = "UTC") -> SchedulePreview:
    try:
        schedule = ScheduleTrigger.model_validate({"type": "schedule", "cron": cron, "timezone": timezone})
    except ValidationError as invalid:
        fault = faults_of(invalid, ScheduleTrigger)[0]
        raise Refusal(422, f"{fault.cause}. {fault.fix}", field=str(fault.keys[0])) from None
    return SchedulePreview(description=crons.describe(schedule.cron), next_ticks=_next_ticks(schedule))


@router.post("/schedules/{schedule_id}/pause")
def pause_schedule(caller: Editor, server: Server, schedule_id: str) -> Schedule:
    server.schedules.pause(_schedule(server, caller.org, schedule_id))
    return _described(server, _schedule(server, caller.org, schedule_id))


@router.post("/schedules/{schedule_id}/resume")
def resume_schedule(caller: Editor, server: Server, schedule_id: str) -> Schedule:
    """The ticks of the pause are not caught up."""
    server.schedules.unpause(_schedule(server, caller.org, schedule_id), time.time())
    return _described(server, _schedule(server, caller.org, schedule_id))


@router.post("/schedules/{schedule_id}/backfill")
def backfill_schedule(
    caller: Runner, server: Server, schedule_id: str, body: BackfillRequest
) -> Page[BackfilledTick]:
    """Run each past tick in the range that has not fired."""
    armed = _schedule(server, caller.org, schedule_id)
    zone = ZoneInfo(armed.schedule.timezone)
    start, end = (at.replace(tzinfo=at.tzinfo or zone).timestamp() for at in (body.start, body.end))
    if not 0 <= start <= min(end, time.time()):
        raise Refusal(422, "`start` must lie in the past, after 1970, and not after `end`.", field="start")
    return page_of(server.schedules.backfill(armed, start, min(end, time.time()), body.dry_run))


@router.post("/hooks/{org}/{environment}/{flow}", status_code=202)
async def receive_webhook(
    request: Request, server: Server, org: str, environment: str, flow: str
) -> RunReceipt:
    """Start a deployed flow. It takes no token, but a Standard Webhooks signature."""
    body = await request.body()

    def accept() -> RunReceipt:
        draft = server.events.webhook(org, environment, flow, request.headers, body)
        run = draft.run if server.intake.accept(draft) else server.control.get(org, draft.run.id)
        return RunReceipt(run_id=run.id, state=run.state.value)

    return await run_in_threadpool(accept)


def _schedule(server: Server, org: str, schedule_id: str) -> Armed:
    for armed in select_armed(
        server.store.database, "kind = 'schedule' AND org = ? AND id = ?", (org, schedule_id)
    ):
        return armed
    raise Refusal(
        404, f"There is no schedule '{schedule_id}'. GET /schedules lists them.", field="schedule_id"
    )


def _next_ticks(schedule: ScheduleTrigger) -> list[datetime]:
    return list(islice(crons.ticks_after(schedule.cron, schedule.timezone, datetime.now(UTC)), _TICKS_SHOWN))


def _described(server: Server, armed: Armed) -> Schedule:
    return Schedule(
        **armed.schedule.model_dump(include={"cron", "timezone", "catch_up", "overlap"}),
        id=armed.id,
        flow=armed.flow,
        environment=armed.environment,
        version=server.deployments.program(armed.deployment).origin.version or "",
        params=write_data(armed.params),
        paused=bool(armed.paused),
        last_tick=moment(armed.last_tick),
        next_ticks=[] if armed.paused else _next_ticks(armed.schedule),
    )
