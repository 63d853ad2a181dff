"""Warn of an event trigger that follows a flow which cannot be found, since it would never fire."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

from dagy.runs.project_files import project_files
from dagy.spec.model import FlowSpec
from dagy.spec.problems import Problem, line_of, suggest
from dagy.spec.triggers import ANY_FLOW, EventTrigger, read_triggers
from dagy.store.store import Store

_DEEPEST: Final = 4
_LARGEST_FILE: Final = 1 << 20
_NAME: Final = re.compile(
    r"""(?m)(?:^\s*def |^name:\s*["']?|"name":\s*"|\bname=["']|^(?=\w+ = ))([\w.+-]+)"""
)


def unknown_flows(spec: FlowSpec, store: Store | None, org: str, known: Iterable[str] = ()) -> list[Problem]:
    """A flow is known by `known`, by the store's runs and deployments, or by a file in the flow's folder."""
    followed = {
        index: trigger.flow
        for index, trigger in read_triggers(spec)[0].items()
        if isinstance(trigger, EventTrigger) and trigger.flow and trigger.flow != ANY_FLOW
    }
    if not followed:
        return []
    names = {spec.name, *known, *(_names_in(spec.folder) if spec.file else ())}
    if store is not None:
        names |= {deployed.flow for deployed in store.deployments.find(org=org)}
        names |= {trigger.flow for trigger in store.triggers.find(org=org)}
    return [
        Problem(
            "unknown-flow",
            f"trigger {index + 1} follows the flow '{name}', which is not here and has never run",
            suggest(name, sorted(names), "Check its name, or deploy it."),
            file=spec.file,
            line=line_of(spec.lines, ("triggers", index, "flow")),
            severity="warning",
        )
        for index, name in followed.items()
        if name not in names and not (store and store.runs.latest(org=org, flow=name, limit=1))
    ]


def flows_elsewhere(spec: FlowSpec, store: Store, org: str, environment: str) -> list[Problem]:
    """A trigger follows runs of its own environment only, so an alert deployed in another stays silent."""
    others = [row for row in store.deployments.find(org=org, active=1) if row.flow != spec.name]
    problems = []
    for index, trigger in read_triggers(spec)[0].items():
        if isinstance(trigger, EventTrigger):
            places = sorted({row.environment for row in others if trigger.flow in (ANY_FLOW, row.flow)})
            if places and environment not in places:
                cause = (
                    f"trigger {index + 1} sees only runs in '{environment}', "
                    f"and what it follows is deployed in {', '.join(places)}"
                )
                fix = f"Deploy this flow with --env {places[0]}."
                line = line_of(spec.lines, ("triggers", index, "flow"))
                problems.append(
                    Problem("flow-elsewhere", cause, fix, file=spec.file, line=line, severity="warning")
                )
    return problems


def _names_in(folder: Path) -> Iterator[str]:
    """All that could name a flow. Nothing is imported or parsed, so it errs toward silence."""
    for file in project_files(folder, _DEEPEST):
        with suppress(OSError):
            if (
                file.suffix.lower() in (".py", ".yaml", ".yml", ".json")
                and file.stat().st_size < _LARGEST_FILE
            ):
                yield file.stem
                yield from _NAME.findall(file.read_text(encoding="utf-8-sig", errors="replace"))
