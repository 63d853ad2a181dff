"""The commands that start, continue and stop runs."""

import json
import logging
from collections.abc import Callable
from contextlib import closing
from typing import Annotated, Any

import typer

import dagy
from dagy.cli.arguments import (
    LAST,
    AsJson,
    FlowPath,
    LogicalTime,
    ParamPairs,
    ParamsFile,
    RunName,
    StorePlace,
    command_line,
    find_run,
    given_params,
    loading_flows,
    runnable_flow,
)
from dagy.cli.dry_run import show_dry_run
from dagy.cli.progress import Progress
from dagy.cli.report import Report
from dagy.cli.terminal import Terminal
from dagy.engine.history import History
from dagy.engine.runtime.options import Options
from dagy.errors import DagyError
from dagy.executors.capture import logging_to_runs
from dagy.runs.drafts import logical_text
from dagy.runs.signals import awaited_topics, send_message
from dagy.sdk import launching
from dagy.spec.params import bind_params
from dagy.spec.problems import shown
from dagy.spec.validation.node_rules import unknown_executor
from dagy.store.database import StoreError
from dagy.store.run_meta import RunMeta
from dagy.store.runs import LeaseLost, RunState
from dagy.store.store import Store, open_store
from dagy.values.text import json_fix

_INTERRUPTED = 130
_EXIT_CODES = {RunState.FAILED: 1, RunState.WAITING: 3, RunState.CANCELLED: _INTERRUPTED}


def run(
    flow: FlowPath,
    pairs: ParamPairs = None,
    params_file: ParamsFile = None,
    run_id: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Name the run. A known id resumes it or gives its result."),
    ] = None,
    executor: Annotated[
        str | None, typer.Option(metavar="NAME", help="local, process, dask or a Dask scheduler's address.")
    ] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Compute cached nodes afresh.")] = False,
    logical_time: LogicalTime = None,
    place: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """Run a flow."""
    with Terminal(as_json) as terminal:
        loaded = runnable_flow(terminal, flow)
        params = given_params(loaded.spec, pairs, params_file)
        if executor is not None and (fix := unknown_executor(executor)):
            raise DagyError(f"There is no executor {shown(executor)}. {fix}")
        if run_id is None:
            bind_params(loaded.spec, params)  # so that a refusal leaves no store behind
        meta = RunMeta(executor=executor, no_cache=no_cache, logical_time=logical_text(logical_time))
        store = open_store(place)
        _drive(
            terminal,
            store,
            place,
            lambda options: launching.start(store, loaded, params or None, options, run_id=run_id, meta=meta),
        )


def resume(name: RunName = LAST, place: StorePlace = None, as_json: AsJson = False) -> None:
    """Continue a run, keeping its finished results."""
    with Terminal(as_json) as terminal:
        store, row = find_run(place, name)
        _drive(terminal, store, place, lambda options: launching.resume(store, row, options))


