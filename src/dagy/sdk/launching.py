"""Find a run's flow and drive it in this process. The public calls and the command line come through here."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from dagy.engine.plan.definitions import as_found_today, recorded_flow
from dagy.engine.plan.model import Plan
from dagy.engine.runtime.options import Options
from dagy.engine.runtime.stragglers import wait_for_stragglers
from dagy.engine.runtime.supervisor import drive
from dagy.executors.context import current_attempt
from dagy.runs.drafts import Draft, RunMaker, store_run
from dagy.runs.edits import edits_since
from dagy.runs.errors import Conflict
from dagy.runs.rerunning import check_can_rerun, draft_rerun
from dagy.runs.resuming import (
    claim_to_resume,
    has_same_wiring,
    plan_to_continue,
    queue_to_resume,
)
from dagy.runs.signals import send_signal
from dagy.runs.views import Run
from dagy.sdk.base_flow import BaseFlow
from dagy.sdk.loading import flow_today, remember, source_of
from dagy.spec.model import FlowSpec
from dagy.spec.params import bind_params
from dagy.store.actions import local_user
from dagy.store.run_meta import DEFAULT_ENVIRONMENT, RunMeta
from dagy.store.runs import Claim, RunBusy, RunRow, RunState
from dagy.store.store import Store, StoreAddress, open_store, store_named

if TYPE_CHECKING:
    from dagy.engine.preview import Verdict

_log = logging.getLogger("dagy")


def store_at(address: StoreAddress) -> Store:
    """Inside a task, the default is the store of its run."""
    if not address and (attempt := current_attempt.get()) and attempt.call.run.store:
        return store_named(attempt.call.run.store)
    return open_store(address)


def start(
    store: Store,
    flow: BaseFlow,
    params: Mapping[str, Any] | None,
    options: Options,
    *,
    run_id: str | None = None,
    meta: RunMeta | None = None,
) -> Run:
    """Run a flow. With a known `run_id`, resume that run or return its result."""
    plan = flow.compiled()
    known = store.runs.find(run_id) if run_id is not None else None
    if known is None:
        draft = maker_of(store, flow, plan, meta).draft(params or {}, run_id=run_id)
        if (finished := _own_and_drive(store, draft, flow, plan, options)) is not None:
            return finished
        known = store.runs.get(draft.run.id)  # another process took the id just now
    check_is_same(store, known, plan, params)
    return resume(store, known, options, flow, meta)


def resume(
    store: Store,
    run: RunRow,
    options: Options,
    flow: BaseFlow | None = None,
    meta: RunMeta | None = None,
) -> Run:
    if run.state is RunState.COMPLETED:
        return Run(store, run)
    if run.meta.needs_server:
        queue_to_resume(store, run)
        return _left_for_server(store, run)
    wait_for_stragglers(store, run)
    today = _spec_today(store, run, flow)
    plan = plan_to_continue(store, run, today)
    edits = edits_since(store, run, plan, today)
    claim = claim_to_resume(store, run)
    if claim is None:
        return Run(store, store.runs.get(run.id))
    for warning in edits.warnings(f"`dagy rerun {run.id}`"):
        _log.warning("%s", warning)
    if meta is not None:
        claim.run.meta.executor = meta.executor or claim.run.meta.executor
        claim.run.meta.no_cache |= meta.no_cache
    result = _driven(store, claim, plan, options)
    result.changed = edits.code + edits.config
    return result


def answer(store: Store, run: RunRow, path: str, value: Any, options: Options) -> Run:
    """Send a signal, and continue the run here unless another process owns it."""
    send_signal(store, run, path, value)
    return carry_on_here(store, run, options)


def carry_on_here(store: Store, run: RunRow, options: Options) -> Run:
    """Drive a run that has been sent something, unless another process owns it or has its code."""
    if run.meta.needs_server:
        return _left_for_server(store, run)
    with suppress(RunBusy):
        if not ((now := store.runs.get(run.id)).has_live_owner or now.state.ended):
            wait_for_stragglers(store, run)
            plan = plan_to_continue(store, run, _spec_today(store, run, None))
            if claim := store.runs.claim(run.id):
                return _driven(store, claim, plan, options)
    return Run(store, store.runs.get(run.id))


def _spec_today(store: Store, run: RunRow, flow: BaseFlow | None) -> FlowSpec | None:
    flow = flow or flow_today(as_found_today(store, run))
    return flow.graph().spec if flow else None


def _driven(store: Store, claim: Claim, plan: Plan, options: Options) -> Run:
    claim.run.params = as_found_today(store, claim.run).params
    return Run(store, drive(store, claim, plan, options), claim.entries)


def _left_for_server(store: Store, run: RunRow) -> Run:
    _log.warning("Run %s is left for `dagy serve` or `dagy worker`, which has its code.", run.id)
    return Run(store, store.runs.get(run.id))


class Rerun:
    """A new run, linked to an earlier one, that can be previewed before it is started."""

    def __init__(
        self,
        store: Store,
        earlier: RunRow,
        flow: BaseFlow | None = None,
        params: Mapping[str, Any] | None = None,
        from_node: str | None = None,
        only_failed: bool = False,
    ) -> None:
        self._store, self._earlier = store, earlier
        self._flow = flow or current_flow(store, earlier)
        self._plan = self._flow.compiled()
        maker = maker_of(store, self._flow, self._plan)
        self._draft = draft_rerun(maker, self._plan, earlier, params or {}, from_node, only_failed)

    def preview(self) -> list[Verdict]:
        from dagy.engine.preview import preview

        return preview(self._store, self._draft.run, self._plan)

    def start(self, options: Options) -> Run:
        check_can_rerun(self._earlier)
        wait_for_stragglers(self._store, self._earlier)
        finished = _own_and_drive(self._store, self._draft, self._flow, self._plan, options)
        assert finished is not None  # its id is random
        return finished


def current_flow(store: Store, run: RunRow) -> BaseFlow:
    """The run's flow as it is now or, if its source is gone, as it was recorded."""
    if (flow := flow_today(as_found_today(store, run))) is None:
        _log.warning(
            "The source of flow '%s' cannot be found, so it is wired as in run %s.", run.flow, run.id
        )
    return flow or BaseFlow.from_spec(recorded_flow(store, run))


