"""Lay out Python calls and collections: on one line if they fit, and otherwise an item a line."""

from __future__ import annotations

import keyword
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final, TypeAlias

WIDTH: Final = 100
INDENT: Final = "    "


@dataclass(frozen=True, slots=True)
class Brackets:
    opening: str
    items: tuple[Code, ...]
    closing: str


Code: TypeAlias = "str | Brackets | tuple[Code, ...]"
"""A tuple is its parts, one after another."""


def is_identifier(name: str) -> bool:
    """Python reads two spellings of a letter as one, so only the usual one will do."""
    return name.isidentifier() and not keyword.iskeyword(name) and unicodedata.is_normalized("NFKC", name)


def quoted(text: str) -> str:
    spelt = repr(text)
    return f'"{spelt[1:-1]}"' if "'" not in text and '"' not in text else spelt


def dictionary(entries: Iterable[tuple[Code, Code]]) -> Code:
    return Brackets("{", tuple((key, ": ", value) for key, value in entries), "}")


def call(function: Code, arguments: Iterable[Code] = (), keywords: Mapping[str, Code] | None = None) -> Code:
    keywords = keywords or {}
    if all(map(is_identifier, keywords)):
        named: list[Code] = [(f"{name}=", value) for name, value in keywords.items()]
    else:
        named = [("**", dictionary((quoted(name), value) for name, value in keywords.items()))]
    return function, Brackets("(", (*arguments, *named), ")")


def flat(code: Code) -> str:
    if isinstance(code, Brackets):
        return code.opening + ", ".join(map(flat, code.items)) + code.closing
    return code if isinstance(code, str) else "".join(map(flat, code))


def lines(code: Code, margin: str) -> list[str]:
    written = [margin]
    parts = _parts(code)
    for position, part in enumerate(parts):
        rest = flat(tuple(parts[position:]))
        is_last = not any(isinstance(later, Brackets) and later.items for later in parts[position + 1 :])
        needed = len(rest) if is_last else len(flat(part)) + 10
        if isinstance(part, str) or not part.items or len(written[-1]) + needed <= WIDTH:
            written[-1] += flat(part)
            continue
        written[-1] += part.opening
        for item in part.items:
            written += lines((item, ","), margin + INDENT)
        written.append(margin + part.closing.lstrip(","))
    return written


def _parts(code: Code) -> list[str | Brackets]:
    return [inner for part in code for inner in _parts(part)] if isinstance(code, tuple) else [code]
