"""What a flow is, as plain data. Every front door produces these classes.

Settings hold what a flow file holds: JSON-like data whose strings may contain `${{ ... }}`.
Fields marked "live" refer to objects of this process and are never written.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field
from enum import Enum
from pathlib import Path
from typing import Any, Final

from dagy.spec.problems import Problem
from dagy.structs import dataclass

FORMAT_VERSION: Final = 1
BODY: Final = "__durable__"
"""The id of a durable flow's one node, which calls its function."""
RESERVED_NAMES: Final = frozenset({"params", "secrets", "run", "item", "index", "state"})
TASK_OPTIONS: Final = (
    "retries", "retry_delay_seconds", "timeout_seconds", "concurrency_limit", "cache", "reuse", "executor",
    "resources", "pickle", "limit",
)  # fmt: skip


class _Unset(Enum):
    UNSET = "unset"


UNSET: Final = _Unset.UNSET
"""Marks an absent setting where null is a value."""


@dataclass(frozen=True, slots=True)
class Verbatim:
    """A value to pass on untouched: text that looks like an expression, or data that JSON cannot hold."""

    value: Any


@dataclass(slots=True)
class ParamSpec:
    type: str = "any"  # a data type, "integer" or "path"
    default: Any = UNSET
    description: str = ""
    annotation: Any = field(default=UNSET, compare=False, repr=False)  # live

    def __post_init__(self) -> None:
        if self.type == "integer":
            object.__setattr__(self, "default", whole(self.default))


def whole(value: Any) -> Any:
    """For a place that takes an integer: many programs write 1500 as 1500.0."""
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value


@dataclass(slots=True)
class NodeSpec:
    type: str = "python_function"
    call: str | None = None  # "module:function"
    description: str = ""
    config: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)

    when: Any = UNSET
    after: tuple[str, ...] = ()  # "node" or "node.port"
    after_any: tuple[str, ...] = ()

    retries: int = 0
    retry_delay_seconds: float = 1.0
    timeout_seconds: float | None = None
    concurrency_limit: int = 0
    cache: bool = False
    reuse: bool = True
    executor: str | None = None
    resources: dict[str, float] = field(default_factory=dict)
    pickle: bool = False
    limit: tuple[str, ...] = ()  # names in its flow's `limits`
    limit_key: Any = UNSET

    # A loop over items, or a map when the type is not "loop".
    for_each: Any = UNSET
    as_: str = "item"
    key: Any = UNSET
    concurrency: int | None = None
    keep_going: bool = False
    break_if: Any = UNSET
    continue_if: Any = UNSET

    # A loop over a state.
    state: dict[str, Any] | None = None
    while_: Any = UNSET
    next: dict[str, Any] = field(default_factory=dict)
    max_iterations: int | None = None

    # The body of either loop.
    nodes: dict[str, NodeSpec] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)

    flow: FlowSpec | None = None  # a sub-flow: written in place, or read from `config.path`

    # Options that were given, and so win over those of the task behind `call` even at their defaults.
    stated: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    # The function behind `call`, or a FlowNode class that stands in for the registered one.
    target: Any = field(default=None, compare=False, repr=False)  # live

    @property
    def is_loop(self) -> bool:
        return self.type == "loop"


@dataclass(slots=True)
class FlowSpec:
    name: str
    nodes: dict[str, NodeSpec] = field(default_factory=dict)
    params: dict[str, ParamSpec] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    version: str = ""
    executor: str | None = None
    environment: str | None = None
    triggers: list[dict[str, Any]] = field(default_factory=list)
    fail_fast: bool = False
    budget: dict[str, Any] = field(default_factory=dict)
    max_concurrent_runs: int = 0
    timeout_seconds: float | None = None
    limits: dict[str, dict[str, Any]] = field(default_factory=dict)  # the arguments of a `Limit`, by name
    limit: str | list[str] | None = None  # of those, the ones that a whole run takes
    limit_key: Any = None
    ui: dict[str, Any] = field(default_factory=dict)

    file: Path | None = field(default=None, compare=False)  # the flow file or Python file, absolute
    # Line numbers by key path, such as ("nodes", "load", "config", "path").
    lines: dict[tuple[str | int, ...], int] = field(default_factory=dict, compare=False, repr=False)
    # What reading its file found. Validation reports them with its own.
    warnings: list[Problem] = field(default_factory=list, compare=False, repr=False)

    @property
    def is_durable(self) -> bool:
        return len(self.nodes) == 1 and BODY in self.nodes

    @property
    def folder(self) -> Path:
        """What the flow's relative paths start from."""
        return self.file.parent if self.file else Path.cwd()

    def walk(self) -> Iterator[tuple[str, NodeSpec, FlowSpec]]:
        """Every node at any depth: its path without indexes, itself, and the flow that declares it."""
        levels = [("", self.nodes, self)]
        while levels:
            prefix, nodes, flow = levels.pop()
            for node_id, node in nodes.items():
                yield prefix + node_id, node, flow
                if node.flow is not None:
                    levels.append((f"{prefix}{node_id}/", node.flow.nodes, node.flow))
                elif node.nodes:
                    levels.append((f"{prefix}{node_id}/", node.nodes, flow))
