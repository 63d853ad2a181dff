"""Save a changed document into its file's text by replacing only the spans that differ."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Final

from dagy.spec.files.carrying import Edit, put_in, take_out
from dagy.spec.files.flow_file import read_document
from dagy.spec.files.moves import Move, Moves
from dagy.spec.files.reading import as_document
from dagy.spec.files.source import BOM, Source, read_source
from dagy.spec.files.syntax import Entry, Written, line_end
from dagy.spec.files.writing import Indentation, after_dash, after_key, block, inline, json_text, key_text
from dagy.spec.problems import InvalidFlow

# A splice can change how its neighbours read, as when a node's new type makes `007` a number.
_ROUNDS: Final = 3
_HEADER_COMMENT: Final = re.compile(r"(?:[ \t]+[|>&!]\S*)*([ \t]+#[^\r\n]*)")
_BLANK_LINE: Final = re.compile(r"[ \t]*\r?\n")


def update_text(old_text: str, document: Mapping[str, Any], moves: Sequence[Move] | None = None) -> str:
    """Text that reads as `document` and is otherwise `old_text`: its comments, order, quotes and spacing.

    `moves` are the renames and moves that led to the document, if they are known.
    Raises InvalidFlow if the old text is neither YAML nor JSON.
    """
    wanted = as_document(document)
    original = read_source(old_text)
    mark = BOM if old_text.startswith(BOM) else ""
    newline = "\r\n" if old_text.count("\r\n") * 2 > old_text.count("\n") else "\n"
    if isinstance(original.document, dict):
        if not moves and _same(original.document, wanted):
            return old_text
        with suppress(InvalidFlow):  # Lines cannot be carried away from an alias that needs their anchor.
            return mark + _carried(original, wanted, Moves(original.document, wanted, moves), newline).text
        with suppress(InvalidFlow):
            return mark + _spliced(original, wanted, newline).text
    # The old text has no mapping, or one in a form that cannot be spliced: keep its opening comments.
    opening = original.text[: original.tree.start] if original.tree.end else original.text
    comments = "".join(f"{line}\n" for line in opening.splitlines() if line.startswith("#"))
    fresh = (
        json_text(wanted, step="  ") if original.is_json or not wanted else block(wanted, "", Indentation())
    )
    return mark + f"{comments}{fresh}\n".replace("\n", newline)


def _carried(source: Source, wanted: dict[str, Any], moves: Moves, newline: str) -> Source:
    text, carried = take_out(source, moves)
    if text != source.text and (source := read_source(text)).problems:
        read_document(text)  # A rename inside brackets can leave two keys alike.
    source = _spliced(source, wanted, newline)
    for depth in sorted({len(entry.place) for entry in carried}):
        text = put_in(source, (entry for entry in carried if len(entry.place) == depth))
        source = _spliced(read_source(text), wanted, newline)
    return source


def _spliced(source: Source, wanted: dict[str, Any], newline: str) -> Source:
    for _ in range(_ROUNDS):
        if not _same(source.document, wanted):
            source = read_source(_Splicer(source, newline).apply(wanted))
        if _same(source.document, wanted):
            return source
    raise InvalidFlow([])


def _same(old: Any, new: Any) -> bool:
    """Equality in which true is not 1, but 1.0 is: a browser does not keep those two apart."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_same(item, new[key]) for key, item in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_same, old, new))
    return bool(old == new) and isinstance(old, bool) == isinstance(new, bool)


@dataclass(slots=True)
class _Plan:
    """What becomes of one collection's entries."""

    kept: dict[Entry, tuple[Any, Any]]  # the old and the new value
    added: dict[Entry | None, list[tuple[str | None, Any]]]  # by the entry they follow; None is the start
    renamed: dict[Entry, str]


