"""Schedules and webhooks."""

from datetime import UTC, datetime
from itertools import islice
from typing import Final

from fastapi import APIRouter, Request
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool

from dagy.runs.triggers import cron as crons
from dagy.runs.triggers.registering import Trigger, find_triggers
from dagy.runs.triggers.schedules import past_range
from dagy.runs.views import moment
from dagy.server import webhooks
from dagy.server.errors import Refusal
from dagy.server.models.common import Page, page_of
from dagy.server.models.runs import RunReceipt
from dagy.server.models.schedules import (
    BackfilledTick,
    BackfillRequest,
    EventTrigger,
    Schedule,
    SchedulePreview,
)
from dagy.server.routes.dependencies import Editor, Runner, Server, Viewer
from dagy.spec.literals import write_data
from dagy.spec.model_errors import faults_of
from dagy.spec.triggers import ScheduleTrigger

router = APIRouter(tags=["triggers"])

_TICKS_SHOWN: Final = 5


@router.get("/schedules")
def list_schedules(caller: Viewer, server: Server, flow: str | None = None) -> Page[Schedule]:
    found = find_triggers(server.store, kind="schedule", org=caller.org, flow=flow)
    return page_of(_described(server, trigger) for trigger in found)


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
    server.store.triggers.pause(_schedule(server, caller.org, schedule_id))
    return _described(server, _schedule(server, caller.org, schedule_id))


@router.post("/schedules/{schedule_id}/resume")
def resume_schedule(caller: Editor, server: Server, schedule_id: str) -> Schedule:
    """The ticks of the pause are not caught up."""
    server.triggers.schedules.unpause(_schedule(server, caller.org, schedule_id))
    return _described(server, _schedule(server, caller.org, schedule_id))


@router.post("/schedules/{schedule_id}/backfill")
def backfill_schedule(
    caller: Runner, server: Server, schedule_id: str, body: BackfillRequest
) -> Page[BackfilledTick]:
    """Run each past tick in the range that has not fired, and with `redo` each that has ended."""
    trigger = _schedule(server, caller.org, schedule_id)
    start, end = past_range(trigger, body.start, body.end)
    maker = server.maker_for(trigger)
    maker.meta.started_by = caller.name
    ticks = server.triggers.schedules.backfill(
        trigger, None if body.dry_run else maker, start, end, body.redo
    )
    return page_of(BackfilledTick(**tick._asdict()) for tick in ticks)


@router.get("/event-triggers")
def list_event_triggers(caller: Viewer, server: Server) -> Page[EventTrigger]:
    """The webhooks that are in force, and the flows that start on the end of another's run."""
    return page_of(
        EventTrigger(
            id=trigger.id,
            flow=trigger.flow,
            environment=trigger.environment,
            version=_version(server, trigger),
            path=webhooks.path_of(trigger) if trigger.event.webhook else None,
            secret=trigger.event.webhook.secret if trigger.event.webhook else None,
            follows=trigger.event.flow,
            states=list(trigger.event.states) if trigger.event.flow else [],
        )
        for trigger in find_triggers(server.store, org=caller.org)
        if trigger.kind != "schedule"
    )


@router.post("/hooks/{org}/{environment}/{flow}", status_code=202)
async def receive_webhook(
    request: Request, server: Server, org: str, environment: str, flow: str
) -> RunReceipt:
    """Start a deployed flow. It takes no token, but a Standard Webhooks signature."""
    body = await request.body()
    run = await run_in_threadpool(webhooks.receive, server, org, environment, flow, request.headers, body)
    return RunReceipt(run_id=run.id, state=run.state.value)


def _schedule(server: Server, org: str, schedule_id: str) -> Trigger:
    for trigger in find_triggers(server.store, kind="schedule", org=org, id=schedule_id):
        return trigger
    raise Refusal(
        404, f"There is no schedule '{schedule_id}'. GET /schedules lists them.", field="schedule_id"
    )


def _next_ticks(schedule: ScheduleTrigger) -> list[datetime]:
    return list(islice(crons.ticks_after(schedule.cron, schedule.timezone, datetime.now(UTC)), _TICKS_SHOWN))


def _version(server: Server, trigger: Trigger) -> str:
    """Empty if a worker holds the flow."""
    return (trigger.deployment and server.deployments.program(trigger.deployment).origin.version) or ""


def _described(server: Server, trigger: Trigger) -> Schedule:
    return Schedule(
        **trigger.schedule.model_dump(
            include={"cron", "timezone", "catch_up", "overlap", "deadline_seconds"}
        ),
        id=trigger.id,
        flow=trigger.flow,
        environment=trigger.environment,
        version=_version(server, trigger),
        params=write_data(trigger.params),
        paused=bool(trigger.paused),
        late_ticks=[
            datetime.fromtimestamp(late.tick, UTC)
            for late in server.store.deadlines.latest(trigger.id, _TICKS_SHOWN)
        ],
        last_tick=moment(trigger.last_tick),
        next_ticks=[] if trigger.paused else _next_ticks(trigger.schedule),
    )
