"""`concurrency_limit`, which holds across all the runs of this process."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Collection, Hashable, Mapping
from functools import partial
from time import time

from dagy.engine.machine.scopes import Job
from dagy.engine.runtime.ledger import Ledger
from dagy.forks import after_fork
from dagy.store.journal import NodeQueued

Pool = tuple[Hashable, int]  # a name, and how many slots there are

_lock = threading.Lock()
_used: dict[Pool, int] = {}
_queues: dict[Pool, deque[tuple[Slots, Job]]] = {}


class Slots:
    """Those of one run, used with its ledger's lock held.

    A task that calls a flow waits for it, and so lends its own slot to that run, which could otherwise wait
    for it for ever. `borrowed` maps each such limit to a pool of that one slot.
    """

    def __init__(self, ledger: Ledger, borrowed: Mapping[Pool, Pool]) -> None:
        self._ledger = ledger
        self._borrowed = borrowed
        self._held: set[Job] = set()
        self._granted: deque[Job] = deque()
        self._has_asked = False

    def lent_by(self, job: Job) -> Mapping[Pool, Pool]:
        limit = job.node.limit
        return self._borrowed if limit is None else {**self._borrowed, limit: (job, 1)}

    def take(self, job: Job) -> bool:
        """Take a slot under the job's limit, or else queue for one: see `granted`."""
        if job in self._held:
            return True
        pool, self._has_asked = self._pool_of(job), True
        with _lock:
            if (used := _used.get(pool, 0)) < pool[1]:
                _used[pool] = used + 1
                self._held.add(job)
                return True
            _queues.setdefault(pool, deque()).append((self, job))
        self._ledger.entries.append(NodeQueued(job.path, job.attempt, time()))
        return False

    def granted(self) -> list[Job]:
        """The queued jobs that have been given a slot since the last call."""
        jobs = [self._granted.popleft() for _ in range(len(self._granted))]
        self._held.update(jobs)
        return jobs

    def free(self, job: Job) -> None:
        if job in self._held:
            self._held.discard(job)
            _hand_on(self._pool_of(job))

    def free_after_commit(self, job: Job) -> None:
        """So that a crash repeats no more attempts than the limit."""
        if self._ledger.failure is not None:
            self.free(job)  # it has outlived its run, and no commit may follow
        elif job in self._held:
            self._held.discard(job)
            self._ledger.afterwards.append(partial(_hand_on, self._pool_of(job)))

    def close(self, still_running: Collection[Job]) -> None:
        if self._has_asked:
            with _lock:
                for pool, queue in _queues.items():
                    _queues[pool] = deque(request for request in queue if request[0] is not self)
            self.granted()
            for job in self._held.difference(still_running):
                self.free(job)

    def _pool_of(self, job: Job) -> Pool:
        assert job.node.limit is not None
        return self._borrowed.get(job.node.limit, job.node.limit)


def _hand_on(pool: Pool) -> None:
    with _lock:
        if queue := _queues.get(pool):
            slots, job = queue.popleft()
            slots._granted.append(job)
            slots._ledger.wake()
            return
        _queues.pop(pool, None)
        _used[pool] -= 1
        if not _used[pool]:
            del _used[pool]


def _forget_all() -> None:
    global _lock
    _lock = threading.Lock()
    _used.clear()
    _queues.clear()


after_fork(_forget_all)
