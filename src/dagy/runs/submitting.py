"""Put new runs in the queue, many to one sync of the disk."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

from dagy.runs.drafts import Draft, store_run
from dagy.runs.errors import QueueFull, Refused
from dagy.runs.listeners import tell_workers
from dagy.store.database import repeatable
from dagy.store.group_commit import GroupCommit
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store


def set_turn(run: RunRow, priority: int, delay_seconds: float) -> None:
    """Say when a new run leaves the queue: a higher priority first, and not before the delay is over."""
    if type(priority) is not int or abs(priority) >= 2**31:
        raise Refused(f"A priority is a whole number, such as 10 or -1, not {priority!r}.", "priority")
    if not (isinstance(delay_seconds, int | float) and 0 <= delay_seconds < 2**31):
        raise Refused(f"A delay is a number of seconds from 0 on, not {delay_seconds!r}.", "delay_seconds")
    run.priority, run.wake_at = priority, time.time() + delay_seconds if delay_seconds else None


class Submitter:
    def __init__(
        self, store: Store, max_queued: int | None = None, on_queued: Callable[[RunRow], None] | None = None
    ) -> None:
        self._store = store
        self._max_queued = max_queued  # for each organisation
        self._on_queued = on_queued
        self._together = GroupCommit(self._commit)

    def submit(self, draft: Draft) -> bool:
        """Store the run durably. False if its id was taken."""
        if is_new := self._together(draft):
            self.announce([draft])
        return is_new

    @repeatable
    def _commit(self, batch: list[Draft]) -> list[bool | Exception]:
        outcomes: list[bool | Exception] = []
        with self._store.transaction(sync=True):
            room = {org: self.room(org, len(batch)) for org in {draft.run.org for draft in batch}}
            for draft in batch:
                room[draft.run.org] -= 1
                fits = room[draft.run.org] >= 0 or self._store.runs.find(draft.run.id)
                outcomes.append(self.add(draft) if fits else self.full())
        return outcomes

    def add(self, draft: Draft) -> bool:
        """Store the run as part of the caller's transaction, who then calls `announce`."""
        error = draft.run.error
        claim = store_run(self._store, draft.run, draft.definition, own=error is not None)
        if claim and error:
            self._store.runs.release_as(claim, RunState.FAILED, error)
        return claim is not None

    def announce(self, drafts: Iterable[Draft]) -> None:
        tell_workers(self._store)
        if self._on_queued:
            for draft in drafts:
                self._on_queued(draft.run)

    def room(self, org: str, wanted: int) -> int:
        """How many of `wanted` runs the organisation's queue has room for."""
        return self._store.queue.room(org, wanted, self._max_queued) if self._max_queued else wanted

    def full(self) -> QueueFull:
        return QueueFull(f"The queue holds its limit of {self._max_queued:,} runs. Try again shortly.")
