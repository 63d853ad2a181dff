"""The commands that look at runs. They import none of a flow's code."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from dagy.cli.arguments import LAST, AsJson, RunName, StorePlace, existing_store, find_run
from dagy.cli.progress import log_lines
from dagy.cli.report import Report, show_error
from dagy.cli.terminal import Terminal, cell
from dagy.cli.values import brief, show_values
from dagy.cli.wording import COLOURS, duration, local_time, run_state
from dagy.engine.history import NodeHistory
from dagy.engine.paths import AmbiguousPath, address_of, full_path
from dagy.errors import DagyError
from dagy.runs.views import LogLine
from dagy.spec.problems import suggest
from dagy.store.journal import Logged
from dagy.store.run_meta import DEFAULT_ENVIRONMENT
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store
from dagy.values.jsonform import to_json
from dagy.values.text import shortened

_FOLLOW_SECONDS = 0.2


def runs(
    flow: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs of this flow.")] = None,
    state: Annotated[
        RunState | None, typer.Option(case_sensitive=False, help="Only runs in this state.")
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, max=10**6, metavar="N", help="How many.")
    ] = 20,
    place: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    with Terminal(as_json) as terminal:
        store = existing_store(place)
        found = store.runs.latest(flow=flow, state=state and state.value, limit=limit) if store else []
        if as_json:
            terminal.document([_run_summary(run) for run in found])
        elif not found:
            terminal.say(
                "No run matches." if flow or state else "No runs here yet. `dagy run FLOW` starts one."
            )
        else:
            titles = [cell(title, "bold") for title in ("RUN", "STATE", "STARTED", "TOOK", "FLOW")]
            terminal.columns([titles, *map(_run_row, found)])


def _run_row(run: RunRow) -> list[Any]:
    state = run_state(run)
    took = duration(run.ended_at - run.started_at) if run.ended_at and run.started_at else ""
    flow = cell(run.flow).append(cell(_occasion(run) + (" (rerun)" if run.parent else ""), "dim"))
    return [cell(run.id), cell(state, COLOURS[state]), cell(local_time(run.created_at)), cell(took), flow]


def _occasion(run: RunRow) -> str:
    """What tells a schedule's runs apart, since a backfill starts them all at once."""
    meta = run.meta
    place = f" in {meta.environment}" if meta.environment not in (None, DEFAULT_ENVIRONMENT) else ""
    return place + (f" for {meta.scheduled_at}" if meta.scheduled_at else "")


def _run_summary(run: RunRow) -> dict[str, Any]:
    return {
        "run_id": run.id,
        "flow": run.flow,
        "state": run.state.value,
        "rerun_of": run.parent,
        "created_at": _iso(run.created_at),
        "ended_at": _iso(run.ended_at),
    }


