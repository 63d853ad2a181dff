"""Notice the ticks that have not completed by their schedule's deadline. It needs none of the flow's code."""

import logging
from collections import deque
from datetime import datetime
from typing import Final

from dagy.runs.triggers.registering import Trigger, find_triggers, next_due
from dagy.runs.triggers.schedules import run_ids_of, ticks_between
from dagy.store.runs import RunState
from dagy.store.store import Store
from dagy.store.tables.deadlines import LateTick

MAX_LATE_TICKS: Final = 100  # at once, as after a long outage
_log = logging.getLogger("dagy")


def judge_ticks(store: Store, schedule: str, since: float, now: float) -> None:
    for trigger in find_triggers(store, id=schedule):
        allowed = trigger.schedule.deadline_seconds or 0
        until = max(since, now - allowed)
        missed = (
            tick
            for tick in ticks_between(trigger, since, until)
            if not _completed_by(store, trigger, tick, tick.timestamp() + allowed)
        )
        place = trigger.org, trigger.environment, trigger.flow
        ticks = deque(missed, MAX_LATE_TICKS)
        late = [
            LateTick(schedule, tick.timestamp(), *place, trigger.run_id(tick.isoformat()), now)
            for tick in ticks
        ]
        following = next_due(trigger.schedule, until)
        if store.deadlines.advance(schedule, since, until, following and following + allowed, late):
            for tick in ticks:
                _log.warning(
                    "Flow '%s' is late: its tick of %s has not completed.", trigger.flow, tick.isoformat()
                )


def _completed_by(store: Store, trigger: Trigger, tick: datetime, deadline: float) -> bool:
    """A rerun or a redo of the tick's run counts too."""
    run_ids = run_ids_of(store, trigger, tick)[0]
    for run in map(store.runs.find, run_ids):
        if run and run.state is RunState.COMPLETED and (run.ended_at or 0) <= deadline:
            return True
        run_ids += store.runs.reruns(run) if run else []
    return False
