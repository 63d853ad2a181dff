"""`dagy backfill`: run the past ticks of a flow's schedule."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dagy.cli.arguments import AsJson, StorePlace, checked_flow, command_line
from dagy.cli.maintenance import Org
from dagy.cli.terminal import Terminal, cell
from dagy.cli.wording import COLOURS, counted
from dagy.engine.runtime.options import Options
from dagy.errors import DagyError
from dagy.runs.drafts import RunMaker
from dagy.runs.submitting import Submitter
from dagy.sdk import launching
from dagy.sdk.base_flow import BaseFlow
from dagy.spec.problems import InvalidFlow, shown
from dagy.store.run_meta import DEFAULT_ENVIRONMENT, RunMeta
from dagy.store.runs import DEFAULT_ORG
from dagy.store.store import Store, open_store

if TYPE_CHECKING:
    from dagy.runs.triggers.registering import Trigger
    from dagy.runs.triggers.schedules import Backfilled


def backfill(
    flow: Annotated[
        str, typer.Argument(metavar="FLOW", help="As `dagy run` takes it, or a deployed flow's name.")
    ],
    start: Annotated[
        str,
        typer.Option(
            "--start", "--from", metavar="TIME", help="In the schedule's zone, unless it has an offset."
        ),
    ],
    end: Annotated[
        str | None,
        typer.Option(
            "--end", "--to", metavar="TIME", help="Included; a date means all of it.", show_default="now"
        ),
    ] = None,
    redo: Annotated[bool, typer.Option("--redo", help="Also the ticks that have already run.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the ticks.")] = False,
    environment: Annotated[str | None, typer.Option("--environment", "--env", "-e", metavar="NAME")] = None,
    org: Org = DEFAULT_ORG,
    place: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """Run a schedule's past ticks: here and in order, or on the servers if the flow is deployed."""
    from dagy.runs.triggers.schedules import Schedules, past_range

    with Terminal(as_json) as terminal:
        store = open_store(place)
        triggers, loaded = _schedules(store, org, flow, environment)
        schedules, ticks = Schedules(store, Submitter(store)), []
        for trigger in triggers:
            span = past_range(
                trigger, _time(start, "--start"), _time(end, "--end", is_end=True) if end else None
            )
            is_queued = bool(trigger.deployment) and not dry_run
            found = schedules.backfill(
                trigger, _deployed_maker(store, trigger) if is_queued else None, *span, redo
            )
            ticks += [(tick, trigger) for tick in found]
        rows: list[dict[str, Any]] = []
        for tick, trigger in sorted(ticks, key=lambda each: each[0].scheduled_at):
            has_stopped = any(row["created"] and row["state"] in ("failed", "cancelled") for row in rows)
            runs_here = tick.created and not trigger.deployment and not dry_run
            if runs_here and loaded and not has_stopped:
                _run_here(store, loaded, trigger, tick)
            rows.append(
                _report(terminal, store, tick._replace(created=False) if runs_here and has_stopped else tick)
            )
        failed = [row["run_id"] for row in rows if row["created"] and row["state"] in ("failed", "cancelled")]
        if as_json:
            terminal.document(rows)
        elif failed:
            terminal.say("It stopped at the run that did not complete. Mend that, then backfill again.")
            terminal.commands(
                (command_line(place, "show", failed[0]), "see why"),
                (command_line(place, "rerun", failed[0]), "after a fix"),
            )
        else:
            made = counted(sum(row["created"] for row in rows), "tick")
            verb = "would run" if dry_run else "queued for the servers" if triggers[0].deployment else "run"
            hint = "" if redo or all(row["created"] for row in rows) else " --redo runs the others again."
            terminal.say(f"{made} of {len(rows):,} {verb}.{hint}")
        raise typer.Exit(1 if failed else 0)


def _time(text: str, option: str, *, is_end: bool = False) -> datetime:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise DagyError(f"{option} cannot be {shown(text)}. Write 2027-05-01 or 2027-05-01T06:30.") from None
    is_date = len(text.strip()) <= len("2027-05-01")
    return moment.replace(hour=23, minute=59, second=59) if is_end and is_date else moment


def _schedules(
    store: Store, org: str, flow: str, environment: str | None
) -> "tuple[list[Trigger], BaseFlow | None]":
    """Those that are deployed, or else those of the flow as it is here, under the ids that a worker gives."""
    from dagy.runs.triggers.registering import find_triggers, trigger_rows

    loaded = None
    if not store.deployments.find(org=org, flow=flow, active=1):
        loaded, problems = checked_flow(flow)
        if any(problem.severity == "error" for problem in problems):
            raise InvalidFlow(problems)
        flow = loaded.spec.name
    in_force = find_triggers(store, org=org, flow=flow, environment=environment, kind="schedule")
    triggers = [trigger for trigger in in_force if trigger.deployment]
    if len(places := sorted({trigger.environment for trigger in triggers})) > 1:
        raise DagyError(f"Flow '{flow}' is deployed in {', '.join(places)}. Name one with --env.")
    if loaded and not triggers and org == DEFAULT_ORG:
        environment = environment or loaded.spec.environment or DEFAULT_ENVIRONMENT
        rows = trigger_rows(store, org, environment, "", loaded.spec)[0]
        triggers = [row for row in rows if row.kind == "schedule"]
    if not triggers:
        raise DagyError(
            f"Flow '{flow}' has no schedule here. For one past time: dagy run --logical-time TIME."
        )
    return triggers, loaded


def _deployed_maker(store: Store, trigger: "Trigger") -> RunMaker:
    from dagy.runs.deployments.versions import Deployments
    from dagy.server.flow_code import stand_in, with_code

    program = Deployments(store).program(trigger.deployment)
    spec = with_code(store, stand_in(trigger.org, program.meta), program.spec)
    return RunMaker(store, spec, program.definition, program.meta, trigger.org)


def _run_here(store: Store, flow: BaseFlow, trigger: "Trigger", tick: "Backfilled") -> None:
    meta = RunMeta(
        environment=trigger.environment, trigger="backfill", scheduled_at=tick.scheduled_at.isoformat()
    )
    launching.start(store, flow, trigger.params, Options(echo=False), run_id=tick.run_id, meta=meta)


def _report(terminal: Terminal, store: Store, tick: "Backfilled") -> dict[str, Any]:
    run = store.runs.find(tick.run_id)
    state = run.state.value if run else None
    if not terminal.as_json:
        said = cell(state or "not run", COLOURS.get(state or "", "dim"))
        earlier = cell("earlier" if run and not tick.created else "", "dim")
        terminal.columns([[cell(tick.scheduled_at.isoformat()), cell(run.id if run else ""), said, earlier]])
    return {
        "scheduled_at": tick.scheduled_at.isoformat(),
        "run_id": tick.run_id,
        "created": tick.created,
        "state": state,
    }
