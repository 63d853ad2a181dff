"""Tell how a run stands: its nodes, its outputs, what went wrong, and the command to type next."""

from __future__ import annotations

import os
import re
import textwrap
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dagy.cli.arguments import command_line
from dagy.cli.terminal import Terminal, cell
from dagy.cli.values import brief, show_values
from dagy.cli.wording import COLOURS, counted, duration, local_time, run_state, spending
from dagy.engine.history import History, NodeHistory
from dagy.engine.paths import address_of
from dagy.nodes.execution import NodeState
from dagy.nodes.prices import total_cost
from dagy.runs.calls import call_arguments, call_name, call_tree
from dagy.runs.signals import open_waits
from dagy.runs.views import node_histories, run_document
from dagy.store.runs import RunRow, RunState
from dagy.store.store import MEMORY, Store
from dagy.values.text import shortened

if TYPE_CHECKING:
    from rich.text import Text

_MOST_ROWS = 40
_MOST_CALLS = 1000
_MOST_FAILURES = 3
_MOST_WAITS = 5
_LONGEST_TRACEBACK = 40
_LIBRARY_FRAME = r'  File "[^"\n]*/(?:site|dist)-packages/.*\n(?:    .*\n)*'
_LIBRARY_FRAMES = re.compile(rf"^(?:{_LIBRARY_FRAME}){{3,}}(?=  File )", re.MULTILINE)
_FAILED = (NodeState.FAILED, NodeState.TIMED_OUT)
_SKIPS = {
    "when_false": "its condition was false",
    "after_dead": "what it comes after did not happen",
    "input_dead": "its input was not produced",
    "reference_dead": "it reads a value that was not produced",
    "upstream_failed": "a node before it failed",
}
# A row for many paths shows the first of these that any of them is in.
_BY_URGENCY = (
    *("failed", "timed_out", "retrying", "running", "interrupted", "waiting", "cancelled", "queued"),
    *("pending", "completed", "reused", "skipped"),
)


