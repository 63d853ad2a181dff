"""Shapes of schedules, backfills and event triggers."""

from datetime import datetime

from pydantic import Field

from dagy.server.models.common import Answer, Body, Document


class Schedule(Answer):
    id: str
    flow: str
    environment: str
    version: str
    cron: str
    timezone: str
    catch_up: str
    overlap: str
    deadline_seconds: float | None
    params: Document
    paused: bool
    last_tick: datetime | None
    late_ticks: list[datetime] = Field(description="The latest that missed the deadline.")
    next_ticks: list[datetime]


class EventTrigger(Answer):
    """A webhook, which has `path` and `secret`, or a follower, which has `follows` and `states`."""

    id: str
    flow: str
    environment: str
    version: str
    path: str | None
    secret: str | None = Field(description="The name of the secret that signs its requests.")
    follows: str | None
    states: list[str]


class SchedulePreview(Answer):
    description: str
    next_ticks: list[datetime]


class BackfillRequest(Body):
    start: datetime = Field(description="Included. Without an offset it is in the schedule's zone.")
    end: datetime = Field(description="Included.")
    dry_run: bool = False
    redo: bool = Field(default=False, description="Also start a new run for each tick that has ended.")


class BackfilledTick(Answer):
    scheduled_at: datetime
    run_id: str
    created: bool = Field(description="False if the tick had already fired.")
