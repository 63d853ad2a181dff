"""Follow a run while this process drives it: its prints, its retries and, on a terminal, a live picture."""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dagy.cli.streamed_text import StreamedText
from dagy.cli.terminal import Terminal, aligned, cell, text
from dagy.cli.wording import COLOURS, counted, duration, local_time, spending
from dagy.engine.plan.definitions import recorded_flow
from dagy.executors.context import current_attempt
from dagy.store.journal import Entry, Logged, NodeCompleted, NodeRetrying, NodeWaiting, TokensUsed
from dagy.store.store import Store
from dagy.values.text import shortened

if TYPE_CHECKING:
    from rich.live import Live
    from rich.text import Text

_FRAME_SECONDS = 0.1
_WORTH_A_LINE_SECONDS = 1.0  # without a terminal, a node that took this long is reported as it ends
_BUSY = ("running", "retrying", "waiting")
_ENDED = ("completed", "reused", "failed", "timed_out", "cancelled", "skipped")


@dataclass(slots=True)
class _Node:
    """One of the flow's own nodes. What happens inside it is only counted."""

    state: str = "pending"
    started_at: float | None = None
    ended_at: float | None = None
    remark: str = ""
    ended_inside: Counter[str] = field(default_factory=Counter)
    busy_inside: dict[str, str] = field(default_factory=dict)

    def detail(self) -> str:
        counts = self.ended_inside + Counter(self.busy_inside.values())
        return ", ".join(f"{number:,} {state}" for state, number in counts.items()) or self.remark


class _Warnings(logging.Handler):
    def __init__(self, terminal: Terminal) -> None:
        super().__init__(logging.WARNING)
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        if current_attempt.get() is None:  # or else it is shown as part of the run's log
            self._terminal.warn(record.getMessage())


