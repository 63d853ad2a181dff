"""List a node's settings that may hold references, and say in which scope each is read."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, Final, NamedTuple

from dagy.spec.expressions.templates import code_fields
from dagy.spec.model import UNSET, NodeSpec
from dagy.spec.problems import KeyPath


class ReadAt(Enum):
    OUTSIDE = auto()  # once, before any iteration
    START = auto()  # as an iteration starts: it sees the loop's variables
    END = auto()  # as an iteration ends: it sees the body's nodes too, or a map's own result


class Setting(NamedTuple):
    keys: KeyPath
    value: Any
    read_at: ReadAt


_STATE_VARIABLES: Final = frozenset({"state", "index"})


def variables_inside(node: NodeSpec, outside: frozenset[str]) -> frozenset[str]:
    """The loop variables that a node's iterations see."""
    if node.for_each is not UNSET:
        return outside | {node.as_, "index"} | (frozenset() if node.state is None else _STATE_VARIABLES)
    return outside | _STATE_VARIABLES if node.type == "loop" else outside


def config_settings(node: NodeSpec) -> Iterator[Setting]:
    code = code_fields(node) if node.config and node.type != "subflow" else node.config
    for name, value in node.config.items():
        if name not in code:
            yield Setting(("config", name), value, ReadAt.START)


def control_settings(node: NodeSpec) -> Iterator[Setting]:
    """Conditions and loop settings: all that is neither an input nor config."""
    for key, value, read_at in (
        ("when", node.when, ReadAt.OUTSIDE),
        ("for_each", node.for_each, ReadAt.OUTSIDE),
        ("key", node.key, ReadAt.START),
        ("limit_key", node.limit_key, ReadAt.START),
        ("while", node.while_, ReadAt.START),
        ("break_if", node.break_if, ReadAt.END),
        ("continue_if", node.continue_if, ReadAt.END),
    ):
        if value is not UNSET:
            yield Setting((key,), value, read_at)
    for key, values, read_at in (
        ("state", node.state or {}, ReadAt.OUTSIDE),
        ("next", node.next, ReadAt.END),
        ("outputs", node.outputs, ReadAt.END),
    ):
        for name, value in values.items():
            yield Setting((key, name), value, read_at)
