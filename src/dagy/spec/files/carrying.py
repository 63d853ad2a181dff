"""Carry the lines of renamed and moved entries, with their comments, to their new place in a file's text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dagy.spec.files.moves import Moves
from dagy.spec.files.source import Source
from dagy.spec.files.syntax import Entry, Written, line_end
from dagy.spec.files.writing import json_text, key_text
from dagy.spec.problems import KeyPath


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Carried(NamedTuple):
    """An entry's lines, taken out of the text."""

    place: KeyPath
    lines: str
    margin: int


def take_out(source: Source, moves: Moves) -> tuple[str, list[Carried]]:
    """The text with keys renamed, less the nodes that leave their mapping; and those to put back."""
    text, edits, leaving = source.text, [], []
    found = dict(_entries(source.tree))
    for keys, place in moves.changes():
        if keys not in found:  # It comes from an alias.
            continue
        parent, entry = found[keys]
        stays = place is not None and moves.origin(place[:-1]) == keys[:-1]
        if place and entry.key and place[-1] != keys[-1] and (stays or not parent.style):
            name = str(place[-1])
            spelt = json_text(name) if source.is_json else key_text(name, bool(parent.style))
            edits.append(Edit(entry.key.start, entry.key.end, spelt))
        if not stays and (lines := _lines_of(text, parent, entry)):
            edits.append(_with_its_gap(text, lines))
            if place:
                leaving.append((place, lines, entry))
    edits.sort(key=lambda edit: (edit.start, -edit.end))
    carried = []
    for place, (start, end, _), entry in leaving:
        inner = (edit for edit in edits if entry.start <= edit.start < end)
        margin = entry.start - _line_start(text, entry.start)
        carried.append(Carried(place, _applied(text[:end], inner)[start:].rstrip("\r\n"), margin))
    return _applied(text, edits), carried


def put_in(source: Source, carried: Iterable[Carried]) -> str:
    """The text with these lines in place of the entries that were written afresh for them."""
    text, edits = source.text, []
    found = dict(_entries(source.tree))
    for place, lines, margin in carried:
        if place in found and _lines_of(text, *found[place]):
            entry = found[place][1]
            start = _line_start(text, entry.start)
            moved = re.sub(rf"(?m)^ {{0,{margin}}}(?=[^\r\n])", text[start : entry.start], lines)
            edits.append(Edit(start, line_end(text, entry.value.end), moved))
    return _applied(text, sorted(edits))


def _entries(written: Written, keys: KeyPath = ()) -> Iterator[tuple[KeyPath, tuple[Written, Entry]]]:
    for entry in written.entries:
        if entry.key:
            yield (*keys, entry.key.text), (written, entry)
            yield from _entries(entry.value, (*keys, entry.key.text))


def _line_start(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def _next_line(text: str, position: int) -> int:
    return text.find("\n", position) + 1 or len(text)


def _lines_of(text: str, parent: Written, entry: Entry) -> Edit | None:
    """An entry's whole lines, with the comments right on top of it and those indented below it."""
    start, end = _line_start(text, entry.start), _next_line(text, entry.value.end)
    margin = text[start : entry.start]
    if parent.style or margin.strip():
        return None
    while start and text.startswith(f"{margin}#", above := _line_start(text, start - 1)):
        start = above
    below = re.compile(rf"(?:(?:[ \t]*\r?\n)*{margin} +#.*\n?)*").match(text, end)
    return Edit(start, below.end() if below else end, "")


def _with_its_gap(text: str, lines: Edit) -> Edit:
    """Take one blank line along, so that two do not meet."""
    above = _line_start(text, max(lines.start - 1, 0))
    if not text[lines.end : (below := _next_line(text, lines.end))].strip():
        return lines._replace(end=below) if text[above : lines.start].strip() else lines._replace(start=above)
    return lines


def _applied(text: str, edits: Iterable[Edit]) -> str:
    """`edits` are in order. One that lies within an earlier one is passed over."""
    pieces: list[str] = []
    position = 0
    for start, end, new in edits:
        if end > position:
            pieces += text[position:start], new
            position = end
    return "".join([*pieces, text[position:]])
