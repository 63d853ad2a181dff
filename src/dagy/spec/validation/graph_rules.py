"""The rules for one level's graph: no cycles, no output read too often, and no join that gets skipped."""

from __future__ import annotations

from typing import Final, TypeAlias

from dagy.spec.model import UNSET
from dagy.spec.validation.levels import Level, Link

# The conditions that must all hold for a node to run: each is a `when`, or a port that may stay silent.
_Gates: TypeAlias = frozenset[tuple[str, str]]

_OPEN: Final[_Gates] = frozenset()
_MOST_GATES: Final = 32  # More are merged into one, which keeps a long conditional chain linear.
_LONGEST_CYCLE_SHOWN: Final = 20


def check_level(level: Level) -> None:
    for (node_id, port), count in level.readers.items():
        if count > 1:
            cause = f"its output '{port}' takes one connection, and has {count}"
            level.report(
                node_id, (), "cardinality", cause, "Connect one node, and pass the value on from it."
            )
    order = _order(level)
    if any(
        node.when is not UNSET or node.type in ("branch", "approval") for node in level.nodes.values()
    ) or any(link.port == "error" for links in level.links.values() for link in links):
        _check_joins(level, order)


def _order(level: Level) -> list[str]:
    """The nodes with each after its sources. Reports every cycle that shares no node with an earlier one."""
    done: dict[str, None] = {}
    for root in level.nodes:
        if all(link.source in done for link in level.links.get(root, ())):
            done[root] = None
            continue
        trail = {root: 0}  # the open nodes, by depth
        pending = [(root, iter(level.links[root]))]
        taken: list[Link] = []
        reported = -1  # the deepest open node that is on a reported cycle
        while pending:
            node_id, links = pending[-1]
            link = next(links, None)
            if link is None:
                done[node_id] = None
                del trail[node_id], pending[-1], taken[-1:]
                reported = min(reported, len(pending) - 1)
            elif link.source in trail:
                if trail[link.source] > reported:
                    _report_cycle(level, [*taken[trail[link.source] :], link])
                    reported = len(pending) - 1
            elif link.source not in done:
                trail[link.source] = len(pending)
                pending.append((link.source, iter(level.links.get(link.source, ()))))
                taken.append(link)
    return list(done)


def _report_cycle(level: Level, links: list[Link]) -> None:
    """`links` lead upstream from a node back to itself."""
    first = links[-1].source
    steps = [first]
    for position in reversed(range(len(links))):
        reader = links[position - 1].source
        steps += [f"{reader}/{links[position].through}", reader] if links[position].through else [reader]
    if len(steps) > _LONGEST_CYCLE_SHOWN:
        steps[10:-5] = [f"({len(steps) - 15} more)"]
    cause = f"these nodes wait for each other: {' -> '.join(steps)}"
    fix = "Remove one of the references. To repeat steps, put them in a loop with `state`."
    level.report(first, links[0].keys, "cycle", cause, fix)


def _check_joins(level: Level, order: list[str]) -> None:
    gates: dict[str, _Gates] = {}

    def gates_of(link: Link) -> _Gates:
        inherited = gates.get(link.source, _OPEN)
        ports = level.ports.get(link.source)
        port = link.port or (ports.first_output if ports and not link.kind.startswith("after") else None)
        may_stay_silent = port in ("error", "rejected") or level.nodes[link.source].type == "branch"
        return inherited | {(link.source, port)} if port and may_stay_silent else inherited

    for node_id in order:
        links = [(link, gates_of(link)) for link in level.links.get(node_id, ()) if not link.through]
        needed = _OPEN.union(*(each for link, each in links if link.kind in ("required", "after")))
        input_edges = [each for link, each in links if link.kind in ("required", "optional")]
        for choices in (input_edges, [each for link, each in links if link.kind == "after_any"]):
            needed |= frozenset.intersection(*choices) if choices else _OPEN
        when = level.nodes[node_id].when
        if when is UNSET:
            _check_join(level, node_id, links)
        else:
            needed |= {("", str(when))}
        gates[node_id] = needed if len(needed) <= _MOST_GATES else frozenset({(node_id, "")})


def _check_join(level: Level, node_id: str, links: list[tuple[Link, _Gates]]) -> None:
    # `after` and an `error` port say outright that the node belongs to one branch.
    intended = _OPEN.union(*(each for link, each in links if link.kind == "after" or link.port == "error"))
    data = [(link, each - intended) for link, each in links if not link.kind.startswith("after")]
    shared = frozenset.intersection(*(each for _, each in data)) if data else _OPEN
    for link, each in data:
        if link.kind == "required" and each != shared:
            source = link.source + (f".{link.port}" if link.port else "")
            cause = f"'{source}' is conditional: when it has no value, this node is skipped too"
            fix = (
                f"To run either way, write ${{{{ {source} | default(null) }}}}. "
                f"If skipping is right, say so with `after: [{source}]`."
            )
            level.report(node_id, link.keys, "conditional-join", cause, fix, severity="warning")
