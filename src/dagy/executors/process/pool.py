"""Keep worker processes warm, start them on demand, and lend each to one attempt at a time."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable

from dagy.executors.process.handle import Listener, WorkerHandle
from dagy.executors.process.parcel import Parcel
from dagy.executors.protocol import Failed, Outcome

_IDLE_SECONDS = 60
_QUICK_SECONDS = 0.03  # while attempts take less, a worker comes free sooner than a new one would start


class Stop:
    """A request to end one attempt, which may come before, while or after it runs."""

    def __init__(self) -> None:
        self.requested = False
        self._action: Callable[[], None] | None = None
        self._lock = threading.Lock()

    def request(self) -> None:
        with self._lock:
            self.requested = True
            if self._action is not None:
                self._action()

    def on_request(self, action: Callable[[], None] | None) -> None:
        with self._lock:
            self._action = action
            if self.requested and action is not None:
                action()


class WorkerPool:
    def __init__(self) -> None:
        self.limit = 1
        self._changed = threading.Condition()
        self._idle: dict[WorkerHandle, float] = {}  # since when; the warmest is last
        self._all: set[WorkerHandle] = set()
        self._starting: set[WorkerHandle] = set()
        self._reaper: threading.Timer | None = None
        self._cores = os.cpu_count() or 1
        self._quick_until = 0.0

    def run(self, parcel: Parcel, job: bytes, listener: Listener, stop: Stop) -> Outcome:
        """Run one attempt, waiting for a worker if need be."""
        stop.on_request(self._wake)
        worker = self._borrow(parcel, stop)
        if worker is None:
            return Failed.stopped()
        stop.on_request(worker.kill)
        began = time.monotonic()
        try:
            outcome = worker.run(parcel, job, listener)
            stop.on_request(None)
            if stop.requested:
                worker.wait_until_gone()
        except BaseException:
            worker.wait_until_gone()
            raise
        finally:
            self._give_back(worker, began)
        return Failed.stopped() if stop.requested and isinstance(outcome, Failed) else outcome

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _borrow(self, parcel: Parcel, stop: Stop) -> WorkerHandle | None:
        with self._changed:
            while not stop.requested:
                for worker in [worker for worker in reversed(self._idle) if worker.fits(parcel)]:
                    del self._idle[worker]
                    if worker.is_usable(parcel):
                        return worker
                    self._retire(worker)
                if len(self._all) >= self._cores and not self._idle and time.monotonic() < self._quick_until:
                    self._changed.wait(_QUICK_SECONDS)
                    continue
                # Starting takes a core. Meanwhile quick attempts share the workers that are up.
                if len(self._starting) < self._cores:
                    while self._idle and len(self._all) >= self.limit:  # which may have been lowered
                        self._retire(next(iter(self._idle)))
                    if len(self._all) < self.limit:
                        return self._start()
                self._changed.wait()
            self._changed.notify()
        return None

    def _start(self) -> WorkerHandle:
        worker = WorkerHandle(self._started)
        self._all.add(worker)
        self._starting.add(worker)
        return worker

    def _started(self, worker: WorkerHandle) -> None:
        with self._changed:
            self._starting.discard(worker)
            self._changed.notify()

    def _give_back(self, worker: WorkerHandle, lent_at: float) -> None:
        with self._changed:
            if (now := time.monotonic()) - lent_at < _QUICK_SECONDS:
                self._quick_until = now + 2 * _QUICK_SECONDS
            if worker.killed or len(self._all) > self.limit:
                self._retire(worker)
            else:
                self._idle[worker] = now
                self._expire_later()
            self._changed.notify()

    def _retire(self, worker: WorkerHandle) -> None:
        self._idle.pop(worker, None)
        self._all.discard(worker)
        self._starting.discard(worker)
        worker.close()

    def _expire_later(self) -> None:
        if self._reaper is None and self._idle:
            self._reaper = threading.Timer(_IDLE_SECONDS, self._expire)
            self._reaper.daemon = True
            self._reaper.start()

    def _expire(self) -> None:
        with self._changed:
            for worker, since in list(self._idle.items()):
                if time.monotonic() - since >= _IDLE_SECONDS:
                    self._retire(worker)
            self._reaper = None
            self._expire_later()
