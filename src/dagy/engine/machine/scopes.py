"""The state of a run in progress: its open scopes, the jobs that are out, and the containers around them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Final

from dagy.engine.plan.bindings import Outputs
from dagy.engine.plan.model import Block, PlanNode
from dagy.executors.arguments import Argument
from dagy.executors.protocol import Done, Failed, Waiting
from dagy.store.journal import Error

# What a node that emitted nothing leaves behind, told apart by identity.
SKIPPED: Final[Outputs] = {}
BLOCKED: Final[Outputs] = {}  # it failed, or something before it did

NO_ARGUMENTS: Final[Mapping[str, Argument]] = {}


class Scope:
    """One execution of a block."""

    __slots__ = (
        "block",
        "busy",
        "container",
        "dropped",
        "failure",
        "fresh",
        "is_renewed",
        "number",
        "parent",
        "prefix",
        "results",
        "shielded",
        "stale",
        "unsettled",
        "variables",
        "waits_for",
    )  # fmt: skip

    def __init__(
        self,
        block: Block,
        prefix: str,
        variables: dict[str, bytes],
        container: Container | None = None,
        number: int = 0,
    ) -> None:
        self.block = block
        self.prefix = prefix
        self.variables = variables
        self.container = container
        self.parent: Scope | None = container.job.scope if container else None
        self.number = number
        self.results: list[Outputs | None] = [None] * len(block.nodes)
        self.waits_for = block.upstream_counts.copy()
        self.unsettled = len(block.nodes)
        self.fresh: set[int] = set()  # nodes that really ran, as opposed to being reused
        self.stale: str | None = container.job.stale if container else None
        self.failure: tuple[int, Error] | None = None  # that of the first failed node in the block
        self.busy = 0  # jobs and inner scopes at work; at 0 the scope gives up its loop's slot
        self.dropped = False  # by a break, a timeout, a cancel or fail_fast: nothing new starts in it
        self.shielded = False  # from a drop of the scopes around it
        self.is_renewed: bool = self.parent is not None and self.parent.is_renewed  # see `Called`

    def outer(self, up: int) -> Scope:
        scope = self
        for _ in range(up):
            assert scope.parent is not None
            scope = scope.parent
        return scope

    def lineage(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def exposed_to(self) -> Iterator[Scope]:
        """The scopes whose drop reaches this one."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = None if scope.shielded else scope.parent


class Job:
    """One execution of a node, from the decision to run it until it settles, retries included."""

    __slots__ = (
        "attempt", "config", "failures", "inputs", "key", "live", "node", "path", "running", "scope", "stale",
        "wait",
    )  # fmt: skip

    def __init__(self, node: PlanNode, scope: Scope) -> None:
        self.node = node
        self.scope = scope
        self.path = scope.prefix + node.name
        self.inputs = self.config = NO_ARGUMENTS
        self.attempt = 0
        self.failures = 0
        self.key = b""  # of its last attempt
        self.stale = scope.stale  # an `after` predecessor that ran again, which rules out reuse
        self.wait: Waiting | None = None
        self.running = False
        self.live = True


class Container(ABC):
    """A job that does no work itself, but opens scopes and gathers what they give."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.holding = 0  # open scopes that are at work
        self.woken: deque[tuple[Job, Done | Failed]] = deque()  # ended waits that need a slot
        self.timed_out = False

    def is_full(self) -> bool:
        return False

    def on_timer(self) -> None:
        """The scopes that it has open are dropped next."""
        self.timed_out = True

    def on_drop(self) -> None:
        """A scope around it has been dropped."""
        return

    @abstractmethod
    def schedule(self) -> None:
        """Look again, later in this event, whether to open a scope or to end."""

    @abstractmethod
    def closed(self, scope: Scope) -> None: ...
