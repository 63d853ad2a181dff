"""The executor `process`: each attempt gets a worker process, and a thread here that attends to it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from dagy.executors.failures import failure_of
from dagy.executors.local import start_thread
from dagy.executors.process.parcel import Answers, job_for, parcel_for
from dagy.executors.process.pool import Stop, WorkerPool
from dagy.executors.protocol import Call, Host, Outcome


class ProcessExecutor:
    def __init__(self) -> None:
        self.pool = WorkerPool()

    @property
    def capacity(self) -> int:
        return self.pool.limit

    def submit(self, call: Call, host: Host, done: Callable[[Outcome], None]) -> Callable[[], None]:
        attend, stop = self.attendance(call, host)
        start_thread(lambda: done(attend()))
        return stop

    def attendance(self, call: Call, host: Host) -> tuple[Callable[[], Outcome], Callable[[], None]]:
        """For a caller with a thread to spare: what carries the attempt out there, and what stops it."""
        stop = Stop()
        return partial(self._attend, call, host, stop), stop.request

    def _attend(self, call: Call, host: Host, stop: Stop) -> Outcome:
        answers = Answers(call, host)
        try:
            parcel, job = parcel_for(call.work, call.run), job_for(call)
            return self.pool.run(parcel, job, lambda method, arguments, _: answers(method, arguments), stop)
        except Exception as error:
            return failure_of(error)
