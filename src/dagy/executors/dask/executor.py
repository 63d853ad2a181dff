"""The owner's side of Dask: issue tickets, hand out batches, and settle each attempt exactly once.

One thread holds all the state, and takes every event from a queue. It never waits for the network.
"""

from __future__ import annotations

import itertools
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from queue import SimpleQueue
from typing import Any

from distributed import KilledWorker

from dagy.executors.dask import messages, ticket
from dagy.executors.dask.backlog import BatchSizer, Lane, Submission
from dagy.executors.dask.connection import Connection
from dagy.executors.dask.delivery import code_settings, pack
from dagy.executors.failures import failure_of
from dagy.executors.local import start_thread
from dagy.executors.process.parcel import Answers, job_for, parcel_for
from dagy.executors.protocol import Call, ExecutorError, Failed, Host, Outcome, RunFacts, count_setting

_LOOK_SECONDS = 1
_LINGER_SECONDS = 0.05  # how long a ticket may wait for the attempts that its last results lead to
_WAIT_FOR_WORKERS_SECONDS = 60
_WAIT_FOR_RESOURCES_SECONDS = 5


@dataclass(eq=False)
class _Claim:
    """One run of a ticket on one worker."""

    id: str
    key: str
    worker: str
    lane: Lane
    future: Any  # Dropping it cancels the ticket.
    since: float = field(default_factory=time.monotonic)
    attempts: dict[int, Submission] = field(default_factory=dict)
    outbox: list[messages.ToTicket] = field(default_factory=list)
    sending: bool = False
    batches: int = 0


