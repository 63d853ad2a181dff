"""List a node's settings that may hold references, and say in which scope each is read."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, Final, NamedTuple

from dagy.spec.expressions.templates import code_fields
from dagy.spec.model import UNSET, NodeSpec
from dagy.spec.problems import KeyPath


class Moment(Enum):
    OUTSIDE = auto()  # once, before any iteration
    START = auto()  # as an iteration starts: it sees the loop's variables
    END = auto()  # as an iteration ends: it sees the body's nodes too, or a map's own result


class Setting(NamedTuple):
    keys: KeyPath
    value: Any
    moment: Moment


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
            yield Setting(("config", name), value, Moment.START)


def control_settings(node: NodeSpec) -> Iterator[Setting]:
    """Conditions and loop settings: all that is neither an input nor config."""
    for key, value, moment in (
        ("when", node.when, Moment.OUTSIDE),
        ("for_each", node.for_each, Moment.OUTSIDE),
        ("key", node.key, Moment.START),
        ("while", node.while_, Moment.START),
        ("break_if", node.break_if, Moment.END),
        ("continue_if", node.continue_if, Moment.END),
    ):
        if value is not UNSET:
            yield Setting((key,), value, moment)
    for key, values, moment in (
        ("state", node.state or {}, Moment.OUTSIDE),
        ("next", node.next, Moment.END),
        ("outputs", node.outputs, Moment.END),
    ):
        for name, value in values.items():
            yield Setting((key, name), value, moment)
