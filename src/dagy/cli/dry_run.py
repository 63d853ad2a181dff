"""Show what a rerun would reuse and what it would run, why, and what each cost the last time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from dagy.cli.terminal import Terminal, cell
from dagy.cli.wording import counted, duration, run_state, spending
from dagy.engine.history import History
from dagy.engine.paths import address_of
from dagy.engine.preview import Verdict
from dagy.nodes.execution import NodeState
from dagy.spec.graph import stages
from dagy.spec.model import FlowSpec
from dagy.store.runs import RunRow
from dagy.store.store import Store
from dagy.values.text import shortened

_STYLES = {"reuse": "cyan", "run": "bold yellow", "maybe": "yellow", "skip": "dim"}
_TOTALS = {
    "reuse": ("reused", "saves {}"),
    "run": ("to run", "took {} last time"),
    "maybe": ("may run", "took {} last time"),
}
_MOST_ROWS = 40
_MOST_REASONS = 4  # for the items of one node


class _Cost(NamedTuple):
    seconds: float
    tokens: int
    usd: float

    def __str__(self) -> str:
        work, spent = f"{duration(self.seconds)} of work", ", ".join(spending(self.tokens, self.usd))
        return f"{work} and {spent}" if spent else work


class _Timing(NamedTuple):
    """When one path was computed."""

    started_at: float
    ended_at: float
    tokens: int
    usd: float


class _Row(NamedTuple):
    name: str
    action: str
    reason: str
    paths: list[str]


def show_dry_run(
    terminal: Terminal, store: Store, earlier: RunRow, spec: FlowSpec, verdicts: list[Verdict], command: str
) -> None:
    if not spec.is_durable:  # whose calls come in the order they were made
        rank = {name: number for number, name in enumerate(chain.from_iterable(stages(spec)))}
        verdicts = sorted(verdicts, key=lambda verdict: rank[address_of(verdict.path).partition("/")[0]])
    timings = _timings(store, earlier, verdicts)
    if terminal.as_json:
        nodes = {
            v.path: {"action": v.action, "reason": v.reason, **_cost(timings, [v.path])._asdict()}
            for v in verdicts
        }
        terminal.document({"rerun_of": earlier.id, "nodes": nodes})
        return

    terminal.say("A rerun of ", (earlier.id, "bold"), f" ({earlier.flow}, {run_state(earlier)}) would:\n")
    _show_rows(terminal, _rows(verdicts), timings)
    terminal.say()
    totals = []
    for action, (words, price) in _TOTALS.items():
        if paths := [verdict.path for verdict in verdicts if verdict.action == action]:
            total = _cost(timings, paths)
            totals.append(
                [
                    cell(f"{len(paths):,} {words}", _STYLES[action]),
                    cell(price.format(total) if any(total) else ""),
                ]
            )
    terminal.columns(totals, indent="  ")
    terminal.say()
    if any(verdict.action in ("run", "maybe") for verdict in verdicts):
        if spec.is_durable:
            terminal.say("Calls that need those results are not listed: they are known only once it runs.")
        terminal.commands((command, "do it"))
    else:
        terminal.say("Nothing would run. To run a node all the same, add --from NODE.")


def _show_rows(terminal: Terminal, rows: list[_Row], timings: dict[str, list[_Timing]]) -> None:
    shown = rows
    if len(rows) > _MOST_ROWS:  # what changed is the news
        news = [row for action in ("run", "maybe") for row in rows if row.action == action]
        shown = news[:_MOST_ROWS]
    lines = []
    for row in shown:
        seconds = _cost(timings, row.paths).seconds
        reason = cell(row.reason, "dim" if row.action in ("reuse", "skip") else "")
        took = cell(duration(seconds) if seconds else "", "dim")
        lines.append([cell(row.action, _STYLES[row.action]), cell(row.name), took, reason])
    terminal.columns(lines, indent="  ")
    if hidden := len(rows) - len(shown):
        terminal.say((f"  … {counted(hidden, 'other node')}: --json lists them all", "dim"))


def _rows(verdicts: Sequence[Verdict]) -> list[_Row]:
    """The items of a loop that share their fate share a row."""
    nodes: dict[str, dict[tuple[str, str], list[str]]] = {}
    reasons: Counter[tuple[str, str]] = Counter()
    for verdict in verdicts:
        address = address_of(verdict.path)
        fates = nodes.setdefault(address, {})
        # The reason may name the item's own neighbours, whose paths differ from item to item.
        scope = verdict.path[: verdict.path.rfind("/") + 1]
        fate = verdict.action, shortened(verdict.reason.replace(f" {scope}", " "), 300)
        if fate not in fates:
            reasons[address, verdict.action] += 1
            if reasons[address, verdict.action] > _MOST_REASONS:
                fate = verdict.action, "for other reasons"
        fates.setdefault(fate, []).append(verdict.path)
    return [
        _Row(paths[0] if len(paths) == 1 else f"{address} ({len(paths):,} items)", action, reason, paths)
        for address, fates in nodes.items()
        for (action, reason), paths in fates.items()
    ]


def _cost(timings: dict[str, list[_Timing]], paths: Iterable[str]) -> _Cost:
    """Time counts by the clock: items that ran together took it once."""
    seconds, tokens, usd, reached = 0.0, 0, 0.0, 0.0
    for timing in sorted(timing for path in paths for timing in timings[path]):
        seconds += max(timing.ended_at - max(timing.started_at, reached), 0)
        tokens, usd, reached = tokens + timing.tokens, usd + timing.usd, max(reached, timing.ended_at)
    return _Cost(seconds, tokens, usd)


def _timings(store: Store, run: RunRow, verdicts: Sequence[Verdict]) -> dict[str, list[_Timing]]:
    """By verdict. A loop whose items are not known yet has one verdict, and the timings of all inside it."""
    timings: dict[str, list[_Timing]] = {verdict.path: [] for verdict in verdicts}
    for path, timing in _last_computed(store, run):
        holders = chain([path], (path[:end] for end, mark in enumerate(path) if mark in "/["))
        if holder := next((holder for holder in holders if holder in timings), None):
            timings[holder].append(timing)
    return timings


def _last_computed(store: Store, run: RunRow) -> Iterable[tuple[str, _Timing]]:
    """What each path took when it was last computed, which may be several reruns back."""
    wanted: set[str] | None = None
    source: RunRow | None = run
    while source is not None and wanted != set():
        nodes = History(detailed=True).add(store.runs.read(source)).nodes
        reused = set()
        for path in nodes if wanted is None else wanted & nodes.keys():
            past = nodes[path]
            if past.reused and not past.is_container:
                reused.add(path)
            elif past.state is NodeState.COMPLETED and past.tries and past.ended_at:
                tokens = past.input_tokens + past.output_tokens
                yield path, _Timing(past.tries[-1].started_at, past.ended_at, tokens, past.cost_usd or 0.0)
        wanted, source = reused, store.runs.find(source.parent) if source.parent else None
