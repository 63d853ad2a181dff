"""Fire each tick of each schedule exactly once, whichever workers are up and however their clocks jump."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import count, islice, takewhile
from typing import Any, Final, NamedTuple
from zoneinfo import ZoneInfo

from dagy.runs.drafts import Draft, RunMaker
from dagy.runs.errors import Refused
from dagy.runs.submitting import Submitter
from dagy.runs.triggers.cron import ticks_after
from dagy.runs.triggers.registering import Trigger, next_due
from dagy.store.store import Store

MAX_BACKFILL_TICKS: Final = 1_000
_LATE_SECONDS: Final = 60  # A tick this late was missed, as when the machine slept.
_PROMPT_SECONDS: Final = 2  # A tick this fresh was not, even if this worker has only just started.
_BATCH: Final = 200


class Backfilled(NamedTuple):
    scheduled_at: datetime
    run_id: str
    created: bool


class Schedules:
    def __init__(self, store: Store, submitter: Submitter) -> None:
        self._store = store
        self._submitter = submitter
        self._started = time.monotonic()

    def fire(self, trigger: Trigger, maker: RunMaker, now: float) -> None:
        """Deal with the schedule's ticks up to `now`, or with as many as the queue has room for."""
        schedule = trigger.schedule
        missed_until = now - min(max(time.monotonic() - self._started, _PROMPT_SECONDS), _LATE_SECONDS)
        start = trigger.handled_until
        if schedule.catch_up == "none":
            start = max(start, missed_until)
        elif schedule.catch_up == "latest":
            start = _just_before_last_tick(trigger, start, missed_until)
        if not (room := self._submitter.room(trigger.org, _BATCH)):
            return
        ticks = list(islice(ticks_between(trigger, start, now), room))
        drafts = [
            trigger.draft(maker, tick.isoformat(), trigger="schedule", scheduled_at=tick.isoformat())
            for tick in ticks
        ]
        until = ticks[-1].timestamp() if ticks else start
        added = []
        with self._store.transaction(sync=True):
            if not self._store.triggers.advance(trigger, until, next_due(schedule, until)):
                return  # Another worker has fired them, or the schedule has changed.
            for tick, draft in zip(ticks, drafts, strict=True):
                on_time = tick.timestamp() > missed_until
                if not (
                    on_time and schedule.overlap == "skip" and self._store.queue.is_lane_busy(trigger.id)
                ):
                    self._store.triggers.note_tick(trigger, tick.timestamp())
                    added += [draft] if self._add(trigger, draft) else []
        self._submitter.announce(added)

    def backfill(
        self, trigger: Trigger, maker: RunMaker | None, start: float, end: float, redo: bool
    ) -> list[Backfilled]:
        """Queue the ticks from `start` to `end` that have not fired, and with `redo` those that have ended.

        Without a `maker` it only says which those are.
        """
        ticks = list(islice(ticks_between(trigger, start - 1e-3, end), MAX_BACKFILL_TICKS + 1))
        if len(ticks) > MAX_BACKFILL_TICKS:
            message = f"The range has over {MAX_BACKFILL_TICKS:,} ticks. Backfill it in parts."
            raise Refused(message, "end")
        found, fresh = [], []
        for tick in ticks:
            earlier, occasion = run_ids_of(self._store, trigger, tick)
            last = self._store.runs.find(earlier[-1]) if earlier else None
            if last and not (redo and last.state.ended):
                found.append(Backfilled(tick, last.id, False))
            else:
                found.append(Backfilled(tick, trigger.run_id(occasion), True))
                fresh.append((tick, occasion))
        if maker is None or not fresh:
            return found
        if self._submitter.room(trigger.org, len(fresh)) < len(fresh):
            raise self._submitter.full()
        meta: dict[str, Any] = {"trigger": "backfill", "started_by": maker.meta.started_by}
        drafts = [
            trigger.draft(maker, occasion, scheduled_at=tick.isoformat(), **meta) for tick, occasion in fresh
        ]
        with self._store.transaction(sync=True):
            drafts = [draft for draft in drafts if self._add(trigger, draft)]
        self._submitter.announce(drafts)
        created = {draft.run.id for draft in drafts}
        return [tick._replace(created=tick.run_id in created) for tick in found]

    def unpause(self, trigger: Trigger) -> None:
        """The ticks of the pause are not caught up."""
        since = max(time.time(), trigger.handled_until)
        if trigger.paused and trigger.schedule.deadline_seconds:
            self._store.deadlines.watch(trigger.id, since, afresh=True)
        self._store.triggers.unpause(trigger, since, next_due(trigger.schedule, since))

    def _add(self, trigger: Trigger, draft: Draft) -> bool:
        added = self._submitter.add(draft)
        if added and trigger.schedule.overlap != "allow":
            self._store.queue.join_lane(draft.run, trigger.id)
        return added


def past_range(trigger: Trigger, start: datetime, end: datetime | None) -> tuple[float, float]:
    """A time without an offset is in the schedule's zone. The range stops at now."""
    zone, now = ZoneInfo(trigger.schedule.timezone), time.time()
    first, last = (at.replace(tzinfo=at.tzinfo or zone).timestamp() if at else now for at in (start, end))
    if not 0 <= first <= min(last, now):
        raise Refused("`start` must lie in the past, after 1970, and not after `end`.", "start")
    return first, min(last, now)


def run_ids_of(store: Store, trigger: Trigger, tick: datetime) -> tuple[list[str], str]:
    """The tick's runs, from its first to its latest redo, and the occasion of the next."""
    first = _run_in_earlier_zone(store, trigger, tick)
    found = [first] if first else []
    for number in count(len(found)):
        occasion = f"{tick.isoformat()} redo {number}" if number else tick.isoformat()
        if not store.runs.find(run_id := trigger.run_id(occasion)):
            break
        found.append(run_id)
    return found, occasion


def _run_in_earlier_zone(store: Store, trigger: Trigger, tick: datetime) -> str | None:
    """A tick has also fired if it did so at the same time on the clock of an earlier zone."""
    clock = tick.astimezone(ZoneInfo(trigger.schedule.timezone))
    for zone in trigger.earlier_zones.split():
        then = clock.replace(tzinfo=ZoneInfo(zone)).astimezone(UTC)
        is_another_tick = any(ticks_between(trigger, then.timestamp() - 1e-3, then.timestamp()))
        if not is_another_tick and store.runs.find(run_id := trigger.run_id(then.isoformat())):
            return run_id
    return None


def ticks_between(trigger: Trigger, after: float, until: float) -> Iterator[datetime]:
    ticks = ticks_after(trigger.schedule.cron, trigger.schedule.timezone, datetime.fromtimestamp(after, UTC))
    return takewhile(lambda tick: tick.timestamp() <= until, ticks)


def _just_before_last_tick(trigger: Trigger, after: float, until: float) -> float:
    """Looks back in growing steps, since a long outage may have held millions of ticks."""
    span = 1.0
    while until - span > after and not any(ticks_between(trigger, until - span, until)):
        span *= 2
    ticks = list(ticks_between(trigger, max(after, until - span), until))
    return max(after, ticks[-1].timestamp() - 1e-3) if ticks else after
