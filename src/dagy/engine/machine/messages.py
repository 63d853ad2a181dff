"""The events that go into the machine, and the commands that come out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dagy.engine.machine.scopes import Job, Scope
from dagy.engine.run_values import RunValues
from dagy.executors.failures import failure_of
from dagy.executors.protocol import Failed, Outcome
from dagy.store.journal import Entry


@dataclass(slots=True)
class Timer:
    """Answer with `TimerFired` once the time has come."""

    due: float
    job: Job
    attempt: int


@dataclass(slots=True)
class Stop:
    """Stop the job's attempt, whose outcome is no longer wanted."""

    job: Job


@dataclass(slots=True, eq=False)
class Evaluation:
    """Work out something that needs a blob or a secret, and answer with `Evaluated`."""

    work: Callable[[RunValues], Any]  # reads only what has settled, so any thread may call it
    scope: Scope
    then: Callable[[Any], None]  # the machine's own note of where to go on


def evaluated(work: Callable[[RunValues], Any], values: RunValues) -> Any:
    """The result of an evaluation's work, or a `Failed`."""
    try:
        return work(values)
    except Exception as error:
        return failure_of(error).masked(values.codec.masker.mask)


Command = Entry | Job | Timer | Stop | Evaluation
"""An entry is to be journalled. A job is to be attempted, once the entries before it are committed."""


class Started:
    """The first event of each owner of a run."""


@dataclass(slots=True)
class Began:
    job: Job
    inputs: dict[str, Any]  # as the journal keeps them
    key: bytes = b""


@dataclass(slots=True)
class Ended:
    """An attempt's outcome, or that of a job which needed none. A failure's texts are masked already."""

    job: Job
    outcome: Outcome
    key: bytes = b""
    reused: bool = False
    record: tuple[bytes, ...] = ()  # of what a reused result rests on


@dataclass(slots=True)
class Answered:
    job: Job
    port: str
    value: bytes


@dataclass(slots=True)
class TimerFired:
    timer: Timer


@dataclass(slots=True)
class Evaluated:
    evaluation: Evaluation
    result: Any | Failed


@dataclass(slots=True)
class Admitted:
    """A container that came out as a job has its places under its limits."""

    job: Job


@dataclass(slots=True)
class TimedOut:
    """The whole run is to stop, and fail."""

    seconds: float


class Cancelled:
    """The whole run is to stop."""


Event = Started | Began | Ended | Answered | TimerFired | Evaluated | Admitted | TimedOut | Cancelled
