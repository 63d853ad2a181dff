"""The table of armed triggers: those of the deployments that are active."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

from dagy.runs.triggers.cron import ticks_after
from dagy.spec.literals import read_data, write_data
from dagy.spec.model import FlowSpec
from dagy.spec.triggers import EventTrigger, ScheduleTrigger, parse_triggers
from dagy.store.database import Database

Kind = Literal["schedule", "webhook", "follower"]


@dataclass(frozen=True)
class Armed:
    id: str
    org: str
    flow: str
    environment: str
    deployment: str
    kind: Kind
    settings: str
    paused: int
    handled_until: float
    due_at: float | None
    last_tick: float | None

    @cached_property
    def schedule(self) -> ScheduleTrigger:
        return ScheduleTrigger.model_validate_json(self.settings)

    @cached_property
    def event(self) -> EventTrigger:
        return EventTrigger.model_validate_json(self.settings)

    @cached_property
    def params(self) -> dict[str, Any]:
        params: dict[str, Any] = read_data(json.loads(self.settings).get("params", {}))
        return params

    def run_id(self, occasion: str) -> str:
        """Every server derives the same id for the same occasion, and the store takes an id only once."""
        return hashlib.sha256(f"{self.id} {occasion}".encode()).hexdigest()[:20]


def select_armed(database: Database, condition: str, args: Sequence[Any] = ()) -> list[Armed]:
    sql = f"SELECT {', '.join(Armed.__annotations__)} FROM triggers WHERE {condition}"
    return [Armed(*row) for row in database.query(f"{sql} ORDER BY flow, environment, id", args)]


def next_due(schedule: ScheduleTrigger, after: float) -> float | None:
    ticks = ticks_after(schedule.cron, schedule.timezone, datetime.fromtimestamp(after, UTC))
    return next((tick.timestamp() for tick in ticks), None)


def arm_triggers(database: Database, org: str, environment: str, deployment: str, spec: FlowSpec) -> None:
    """A trigger that the previous version also had keeps its id and its place in time."""
    now, kept = time.time(), []
    seen: Counter[str] = Counter()
    for trigger in parse_triggers(spec):
        if isinstance(trigger, ScheduleTrigger):
            kind, subject, due_at = "schedule", [trigger.cron, trigger.timezone], next_due(trigger, now)
        elif isinstance(trigger, EventTrigger):
            kind, subject, due_at = "follower" if trigger.flow else "webhook", [trigger.flow or ""], None
        else:
            continue
        identity = json.dumps([org, spec.name, environment, kind, subject])
        seen[identity] += 1
        kept.append(hashlib.sha256(f"{identity} {seen[identity]}".encode()).hexdigest()[:16])
        settings = json.dumps(write_data(trigger.model_dump(exclude_unset=True) | {"params": trigger.params}))
        database.execute(
            "INSERT INTO triggers (id, org, flow, environment, deployment, kind, settings, paused, "
            "handled_until, due_at) VALUES (?, ?, ?, ?, ?, ?, ?, 0, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET deployment = excluded.deployment, settings = excluded.settings",
            (kept[-1], org, spec.name, environment, deployment, kind, settings, now, due_at),
        )
    disarm_triggers(database, org, spec.name, environment, but=kept)


def disarm_triggers(
    database: Database, org: str, flow: str, environment: str, but: Sequence[str] = ()
) -> None:
    sql = "DELETE FROM triggers WHERE org = ? AND flow = ? AND environment = ?" + " AND id <> ?" * len(but)
    database.execute(sql, (org, flow, environment, *but))
