"""Gather the text that nodes stream into lines, since several nodes may share the terminal."""

from __future__ import annotations

from typing import Final

from dagy.nodes.text_stream import piece_in
from dagy.store.journal import Emitted, Entry, NodeChanged
from dagy.store.store import Store
from dagy.values.jsonform import to_json

_LINE_CHARS: Final = 100


class StreamedText:
    def __init__(self, store: Store) -> None:
        self._view = store.codec().view
        self.unfinished: dict[str, str] = {}  # the last line so far, by path

    def finished_lines(self, entry: Entry) -> list[str]:
        if isinstance(entry, NodeChanged) and entry.path in self.unfinished:
            return [self.unfinished.pop(entry.path)]
        if not isinstance(entry, Emitted) or not (found := piece_in(to_json(self._view(entry.value)))):
            return []
        piece, is_afresh = found
        before = self.unfinished.pop(entry.path, "")
        if is_afresh:
            before = f"{before}\n(starting again)\n".lstrip("\n")
        *lines, last = (before + piece).split("\n")
        if len(last) > _LINE_CHARS:
            line, _, last = last.rpartition(" ") if " " in last else (last, "", "")
            lines.append(line)
        if last:
            self.unfinished[entry.path] = last
        return lines
