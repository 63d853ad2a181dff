"""What runs on a Dask worker: claim batches from the owner, run them, and report on each attempt."""

from __future__ import annotations

import asyncio
import pickle
import threading
import time
import uuid
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from distributed import Queue, get_client, get_worker

from dagy.executors.dask import messages
from dagy.executors.dask.delivery import Delivery, Probe, fit
from dagy.executors.failures import failure_of
from dagy.executors.local import start_thread
from dagy.executors.process.handle import CRASHED
from dagy.executors.process.parcel import Parcel
from dagy.executors.process.pool import Stop, WorkerPool
from dagy.executors.protocol import Failed, Outcome
from dagy.forks import ForkSafeLock

_REPORT_SECONDS = 0.03
_BATCH_SECONDS = 0.5  # after which what has not started goes back to the owner
_TICKET_SECONDS = 2  # after which it claims no more, so that the cluster's other tasks get their turn
_KEPT = 64
_WORKING = ("running", "paused", "closing_gracefully")

_pool = WorkerPool()
_tickets: dict[str, _Ticket] = {}
_lock = ForkSafeLock()
_kept: dict[object, Any] = {}  # parcels by id, sources by digest, passed probes, owners' queues; newest last


class _Abandoned(Exception):
    """The owner has gone, or this worker is closing."""


def serve(inbox: str) -> None:
    """The Dask task."""
    worker = get_worker()
    # Some to spare, because flows with their own modules do not share a process.
    _pool.limit = max(_pool.limit, 2 * worker.state.nthreads + 2)
    queue = _kept.get(("inbox", inbox)) or Queue(inbox, client=get_client())
    _keep(("inbox", inbox), queue)
    ticket = _Ticket(worker, queue)
    _tickets[ticket.id] = ticket
    try:
        with suppress(_Abandoned):
            ticket.run()
    finally:
        del _tickets[ticket.id]


def receive(ticket: str, sent: list[messages.ToTicket]) -> None:
    """Called by `Client.run`, on the worker's event loop."""
    if (found := _tickets.get(ticket)) is not None:
        for message in sent:
            found.receive(message)


async def check(probe: Probe, dask_worker: Any) -> None:
    await asyncio.to_thread(probe.check, dask_worker.address)


def _keep(key: object, value: Any) -> None:
    with _lock:
        _kept.pop(key, None)
        _kept[key] = value
        if len(_kept) > _KEPT:
            del _kept[next(iter(_kept))]


class _Ticket:
    def __init__(self, worker: Any, inbox: Any) -> None:
        self.id = uuid.uuid4().hex  # Dask may run one ticket several times.
        self._worker = worker
        self._key = worker.get_current_task()
        self._inbox = inbox
        self._outbox: deque[messages.FromTicket] = deque()
        self._flushing = threading.Lock()
        self._replies: SimpleQueue[Any] = SimpleQueue()
        self._jobs: deque[messages.Job] = deque()
        self._taking = threading.Lock()
        self._stops: dict[int, Stop] = {}
        self._return_at = float("inf")
        self._finished = threading.Event()
        self._abandoned = False
        with _lock:
            self._held = dict(_kept)

    def run(self) -> None:
        start_thread(self._accompany)
        try:
            until = time.monotonic() + _TICKET_SECONDS
            while time.monotonic() < until and (batch := self._claim()).jobs:
                self._run_batch(batch)
        finally:
            self._finished.set()
            self._flush(last=True)

    def _claim(self) -> messages.Batch:
        known = frozenset(key for key in self._held if isinstance(key, str))
        batch: messages.Batch = self._ask(messages.WantBatch(self._key, self._worker.address, known))
        return batch

    def _run_batch(self, batch: messages.Batch) -> None:
        with self._taking:
            self._jobs.extend(batch.jobs)
            job: messages.Job | None = self._jobs.popleft()  # This one is never handed back.
            self._return_at = time.monotonic() + _BATCH_SECONDS
        while job:
            started = time.monotonic()
            outcome = self._attempt(batch, *job)
            if self._abandoned:
                raise _Abandoned
            self._outbox.append(messages.Ended(job[0], outcome, time.monotonic() - started))
            job = self._next_job()

    def _next_job(self) -> messages.Job | None:
        with self._taking:
            return self._jobs.popleft() if self._jobs else None

    def _attempt(self, batch: messages.Batch, attempt: int, parcel_id: str, job: bytes) -> Outcome:
        try:
            parcel = self._parcel(batch, parcel_id)
            outcome = _pool.run(parcel, job, partial(self._relay, attempt), self._stops[attempt])
        except Exception as error:
            return failure_of(error)
        if isinstance(outcome, Failed) and outcome.type == CRASHED:
            outcome.lost = True  # As with any Dask task, whose crash takes its worker along.
        return outcome

    def _parcel(self, batch: messages.Batch, parcel_id: str) -> Parcel:
        if parcel_id not in self._held:
            sent = batch.parcels[parcel_id]
            self._held[parcel_id] = self._fit(sent) if isinstance(sent, Delivery) else sent
            _keep(parcel_id, self._held[parcel_id])
        parcel: Parcel = self._held[parcel_id]
        return parcel

    def _fit(self, delivery: Delivery) -> Parcel:
        if delivery.probe not in self._held:
            delivery.probe.check(self._worker.address)
        _keep(delivery.probe, None)
        sources = self._held[delivery.digest] if delivery.sources is None else delivery.sources
        _keep(delivery.digest, sources)
        return fit(delivery, sources, Path(self._worker.local_directory))

    def _relay(self, attempt: int, method: str, arguments: tuple[Any, ...], awaited: bool) -> bytes | None:
        message = messages.Relayed(attempt, method, arguments, awaited)
        if awaited:
            answer: messages.Answer = self._ask(message)
            return answer.data
        self._outbox.append(message)
        return None

    def _ask(self, message: messages.FromTicket) -> Any:
        self._outbox.append(message)
        self._flush()
        if self._abandoned or (reply := self._replies.get()) is None:
            raise _Abandoned
        return reply

    def receive(self, message: messages.ToTicket) -> None:
        if isinstance(message, messages.StopAttempt):
            self._stops[message.attempt].request()
            return
        if isinstance(message, messages.Batch):
            self._stops = {attempt: Stop() for attempt, _, _ in message.jobs}
        self._replies.put(message)

    def _accompany(self) -> None:
        """While an attempt blocks the ticket's own thread: report, hand back, and notice being unwanted."""
        while not self._finished.wait(_REPORT_SECONDS):
            self._return_unstarted()
            self._flush()
            task = self._worker.state.tasks.get(self._key)
            if task is None or task.state == "cancelled" or self._worker.status.name not in _WORKING:
                self._abandon()
                return

    def _return_unstarted(self) -> None:
        with self._taking:
            if self._jobs and time.monotonic() > self._return_at:
                self._outbox.append(messages.Returned([attempt for attempt, _, _ in self._jobs]))
                self._jobs.clear()

    def _abandon(self) -> None:
        self._abandoned = True
        self._replies.put(None)
        for stop in self._stops.values():
            stop.request()

    def _flush(self, *, last: bool = False) -> None:
        with self._flushing:
            sending = [self._outbox.popleft() for _ in range(len(self._outbox))]
            if last:
                sending.append(messages.Closed())
            try:
                if sending:
                    self._inbox.put(pickle.dumps((self.id, sending)))
            except Exception:  # The scheduler cannot be reached, so the owner will count this worker as lost.
                self._abandon()