class Report:
    def __init__(
        self, terminal: Terminal, store: Store, run: RunRow, place: str | None, *, detailed: bool = False
    ) -> None:
        self.run, self.codec = run, store.codec()
        self._terminal, self._store, self._place = terminal, store, place
        self._history = History(detailed).add(store.runs.read(run))
        self.histories = node_histories(store, run, self._history)

    def document(self) -> dict[str, Any]:
        return run_document(self.run, self.histories, self.codec)

    def viewed(self, values: Mapping[str, bytes]) -> dict[str, Any]:
        return {name: self.codec.view(value) for name, value in values.items()}

    def show(self, *, in_full: bool = False) -> None:
        """`in_full` adds the quiet nodes of a large flow, and the outputs that a failed run did reach."""
        terminal = self._terminal
        if self._history.bodies:
            self._show_calls(_MOST_CALLS if in_full else _MOST_ROWS)
        else:
            self._show_nodes(in_full)
        has_partial_outputs = in_full and "" not in self._history.bodies  # a body returns all or nothing
        if self.run.outputs and (has_partial_outputs or self.run.state is RunState.COMPLETED):
            terminal.say()
            show_values(terminal, self.viewed(self.run.outputs))
        if self.run.state is RunState.FAILED:
            self._show_failures()
        offers = self._show_waits() if not self.run.state.ended else []
        terminal.say()
        self._show_verdict()
        if (offers := offers + self._next_commands()) and self._store.address != MEMORY:
            terminal.commands(*offers)

    def row(self, name: str, histories: Sequence[NodeHistory]) -> list[Text]:
        return _node_row(name, histories, is_down=run_state(self.run) in ("interrupted", "queued"))

    def arguments(self, path: str, history: History | None = None) -> str:
        """A call's, on one short line. It needs a detailed history."""
        history = history or self._history
        given = call_arguments(history, path, self.codec.view) if path in history.nodes else {}
        return shortened(", ".join(f"{name}={value}" for name, value in given.items()), 80)

    def _command(self, name: str, *words: str) -> str:
        return command_line(self._place, name, self.run.id, *words)

    def _show_nodes(self, every_node: bool) -> None:
        groups: dict[str, list[NodeHistory]] = {}
        for path, past in self.histories.items():
            groups.setdefault(address_of(path), []).append(past)
        shown = list(groups)
        if len(shown) > _MOST_ROWS and not every_node:
            telling = (*_FAILED, NodeState.WAITING, NodeState.RUNNING)
            shown = [name for name in shown if any(t.state in telling for t in groups[name])][:_MOST_ROWS]
        self._terminal.columns([self.row(name, groups[name]) for name in shown])
        if hidden := len(groups) - len(shown):
            what = counted(hidden, "more node" if shown else "node")
            self._terminal.say((f"{what}: `{self._command('show')}` lists them", "dim"))

    def _show_calls(self, most: int) -> None:
        """The latest, since a long run's end is what its reader is after."""
        history = self._history
        if not history.detailed:
            history = History(detailed=True).add(self._store.runs.read(self.run))
        calls = call_tree(path for path in history.mentioned if path in self.histories)
        if len(calls) > most:
            earlier = counted(len(calls) - most, "earlier call")
            self._terminal.say((f"{earlier}: `{self._command('show', '--json')}` lists all", "dim"))
        rows = []
        for path, parent, depth in calls[-most:]:
            name = f"{'  ' * min(depth, 20)}{call_name(path, parent)}({self.arguments(path, history)})"
            rows.append(self.row(name, [self.histories[path]]))
        self._terminal.columns(rows)

    def _show_failures(self) -> None:
        """The failure that failed the run, and others that are not its like."""
        errors = [self.run.error] if self.run.error else []
        errors += [
            t.error for t in self.histories.values() if t.state in _FAILED and t.error and not t.handled
        ]
        kinds: dict[tuple[str, str], dict[str, Mapping[str, Any]]] = {}
        for error in errors:
            path = error["node"] or ""
            kinds.setdefault((address_of(path), error["type"]), {}).setdefault(path, error)
        for alike in list(kinds.values())[:_MOST_FAILURES]:
            (path, first), *others = alike.items()
            also = f", as did {counted(len(others), 'other item')}" if others else ""
            self._terminal.say()
            self._terminal.say((f"{path or 'The run'} failed{also}:", "bold red"))
            show_error(self._terminal, first)
        if unshown := [next(iter(alike)) for alike in kinds.values()][_MOST_FAILURES:]:
            more = counted(len(unshown), "more failure")
            self._terminal.say("\n", (f"… and {more}, as in: {self._command('show', unshown[0])}", "dim"))

    def _show_waits(self) -> list[tuple[str, str]]:
        """Say what is waited for, and give the commands that answer the first such wait."""
        terminal, offers = self._terminal, []
        waits = open_waits(self._store, self.run, self.histories).items()
        asked = [(path, wait) for path, wait in waits if wait.kind in ("approval", "signal")]
        if asked:
            terminal.say()
        for path, wait in asked[:_MOST_WAITS]:
            request = self.codec.view(wait.details)
            message, given = (
                (request["message"], request["input"]) if wait.kind == "approval" else (None, request)
            )
            what = "approval" if wait.kind == "approval" else "a signal"
            until = f" until {local_time(wait.until)}" if wait.until else ""
            terminal.say(
                (path, "bold yellow"), f" waits for {what}{until}", f": {message}" if message else ""
            )
            if given is not None:
                terminal.say("  ", (shortened(brief(given), 300), "dim"))
        if len(asked) > _MOST_WAITS:
            terminal.say((f"… and {len(asked) - _MOST_WAITS:,} more", "dim"))
        for path, wait in asked[:1]:
            answers = {'{"approved": true}': "approve", '{"approved": false}': "reject"}
            for value, verb in (answers if wait.kind == "approval" else {'"any JSON"': "answer"}).items():
                offers.append((self._command("signal", path, "--value", value), verb))
        topics = [self.codec.view(wait.details) for _, wait in waits if wait.kind == "message"]
        for topic in list(dict.fromkeys(topics))[:_MOST_WAITS]:
            terminal.say("\nIt waits for a message on ", (topic, "bold yellow"))
            offers.append((self._command("send", topic, "--value", '"any JSON"'), "send the message"))
        if any(wait.kind == "budget" for _, wait in waits):
            offers.append((self._command("resume"), "after raising the flow's budget"))
        elif self.run.state is RunState.WAITING and not offers:
            offers.append((self._command("resume"), "continue it here"))
        return offers

    def _show_verdict(self) -> None:
        run, state = self.run, run_state(self.run)
        steps = [past for past in self.histories.values() if not past.is_container]
        reused = sum(past.reused for past in steps)
        ran = sum(past.state is NodeState.COMPLETED and not past.reused for past in steps)
        facts = [f"{ran:,} ran, {reused:,} reused"] if reused else []
        facts += spending(self._history.input_tokens + self._history.output_tokens, self._history.cost_usd)
        took = f" in {duration(run.ended_at - run.started_at)}" if run.ended_at and run.started_at else ""
        verb = {"cancelled": "was ", "interrupted": "was ", "completed": "", "failed": ""}.get(state, "is ")
        self._terminal.say(
            f"Run {run.id} {verb}",
            (state, f"bold {COLOURS[state]}"),
            "" if verb else took,
            f" ({', '.join(facts)})." if facts else ".",
        )

    def _next_commands(self) -> list[tuple[str, str]]:
        match run_state(self.run):
            case "failed":
                return [
                    (self._command("rerun"), "after a fix: run only what it affects"),
                    (self._command("resume"), "or just try again"),
                ]
            case "interrupted" | "queued" if self.run.meta.needs_server:
                return [(command_line(self._place, "worker"), "continues it, as does `dagy serve`")]
            case "cancelled" | "interrupted" | "queued":
                return [(self._command("resume"), "continue it")]
            case "running":
                return [(self._command("logs", "--follow"), "follow it")]
        return []


