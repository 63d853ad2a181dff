"""Work out where each entry of an old document is in a new one, so that its comments can go with it."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Final, TypeAlias

from dagy.spec.problems import KeyPath

Move: TypeAlias = tuple[KeyPath, KeyPath]
"""The keys that led to an entry, and those that lead to it now."""

_ABSENT: Final = object()


class Moves:
    """The sum of renames and moves that were made one after another."""

    def __init__(self, old: dict[str, Any], new: dict[str, Any], made: Sequence[Move] | None) -> None:
        """Without `made`, a node is also taken as renamed if a similar one stands in its place."""
        self._old, self._new = old, new
        self._origins: dict[KeyPath, KeyPath] = {}
        self._places: dict[KeyPath, KeyPath] = {}
        for start, end in made or ():
            origin = self.origin(start)
            self._origins = {
                _through({start: end}, place): first
                for place, first in self._origins.items()
                if place[: len(end)] != end
            }
            if origin is not None:
                self._origins[end] = origin
            self._places = {first: place for place, first in self._origins.items()}
        while found := list(self._guesses(by_likeness=made is None)):
            self._places |= dict(found)
            self._origins |= {place: first for first, place in found}

    def origin(self, keys: KeyPath) -> KeyPath | None:
        """Where the old document has what the new one has at `keys`, if it has."""
        first = _through(self._origins, keys)
        return first if _through(self._places, first) == keys and _has(self._old, first) else None

    def place(self, keys: KeyPath) -> KeyPath | None:
        """Where the new document has what the old one has at `keys`, if it still has."""
        place = _through(self._places, keys)
        return place if _through(self._origins, place) == keys and _has(self._new, place) else None

    def changes(self) -> Iterator[tuple[KeyPath, KeyPath | None]]:
        """Each entry that has moved, and each node that is gone, with its new place."""
        gone = (keys for keys, _ in _nodes(self._old) if self.place(keys) is None)
        for keys in dict.fromkeys([*self._places, *gone]):
            yield keys, self.place(keys)

    def _guesses(self, by_likeness: bool) -> Iterator[Move]:
        """Pair the nodes that are gone with those that are new. A container comes before its body."""
        clues = (_name, _value, _position) if by_likeness else (_name,)
        gone = {keys: before for keys, before in _nodes(self._old) if self.place(keys) is None}
        fresh = {keys: before for keys, before in _nodes(self._new) if self.origin(keys) is None}
        for clue in clues:
            waiting: defaultdict[object, list[KeyPath]] = defaultdict(list)
            for keys, before in gone.items():
                if keys not in self._places:
                    waiting[clue(keys, _at(self._old, keys), _through(self._places, before))].append(keys)
            pairs = []
            for keys, before in fresh.items():
                node = _at(self._new, keys)
                if keys not in self._origins and (firsts := waiting[clue(keys, node, before)]):
                    pairs.append((firsts.pop(0), keys))
            pairs = [
                (first, keys) for first, keys in pairs if _alike(_at(self._old, first), _at(self._new, keys))
            ]
            if pairs:
                least = min(len(first) for first, _ in pairs)
                yield from (pair for pair in pairs if len(pair[0]) == least)
                return


def _name(keys: KeyPath, node: Any, before: KeyPath) -> object:
    return keys[-1]


def _value(keys: KeyPath, node: Any, before: KeyPath) -> object:
    return json.dumps(node, sort_keys=True)


def _position(keys: KeyPath, node: Any, before: KeyPath) -> object:
    return before


def _alike(old: Any, new: Any) -> bool:
    return isinstance(old, dict) and isinstance(new, dict) and old.get("type") == new.get("type")


def _nodes(level: Any, keys: KeyPath = ()) -> Iterator[tuple[KeyPath, KeyPath]]:
    """The keys of every node, with those of the node before it or, for the first, of their mapping."""
    before = body = (*keys, "nodes")
    nodes = _at(level, ("nodes",))
    for node_id, node in nodes.items() if isinstance(nodes, dict) else ():
        yield (*body, node_id), before
        before = (*body, node_id)
        yield from _nodes(node, before)
        yield from _nodes(_at(node, ("flow",)), (*before, "flow"))


def _through(table: dict[KeyPath, KeyPath], keys: KeyPath) -> KeyPath:
    """The keys with the longest beginning that the table knows replaced."""
    end = next((end for end in range(len(keys), 0, -1) if keys[:end] in table), 0)
    return table[keys[:end]] + keys[end:] if end else keys


def _at(document: Any, keys: KeyPath) -> Any:
    for key in keys:
        document = document.get(key, _ABSENT) if isinstance(document, dict) else _ABSENT
    return document


def _has(document: Any, keys: KeyPath) -> bool:
    return _at(document, keys) is not _ABSENT
