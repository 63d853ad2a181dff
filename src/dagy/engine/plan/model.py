"""A flow compiled for running. A plan never changes, so any number of runs can share one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple

from dagy.engine.plan.bindings import Binding
from dagy.engine.plan.definitions import Definition
from dagy.executors.protocol import Work
from dagy.nodes.traits import NO_TRAITS, Traits
from dagy.spec.model import FlowSpec
from dagy.spec.shared_limits import Limit
from dagy.structs import dataclass

MOST_BODIES = 128
"""How many durable flows are at work inside one container, since each takes a thread."""


@dataclass(frozen=True, slots=True, eq=False)
class Code:
    """What a node's code fingerprint is made from. Nodes that run the same code share one."""

    objects: tuple[Any, ...] = ()  # functions and classes
    text: str = ""  # inline code, SQL or shell text


NO_CODE = Code()


@dataclass(frozen=True, slots=True, eq=False)
class Limited:
    """The shared limits in which some work takes a place."""

    limits: tuple[Limit, ...]
    key: Binding | None = None


class Input(NamedTuple):
    port: str
    binding: Binding
    is_edge: bool
    required: bool


class After(NamedTuple):
    """An edge that carries order and no data."""

    up: int  # how many scopes out the source is
    source: int
    port: str | None  # None: any but `error`
    bare: bool  # written without a port


@dataclass(slots=True, eq=False)
class PlanNode:
    """One node. It either does `work`, or opens the scopes of a `body`."""

    index: int
    name: str  # what it adds to its scope's path: nothing for the one node of a map's iteration
    address: str  # its path without indexes
    work: Work | None = None
    body: Body | None = None

    upstream: set[int] = field(default_factory=set)
    dependants: list[int] = field(default_factory=list)
    when: Binding | None = None
    after: tuple[After, ...] = ()
    after_any: tuple[After, ...] = ()
    inputs: tuple[Input, ...] = ()
    has_edges: bool = False
    config: tuple[tuple[str, Binding], ...] = ()

    retries: int = 0
    retry_delay: float = 0.0
    timeout: float | None = None
    catches: bool = False  # its error port is wired
    handled: bool = False  # its failure stops at an error port or a `keep_going` loop
    stops_up: int | None = None  # how many scopes out a `fail_fast` flow is, which its failure stops

    executor: str | None = None
    is_plain: bool = False  # sync work with no executor or limit of its own, which needs no second look
    needs_process: bool = False
    on_body_loop: bool = False  # a coroutine that needs the event loop of the body that calls it
    traits: Traits = NO_TRAITS
    spends: bool = False  # its code records token usage; looked for only if the flow has a budget
    limit: tuple[tuple[Any, ...], int] | None = None  # the name and size of its concurrency limit
    limited: Limited | None = None  # each attempt, or the whole of its body
    limited_requests: Limited | None = None  # in place of that, each request that an attempt makes

    cache: bool = False
    reuse: bool = True
    code: Code = NO_CODE
    code_fields: frozenset[str] = frozenset()
    reads_files: bool = False


@dataclass(slots=True, eq=False)
class Block:
    """The nodes of one scope: a flow, or one iteration of a loop."""

    nodes: list[PlanNode] = field(default_factory=list)
    roots: list[PlanNode] = field(default_factory=list)
    upstream_counts: list[int] = field(default_factory=list)
    outputs: dict[str, Binding] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class SubflowBody:
    block: Block
    defaults: dict[str, Binding]
    fail_fast: bool


@dataclass(slots=True, eq=False)
class LoopBody:
    block: Block
    break_if: Binding | None
    continue_if: Binding | None


@dataclass(slots=True, eq=False)
class EachBody(LoopBody):
    """The items are the node's `for_each` setting."""

    item_name: str
    key: Binding | None
    concurrency: int | None  # None: as many at once as the engine allows
    sequential: bool  # even a waiting iteration holds up the next
    keep_going: bool
    next: dict[str, Binding] | None = None  # if it carries a state, which starts as its `state.*` settings


@dataclass(slots=True, eq=False)
class WhileBody(LoopBody):
    """The first state is the node's settings."""

    condition: Binding | None
    next: dict[str, Binding]
    max_iterations: int


@dataclass(slots=True, eq=False)
class DurableBody:
    """A function that really runs. Its nodes are compiled as it calls them."""

    work: Work
    code: Any  # the function or class
    compile: Callable[[FlowSpec, Code | None], Block]  # one call, given as a flow of one node
    callees: dict[object, Any] = field(default_factory=dict)  # a cache for whoever runs it


Body = SubflowBody | EachBody | WhileBody | DurableBody


@dataclass(eq=False)
class Plan:
    spec: FlowSpec
    block: Block
    nodes: dict[str, PlanNode]  # by address; for a map, the node of its iterations
    definition: Definition
    limited: Limited | None = None  # the whole run
    has_bodies: bool = False
