"""What a ticket and a run's owner say to each other. Attempts are known by number."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dagy.executors.dask.delivery import Delivery
from dagy.executors.process.parcel import Parcel
from dagy.executors.protocol import Outcome


@dataclass(slots=True)
class WantBatch:
    """A ticket wants a Batch: its first, or one more. An empty one ends it."""

    ticket: str
    worker: str
    known: frozenset[str]  # the parcels and sources that the worker holds


@dataclass(slots=True)
class Relayed:
    """A message of `process.channel`."""

    attempt: int
    method: str
    arguments: tuple[Any, ...]
    awaited: bool


@dataclass(slots=True)
class Ended:
    attempt: int
    outcome: Outcome
    seconds: float


@dataclass(slots=True)
class Returned:
    """Attempts that were not started, because the batch proved slow. Any worker may have them."""

    attempts: list[int]


@dataclass(slots=True)
class Closed:
    """The ticket's last message."""


FromTicket = WantBatch | Relayed | Ended | Returned | Closed


Job = tuple[int, str, bytes]  # an attempt, its parcel's id, and the rest of its call


@dataclass(slots=True)
class Batch:
    jobs: list[Job]
    parcels: dict[str, Parcel | Delivery]  # those that the worker lacks


@dataclass(slots=True)
class Answer:
    data: bytes


@dataclass(slots=True)
class StopAttempt:
    attempt: int


ToTicket = Batch | Answer | StopAttempt
