"""`dagy limits`: who holds each shared limit, and who waits for it."""

from dataclasses import asdict
from typing import Annotated

import typer

from dagy.cli.arguments import AsJson, StorePlace, existing_store
from dagy.cli.maintenance import Org
from dagy.cli.terminal import Terminal, cell
from dagy.errors import DagyError
from dagy.spec.problems import suggest
from dagy.store.runs import DEFAULT_ORG
from dagy.store.tables.limit_lines import LimitReport

_WAITERS_SHOWN = 20


def limits(
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="Only this limit, in full.")] = None,
    org: Org = DEFAULT_ORG,
    place: StorePlace = None,
    as_json: AsJson = False,
) -> None:
    """Show the shared limits, with who holds them and who waits."""
    with Terminal(as_json) as terminal:
        store = existing_store(place)
        reports = {report.name: report for report in store.limits.report(org)} if store else {}
        if name is not None and name not in reports:
            raise DagyError(f"No run has used a limit '{name}' here. {suggest(name, reports)}".strip())
        chosen = [reports[name]] if name else list(reports.values())
        if as_json:
            terminal.document([asdict(report) for report in chosen])
        elif not chosen:
            terminal.say("No run has used a limit here. A flow file defines them under `limits:`.")
        else:
            for report in chosen:
                _show(terminal, report, None if name else _WAITERS_SHOWN)


def _show(terminal: Terminal, report: LimitReport, most: int | None) -> None:
    facts = [f"{report.concurrency:,} at once"] if report.concurrency else []
    facts += [f"{report.rate} ({report.started:,} in this window)"] if report.rate else []
    terminal.say((report.name, "bold"), f"  {', '.join(facts)}")
    rows = [
        [
            cell(role, colour),
            cell(party.run_id),
            cell(party.flow),
            cell(party.path or "(the whole run)"),
            cell("" if party.key is None else f"key {party.key}", "dim"),
        ]
        for role, colour, parties in (
            ("holds", "green", report.holders),
            ("waits", "yellow", report.waiters[:most]),
        )
        for party in parties
    ]
    if rows:
        terminal.columns(rows, indent="  ")
    if most is not None and len(report.waiters) > most:
        terminal.say(f"  and {len(report.waiters) - most:,} more: dagy limits {report.name}")