def _iso(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat()


def show(
    name: RunName = LAST,
    node_path: Annotated[
        str | None, typer.Argument(metavar="NODE_PATH", help="Show this node's inputs, outputs and attempts.")
    ] = None,
    place: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's states, timings and outputs."""
    with Terminal(as_json) as terminal:
        store, run = find_run(place, name)
        report = Report(terminal, store, run, place, detailed=node_path is not None)
        if node_path is not None:
            _show_node(terminal, report, node_path)
        elif as_json:
            terminal.document(report.document())
        else:
            origin = f", a rerun of {run.parent}" if run.parent else ""
            by = f" by {run.meta.started_by}" if run.meta.started_by else ""
            started = f", started {local_time(run.created_at)}{by}{origin}"
            terminal.say((run.flow, "bold"), _occasion(run), started)
            for param, value in report.viewed(run.params).items():
                terminal.say((f"  {param} = {shortened(brief(value), 300)}", "dim"))
            _show_people(terminal, store, run)
            terminal.say()
            report.show(in_full=True)


def _show_people(terminal: Terminal, store: Store, run: RunRow) -> None:
    for version in store.deployments.find(id=run.meta.deployment) if run.meta.deployment else ():
        terminal.say(f"Version {version.version} in {version.environment}, deployed by {version.created_by}")
    for at, action, by, path in store.runs.actions(run):
        terminal.say((f"{local_time(at)}  ", "dim"), f"{by} {action} {path or 'the run'}")


def _within(path: str, chosen: str) -> bool:
    """Whether a path is the chosen one or lies inside it. Without indexes, it means every item."""
    return any(
        form == chosen or form.startswith((f"{chosen}/", f"{chosen}[")) for form in (path, address_of(path))
    )


def _traces_within(report: Report, chosen: str) -> dict[str, NodeHistory]:
    if found := {path: past for path, past in report.histories.items() if _within(path, chosen)}:
        return found
    fix = suggest(chosen, report.histories, f"`dagy show {report.run.id}` lists its nodes.")
    raise DagyError(f"Run {report.run.id} has no node '{chosen}'. {fix}")


def _show_node(terminal: Terminal, report: Report, chosen: str) -> None:
    histories = _traces_within(report, chosen)
    with suppress(AmbiguousPath):  # Then they are all listed.
        chosen = full_path(chosen, histories)
    if terminal.as_json:
        terminal.document({path: _node_document(report, past) for path, past in histories.items()})
        return
    rows = {path: report.row(path, [past]) for path, past in histories.items()}
    if (past := histories.get(chosen)) is None:  # calls of one function, which their arguments tell apart
        terminal.columns([[*row, cell(report.arguments(path), "dim")] for path, row in rows.items()])
        return
    terminal.columns(list(rows.values()))
    for title, values in (("Inputs", past.inputs), ("Outputs", past.outputs)):
        if values:
            terminal.say("\n", (title, "underline"))
            show_values(terminal, report.viewed(values))
    failures = [(f"Attempt {one.number}", one.error) for one in past.tries or () if one.error]
    for title, error in failures or ([(chosen, past.error)] if past.error else []):
        terminal.say("\n", (f"{title} failed:", "bold red"))
        show_error(terminal, error)


def _node_document(report: Report, past: NodeHistory) -> dict[str, Any]:
    return {
        "state": past.state.value,
        "attempts": past.attempts,
        "reused": past.reused,
        "started_at": _iso(past.started_at),
        "ended_at": _iso(past.ended_at),
        "reason": past.reason,
        "error": past.error,
        "inputs": to_json(report.viewed(past.inputs or {})),
        "outputs": to_json(report.viewed(past.outputs or {})),
    }


def logs(
    name: RunName = LAST,
    node_path: Annotated[
        str | None, typer.Argument(metavar="NODE_PATH", help="Only this node, and those inside it.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the run stops.")] = False,
    place: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """Print what a run's nodes logged and printed."""
    with Terminal(as_json) as terminal:
        store, run = find_run(place, name)
        if node_path is not None and not follow:
            _traces_within(Report(terminal, store, run, place), node_path)
        batches = (
            [line for line in batch if node_path is None or _within(line.path, node_path)]
            for batch in _log_batches(store, run, follow)
        )
        if as_json:
            terminal.documents({**line._asdict(), "at": _iso(line.at)} for batch in batches for line in batch)
            return
        printed = 0
        for batch in batches:
            printed += len(batch)
            terminal.lines(
                shown
                for line in batch
                for shown in log_lines(line.path, line.level, line.message, f"{local_time(line.at)[11:]} ")
            )
        if not printed:
            terminal.note(
                (f"Nothing was logged{f' by {node_path}' if node_path else ''} in run {run.id}.", "dim")
            )


def _log_batches(store: Store, run: RunRow, follow: bool) -> Iterator[list[LogLine]]:
    """The lines so far, a screenful or more at a time; with `follow`, later ones too."""
    seen = 0
    while True:
        goes_on = follow and run_state(store.runs.get(run.id)) in ("running", "queued")
        batch, size = [], 0
        for entry in store.runs.read(run, seen):
            seen += 1
            if isinstance(entry, Logged):
                batch.append(LogLine.of(entry))
                size += len(entry.message)
            if len(batch) == 1000 or size > 1 << 20:
                yield batch
                batch, size = [], 0
        yield batch
        if not goes_on:
            return
        time.sleep(_FOLLOW_SECONDS)