class _Splicer:
    def __init__(self, source: Source, newline: str) -> None:
        self._source, self._text, self._newline = source, source.text, newline
        self._indentation = self._observe_indentation()
        self._edits: list[Edit] = []
        self._changed: set[Written] = set()  # anchored values whose aliases must be written out

    def apply(self, wanted: dict[str, Any]) -> str:
        tree = self._source.tree
        targets = {written.value for written in _within(tree) if written.kind == "alias"}
        for _ in range(2):
            self._edits = []
            if not self._collection(tree, self._source.document, wanted):
                self._edits = [Edit(tree.start, tree.end, self._whole(wanted))]
            self._changed = {
                target
                for target in targets
                if any(
                    edit.start <= line_end(self._text, target.end) and edit.end > target.start
                    for edit in self._edits
                )
            }
            if not self._changed:
                break
        pieces: list[str] = []
        position = 0
        for edit in sorted(self._edits, key=lambda edit: edit[:2]):
            pieces += self._text[position : edit.start], edit.text.replace("\n", self._newline)
            position = max(position, edit.end)
        # Block text at the very end needs its line break.
        rest = self._text[position:] or (self._newline if pieces and "\n" in pieces[-1] else "")
        return "".join([*pieces, rest])

    def _whole(self, wanted: dict[str, Any]) -> str:
        if self._source.is_json or not wanted:
            return json_text(wanted, step=self._indentation.step)
        return block(wanted, self._margin(self._source.tree.start), self._indentation)

    def _observe_indentation(self) -> Indentation:
        found: dict[str, Counter[str]] = {"map": Counter(), "list": Counter()}
        for written in _within(self._source.tree):
            for entry in written.entries:
                inner = entry.value.entries
                if entry.key and inner and self._starts_line(inner[0].start):
                    step = self._margin(inner[0].start)[len(self._margin(entry.start)) :]
                    found[entry.value.kind][step] += 1
        step = next((step for step, _ in found["map"].most_common() if step), "  ")
        return Indentation(step, next((dash for dash, _ in found["list"].most_common()), step))

    def _line_start(self, position: int) -> int:
        return self._text.rfind("\n", 0, position) + 1

    def _starts_line(self, position: int) -> bool:
        while position and self._text[position - 1] in " \t":
            position -= 1
        return not position or self._text[position - 1] == "\n"

    def _margin(self, position: int) -> str:
        return re.sub(r"\S", " ", self._text[self._line_start(position) : position])

    def _uses_changed_anchor(self, written: Written) -> bool:
        return any(inner.kind == "alias" and inner.value in self._changed for inner in _within(written))

    def _collection(self, written: Written, old: Any, new: Any) -> bool:
        """Edit a mapping or a list in place, unless it has to be written anew."""
        if written.kind == "map" and isinstance(old, dict) and isinstance(new, dict):
            plan = self._plan_mapping(written, old, new)
        elif written.kind == "list" and isinstance(old, list) and isinstance(new, list):
            plan = _plan_list(written, old, new)
        else:
            return False
        if not plan.kept and (written.style or not new):
            return not old and not new
        first = written.entries[0]
        if not written.style and first not in plan.kept and not self._starts_line(first.start):
            return False
        for entry, (before, after) in plan.kept.items():
            if entry.key and entry in plan.renamed:
                self._edits.append(
                    Edit(entry.key.start, entry.key.end, self._key(plan.renamed[entry], written))
                )
            if not entry.is_merge:
                self._value(written, entry, before, after)
        (self._rearrange_brackets if written.style else self._rearrange_lines)(written, plan)
        return True

    def _plan_mapping(self, written: Written, old: dict[str, Any], new: dict[str, Any]) -> _Plan:
        own = {
            entry.key.text: entry for entry in reversed(written.entries) if entry.key and not entry.is_merge
        }
        plan = _Plan({own[key]: (old[key], new[key]) for key in own if key in new}, {}, {})
        inherited = old.keys() - own.keys()
        merges = [entry for entry in written.entries if entry.is_merge]
        if old.keys() <= new.keys() and not any(self._uses_changed_anchor(entry.value) for entry in merges):
            plan.kept.update(dict.fromkeys(merges, (None, None)))
        else:
            inherited = set()
        gone = {_sorted_json(old[key]): entry for key, entry in own.items() if key not in new}
        previous = next((entry for entry in reversed(written.entries) if entry in plan.kept), None)
        for key, value in new.items():
            if key in own:
                previous = own[key]
            elif key in inherited and _same(old[key], value):
                continue
            elif gone and (entry := gone.pop(_sorted_json(value), None)):
                plan.kept[entry], plan.renamed[entry] = (value, value), key
                previous = entry
            else:
                plan.added.setdefault(previous, []).append((key, value))
        return plan

    def _value(self, parent: Written, entry: Entry, old: Any, new: Any) -> None:
        written = entry.value
        if written.kind in ("map", "list") and self._collection(written, old, new):
            return
        if _same(old, new) and not self._uses_changed_anchor(written):
            return
        quote = written.style if written.style in ("'", '"') and isinstance(new, str) else ""
        if parent.style:
            lead = (
                "" if written.end > written.start else " " if self._text[written.start - 1] == ":" else ": "
            )
            spelt = self._bracketed(new, entry, self._starts_line(entry.start), quote)
            self._edits.append(Edit(written.start, written.end, lead + spelt))
            return
        spelt = self._after_indicator(entry, new)
        if "\n" not in spelt and "\n" not in self._text[entry.opened : written.end]:
            lead = " " if written.start == entry.opened else ""
            self._edits.append(Edit(written.start, written.end, lead + inline(new, quote=quote)))
            return
        end = line_end(self._text, written.end)
        header = _HEADER_COMMENT.match(self._text, entry.opened)
        comment = header[1] if header else self._text[written.end : end].rstrip()
        first, line_break, rest = spelt.partition("\n")
        self._edits.append(Edit(entry.opened, end, first + comment + line_break + rest))

    def _after_indicator(self, entry: Entry, new: Any) -> str:
        written, margin, indentation = entry.value, self._margin(entry.start), self._indentation
        if written.style in ("|", ">") and isinstance(new, str):
            body = re.search(r"\n( +)\S", self._text[written.start : written.end])
            indentation = (
                replace(indentation, step=body[1][len(margin) :] or indentation.step) if body else indentation
            )
        elif written.style in ("{", "[") and written.entries and isinstance(new, dict | list):
            return f" {inline(new)}"
        return (after_key if entry.key else after_dash)(new, margin, indentation)

    def _key(self, key: str, parent: Written) -> str:
        return json_text(key) if self._source.is_json else key_text(key, bool(parent.style))

    def _bracketed(self, value: Any, beside: Entry, spread: bool, quote: str = "") -> str:
        if not self._source.is_json:
            return inline(value, True, quote)
        return (
            json_text(value, self._margin(beside.start), self._indentation.step)
            if spread
            else json_text(value)
        )

    def _rearrange_brackets(self, written: Written, plan: _Plan) -> None:
        entries = written.entries
        spread = self._starts_line(entries[0].start)
        comma = f",\n{self._margin(entries[0].start)}" if spread else ", "
        last = max(index for index, entry in enumerate(entries) if entry in plan.kept)
        for entry, following in pairwise(entries[: last + 1]):
            if entry not in plan.kept:
                self._edits.append(Edit(entry.start, following.start, ""))
        if last < len(entries) - 1:
            self._edits.append(Edit(entries[last].value.end, entries[-1].value.end, ""))
        for previous, additions in plan.added.items():
            spelt = comma.join(
                ("" if key is None else f"{self._key(key, written)}: ")
                + self._bracketed(value, entries[0], spread)
                for key, value in additions
            )
            at = previous.value.end if previous else entries[0].start
            self._edits.append(Edit(at, at, comma + spelt if previous else spelt + comma))

    def _rearrange_lines(self, written: Written, plan: _Plan) -> None:
        entries = written.entries
        for entry in entries:
            if entry not in plan.kept:
                self._edits.append(self._removal(entry))
        if not plan.added:
            return
        margin = self._margin(entries[0].start)
        spaced = len(entries) > 1 and all(self._blank_line_above(entry.start) for entry in entries[1:])
        gap = "\n\n" if spaced else "\n"
        for previous, additions in plan.added.items():
            parts = [[value] if key is None else {key: value} for key, value in additions]
            spelt = (gap + margin).join(block(part, margin, self._indentation) for part in parts)
            if previous or not plan.kept:
                at = line_end(self._text, (previous or entries[-1]).value.end)
                self._edits.append(Edit(at, at, (gap if previous else "\n") + margin + spelt))
            else:
                self._edits.append(Edit(entries[0].start, entries[0].start, spelt + gap + margin))

    def _blank_line_above(self, position: int) -> bool:
        """Whether a blank line comes before this line and the comments on top of it."""
        start = self._line_start(position)
        while start:
            start = self._line_start(start - 1)
            line = self._text[start : line_end(self._text, start)].strip()
            if not line.startswith("#"):
                return not line
        return False

    def _removal(self, entry: Entry) -> Edit:
        """Take out an entry's lines with the line break before them, so that edits never share one."""
        text, start = self._text, self._line_start(entry.start)
        end = line_end(text, entry.value.end)
        following = text.find("\n", end) + 1
        if not start:
            return Edit(0, following or end, "")
        above = self._line_start(start - 1)
        blank_below = following in (0, len(text)) or _BLANK_LINE.match(text, following)
        if above and blank_below and _BLANK_LINE.fullmatch(text, above, start):
            start = above
        return Edit(start - (2 if text[start - 2 : start] == "\r\n" else 1), end, "")


def _plan_list(written: Written, old: list[Any], new: list[Any]) -> _Plan:
    shortest = min(len(old), len(new))
    head = next((i for i in range(shortest) if not _same(old[i], new[i])), shortest)
    tail = next((i for i in range(shortest - head) if not _same(old[-1 - i], new[-1 - i])), shortest - head)
    paired = shortest - tail
    pairs = [*range(paired), *range(-tail, 0)]
    additions: list[tuple[str | None, Any]] = [(None, item) for item in new[paired : len(new) - tail]]
    previous = written.entries[paired - 1] if paired else None
    kept = {written.entries[index]: (old[index], new[index]) for index in pairs}
    return _Plan(kept, {previous: additions} if additions else {}, {})


def _sorted_json(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _within(written: Written) -> Iterator[Written]:
    pending = [written]
    while pending:
        written = pending.pop()
        yield written
        pending += (entry.value for entry in written.entries)
