"""Draft a rerun: a new run that takes the results of an earlier one. It needs the flow's code."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dagy.engine.paths import address_of, full_path
from dagy.engine.plan.definitions import as_found_today
from dagy.engine.plan.model import Plan
from dagy.engine.reuse.renewals import check_from_node, is_inside_body
from dagy.errors import DagyError
from dagy.runs.drafts import Draft, RunMaker
from dagy.runs.errors import Refused
from dagy.spec.defaults import varying_defaults
from dagy.spec.model import UNSET
from dagy.spec.problems import suggest
from dagy.store.run_meta import TRIAL
from dagy.store.runs import RunBusy, RunRow, RunState
from dagy.store.store import Store


def draft_rerun(
    maker: RunMaker,
    plan: Plan,
    earlier: RunRow,
    params: Mapping[str, Any],
    from_node: str | None,
    only_failed: bool = False,
) -> Draft:
    store, before = maker.store, earlier.meta
    if from_node is not None:
        try:
            check_from_node(plan, from_node)
            if is_inside_body(plan, from_node):
                from_node = _call_named(store, earlier, from_node)
        except DagyError as error:
            raise Refused(str(error), "from_node") from None
        _check_iteration(store, earlier, from_node)
    is_whole = earlier.state is RunState.COMPLETED and before.trigger != TRIAL
    codec, recorded = store.codec(), as_found_today(store, earlier).params
    names = recorded.keys() & plan.spec.params.keys() - params
    if defaulted := {
        name for name in names & {*before.defaulted} if plan.spec.params[name].default is not UNSET
    }:
        names -= defaulted - varying_defaults(plan.spec)
    kept = {name: codec.decode(recorded[name]) for name in names}
    # A secret in a kept value is sealed again.
    definition = replace(maker.definition, secrets=maker.definition.secrets | codec.masker.secrets)
    run = (
        replace(maker, definition=definition, org=earlier.org)
        .draft(
            {**kept, **params},
            environment=before.environment,
            trigger=None if before.trigger == TRIAL else before.trigger,
            scheduled_at=before.scheduled_at,
            logical_time=earlier.logical_time.isoformat(),
            executor=maker.meta.executor or before.executor,
            only_failed=only_failed,
            origin=before.origin or earlier.id,
            # What an unfinished rerun or a trial never got to is still to be had from the runs before it.
            reuses=[earlier.id, *(() if is_whole else before.reuses)],
        )
        .run
    )
    run.parent = earlier.id
    run.meta.renewals = [*before.renewals, *([[from_node, run.id]] if from_node else [])]
    return Draft(run, maker.definition)


def check_can_rerun(earlier: RunRow) -> None:
    if earlier.has_live_owner or earlier.state is RunState.QUEUED:
        raise RunBusy(
            f"Run {earlier.id} is still {earlier.state}, so a rerun would repeat its work. "
            f"Wait for it, or stop it with `dagy cancel {earlier.id}`."
        )


def _call_named(store: Store, run: RunRow, name: str) -> str:
    paths = dict.fromkeys(entry.path for entry in store.runs.read(run) if entry.path)
    if (path := full_path(name, paths)) not in paths:
        fix = suggest(name, set(map(address_of, paths)), f"`dagy show {run.id}` lists them.")
        raise DagyError(f"Run {run.id} has no call '{name}' to rerun from. {fix}")
    return path


def _check_iteration(store: Store, run: RunRow, path: str) -> None:
    """A mistyped index would rerun nothing of what was meant."""
    if iteration := "".join(path.rpartition("]")[:2]):
        wanted = re.compile(r"(\[[^\]]*\])?/".join(map(re.escape, iteration.split("/"))))
        if not any(wanted.match(entry.path) for entry in store.runs.read(run)):
            message = f"Run {run.id} has no iteration '{iteration}'. `dagy show {run.id}` lists them."
            raise Refused(message, "from_node")
