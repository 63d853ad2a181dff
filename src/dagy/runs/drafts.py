"""Bring a run into being, or back to life. Nothing here needs the flow's code."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Mapping
from typing import Any

from dagy.engine.plan.definitions import Definition
from dagy.engine.run_facts import run_codec
from dagy.errors import DagyError
from dagy.executors.work import placed
from dagy.store.journal import RunChanged
from dagy.store.run_meta import RunMeta
from dagy.store.runs import DEFAULT_ORG, Claim, RunRow, RunState
from dagy.store.store import Store
from dagy.values.codec import UnstorableValue


def new_run(
    store: Store,
    definition: Definition,
    params: Mapping[str, Any],
    *,
    run_id: str | None = None,
    org: str = DEFAULT_ORG,
    meta: RunMeta | None = None,
    secrets: frozenset[str] = frozenset(),
) -> RunRow:
    """A run that is not stored yet. `params` come from `bind_params`, and may hold the `secrets`."""
    if run_id is not None and not (
        isinstance(run_id, str) and re.fullmatch(r"[^\s/]{1,200}", run_id) and run_id.isprintable()
    ):
        raise DagyError(
            f"{run_id!r} cannot be a run id. Use text of 1 to 200 characters, with no space or slash."
        )
    codec, values = run_codec(store, definition.secrets | secrets), {}
    for name, value in params.items():
        try:
            values[name] = codec.encode(value)
        except UnstorableValue as error:
            raise placed(error, f"Parameter '{name}'") from None
    return RunRow(run_id or os.urandom(8).hex(), definition.name, values, org, meta=meta or RunMeta())


def link_rerun(run: RunRow, earlier: RunRow, from_node: str | None = None) -> None:
    """Make a new run a rerun of an earlier one."""
    meta, before = run.meta, earlier.meta
    run.parent, run.org = earlier.id, earlier.org
    meta.environment, meta.trigger, meta.scheduled_at = (
        before.environment,
        before.trigger,
        before.scheduled_at,
    )
    meta.executor, meta.origin = meta.executor or before.executor, before.origin or earlier.id
    meta.renewals = [*before.renewals, *([[from_node, run.id]] if from_node else [])]
    # What an unfinished rerun never got to is still to be had from the runs before it.
    meta.reuses = [earlier.id, *(() if earlier.state is RunState.COMPLETED else before.reuses)]


def store_run(store: Store, run: RunRow, definition: Definition, *, own: bool) -> Claim | None:
    """Add the run, owned or queued; None if its id is taken. It joins a transaction that is open."""
    return store.runs.create(run, run_codec(store, definition.secrets).encode(definition.text), own=own)


def claim_to_resume(store: Store, run_id: str) -> Claim | None:
    """Claim a run and give its failed nodes fresh retries. None if it has completed. Raises RunBusy."""
    claim = store.runs.claim(run_id, restart=True)
    if claim is not None:
        try:
            store.runs.append(claim, [RunChanged(time.time(), "resumed")])
        except BaseException:
            store.runs.abandon(claim)
            raise
    return claim


def queue_to_resume(store: Store, run_id: str) -> None:
    """As `claim_to_resume`, but leave the run for another process to claim."""
    if claim := claim_to_resume(store, run_id):
        claim.run.state, claim.run.wake_at = RunState.QUEUED, None
        store.runs.release(claim, [RunChanged(time.time(), RunState.QUEUED)])