def maker_of(store: Store, flow: BaseFlow, plan: Plan, meta: RunMeta | None = None) -> RunMaker:
    meta = meta or RunMeta()
    meta.source, meta.started_by = source_of(flow, plan.spec), local_user()
    if "://" not in store.address:  # a database server does not move with any one project
        meta.project = str(store.folder.parent)
    maker = RunMaker(store, plan.spec, plan.definition, meta)
    if (attempt := current_attempt.get()) and (caller := attempt.call.run).store == store.name:
        meta.called_by, meta.inline, maker.org = [caller.run_id, attempt.call.path], True, caller.org
        meta.started_by = None
        if caller.environment != DEFAULT_ENVIRONMENT:
            meta.environment = caller.environment
    return maker


def _own_and_drive(store: Store, draft: Draft, flow: BaseFlow, plan: Plan, options: Options) -> Run | None:
    claim = store_run(store, draft.run, draft.definition, own=True)
    if claim is None:
        return None
    remember(draft.run, flow)
    return _driven(store, claim, plan, options)


def check_is_same(store: Store, known: RunRow, plan: Plan, params: Mapping[str, Any] | None) -> None:
    fix = f"Use another run id, or `dagy rerun {known.id}` to make a new run that reuses its results."
    if not has_same_wiring(recorded_flow(store, known), plan.spec):
        which = f"flow '{known.flow}'" + (" as it was wired then" if known.flow == plan.spec.name else "")
        raise Conflict(f"Run {known.id} belongs to another flow: {which}. {fix}")
    if params is None:
        return
    codec, known = store.codec(), as_found_today(store, known)
    for name, value in bind_params(plan.spec, params).items():
        recorded = codec.decode(known.params[name]) if name in known.params else None
        if codec.encode(value) != known.params.get(name) and not _equal(value, recorded):
            raise Conflict(f"Run {known.id} was started with other parameters: '{name}' differs. {fix}")


def _equal(one: Any, other: Any) -> bool:
    """Mappings are the same parameters in any order of their keys."""
    with suppress(ValueError, TypeError):
        return isinstance(one, Mapping | list) and bool(one == other)
    return False