def rerun(
    name: RunName = LAST,
    pairs: ParamPairs = None,
    params_file: ParamsFile = None,
    from_node: Annotated[
        str | None,
        typer.Option("--from", metavar="NODE", help="Run this node again even if nothing changed."),
    ] = None,
    only_failed: Annotated[
        bool, typer.Option("--only-failed", help="Keep finished results although their code has changed.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what would be reused, what would run, and why.")
    ] = False,
    place: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """Run only what has changed or failed since a run."""
    with Terminal(as_json) as terminal:
        store, earlier = find_run(place, name)
        with loading_flows():
            flow = launching.current_flow(store, earlier).pinned()
            spec = flow.spec
        params = given_params(spec, pairs, params_file)
        planned = launching.Rerun(store, earlier, flow, params, from_node, only_failed=only_failed)
        if not dry_run:
            _drive(terminal, store, place, planned.start)
            return
        words = [word for pair in pairs or () for word in ("-p", pair)]
        words += ["--params", str(params_file)] if params_file else []
        words += ["--from", from_node] if from_node else []
        words += ["--only-failed"] if only_failed else []
        command = command_line(place, "rerun", earlier.id, *words)
        show_dry_run(terminal, store, earlier, spec, planned.preview(), command)


def signal(
    name: RunName,
    node_path: Annotated[str, typer.Argument(metavar="NODE_PATH", help="Such as gate or 'each[3]/gate'.")],
    value: Annotated[str, typer.Option(metavar="JSON", help="For an approval: '{\"approved\": true}'.")],
    place: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """Answer a waiting node, and continue the run."""
    with Terminal(as_json) as terminal:
        answer = _read_answer(value)
        store, row = find_run(place, name)
        _drive(
            terminal, store, place, lambda options: launching.answer(store, row, node_path, answer, options)
        )


def send(
    name: RunName,
    topic: Annotated[str, typer.Argument(help="The one that the flow gives to dagy.receive.")],
    value: Annotated[str, typer.Option(metavar="JSON", help="The message, such as '\"hello\"'.")],
    place: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """Send a message to a durable flow, and continue the run."""
    with Terminal(as_json) as terminal:
        message = _read_answer(value)
        store, row = find_run(place, name)
        awaited = awaited_topics(store, History().add(store.runs.read(row)).nodes)
        send_message(store, row, topic, message)
        if awaited and topic not in awaited:
            terminal.warn(
                f"The run waits on {', '.join(map(shown, awaited))}. "
                f"This message is kept until it asks for one on {shown(topic)}."
            )
        _drive(terminal, store, place, lambda options: launching.carry_on_here(store, row, options))


def cancel(name: RunName, place: StorePlace = None, as_json: AsJson = False) -> None:
    """Stop a run, in whichever process it is."""
    with Terminal(as_json) as terminal:
        store, before = find_run(place, name)
        after = dagy.cancel(before.id, store=store)
        if as_json:
            terminal.document(after.to_json())
        elif not after.state.ended:
            terminal.say(f"Run {after.id} has been asked to stop, but its process has not answered yet.")
        elif before.state.ended or after.state is not RunState.CANCELLED:
            terminal.say(f"Run {after.id} had already ended: {after.state}.")
        else:
            terminal.say(f"Run {after.id} is cancelled.")
            terminal.commands((command_line(place, "resume", after.id), "continue it"))
        raise typer.Exit(0 if after.state.ended else 1)


def _read_answer(written: str) -> Any:
    try:
        return json.loads(written)
    except (ValueError, RecursionError) as error:
        fix = f"{json_fix(written, error.pos)} " if isinstance(error, json.JSONDecodeError) else ""
        raise DagyError(
            f"--value {shown(written)} is not JSON: {error}. {fix}"
            """Quote it for your shell, as in --value '{"approved": true}' or --value '"some text"'."""
        ) from None


def _drive(
    terminal: Terminal, store: Store, place: str | None, launch: Callable[[Options], dagy.Run]
) -> None:
    progress, interrupted = Progress(terminal, store), False
    log = logging.getLogger("dagy")
    log.addHandler(progress.warnings)
    try:
        with closing(progress), loading_flows(), logging_to_runs():
            run_id = launch(Options(echo=False, on_start=progress.begin, on_entries=progress.add)).id
    except KeyboardInterrupt:
        if progress.run_id is None:
            raise
        run_id, interrupted = progress.run_id, True
    except DagyError as error:
        # Such as an executor that cannot be reached: the run has recorded it as its failure.
        if progress.run_id is None or isinstance(error, StoreError | LeaseLost):
            raise
        run_id = progress.run_id
    finally:
        log.removeHandler(progress.warnings)
    report = Report(terminal, store, store.runs.get(run_id), place)
    if progress.run_id is None and (report.run.state.ended or not report.run.meta.needs_server):
        why = "has already ended" if report.run.state.ended else "is carried on by another process"
        terminal.note((f"Run {run_id} {why}, so nothing was run here.", "dim"))
    if terminal.as_json:
        terminal.document(report.document())
    else:
        report.show()
    raise typer.Exit(_INTERRUPTED if interrupted else _EXIT_CODES.get(report.run.state, 0))
