"""`dagy.Limit`: a bound on work that holds across all runs, processes and machines on a store."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Final, TypeAlias

from dagy.errors import DagyError
from dagy.spec.problems import shown, suggest

_NAME: Final = re.compile(r"\w[\w.-]{0,127}")
_RATE: Final = re.compile(r"([0-9][0-9,_]{0,11})\s*(?:/|per)\s*([0-9]{1,9}(?:\.[0-9]+)?)?\s*([a-z]+)")
_UNITS: Final = {
    word: seconds
    for words, seconds in (
        ("s sec second seconds", 1),
        ("m min minute minutes", 60),
        ("h hour hours", 3600),
        ("d day days", 86_400),
    )
    for word in words.split()
}
_MOST: Final = 10**9


class BadLimit(DagyError):
    def __init__(self, name: str, cause: str, fix: str) -> None:
        super().__init__(name, cause, fix)
        self.name, self.cause, self.fix = name, cause, fix

    def __str__(self) -> str:
        return f"{self.cause[0].upper()}{self.cause[1:]}. {self.fix}"


@dataclass(frozen=True)
class Limit:
    """At most `concurrency` at once, and at most `rate` starts, such as "60/minute", in any such window."""

    name: str
    _: KW_ONLY
    concurrency: int | None = None
    rate: str | None = None

    def __post_init__(self) -> None:
        about = f"the limit {shown(self.name)}"
        if not (isinstance(self.name, str) and _NAME.fullmatch(self.name)):
            raise BadLimit(
                self.name, f"{shown(self.name)} cannot name a limit", "Use letters, digits, _ . and -."
            )
        if self.concurrency is None and self.rate is None:
            raise BadLimit(self.name, f"{about} limits nothing", "Give it a `concurrency`, a `rate` or both.")
        if self.concurrency is not None and not (
            type(self.concurrency) is int and 0 < self.concurrency <= _MOST
        ):
            cause = f"{about} cannot have the concurrency {shown(self.concurrency)}"
            raise BadLimit(self.name, cause, "Give a whole number, 1 or more.")
        if self.rate is not None and self.window is None:
            cause = f"{about} cannot have the rate {shown(self.rate)}"
            raise BadLimit(
                self.name, cause, 'Write it as "60/minute" or "5/10 seconds", by second, minute, hour or day.'
            )

    @cached_property
    def window(self) -> tuple[int, float] | None:
        """The rate as a number of starts, and of seconds."""
        parts = _RATE.fullmatch(str(self.rate).strip().lower())
        if parts is None or parts[3] not in _UNITS or not re.fullmatch(r"\d+([,_]\d{3})*", parts[1]):
            return None
        count, seconds = int(re.sub("[,_]", "", parts[1])), float(parts[2] or 1) * _UNITS[parts[3]]
        return (count, seconds) if 0 < count <= _MOST and seconds else None


GivenLimits: TypeAlias = Limit | str | Sequence[Limit | str] | None
"""A name stands for an entry of the flow's `limits`."""


def _listed(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else () if given is None else (given,)


def declare(given: GivenLimits, declared: dict[str, dict[str, Any]]) -> tuple[str, ...]:
    """The limits' names. Their definitions are added to a flow's `limits`."""
    for limit in _listed(given):
        if isinstance(limit, Limit):
            definition = {"concurrency": limit.concurrency, "rate": limit.rate}
            declared[limit.name] = {key: value for key, value in definition.items() if value is not None}
        elif not isinstance(limit, str):
            fix = 'Give a dagy.Limit("name", concurrency=2), or a list of them.'
            raise BadLimit("", f"`limit` cannot be {shown(limit)}", fix)
    return tuple(limit.name if isinstance(limit, Limit) else limit for limit in _listed(given))


def limits_in(given: GivenLimits, declared: Mapping[str, Mapping[str, Any]]) -> tuple[Limit, ...]:
    known: dict[str, Any] = dict(declared)
    names = declare(given, known)
    for name in names:
        if name not in known:
            fix = suggest(
                name, known, f"Define it at the top of the flow: `limits: {{{name}: {{concurrency: 2}}}}`."
            )
            raise BadLimit(name, f"there is no limit {shown(name)}", fix)
    return tuple(Limit(name, **known[name]) for name in dict.fromkeys(names))
