"""Start a flow on the end of another flow's run, or on a tick of it that is late."""

import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Final

from dagy.runs.drafts import Draft, RunMaker
from dagy.runs.submitting import Submitter
from dagy.runs.triggers.registering import Trigger
from dagy.spec.triggers import ANY_FLOW
from dagy.store.run_meta import DEFAULT_ENVIRONMENT, TRIAL
from dagy.store.runs import RunRow
from dagy.store.store import Store
from dagy.store.tables.deadlines import LateTick

EVENT_PARAM: Final = "event"
MAX_TRIGGER_CHAIN: Final = 100  # runs that each start on the end of the one before
# A run's end is stamped by its owner's clock before it is committed, so ends do not appear in order.
_DISORDER_SECONDS: Final = 120
_log = logging.getLogger("dagy")


class Followers:
    def __init__(self, store: Store, submitter: Submitter) -> None:
        self._store = store
        self._submitter = submitter
        self._handled: dict[str, set[str]] = {}  # by trigger; saves asking the store again

    def fire(self, trigger: Trigger, maker: RunMaker, now: float) -> None:
        """Start a run for each new ending, or late tick, of the flow that the trigger follows."""
        event, org, since = trigger.event, trigger.org, trigger.handled_until
        flow = None if event.flow == ANY_FLOW else event.flow
        occasions: dict[str, str | LateTick] = {
            f"{run_id} {state}": run_id
            for run_id, state in self._store.runs.ended_since(org, flow, event.states, since)
        }
        if "late" in event.states:
            for tick in self._store.deadlines.noticed_since(org, trigger.environment, since):
                if tick.flow == flow or (flow is None and tick.flow != trigger.flow):
                    occasions[f"{tick.run_id} late"] = tick
        handled = self._handled.setdefault(trigger.id, set())
        handled &= occasions.keys()
        for occasion, cause in occasions.items():
            if occasion in handled:
                continue
            if isinstance(cause, LateTick):
                self._submitter.submit(_for_late_tick(trigger, maker, cause, occasion))
            elif (ended := self._store.runs.find(cause)) and ended.state.ended and _follows(trigger, ended):
                self._submitter.submit(_successor(trigger, maker, ended, occasion))
            handled.add(occasion)
        if now - trigger.handled_until > 2 * _DISORDER_SECONDS:
            self._store.triggers.advance(trigger, now - _DISORDER_SECONDS, None)


def _follows(trigger: Trigger, ended: RunRow) -> bool:
    if trigger.event.flow == ANY_FLOW and trigger.flow in (ended.flow, *ended.meta.followed):
        return False  # Two such flows would otherwise set each other off without end.
    if ended.meta.chain >= MAX_TRIGGER_CHAIN:
        _log.warning(
            "Run %s starts no '%s': flows are triggering each other in a circle.", ended.id, trigger.flow
        )
        return False
    is_here = (ended.meta.environment or DEFAULT_ENVIRONMENT) == trigger.environment
    return is_here and ended.meta.trigger != TRIAL


def _successor(trigger: Trigger, maker: RunMaker, ended: RunRow, occasion: str) -> Draft:
    facts = {"flow": ended.flow, "run_id": ended.id, "state": ended.state.value, "error": ended.error}
    stored = ended.outputs | _event(
        maker, facts | {"logical_time": ended.logical_time.isoformat()}, ended.outputs
    )
    followed = sorted({*ended.meta.followed, ended.flow})
    return trigger.draft(
        maker, occasion, stored, trigger="flow", chain=ended.meta.chain + 1, followed=followed
    )


def _for_late_tick(trigger: Trigger, maker: RunMaker, late: LateTick, occasion: str) -> Draft:
    """Its `run_id` is null if the tick never began."""
    run = maker.store.runs.find(late.run_id)
    facts = {"flow": late.flow, "run_id": run and run.id, "state": "late", "error": run and run.error}
    stored = _event(maker, facts | {"logical_time": datetime.fromtimestamp(late.tick, UTC).isoformat()}, {})
    return trigger.draft(maker, occasion, stored, trigger="flow", chain=1, followed=[late.flow])


def _event(maker: RunMaker, facts: Mapping[str, Any], outputs: Mapping[str, bytes]) -> dict[str, bytes]:
    codec = maker.store.codec()
    event = {name: codec.encode(value) for name, value in facts.items()}
    return {EVENT_PARAM: codec.join_dict(event | {"outputs": codec.join_dict(outputs)})}
