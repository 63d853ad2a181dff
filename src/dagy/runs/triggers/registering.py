"""Put a flow's triggers in force, and read their settings back."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from dagy.errors import DagyError
from dagy.runs.drafts import Draft, RunMaker
from dagy.runs.triggers.cron import ticks_after
from dagy.spec.literals import read_data, write_data
from dagy.spec.model import FlowSpec
from dagy.spec.triggers import EventTrigger, ScheduleTrigger, parse_triggers
from dagy.store.database import StoreError
from dagy.store.store import Store
from dagy.store.triggers import TriggerRow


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
    """A trigger that the previous version also had keeps its id and its place in time."""
    now, rows = time.time(), []
    seen: Counter[str] = Counter()
    for trigger in parse_triggers(spec):
        if isinstance(trigger, ScheduleTrigger):
            kind, subject, due_at = "schedule", [trigger.cron, trigger.timezone], next_due(trigger, now)
        elif isinstance(trigger, EventTrigger) and (deployment or trigger.flow):  # A webhook needs a server.
            kind, subject, due_at = "follower" if trigger.flow else "webhook", [trigger.flow or ""], None
        else:
            continue
        identity = json.dumps([org, spec.name, environment, kind, subject])
        seen[identity] += 1
        key = hashlib.sha256(f"{identity} {seen[identity]}".encode()).hexdigest()[:16]
        settings = json.dumps(write_data(trigger.model_dump(exclude_unset=True) | {"params": trigger.params}))
        rows.append(TriggerRow(key, org, spec.name, environment, deployment, kind, settings, 0, now, due_at))
    store.triggers.replace(org, spec.name, environment, rows)
