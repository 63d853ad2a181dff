"""Put a flow's triggers in force, and read their settings back."""

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import count
from typing import Any

from dagy.errors import DagyError
from dagy.runs.drafts import Draft, RunMaker
from dagy.runs.triggers.cron import ticks_after
from dagy.spec.literals import read_data, write_data
from dagy.spec.model import FlowSpec
from dagy.spec.triggers import EventTrigger, ScheduleTrigger, parse_triggers
from dagy.store.database import StoreError
from dagy.store.store import Store
from dagy.store.tables.triggers import TriggerRow


class Trigger(TriggerRow):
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
        """Every worker derives the same id for the same occasion, and the store takes an id only once."""
        return hashlib.sha256(f"{self.id} {occasion}".encode()).hexdigest()[:20]

    def draft(
        self, maker: RunMaker, occasion: str, stored: Mapping[str, bytes] | None = None, **meta: Any
    ) -> Draft:
        meta.setdefault("started_by", None)
        meta |= {"run_id": self.run_id(occasion), "environment": self.environment}
        try:
            return maker.draft(self.params, stored=stored, **meta)
        except StoreError:
            raise
        except DagyError as error:
            return maker.failed(str(error), **meta)


def find_triggers(store: Store, **columns: str | None) -> list[Trigger]:
    return [Trigger(*row) for row in store.triggers.find(**columns)]


def next_due(schedule: ScheduleTrigger, after: float) -> float | None:
    ticks = ticks_after(schedule.cron, schedule.timezone, datetime.fromtimestamp(after, UTC))
    return next((tick.timestamp() for tick in ticks), None)


def register_triggers(store: Store, org: str, environment: str, deployment: str, spec: FlowSpec) -> None:
    rows, restarted = trigger_rows(store, org, environment, deployment, spec)
    with store.transaction():
        store.triggers.replace(org, spec.name, environment, rows)
        for row in restarted:
            store.triggers.restart(row)
        for row in rows:
            if row.kind == "schedule" and row.schedule.deadline_seconds:
                store.deadlines.watch(row.id, row.handled_until, afresh=row in restarted)
            else:
                store.deadlines.stop_watching(row.id)


def trigger_rows(
    store: Store, org: str, environment: str, deployment: str, spec: FlowSpec
) -> tuple[list[Trigger], list[Trigger]]:
    """All, and those that start anew. One that the last version had keeps its id and its place in time.

    A schedule that was changed, or is back after an absence, keeps its id and its pause, and starts from now.
    """
    now, triggers, rows, restarted = time.time(), parse_triggers(spec), [], []
    place = {"org": org, "flow": spec.name, "environment": environment}
    stored = [Trigger(*row) for row in store.triggers.find(**place, kind="schedule", retired=None)]
    predecessors, taken = _predecessors(triggers, stored), {trigger.id for trigger in stored}
    for number, trigger in enumerate(triggers):
        if isinstance(trigger, ScheduleTrigger):
            kind, subject, due_at = "schedule", [trigger.cron, trigger.timezone], next_due(trigger, now)
        elif isinstance(trigger, EventTrigger) and (deployment or trigger.flow):  # A webhook needs a server.
            kind, subject, due_at = "follower" if trigger.flow else "webhook", [trigger.flow or ""], None
        else:
            continue
        before = predecessors.get(number)
        key = before.id if before else _free_id([*place.values(), kind, subject], taken)
        taken.add(key)
        settings = json.dumps(write_data(trigger.model_dump(exclude_unset=True) | {"params": trigger.params}))
        row = Trigger(key, org, spec.name, environment, deployment, kind, settings, 0, now, due_at)
        if before:
            zones = {*before.earlier_zones.split(), before.schedule.timezone} - {subject[1]}
            row = row._replace(earlier_zones=" ".join(sorted(zones)))
            if before.retired or subject != [before.schedule.cron, before.schedule.timezone]:
                restarted.append(row)
        rows.append(row)
    return rows, restarted


def _free_id(identity: list[Any], taken: set[str]) -> str:
    ids = (
        hashlib.sha256(f"{json.dumps(identity)} {number}".encode()).hexdigest()[:16] for number in count(1)
    )
    return next(key for key in ids if key not in taken)


def _predecessors(triggers: Sequence[object], stored: list[Trigger]) -> dict[int, Trigger]:
    """By each schedule's place among the triggers, the stored one that it continues. The likest go first."""
    found: dict[int, Trigger] = {}
    unmatched = sorted(stored, key=lambda trigger: trigger.retired)
    for keys in (("cron", "timezone"), ("cron",), ("timezone", "params"), ("params",), ()):
        for number, trigger in enumerate(triggers):
            if isinstance(trigger, ScheduleTrigger) and number not in found:
                alike = (
                    old
                    for old in unmatched
                    if all(getattr(old.schedule, key) == getattr(trigger, key) for key in keys)
                )
                if match := next(alike, None):
                    found[number] = match
                    unmatched.remove(match)
    return found
