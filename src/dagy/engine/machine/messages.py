"""The events that go into the machine, and the commands that come out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

from dagy.engine.machine.scopes import Job, Scope
from dagy.engine.plan.bindings import Outputs
from dagy.engine.plan.model import Block
from dagy.engine.run_values import RunValues
from dagy.executors.failures import failure_of
from dagy.executors.protocol import Done, Failed, Outcome
from dagy.store.journal import Entry, Error
from dagy.structs import dataclass


@dataclass(slots=True)
class Timer:
    """Answer with `TimerFired` once the time has come."""

    due: float
    job: Job
    attempt: int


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


@dataclass(slots=True)
class Notice:
    """For a durable flow's body, once the entries before it are committed. `rest`: it has only waits left."""

    job: Job
    kind: Literal["run", "result", "mark", "interrupt", "rest", "set aside"]
    path: str = ""  # of the call that has this result, or the mark
    outputs: Outputs | None = None
    error: Error | None = None


class Commands:
    """What the machine has asked for. Whoever carries a command out removes it."""

    __slots__ = ("entries", "evaluations", "ready", "stops", "timers")

    def __init__(self) -> None:
        self.entries: list[Entry] = []  # to be journalled
        self.ready: list[Job | Notice] = []  # to be attempted or handed over, once the entries are committed
        self.timers: list[Timer] = []
        self.stops: list[Job] = []  # whose attempts are no longer wanted
        self.evaluations: list[Evaluation] = []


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
    outputs: dict[str, bytes]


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


@dataclass(slots=True)
class BodyEvent:
    """From the body of the durable flow that this job runs."""

    job: Job


@dataclass(slots=True)
class Called(BodyEvent):
    path: str
    block: Block
    variables: dict[str, bytes]
    ports: Sequence[str]  # the argument that each variable is
    is_clean_up: bool = False  # made after the body was interrupted
    is_renewed: bool = False  # made after the end of the call that this rerun's `--from` names


@dataclass(slots=True)
class Withdrawn(BodyEvent):
    path: str


@dataclass(slots=True)
class Blocked(BodyEvent):
    """It can do nothing until a call ends, or until that time."""

    heard: int  # how many notices it had had; with more on their way this says nothing
    until: float | None = None


@dataclass(slots=True)
class Unblocked(BodyEvent):
    mark: str = ""  # what woke it, to be journalled and handed back in its turn


@dataclass(slots=True)
class Returned(BodyEvent):
    outcome: Done | Failed | Error  # the last is that of one of its calls
    uncaught: Sequence[str] = ()
    off_course: Sequence[str] = ()


Event = (
    Started | Began | Ended | Answered | TimerFired | Evaluated | Admitted | TimedOut | Cancelled | BodyEvent
)
