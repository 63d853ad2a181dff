"""Find every problem in a document's shape and graph. What its nodes' data means is left to the run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

from dagy.flowgram.values import as_array
from dagy.spec.limits import MAX_SCOPE_DEPTH
from dagy.spec.ordering import Cycle, in_order
from dagy.spec.problems import KeyPath, Problem, shown

MAX_NODES: Final = 10_000
MOST_PROBLEMS: Final = 1_000

_MOST_CYCLES: Final = 20
_LONGEST_CYCLE_SHOWN: Final = 20
_WORDS: Final[dict[type, str]] = {dict: "an object", list: "an array", str: "text"}
_DATA_KEYS: Final = {"title": str, "inputs": dict, "outputs": dict, "inputsValues": dict}

Fault = tuple[KeyPath, Problem]
"""A problem, and where in the document it lies."""


def document_faults(document: Any) -> list[Fault]:
    checker = _Checker()
    if not isinstance(document, dict):
        checker.report((), None, "not-a-flow", f"a document is an object, not {shown(document)}", "Send one.")
    elif sum(1 for _ in all_nodes(document)) > MAX_NODES:
        cause = f"the document has more nodes than the limit of {MAX_NODES:,}"
        checker.report((), None, "limit", cause, "Use a loop for repeated work, or split it.")
    else:
        checker.require(document, (), None, "edges", list)
        if checker.require(document, (), None, "nodes", list):
            with suppress(_TooManyProblems):
                checker.level(document, (), None, "nodes")
    return checker.faults


def all_nodes(document: dict[str, Any]) -> Iterator[Any]:
    """The nodes at every depth, whatever their shape."""
    nodes = list(as_array(document.get("nodes")))
    for node in nodes:
        yield node
        nodes.extend(as_array(node.get("blocks")) if isinstance(node, dict) else ())


def start_of(document: dict[str, Any]) -> dict[str, Any]:
    """Of a valid document."""
    nodes: list[dict[str, Any]] = document["nodes"]
    return next(node for node in nodes if node["type"] == "start")


class _TooManyProblems(Exception):
    """Nobody reads more problems than have been found."""


class _Checker:
    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self._places: dict[str, KeyPath] = {}

    def report(self, keys: KeyPath, node: str | None, code: str, cause: str, fix: str) -> None:
        if len(self.faults) == MOST_PROBLEMS:
            self.faults.append(((), Problem("limit", "there are more problems", "Mend these first.")))
            raise _TooManyProblems
        self.faults.append((keys, Problem(code, cause, fix, node)))

    def require(self, holder: dict[str, Any], keys: KeyPath, node: str | None, key: str, kind: type) -> bool:
        if isinstance(holder.get(key), kind):
            return True
        found = f"is {shown(holder[key])}" if key in holder else "is missing"
        cause = f"{_place((*keys, key))} {'is null' if holder.get(key, 0) is None else found}"
        self.report((*keys, key), node, "bad-value", cause, f"Make it {_WORDS[kind]}.")
        return False

    def _allow(self, holder: dict[str, Any], keys: KeyPath, node: str | None, key: str, kind: type) -> bool:
        return key in holder and self.require(holder, keys, node, key, kind)

    def _name(self, holder: dict[str, Any], keys: KeyPath, node: str | None, key: str) -> str | None:
        if not self.require(holder, keys, node, key, str):
            return None
        if not holder[key].strip():
            self.report((*keys, key), node, "bad-value", f"{_place((*keys, key))} is blank", "Fill it in.")
            return None
        return str(holder[key])

    def _objects(self, holder: dict[str, Any], keys: KeyPath, key: str) -> Iterator[tuple[KeyPath, Any]]:
        for index, item in enumerate(as_array(holder.get(key))):
            place = (*keys, key, index)
            if isinstance(item, dict):
                yield place, item
            else:
                self.report(
                    place, None, "bad-value", f"{_place(place)} is {shown(item)}", "Make it an object."
                )

    def level(self, holder: dict[str, Any], keys: KeyPath, owner: str | None, key: str) -> None:
        if len(keys) > 2 * MAX_SCOPE_DEPTH:
            cause = f"loops nest deeper than the limit of {MAX_SCOPE_DEPTH}"
            self.report(keys, owner, "limit", cause, "Flatten them.")
            return
        nodes = [(node, self._node(node, place)) for place, node in self._objects(holder, keys, key)]
        sources: dict[str, list[str]] = {node_id: [] for _, node_id in nodes if node_id is not None}
        for place, edge in self._objects(holder, keys, "edges"):
            ends = [self._end(edge, place, owner, end, sources) for end in ("source", "target")]
            if ends[0] is not None and ends[1] is not None:
                sources[ends[1]].append(ends[0])
        self._cycles(sources)
        for kind in ("block-start", "block-end") if keys else ("start", "end"):
            found = [shown(node.get("id")) for node, _ in nodes if node.get("type") == kind]
            where = _place((*keys, key)) if keys else "the document"
            if not found:
                self.report((*keys, key), owner, "missing-node", f"{where} has no {kind} node", "Add one.")
            elif len(found) > 1:
                cause = f"{where} has {len(found)} {kind} nodes: {', '.join(found)}"
                self.report((*keys, key), owner, "duplicate-node", cause, "Keep one.")

    def _node(self, node: dict[str, Any], keys: KeyPath) -> str | None:
        node_id = self._name(node, keys, None, "id")
        if node_id is not None and (first := self._places.setdefault(node_id, keys)) != keys:
            cause = f"{_place(keys)} has the same id as {_place(first)}"
            self.report((*keys, "id"), node_id, "duplicate-key", cause, "Rename one of them.")
        self._name(node, keys, node_id, "type")
        self.require(node, keys, node_id, "meta", dict)
        if self.require(node, keys, node_id, "data", dict):
            for key, kind in _DATA_KEYS.items():
                self._allow(node["data"], (*keys, "data"), node_id, key, kind)
        self._allow(node, keys, node_id, "edges", list)
        if self._allow(node, keys, node_id, "blocks", list):
            self.level(node, keys, node_id, "blocks")
        return node_id

    def _end(
        self, edge: dict[str, Any], keys: KeyPath, owner: str | None, end: str, known: dict[str, list[str]]
    ) -> str | None:
        self._allow(edge, keys, owner, f"{end}PortID", str)
        node_id = self._name(edge, keys, owner, f"{end}NodeID")
        if node_id is None or node_id in known:
            return node_id
        cause = f"the {end} of {_place(keys)} is {shown(node_id)}, and that level has no such node"
        self.report(keys, owner, "unknown-name", cause, "Remove the edge, or join two nodes of one level.")
        return None

    def _cycles(self, sources: dict[str, list[str]]) -> None:
        for _ in range(_MOST_CYCLES):
            try:
                in_order(sources)
                return
            except Cycle as found:
                ring = found.nodes[:0:-1]
            first = ring.index(next(filter(set(ring).__contains__, sources)))  # as the document lists them
            cycle = [*ring[first:], *ring[: first + 1]]
            steps = cycle if len(cycle) <= _LONGEST_CYCLE_SHOWN else [*cycle[:10], "...", *cycle[-5:]]
            cause = f"these nodes form a cycle: {' -> '.join(steps)}"
            self.report(self._places[cycle[0]], cycle[0], "cycle", cause, "Remove one of its edges.")
            sources.update((node_id, []) for node_id in cycle)


def _place(keys: KeyPath) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
