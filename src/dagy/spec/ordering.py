"""Put a graph's nodes in order, without recursion and in near-linear time."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from heapq import heappop, heappush
from typing import Any, TypeVar

K = TypeVar("K", bound=Hashable)


class Cycle(Exception):
    def __init__(self, nodes: list[Any]) -> None:
        self.nodes = nodes  # each waits for the next, and the last is the first again


def in_order(sources: Mapping[K, Collection[K]], preferred: Iterable[K] | None = None) -> list[K]:
    """Each node after its sources, and otherwise as listed or as in `preferred`. Raises Cycle."""
    nodes = list(sources if preferred is None else preferred)
    places = {node: place for place, node in enumerate(nodes)}
    waits_for = [len(sources[node]) for node in nodes]
    dependants: list[list[int]] = [[] for _ in nodes]
    for place, node in enumerate(nodes):
        for source in sources[node]:
            dependants[places[source]].append(place)
    ready, order = [place for place, count in enumerate(waits_for) if not count], []
    while ready:
        order.append(nodes[place := heappop(ready)])
        for dependant in dependants[place]:
            waits_for[dependant] -= 1
            if not waits_for[dependant]:
                heappush(ready, dependant)
    if len(order) == len(nodes):
        return order
    # Every node that still waits does so for another that does, so following them comes round.
    walked: dict[K, int] = {}
    node = next(node for node in sources if waits_for[places[node]])
    while node not in walked:
        walked[node] = len(walked)
        node = nodes[min(places[source] for source in sources[node] if waits_for[places[source]])]
    raise Cycle([*list(walked)[walked[node] :], node])


def in_stages(sources: Mapping[K, Collection[K]]) -> list[list[K]]:
    """Each node in the earliest stage after its sources. Raises Cycle."""
    depths: dict[K, int] = {}
    for node in in_order(sources):
        depths[node] = max(map(depths.__getitem__, sources[node]), default=-1) + 1
    stages: list[list[K]] = [[] for _ in range(max(depths.values(), default=-1) + 1)]
    for node in sources:
        stages[depths[node]].append(node)
    return stages