class Progress:
    """The run's threads only queue their commits here. A thread of its own reads and draws them."""

    def __init__(self, terminal: Terminal, store: Store) -> None:
        self.run_id: str | None = None
        self.warnings = _Warnings(terminal)
        self._terminal, self._store = terminal, store
        self._commits: deque[Sequence[Entry]] = deque()
        self.add = self._commits.append
        self._nodes: dict[str, _Node] = {}
        self._tokens, self._cost_usd = 0, 0.0
        self._streamed = StreamedText(store)
        self._began = time.monotonic()
        self._live: Live | None = None
        self._over = threading.Event()
        self._painter = threading.Thread(target=self._paint, name="dagy-progress", daemon=True)

    def begin(self, run_id: str) -> None:
        self.run_id, run = run_id, self._store.runs.get(run_id)
        self._nodes = {name: _Node() for name in recorded_flow(self._store, run, masked=True).nodes}
        for entry in self._store.runs.read(run):
            self._take(entry)
        for node in self._nodes.values():
            if node.state not in ("completed", "reused"):  # it starts over, and so does its count
                node.state, node.started_at, node.busy_inside = "pending", None, {}
                node.ended_inside = Counter({state: node.ended_inside[state] for state in _ENDED[:2]})
        verb = "Continuing" if run.token > 1 else "Starting"
        with suppress(BrokenPipeError):
            self._terminal.note((f"{verb} run {run.id} of {run.flow}", "dim"))
        self._painter.start()

    def close(self) -> None:
        self._over.set()
        if self._painter.is_alive():
            self._painter.join()

    def _paint(self) -> None:
        try:
            while not self._over.wait(_FRAME_SECONDS):
                self._catch_up()
                if self._terminal.err.is_interactive:
                    self._draw()
        finally:
            if self._live is not None:
                self._live.stop()
        self._catch_up()

    def _catch_up(self) -> None:
        commits = [self._commits.popleft() for _ in range(len(self._commits))]
        lines = []
        for entries in commits:
            for entry in entries:
                self._take(entry)
                for line in self._streamed.finished_lines(entry):
                    lines += log_lines(entry.path, "info", line)
                lines += self._lines_for(entry)
        with suppress(BrokenPipeError):  # a reader that has left must not stop the run
            self._terminal.notes(lines)

    def _take(self, entry: Entry) -> None:
        kind, path, attempt, at = entry.kind, entry.path, entry.attempt, entry.at
        if isinstance(entry, TokensUsed):
            self._tokens += entry.input_tokens + entry.output_tokens
            self._cost_usd += entry.cost_usd or 0
        node = self._nodes.get(path.partition("/")[0].partition("[")[0])
        if node is None or kind not in COLOURS:
            return
        state = "reused" if isinstance(entry, NodeCompleted) and entry.reused else kind
        if path not in self._nodes:
            node.busy_inside.pop(path, None)
            if state in _ENDED:
                node.ended_inside[state] += 1
            elif state in _BUSY:
                node.busy_inside[path] = state
            return
        node.state, node.ended_at = state, at if state in _ENDED else None
        node.remark = f"attempt {attempt}" if attempt > 1 else ""
        if state == "running":
            node.started_at = node.started_at or at
        elif isinstance(entry, NodeWaiting):
            node.remark = {"timer": "for its time", "budget": "for a larger budget"}.get(
                entry.wait_kind, "for a signal"
            )

    def _lines_for(self, entry: Entry) -> list[Text]:
        kind, path, attempt, at = entry.kind, entry.path, entry.attempt, entry.at
        if isinstance(entry, Logged) and entry.level != "debug":
            return log_lines(path, entry.level, entry.message)
        if isinstance(entry, NodeRetrying):
            error, wait = entry.error, duration(entry.due - at)
            failure = shortened(f"{error['type']}: {error['message']}".partition("\n")[0], 200)
            return log_lines(path, "warning", f"attempt {attempt} failed, retrying in {wait}: {failure}")
        node = self._nodes.get(path)
        until = entry.until if isinstance(entry, NodeWaiting) and entry.wait_kind == "timer" else None
        if node and until and until - at >= _WORTH_A_LINE_SECONDS:
            return log_lines(path, "info", f"waiting until {local_time(until)}")
        if kind in _ENDED and node and node.started_at and at - node.started_at >= _WORTH_A_LINE_SECONDS:
            said = f"{kind} after {duration(at - node.started_at)}"
            return [] if self._terminal.err.is_interactive else log_lines(path, "info", said)
        return []

    def _draw(self) -> None:
        from rich.live import Live

        console, now = self._terminal.err, time.time()
        if self._live is None:
            self._live = Live(
                console=console,
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
            console.show_cursor()  # a kill would leave it hidden
        nodes, room = list(self._nodes.items()), max(console.height - 6, 1)
        if len(nodes) > room:
            nodes = [(name, node) for name, node in nodes if node.state in _BUSY][:room]
        rows = [
            [
                cell(node.state, COLOURS[node.state]),
                cell(name),
                cell(duration((node.ended_at or now) - node.started_at) if node.started_at else "", "dim"),
                cell(node.detail(), "dim"),
            ]
            for name, node in nodes
        ]
        done = sum(node.state in _ENDED for node in self._nodes.values())
        facts = [f"{done:,} of {counted(len(self._nodes), 'node')}", duration(time.monotonic() - self._began)]
        facts += spending(self._tokens, self._cost_usd)
        footer = text((", ".join(facts), "bold"), ("  Ctrl-C cancels; finished work is kept", "dim"))
        streaming = list(self._streamed.unfinished.items())[-2:]
        lines = [
            *(log_lines(path, "info", line)[0] for path, line in streaming),
            *aligned(rows, None),
            footer,
        ]
        for line in lines:
            line.truncate(console.width, overflow="ellipsis")
        self._live.update(text("\n").join(lines), refresh=True)


def log_lines(path: str, level: str, message: str, time_of_day: str = "") -> list[Text]:
    style = {"warning": "yellow", "error": "red", "critical": "red"}.get(level, "")
    start = f"{time_of_day}{path} | " if path else time_of_day  # a durable flow's own code has no path
    return [text((start, "dim"), (line.removesuffix("\r"), style)) for line in message.split("\n")]