class DaskExecutor:
    def __init__(self, name: str) -> None:
        self._connection = Connection(name)
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._numbers = itertools.count()
        self._lanes: dict[frozenset[tuple[str, float]], Lane] = {}
        self._claims: dict[str, _Claim] = {}
        self._holders: dict[int, _Claim] = {}  # by attempt
        self._sizer = BatchSizer()
        self._patience = 0
        self._failure: Failed | None = None
        for job in (self._decide, self._listen, self._watch):
            threading.Thread(target=job, name="dagy-dask", daemon=True).start()

    def is_connected(self) -> bool:
        return self._failure is None

    def check_workers(self, run: RunFacts) -> None:
        self._patience = count_setting("DAGY_DASK_WAIT", 0)
        self._connection.check_workers(run)

    @property
    def capacity(self) -> int:
        """A batch that runs and one that waits, for every thread."""
        return 2 * self._connection.threads * self._sizer.batch_size

    def submit(self, call: Call, host: Host, done: Callable[[Outcome], None]) -> Callable[[], None]:
        attempt = Submission(next(self._numbers), call, Answers(call, host), done)
        self._post(self._enqueue, attempt)
        return partial(self._post, self._stop, attempt)

    def _post(self, event: Callable[..., None], *arguments: Any) -> None:
        self._events.put(partial(event, *arguments))

    # The threads.

    def _decide(self) -> None:
        while True:
            try:
                self._events.get()()
            except Exception as error:  # Dask's client raises several kinds once its scheduler is gone.
                self._disconnected(error)

    def _listen(self) -> None:
        try:
            while True:
                self._post(self._heard, *pickle.loads(self._connection.inbox.get()))
        except BaseException as error:
            self._post(self._disconnected, error)

    def _watch(self) -> None:
        while self._failure is None:
            time.sleep(_LOOK_SECONDS)
            if self._claims or any(lane.waiting for lane in list(self._lanes.values())):
                asked = time.monotonic()
                try:
                    self._connection.look()
                    self._post(self._looked, asked)
                except BaseException as error:
                    self._post(self._disconnected, error)

    # What the engine asks for.

    def _enqueue(self, attempt: Submission) -> None:
        if self._failure is not None:
            attempt.done(replace(self._failure))
            return
        lane = self._lane_of(attempt)
        lane.waiting.append(attempt)
        self._issue_tickets(lane)

    def _lane_of(self, attempt: Submission) -> Lane:
        resources = attempt.call.work.resources
        if (key := frozenset(resources.items())) not in self._lanes:
            self._lanes[key] = Lane(dict(resources))
        return self._lanes[key]

    def _stop(self, attempt: Submission) -> None:
        attempt.stopping = True
        if claim := self._holders.get(attempt.number):
            self._send(claim, messages.StopAttempt(attempt.number))
        elif attempt in (waiting := self._lane_of(attempt).waiting):
            waiting.remove(attempt)
            attempt.done(Failed.stopped())

    # Tickets.

    def _issue_tickets(self, lane: Lane, *, at_least: int = 0) -> None:
        """`at_least` is for a thread that has just come free, while the others' tickets wait elsewhere."""
        while lane.waiting and lane.idle:
            claim_id, known = lane.idle.popitem()
            self._hand_out(self._claims[claim_id], known)
        wanted = min(len(lane.waiting), self._connection.threads) - len(lane.unclaimed)
        for _ in range(max(wanted, min(at_least, len(lane.waiting)))):
            key, inbox = f"dagy-{uuid.uuid4().hex}", self._connection.inbox.name
            lane.unclaimed[key] = self._connection.client.submit(
                ticket.serve, inbox, key=key, resources=lane.resources or None
            )

    def _drop_ended_tickets(self, lane: Lane) -> None:
        """Those that ended without a claim. Dask's done callbacks would raise at the interpreter's exit."""
        for key in [key for key, future in lane.unclaimed.items() if future.status != "pending"]:
            future = lane.unclaimed.pop(key)
            if future.status == "error" and not isinstance(error := future.exception(), KilledWorker):
                problem = f"Dask could not start dagy's work ({type(error).__name__}: {error})."
                self._fail_waiting(lane, f"{problem} Install the same dagy on the scheduler and the workers.")

    def _heard(self, claim_id: str, heard: list[messages.FromTicket]) -> None:
        for message in heard:
            if claim := self._claims.get(claim_id):
                self._act_on(claim, message)
            elif isinstance(message, messages.WantBatch):  # Anything else is from one given up for lost.
                self._act_on(self._new_claim(claim_id, message), message)

    def _act_on(self, claim: _Claim, message: messages.FromTicket) -> None:
        match message:
            case messages.Ended(number, outcome, seconds):
                attempt = self._release(claim, number)
                self._sizer.record(attempt.call.work, seconds)
                attempt.done(outcome)
            case messages.Relayed(number, method, arguments, False):
                claim.attempts[number].answers(method, arguments)
            case messages.Relayed(number):  # The answer may wait for a commit.
                start_thread(partial(self._answer, claim, claim.attempts[number], message))
            case messages.Returned(numbers):
                for attempt in [self._release(claim, number) for number in reversed(numbers)]:
                    claim.lane.waiting.appendleft(attempt)
                    if attempt.stopping:
                        self._stop(attempt)
                self._issue_tickets(claim.lane)
            case messages.WantBatch(known=known):
                claim.lane.idle[claim.id] = known
                self._issue_tickets(claim.lane)
                if claim.id in claim.lane.idle:
                    start_thread(partial(self._linger, claim, claim.batches))
            case messages.Closed():
                self._lose([claim])

    def _answer(self, claim: _Claim, attempt: Submission, question: messages.Relayed) -> None:
        self._post(self._send, claim, messages.Answer(attempt.answers(question.method, question.arguments)))

    def _new_claim(self, claim_id: str, message: messages.WantBatch) -> _Claim:
        key = message.ticket
        lane = next((lane for lane in self._lanes.values() if key in lane.unclaimed), Lane({}))
        # Dask runs a ticket again when its worker is lost. That run finds no lane, and gets nothing.
        self._lose(claim for claim in self._claims.values() if claim.key == key)
        self._claims[claim_id] = _Claim(claim_id, key, message.worker, lane, lane.unclaimed.pop(key, None))
        return self._claims[claim_id]

    def _linger(self, claim: _Claim, batches: int) -> None:
        time.sleep(_LINGER_SECONDS)
        self._post(self._dismiss, claim, batches)

    def _dismiss(self, claim: _Claim, batches: int) -> None:
        if claim.batches == batches and claim.lane.idle.pop(claim.id, None) is not None:
            self._send(claim, messages.Batch([], {}))

    def _hand_out(self, claim: _Claim, known: frozenset[str]) -> None:
        batch = messages.Batch([], {})
        claim.batches += 1
        for attempt in self._sizer.take_batch(claim.lane.waiting, self._connection.threads):
            try:
                self._add(batch, attempt, known)
            except Exception as error:
                attempt.done(failure_of(error))
            else:
                claim.attempts[attempt.number], self._holders[attempt.number] = attempt, claim
        self._send(claim, batch)

    def _add(self, batch: messages.Batch, attempt: Submission, known: frozenset[str]) -> None:
        call = attempt.call
        parcel = parcel_for(call.work, call.run, code_settings(call))
        if parcel.id not in known and parcel.id not in batch.parcels:
            batch.parcels[parcel.id] = parcel if self._connection.local else pack(call, parcel, known)
        batch.jobs.append((attempt.number, parcel.id, job_for(call)))

    def _release(self, claim: _Claim, number: int) -> Submission:
        del self._holders[number]
        return claim.attempts.pop(number)

    def _send(self, claim: _Claim, message: messages.ToTicket) -> None:
        claim.outbox.append(message)
        if not claim.sending:
            self._send_next(claim)

    def _send_next(self, claim: _Claim) -> None:
        """One request at a time for each claim, which keeps its messages in order."""
        claim.sending = bool(claim.outbox) and claim.id in self._claims
        if claim.sending:
            start_thread(partial(self._transmit, claim, claim.outbox))
        claim.outbox = []

    def _transmit(self, claim: _Claim, sent: list[messages.ToTicket]) -> None:
        try:
            self._connection.client.run(ticket.receive, claim.id, sent, workers=[claim.worker])
            self._post(self._send_next, claim)
        except BaseException:
            self._post(self._lose, [claim])

    # Losses.

    def _lose(self, claims: Iterable[_Claim]) -> None:
        """Close these claims. The attempts that they still hold were lost with their worker."""
        closing = [claim for claim in claims if claim.id in self._claims]
        for claim in closing:
            del self._claims[claim.id]
            claim.lane.idle.pop(claim.id, None)
        for claim in closing:
            if claim.future is not None:
                claim.future.release()
            lost = self._failure or Failed(
                "WorkerLost", f"The Dask worker {claim.worker} was lost.", lost=True
            )
            for attempt in [self._release(claim, number) for number in list(claim.attempts)]:
                attempt.done(Failed.stopped() if attempt.stopping else replace(lost))
            self._issue_tickets(claim.lane, at_least=len(claim.lane.unclaimed) < 2 * self._connection.threads)

    def _looked(self, asked: float) -> None:
        workers = self._connection.workers
        claims = self._claims.values()
        self._lose(claim for claim in claims if claim.worker not in workers and claim.since < asked)
        self._lose(
            claim for claim in claims if claim.future and claim.future.status in ("error", "cancelled")
        )
        for lane in self._lanes.values():
            self._drop_ended_tickets(lane)
            self._issue_tickets(lane)
            if not lane.waiting or self._connection.can_serve(lane.resources):
                lane.unserved_since = None
                continue
            lane.unserved_since = lane.unserved_since or asked
            usual = _WAIT_FOR_RESOURCES_SECONDS if workers else _WAIT_FOR_WORKERS_SECONDS
            if asked - lane.unserved_since >= (self._patience or usual):
                self._fail_waiting(lane, self._connection.unserved(lane.resources, self._patience or usual))

    def _fail_waiting(self, lane: Lane, message: str) -> None:
        while lane.waiting:
            lane.waiting.popleft().done(failure_of(ExecutorError(message)))

    def _disconnected(self, error: BaseException) -> None:
        if self._failure is not None:
            return
        self._failure = failure_of(ExecutorError(self._connection.lost(error)))
        for lane in self._lanes.values():
            self._fail_waiting(lane, self._failure.message)
        self._lose(self._claims.values())
        start_thread(self._close)

    def _close(self) -> None:
        time.sleep(_LOOK_SECONDS)
        with suppress(Exception):
            self._connection.close()
