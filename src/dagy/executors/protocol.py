"""What the engine hands an executor, and what comes back.

A `Call` and its `Outcome` hold only encoded values, and can be sent to another process with cloudpickle.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from dagy.errors import DagyError
from dagy.nodes.prices import Pricing
from dagy.structs import dataclass

if TYPE_CHECKING:
    from dagy.executors.arguments import Argument
    from dagy.nodes.exceptions import WaitKind
    from dagy.values.codec import Codec

_LONGEST_MESSAGE = 16_000


class ExecutorError(DagyError):
    """An executor cannot be used. That is no node's fault, so it stops the run and nothing may handle it."""


@dataclass(slots=True, eq=False)
class Work:
    """What is the same for every attempt of one node of a plan."""

    target: Any  # a function, or a FlowNode class
    node_type: str
    is_node: bool
    is_async: bool
    flow_name: str
    flow_version: str
    folder: Path  # of the flow's file; the flow's own modules are there
    max_retries: int = 0
    timeout: float | None = None
    pickle: bool = False
    has_limit: bool = False
    resources: Mapping[str, float] = field(default_factory=dict)
    adapters: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)  # by input port
    fan_in: frozenset[str] = frozenset()
    positional: tuple[tuple[str, Any], ...] = ()  # a function's positional-only names, with their defaults
    ports: frozenset[str] = frozenset()  # the outputs that a node class may emit
    result_port: str = "output"  # where a function's result goes
    is_body: bool = False  # of a durable flow
    stores_exception: bool = False  # for the body that it is called under


@dataclass(slots=True, eq=False)
class RunFacts:
    """What is the same for every attempt of one run."""

    run_id: str
    origin: str  # the first run of a chain of reruns
    environment: str
    params: Mapping[str, bytes]
    codec: Codec
    pricing: Pricing = Pricing()
    store: str | None = None  # its name, for a flow that a task calls
    org: str = "default"
    logical_time: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(slots=True, eq=False)
class Call:
    work: Work
    run: RunFacts
    path: str
    attempt: int
    inputs: Mapping[str, Argument]
    config: Mapping[str, Argument]
    identity: bytes  # decides the idempotency key
    key: bytes = b""  # the fingerprint that decides reuse


@dataclass(slots=True)
class Done:
    outputs: dict[str, bytes]
    commit_actions: Sequence[Callable[[], object]] = ()
    uses: bytes = b""  # what the attempt was seen to depend on


@dataclass(slots=True)
class Failed:
    type: str
    message: str
    traceback: str = ""  # the user's own frames
    retryable: bool = True
    retry_after: float | None = None
    timed_out: bool = False
    lost: bool = False  # the worker went away, through no fault of the node: run again without using a retry
    origin: Literal["node", "store", "executor"] = "node"  # any but the node's own failure stops the run
    raised: bytes = b""  # the exception, encoded, and what the attempt used, if its work stores them
    uses: bytes = b""
    exception: BaseException | None = None  # a body's own, which never leaves the process

    def masked(self, mask: Callable[[str], str]) -> Failed:
        return replace(self, message=mask(self.message), traceback=mask(self.traceback))

    def at(self, path: str) -> dict[str, str]:
        """As the journal keeps it."""
        message, traceback = self.message[:_LONGEST_MESSAGE], self.traceback[-4 * _LONGEST_MESSAGE :]
        return {"type": self.type, "message": message, "node": path, "traceback": traceback}

    @classmethod
    def timeout(cls, seconds: float) -> Failed:
        return cls("TimeoutError", f"It did not finish within {seconds:g} s.", timed_out=True)

    @classmethod
    def stopped(cls) -> Failed:
        return cls("Cancelled", "It was stopped.", retryable=False)


@dataclass(slots=True)
class Waiting:
    kind: WaitKind
    until: float | None
    details: bytes

    @property
    def takes_answer(self) -> bool:
        return self.kind in ("signal", "approval")

    @property
    def has_deadline(self) -> bool:
        """Whether the node's timeout bounds it."""
        return self.kind in ("signal", "approval", "message")


Outcome = Done | Failed | Waiting


class Host(Protocol):
    """The owner of the run, as one attempt sees it. Any thread may call it."""

    def log(self, level: str, message: str) -> None:
        """`level` is info, warning, error, stdout or stderr."""

    def recall(self, key: str) -> bytes | None: ...

    def remember(self, key: str, value: bytes) -> None:
        """Returns once the step's result is committed."""

    def add_usage(self, input_tokens: int, output_tokens: int, *cost_usd: float) -> None:
        """With the cost, if it is known."""

    def emit(self, value: bytes) -> None: ...

    def budget_spent(self) -> bool: ...

    def secret(self, name: str) -> str | None: ...

    def is_cancelled(self) -> bool: ...

    def read_state(self, key: str) -> bytes | None: ...

    def note_start(self) -> None:
        """The node's own code starts now, which is when it counts toward a rate."""

    def place(self, request: int, wanted: bool) -> bool:
        """Ask for a request's place under the node's limits, until it is given; or give it back."""


class Executor(Protocol):
    """Runs attempts outside this process, each with `dagy.executors.work.perform`."""

    @property
    def capacity(self) -> int:
        """How many submitted attempts keep it busy. The engine holds back the rest as `queued`."""

    def submit(self, call: Call, host: Host, done: Callable[[Outcome], None]) -> Callable[[], None]:
        """Start an attempt without blocking, and return a function that stops it, also without blocking.

        `done` is called exactly once, from any thread, and only when the work has really ended: after a
        timeout (`call.work.timeout`, counted from when the work starts) or a stop, its processes are gone.
        """


def count_setting(name: str, default: int) -> int:
    """A whole number from the environment."""
    text = os.environ.get(name, "").strip()
    if text and not (text.isdecimal() and int(text) > 0):
        raise ExecutorError(f"{name} is '{text}'. Give a whole number of 1 or more.")
    return int(text) if text else default