def _node_row(name: str, histories: Sequence[NodeHistory], *, is_down: bool) -> list[Text]:
    """State, name, time and remarks of one node, which in a loop has many paths."""

    def node_state(past: NodeHistory) -> str:
        if is_down and past.state is NodeState.RUNNING:
            return "interrupted"
        return "reused" if past.reused else past.state.value

    # A map's items have the map's own address. It gives the state, and they the counts.
    wholes = [past for past in histories if past.is_container]
    items = [past for past in histories if not past.is_container] or histories
    state = min(map(node_state, wholes or items), key=_BY_URGENCY.index)
    timed = [past for past in histories if past.started_at and not past.reused]
    took = ""
    if timed and state != "interrupted":
        began = min(past.started_at or 0 for past in timed)
        ended = max(past.ended_at or time.time() for past in timed)
        took = duration(ended - began - max(past.seconds_down for past in timed))
    if len(histories) > 1:
        remarks = [f"{number:,} {state}" for state, number in Counter(map(node_state, items)).most_common()]
        if retried := sum(past.attempts > 1 for past in items):
            remarks.append(f"{retried:,} retried")
    else:
        remarks = _remarks(histories[0])
    tokens = sum(past.input_tokens + past.output_tokens for past in histories)
    remarks += spending(tokens, total_cost(past.cost_usd for past in histories))
    return [cell(state, COLOURS[state]), cell(name), cell(took, "dim"), cell(", ".join(remarks), "dim")]


def _remarks(past: NodeHistory) -> list[str]:
    remarks = [counted(past.attempts, "attempt")] if past.attempts > 1 and not past.is_container else []
    if past.state is NodeState.SKIPPED and past.reason:
        remarks.append(_SKIPS.get(past.reason, past.reason))
    elif past.state in _FAILED and past.error:
        remarks.append(past.error["type"] + (", handled" if past.handled else ""))
    elif past.state is NodeState.WAITING and past.wait:
        if past.wait.kind == "budget":
            remarks.append("the budget is spent")
        elif past.wait.until:
            remarks.append(f"until {local_time(past.wait.until)}")
    return remarks


def show_error(terminal: Terminal, error: Mapping[str, Any]) -> None:
    """The user's own traceback lines if there are any, or else the message."""
    written = error["traceback"].replace(f'File "{os.getcwd()}{os.sep}', 'File "')
    written = written.removeprefix("Traceback (most recent call last):\n")
    if written.count('  File "') > len(re.findall(_LIBRARY_FRAME, written)):  # some are the user's
        written = _LIBRARY_FRAMES.sub("  … calls inside libraries: --json gives them\n", written)
    if error["message"].strip().partition("\n")[0] not in written or not written:
        written = f"{written.rstrip()}\n{error['type']}: {error['message']}".lstrip("\n")
    lines = [shortened(line, 2000) for line in written.rstrip().split("\n")]
    if len(lines) > _LONGEST_TRACEBACK:
        half = _LONGEST_TRACEBACK // 2
        lines[half:-half] = [f"… {counted(len(lines) - 2 * half, 'more line')}: --json gives them all"]
    terminal.say(textwrap.indent("\n".join(lines), "  "))
