"""The state of a run in progress: its open scopes, and the jobs that are out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Final

if TYPE_CHECKING:
    from dagy.engine.machine.containers import Container
    from dagy.engine.plan.model import Block, PlanNode
    from dagy.executors.arguments import Argument
    from dagy.executors.protocol import Waiting
    from dagy.values.codec import Codec

Outputs = Mapping[str, bytes]
Error = dict[str, str]

# What a node that emitted nothing leaves behind, told apart by identity.
SKIPPED: Final[Outputs] = {}
BLOCKED: Final[Outputs] = {}  # it failed, or something before it did


@dataclass(slots=True)
class Surroundings:
    """What expressions can read besides nodes and variables. Each read gives the same answer again."""

    codec: Codec
    secrets: Callable[[str], str | None]
    facts: Mapping[str, Any]  # the `run` of expressions
    is_rerun: bool
    constants: dict[object, bytes] = field(default_factory=dict)


class Scope:
    """One execution of a block."""

    __slots__ = (
        "block", "busy", "container", "dropped", "failure", "fresh", "number", "parent", "prefix", "results",
        "run", "stale", "unsettled", "variables", "waits_for",
    )  # fmt: skip

    def __init__(
        self,
        block: Block,
        prefix: str,
        variables: dict[str, bytes],
        run: Surroundings,
        container: Container | None = None,
        number: int = 0,
    ) -> None:
        self.block = block
        self.prefix = prefix
        self.variables = variables
        self.run = run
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


class Job:
    """One execution of a node, from the decision to run it until it settles, retries included."""

    __slots__ = (
        "attempt",
        "config",
        "failures",
        "inputs",
        "key",
        "live",
        "node",
        "path",
        "running",
        "scope",
        "stale",
        "wait",
    )  # fmt: skip

    def __init__(self, node: PlanNode, scope: Scope, path: str) -> None:
        self.node = node
        self.scope = scope
        self.path = path
        self.inputs: dict[str, Argument] = {}
        self.config: dict[str, Argument] = {}
        self.attempt = 0
        self.failures = 0
        self.key = b""
        self.stale = scope.stale  # an `after` predecessor that ran again, which rules out reuse
        self.wait: Waiting | None = None
        self.running = False
        self.live = True
