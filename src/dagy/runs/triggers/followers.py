"""Start a flow on the end of another flow's run."""

import logging
from typing import Final

from dagy.runs.drafts import Draft, RunMaker
from dagy.runs.submitting import Submitter
from dagy.runs.triggers.registering import Trigger
from dagy.store.run_meta import DEFAULT_ENVIRONMENT, TRIAL
from dagy.store.runs import RunRow
from dagy.store.store import Store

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
        """Start a run for each new ending of the flow that the trigger follows."""
        event = trigger.event
        endings = self._store.runs.ended_since(trigger.org, event.flow or "", trigger.handled_until)
        occasions = {f"{run_id} {state}": run_id for run_id, state in endings if state in event.states}
        handled = self._handled.setdefault(trigger.id, set())
        handled &= occasions.keys()
        for occasion, run_id in occasions.items():
            if occasion not in handled:
                ended = self._store.runs.find(run_id)
                if ended and ended.state.ended and _follows(trigger, ended):
                    self._submitter.submit(_successor(trigger, maker, ended, occasion))
                handled.add(occasion)
        if now - trigger.handled_until > 2 * _DISORDER_SECONDS:
            self._store.triggers.advance(trigger, now - _DISORDER_SECONDS, None)


def _follows(trigger: Trigger, ended: RunRow) -> bool:
    if ended.meta.chain >= MAX_TRIGGER_CHAIN:
        _log.warning(
            "Run %s starts no '%s': flows are triggering each other in a circle.", ended.id, trigger.flow
        )
        return False
    is_here = (ended.meta.environment or DEFAULT_ENVIRONMENT) == trigger.environment
    return is_here and ended.meta.trigger != TRIAL


def _successor(trigger: Trigger, maker: RunMaker, ended: RunRow, occasion: str) -> Draft:
    codec = maker.store.codec()
    facts = {"flow": ended.flow, "run_id": ended.id, "state": ended.state.value, "error": ended.error}
    event = {name: codec.encode(value) for name, value in facts.items()}
    event["outputs"] = codec.join_dict(ended.outputs)
    stored = ended.outputs | {EVENT_PARAM: codec.join_dict(event)}
    return trigger.draft(maker, occasion, stored, trigger="flow", chain=ended.meta.chain + 1)
