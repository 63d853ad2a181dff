"""What an expression reads from outside itself."""

from enum import Enum
from typing import Any, Final

from dagy.structs import dataclass

CONSTANTS: Final[dict[str, Any]] = {
    "true": True,
    "false": False,
    "null": None,
    "none": None,
    "True": True,
    "False": False,
    "None": None,
}
# `\w` lacks the vowel signs and other marks of many scripts, which Python's and Jinja's names may hold.
LETTER: Final = r"[^\s\x00-/:-@\[-^`{-\xa9\u2010-\u203e]"
NAME: Final = rf"(?!\d){LETTER}++"
KEYWORDS: Final = frozenset({*CONSTANTS, "and", "or", "not", "in", "is", "if", "else"})


class _Dead(Enum):
    DEAD = "dead"


DEAD: Final = _Dead.DEAD
"""Stands for the value of a reference whose node was skipped or did not emit that port."""


@dataclass(frozen=True, slots=True)
class Reference:
    """A node's port, a parameter, a secret, a fact of the run, or a loop's variable (which has no port)."""

    name: str
    port: str | None = None
    guarded: bool = False  # every use sits under `| default(...)` or `is defined`

    def __str__(self) -> str:
        return self.name if self.port is None else f"{self.name}.{self.port}"


def why_dead(reference: Reference) -> str:
    return f"'{reference}' has no value in this run. Add `| default(...)` to go on without it."
