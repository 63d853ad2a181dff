"""Tell whether a flow function may build another graph next time although its code is the same."""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, NoneType
from typing import Any

from dagy.fingerprints.reach import CONTAINERS, reachable
from dagy.sdk.callables import NodeMaker

# What a code fingerprint sees the whole of.
_SEEN = frozenset({NoneType, bool, int, float, str, bytes, range, FunctionType, *CONTAINERS})
_READERS = frozenset({"open", "input", "eval", "exec", "globals", "__import__"})
_IMPORT = dis.opmap["IMPORT_NAME"]


def reads_outside(function: Callable[..., Any]) -> bool:
    """True unless it is sure not to look at the clock, the environment, files or any other such thing."""
    return not all(map(_is_settled, reachable([function], _inside)))


def _is_settled(found: Any) -> bool:
    if type(found) is CodeType:
        return _READERS.isdisjoint(found.co_names) and _IMPORT not in found.co_code[::2]
    if _is_ours(found):
        return bool(found.__name__ != "load")
    return type(found) in _SEEN or isinstance(found, NodeMaker)


def _inside(found: Any) -> Iterable[Any] | None:
    if isinstance(found, NodeMaker):  # a task's code is not run to build the graph, and a sub-flow's is
        return [getattr(found, "function", None)]
    return [] if _is_ours(found) else None


def _is_ours(found: Any) -> bool:
    return type(found) is FunctionType and str(found.__module__).startswith("dagy.sdk.")
