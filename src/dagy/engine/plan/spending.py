"""Tell from its code whether a node uses tokens, so that a spent budget holds back even its first call."""

from __future__ import annotations

from collections.abc import Iterable
from types import CodeType, FunctionType, MethodType
from typing import Any

from dagy.engine.plan.model import Code
from dagy.fingerprints.reach import reachable


def records_usage(source: Code) -> bool:
    codes = (found for found in reachable(source.objects, _inside) if type(found) is CodeType)
    return "record_usage" in source.text or any("record_usage" in code.co_names for code in codes)


def _inside(found: Any) -> Iterable[Any] | None:
    if type(found) is MethodType:
        return [found.__func__]
    if type(found) is not FunctionType and not isinstance(found, type):
        return None
    if str(found.__module__).startswith("dagy."):
        return []  # the built-in nodes look at the budget themselves
    return list(vars(found).values()) if isinstance(found, type) else None
