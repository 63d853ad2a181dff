"""A durable run as its calls: in the order in which they were made, each below the one that made it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Final

from dagy.engine.history import History
from dagy.errors import DagyError
from dagy.values.codec import has_blobs
from dagy.values.jsonform import preview
from dagy.values.text import shortened

_DIGEST: Final = re.compile(r"\[[0-9a-f]{12}\]$")
_LONGEST_ARGUMENT: Final = 60  # characters
_AGENTS_OWN: Final = ("identity", "setup")  # digests by which an agent's calls are matched


def call_tree(paths: Iterable[str]) -> list[tuple[str, str | None, int]]:
    """Each path with the one that it lies in, and its depth."""
    children: dict[str | None, list[str]] = {None: []}
    for path in paths:
        children[_parent(path, children)].append(path)
        children[path] = []
    rows: list[tuple[str, str | None, int]] = []
    agenda: list[tuple[str, str | None, int]] = [(path, None, 0) for path in reversed(children[None])]
    while agenda:
        rows.append(agenda.pop())
        path, _, depth = rows[-1]
        agenda += [(child, path, depth + 1) for child in reversed(children[path])]
    return rows


def _parent(path: str, known: Mapping[str | None, object]) -> str | None:
    """A call's digest is part of its name, while a loop's item lies in the loop."""
    outer = _DIGEST.sub("", path)
    while (cut := max(outer.rfind("/"), outer.rfind("["))) > 0:
        if (outer := outer[:cut]) in known:
            return outer
    return None


def call_name(path: str, parent: str | None) -> str:
    return _DIGEST.sub("", path.removeprefix(parent or "")).removeprefix("/")


def call_arguments(
    history: History, path: str, view: Callable[[bytes], Any], whole: Callable[[bytes], bytes] = bytes
) -> dict[str, str]:
    """Each on one short line. A large one is not fetched. It needs a detailed history.

    `whole` gives a value that the history holds only a note of.
    """
    given: Mapping[str, bytes | None] = history.nodes[path].inputs or history.arguments.get(path, {})
    hidden = _AGENTS_OWN if "agent" in given and "identity" in given else ()
    return {name: _brief(value and whole(value), view) for name, value in given.items() if name not in hidden}


def _brief(value: bytes | None, view: Callable[[bytes], Any]) -> str:
    if value is None or has_blobs(value):
        return "…"
    try:
        text = json.dumps(preview(view(value), rows=4, chars=_LONGEST_ARGUMENT), ensure_ascii=False)
    except DagyError:
        return "…"
    return shortened(text, _LONGEST_ARGUMENT)
