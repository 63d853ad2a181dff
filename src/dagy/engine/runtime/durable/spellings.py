"""Find the recorded call that an edit has only written another way, as `f(1, b=2)` for `f(1)`.

A call's digest leaves out the defaults that it does not spell, so that editing one, or adding a parameter,
makes no new call. The call is therefore made as it was spelled when it was recorded.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dagy.engine.runtime.durable.body import Body
from dagy.engine.runtime.durable.calls import Callee, encode_arguments, name_of

Spelling = tuple[Callee, dict[str, bytes], bytes]
"""With the variables of its scope, and its digest."""


class Spellings:
    def __init__(self, body: Body, made: Sequence[str], numbers: Mapping[bytes, int]) -> None:
        """The pass keeps up `made`, the paths of its calls, and `numbers`, how many had each digest."""
        self._body, self._made, self._numbers = body, made, numbers
        self._unmade: dict[str, set[str]] = {}  # recorded paths, without and with the digest
        self._counted = 0
        self._chosen: dict[bytes, Spelling] = {}

    def choose(
        self,
        callee: Callee,
        variables: dict[str, bytes],
        digest: bytes,
        others: Iterable[tuple[Callee, Mapping[str, Any]]],
    ) -> Spelling:
        for path in self._made[self._counted :]:
            self._unmade_at(path.rpartition("[")[0]).discard(path)
        self._counted = len(self._made)
        own, unmade = (callee, variables, digest), self._unmade_at(self._body.prefix + callee.name)
        if self._next_path(own) in unmade:
            return own
        for other, inputs in others if unmade else ():
            spelling = (other, *encode_arguments(other, inputs, self._body.shared.facts.codec))
            if self._next_path(spelling) in unmade:
                # Equal calls go on in this spelling, or the next replay would find its own first.
                self._chosen[digest] = spelling
                break
        return self._chosen.get(digest, own)

    def _next_path(self, spelling: Spelling) -> str:
        callee, _, digest = spelling
        return self._body.prefix + name_of(callee, digest, self._numbers.get(digest, 0))

    def _unmade_at(self, name: str) -> set[str]:
        if name not in self._unmade:
            self._unmade[name] = set(self._body.shared.recorded.get(name, ()))
        return self._unmade[name]
