"""How counts, times and states are put into words."""

from __future__ import annotations

import math
from datetime import datetime

from dagy.store.runs import RunRow, RunState

COLOURS = {
    "completed": "green",
    "reused": "cyan",
    "running": "blue",
    "retrying": "yellow",
    "waiting": "yellow",
    "interrupted": "yellow",
    "failed": "red",
    "timed_out": "red",
    "cancelled": "magenta",
    "skipped": "dim",
    "queued": "dim",
    "pending": "dim",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spending(tokens: int, cost_usd: float | None) -> list[str]:
    """The tokens and their cost, as far as there are any."""
    spent = [counted(tokens, "token")] if tokens else []
    if cost_usd:  # with at least two digits that are not 0
        spent.append(f"${cost_usd:,.{max(2, 1 - math.floor(math.log10(cost_usd)))}f}")
    return spent


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def local_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}"


def run_state(run: RunRow) -> str:
    """The stored state, but `interrupted` for a run whose process has died."""
    return "interrupted" if run.state is RunState.RUNNING and not run.has_live_owner else run.state.value
