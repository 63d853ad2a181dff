"""The attempts that wait for a Dask worker, and how many of them make a batch."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dagy.executors.process.parcel import Answers
from dagy.executors.protocol import Call, Outcome, Work

_BATCH_SECONDS = 0.2  # long enough to dwarf a ticket's cost, which is some 10 ms
_LARGEST_BATCH = 500
_WORKS_TIMED = 1024


@dataclass(slots=True, eq=False)
class Submission:
    number: int
    call: Call
    answers: Answers
    done: Callable[[Outcome], None]
    stopping: bool = False


@dataclass(eq=False)
class Lane:
    """The attempts that need the same resources, and so can share tickets."""

    resources: dict[str, float]
    waiting: deque[Submission] = field(default_factory=deque)
    unclaimed: dict[str, Any] = field(default_factory=dict)  # the tickets' futures, by key
    idle: dict[str, frozenset[str]] = field(default_factory=dict)  # claims that want a batch: what each holds
    unserved_since: float | None = None  # no worker has had the resources since then


class BatchSizer:
    """Learns how long each node's attempts take."""

    def __init__(self) -> None:
        self._seconds: dict[Work, float] = {}
        self.batch_size = 1  # for the work that ended last

    def record(self, work: Work, seconds: float) -> None:
        # A quick attempt is believed at once: the first ones include a process's start.
        before = self._seconds.pop(work, seconds)
        self._seconds[work] = estimate = max(min(seconds, 0.8 * before + 0.2 * seconds), 1e-6)
        self.batch_size = min(math.ceil(_BATCH_SECONDS / estimate), _LARGEST_BATCH)
        if len(self._seconds) > _WORKS_TIMED:
            del self._seconds[next(iter(self._seconds))]

    def take_batch(self, waiting: deque[Submission], threads: int) -> list[Submission]:
        """Work of unknown length goes alone, and no thread takes more than its share."""
        most = min(math.ceil(len(waiting) / threads), _LARGEST_BATCH)
        batch: list[Submission] = []
        seconds = 0.0
        while len(batch) < most:
            seconds += self._seconds.get(waiting[0].call.work, math.inf)
            if batch and seconds > _BATCH_SECONDS:
                break
            batch.append(waiting.popleft())
        return batch
