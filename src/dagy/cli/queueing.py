"""The commands that queue a run for a worker, and follow its events."""

import json
from typing import Annotated

import typer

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
    runnable_flow,
)
from dagy.cli.terminal import Terminal
from dagy.runs.drafts import logical_text
from dagy.runs.submitting import Submitter, set_turn
from dagy.sdk.handles import Events
from dagy.sdk.launching import check_is_same
from dagy.sdk.workers import queue_maker
from dagy.store.store import open_store
from dagy.values.jsonform import to_json


def start(
    flow: FlowPath,
    pairs: ParamPairs = None,
    params_file: ParamsFile = None,
    run_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Name the run. A known id queues nothing.")
    ] = None,
    priority: Annotated[int, typer.Option(metavar="N", help="A higher one leaves the queue first.")] = 0,
    delay_seconds: Annotated[float, typer.Option(metavar="N", help="Keep it queued for this long.")] = 0,
    logical_time: LogicalTime = None,
    place: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """Queue a run for a worker or a server, and print its id."""
    with Terminal(as_json) as terminal:
        loaded = runnable_flow(terminal, flow)
        params, store = given_params(loaded.spec, pairs, params_file), open_store(place)
        draft = queue_maker(store, loaded).draft(
            params, run_id=run_id, logical_time=logical_text(logical_time)
        )
        set_turn(run := draft.run, priority, delay_seconds)
        if not Submitter(store).submit(draft):
            check_is_same(store, run := store.runs.get(run.id), loaded.compiled(), params)
        if as_json:
            terminal.document({"run_id": run.id, "state": run.state.value})
        else:
            terminal.say(run.id)
            follow = command_line(place, "events", run.id)
            terminal.note(
                f"It is {run.state}. `dagy worker` carries runs on, and `{follow}` follows this one."
            )


def events(
    name: RunName = LAST,
    after: Annotated[int, typer.Option(metavar="ID", min=0, help="Go on from this event.")] = 0,
    place: StorePlace = None,
) -> None:
    """Print a run's events as lines of JSON, until it ends."""
    with Terminal():
        store, run = find_run(place, name)
    for event in Events(store, run.id, after, masked=True):
        typer.echo(json.dumps(to_json({field: getattr(event, field) for field in event.__slots__})))
