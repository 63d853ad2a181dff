"""Fire each tick of each schedule exactly once, whichever servers are up and however their clocks jump."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice, takewhile
from typing import Final

from dagy.runs.deployments.versions import Deployments
from dagy.runs.submitting import Draft, Intake
from dagy.runs.triggers.cron import ticks_after
from dagy.runs.triggers.registering import Armed, next_due, select_armed
from dagy.server.errors import Refusal
from dagy.server.limits import MAX_BACKFILL_TICKS
from dagy.server.models.schedules import BackfilledTick
from dagy.store.store import Store

_LATE_SECONDS: Final = 60  # A tick this late was missed, as when the machine slept.
_PROMPT_SECONDS: Final = 2  # A tick this fresh was not, even if this server has only just started.
_BATCH: Final = 200


class Schedules:
    def __init__(self, store: Store, deployments: Deployments, intake: Intake, started_at: float) -> None:
        self._db = store.database
        self._runs = store.runs
        self._deployments = deployments
        self._intake = intake
        self._started_at = started_at

    def due(self, now: float) -> list[Armed]:
        return select_armed(self._db, "paused = 0 AND due_at <= ?", (now,))

    def fire(self, armed: Armed, now: float) -> None:
        """Deal with the schedule's ticks up to `now`, or with as many as the queue has room for."""
        schedule = armed.schedule
        missed_until = max(min(self._started_at, now - _PROMPT_SECONDS), now - _LATE_SECONDS)
        start = armed.handled_until
        if schedule.catch_up == "none":
            start = max(start, missed_until)
        elif schedule.catch_up == "latest":
            start = _just_before_last_tick(armed, start, missed_until)
        if not (room := self._intake.room(armed.org, _BATCH)):
            return
        ticks = list(islice(_ticks(armed, start, now), room))
        drafts = [self._draft(armed, tick, "schedule") for tick in ticks]
        until = ticks[-1].timestamp() if ticks else start
        last_tick, added = armed.last_tick, []
        with self._db.transaction(sync=True):
            if not self._db.execute(
                "UPDATE triggers SET handled_until = ?, due_at = ? WHERE id = ? AND deployment = ? "
                "AND handled_until = ? AND paused = 0",
                (until, next_due(schedule, until), armed.id, armed.deployment, armed.handled_until),
            ):
                return  # Another server has fired them, or the schedule has changed.
            for tick, draft in zip(ticks, drafts, strict=True):
                on_time = tick.timestamp() > missed_until
                if not (on_time and schedule.overlap == "skip" and self._is_busy(armed)):
                    last_tick = tick.timestamp()
                    added += [draft] if self._add(armed, draft) else []
            self._db.execute("UPDATE triggers SET last_tick = ? WHERE id = ?", (last_tick, armed.id))
        for draft in added:
            self._intake.announce(draft)

    def backfill(self, armed: Armed, start: float, end: float, dry_run: bool) -> list[BackfilledTick]:
        """Run the ticks from `start` to `end`, both included, that have not fired."""
        ticks = list(islice(_ticks(armed, start - 1e-3, end), MAX_BACKFILL_TICKS + 1))
        if len(ticks) > MAX_BACKFILL_TICKS:
            message = f"The range has over {MAX_BACKFILL_TICKS:,} ticks. Backfill it in parts."
            raise Refusal(422, message, field="end")
        ids = [armed.run_id(tick.isoformat()) for tick in ticks]
        fresh = {run_id: tick for run_id, tick in zip(ids, ticks, strict=True) if not self._runs.find(run_id)}
        created = set(fresh)
        if fresh and not dry_run:
            if self._intake.room(armed.org, len(fresh)) < len(fresh):
                raise self._intake.full()
            drafts = [self._draft(armed, tick, "backfill") for tick in fresh.values()]
            with self._db.transaction(sync=True):
                drafts = [draft for draft in drafts if self._add(armed, draft)]
            created = {draft.run.id for draft in drafts}
            for draft in drafts:
                self._intake.announce(draft)
        return [
            BackfilledTick(scheduled_at=tick, run_id=run_id, created=run_id in created)
            for run_id, tick in zip(ids, ticks, strict=True)
        ]

    def pause(self, armed: Armed) -> None:
        with self._db.transaction(sync=True):
            self._db.execute("UPDATE triggers SET paused = 1 WHERE id = ?", (armed.id,))

    def unpause(self, armed: Armed, now: float) -> None:
        """The ticks of the pause are not caught up."""
        since = max(now, armed.handled_until)
        with self._db.transaction(sync=True):
            self._db.execute(
                "UPDATE triggers SET paused = 0, handled_until = ?, due_at = ? WHERE id = ? AND paused = 1",
                (since, next_due(armed.schedule, since), armed.id),
            )

    def clear_lanes(self) -> None:
        gone = "NOT EXISTS (SELECT 1 FROM runs WHERE num = lanes.run AND ended_at IS NULL)"
        if self._db.query(f"SELECT 1 FROM lanes WHERE {gone} LIMIT 1"):
            self._db.execute(f"DELETE FROM lanes WHERE {gone}")

    def _draft(self, armed: Armed, tick: datetime, trigger: str) -> Draft:
        return self._intake.draft_or_failure(
            armed.org,
            self._deployments.program(armed.deployment),
            armed.params,
            run_id=armed.run_id(tick.isoformat()),
            environment=armed.environment,
            trigger=trigger,
            scheduled_at=tick.isoformat(),
        )

    def _add(self, armed: Armed, draft: Draft) -> bool:
        added = self._intake.add(draft)
        if added and armed.schedule.overlap != "allow":
            self._db.execute(
                "INSERT INTO lanes (run, lane) VALUES (?, ?)",
                (draft.run.num, armed.id),
            )
        return added

    def _is_busy(self, armed: Armed) -> bool:
        sql = "SELECT 1 FROM lanes JOIN runs ON num = run WHERE lane = ? AND ended_at IS NULL LIMIT 1"
        return bool(self._db.query(sql, (armed.id,)))


def _ticks(armed: Armed, after: float, until: float) -> Iterator[datetime]:
    ticks = ticks_after(armed.schedule.cron, armed.schedule.timezone, datetime.fromtimestamp(after, UTC))
    return takewhile(lambda tick: tick.timestamp() <= until, ticks)


def _just_before_last_tick(armed: Armed, after: float, until: float) -> float:
    """Looks back in growing steps, since a long outage may have held millions of ticks."""
    span = 1.0
    while until - span > after and not any(_ticks(armed, until - span, until)):
        span *= 2
    ticks = list(_ticks(armed, max(after, until - span), until))
    return max(after, ticks[-1].timestamp() - 1e-3) if ticks else after
