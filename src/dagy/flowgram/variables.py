"""Work out, while a document is lowered, which port of which node holds a variable at each place."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dagy.flowgram.values import Name


class Namer:
    """Turns any text into a name that an expression can spell, and never gives the same one twice."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._counts = dict.fromkeys(taken, 1)

    def __call__(self, wish: str) -> str:
        name = stem = re.sub(r"\W+|^(?=\d)", "_", wish[:100], flags=re.ASCII) or "_"
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 1
        return name


@dataclass(frozen=True, slots=True)
class Writer:
    """A port that holds a variable's value: as it was published, or after an assignment."""

    node: str
    port: str
    schema: dict[str, Any]
    bit: int  # of its node in its level; 0 if it comes before everything
    is_certain: bool = True  # it is live whenever its node has run
    type_port: str | None = None  # where the variable's type is, if only the run can tell


@dataclass(frozen=True, slots=True)
class View:
    """What one node can see: its ancestors, and what the loop around it can see."""

    level: Level
    ancestors: int
    dominators: int

    def writers(self, name: Name) -> tuple[list[Writer], bool]:
        """Where the variable may be, earliest first, and whether one of these is certain to be live."""
        found: list[Writer] = []
        view: View | None = self
        while view is not None:
            for writer in reversed(view.level.writers.get(name, ())):
                if writer.bit & view.ancestors == writer.bit:
                    found.append(writer)
                    if writer.is_certain and writer.bit & view.dominators == writer.bit:
                        return found[::-1], True
            view = view.level.outside
        return found[::-1], False


@dataclass(slots=True)
class Level:
    outside: View | None = None
    writers: dict[Name, list[Writer]] = field(default_factory=dict)

    def add(self, name: Name, writer: Writer) -> None:
        self.writers.setdefault(name, []).append(writer)
