"""Start, cancel, signal, resume and rerun runs. Each only changes the store: runners do the work."""

import base64
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dagy.engine.answers import BadAnswer, SignalRefused
from dagy.runs.deployments.programs import Program
from dagy.runs.deployments.versions import Deployments
from dagy.runs.drafts import link_rerun, queue_to_resume
from dagy.runs.signals import cancel_run, send_signal
from dagy.runs.submitting import Draft, Intake
from dagy.server.access.tokens import Caller
from dagy.server.errors import Refusal
from dagy.server.flows.files import FlowFiles
from dagy.server.inspector.pool import Inspectors
from dagy.server.models.runs import Budget, RerunRequest, RerunStep, RunRequest
from dagy.server.runners.pool import can_run
from dagy.server.settings import Settings
from dagy.spec.literals import write_data
from dagy.store.run_meta import DEFAULT_ENVIRONMENT
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store
from dagy.values.codec import UnstorableValue


class RunControl:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        inspectors: Inspectors,
        flows: FlowFiles,
        deployments: Deployments,
        intake: Intake,
        on_changed: Callable[[RunRow, bool], None],
    ) -> None:
        self._store = store
        self._settings = settings
        self._inspectors = inspectors
        self._flows = flows
        self._deployments = deployments
        self._intake = intake
        self._on_changed = on_changed

    def get(self, org: str, run_id: str) -> RunRow:
        run = self._store.runs.find(run_id)
        if run is None or run.org != org:
            raise Refusal(404, f"There is no run '{run_id}'. GET /runs lists the runs.", field="run_id")
        return run

    def start(self, caller: Caller, name: str, request: RunRequest, key: str | None) -> RunRow:
        org, run_id, fingerprint = caller.org, None, None
        if key is not None:
            run_id = _digest([org, name, key])
            fingerprint = _digest([write_data(request.params), request.environment, request.version])
        if run_id is None or not self._store.runs.find(run_id):
            program, environment = self._chosen(org, name, request)
            draft = self._draft(
                caller, program, request.params, run_id=run_id, environment=environment, request=fingerprint
            )
            if self._intake.accept(draft):
                return draft.run
            run_id = draft.run.id
        earlier = self.get(org, run_id)
        if earlier.meta.request != fingerprint:
            message = f"This key started run {run_id} with another request. Use a new key for a new run."
            raise Refusal(422, message, field="Idempotency-Key")
        return earlier

    def _draft(self, caller: Caller, program: Program, params: dict[str, Any], **details: Any) -> Draft:
        if not caller.may("editor"):
            self._intake.confine_paths(caller.org, program, params)
        return self._intake.draft(caller.org, program, params, **details)

    def _chosen(self, org: str, name: str, request: RunRequest) -> tuple[Program, str | None]:
        deployments, environment = self._deployments, request.environment
        if request.version is not None:
            found = deployments.select(org, flow=name, version=request.version, environment=environment)
            if not found:
                place = f" in '{environment}'" if environment else ""
                raise Refusal(
                    404, f"Flow '{name}' has no version '{request.version}'{place}.", field="version"
                )
        elif environment is not None:
            found = [deployments.active(org, name, environment)]
        elif (flow := self._flows.find(org, name)) or not (
            found := deployments.select(org, flow=name, active=1)
        ):
            return (flow or self._flows.get(org, name)).runnable(), None
        if len(found) > 1:
            places = ", ".join(sorted(deployed.environment for deployed in found))
            raise Refusal(422, f"Flow '{name}' is deployed in {places}. Name one.", field="environment")
        return deployments.program(found[0].id), found[0].environment

    def cancel(self, run: RunRow) -> RunRow:
        if run.state.ended:
            return run
        cancel_run(self._store, run)
        now = self._store.runs.get(run.id)
        self._on_changed(now, now.state is RunState.CANCELLED and not run.has_live_owner)
        return now

    def signal(self, run: RunRow, path: str, value: Any) -> RunRow:
        try:
            send_signal(self._store, run, path, value)
        except (BadAnswer, UnstorableValue) as error:
            raise Refusal(422, str(error), field="value") from None
        except SignalRefused as error:
            raise Refusal(409, str(error), field="node_path") from None
        self._on_changed(run, False)
        return self._store.runs.get(run.id)

    def resume(self, run: RunRow, budget: Budget | None) -> RunRow:
        if run.state is RunState.COMPLETED:
            return run
        self._check_is_ours(run, "resume")
        self._inspectors.ask(run.org, "check_resume", run_id=run.id)
        with self._store.database.transaction(sync=True):
            queue_to_resume(self._store, run.id)
            if budget is not None:
                meta = json.dumps(run.meta.to_json() | {"budget": budget.model_dump()})
                self._store.database.execute("UPDATE runs SET meta = ? WHERE num = ?", (meta, run.num))
        self._on_changed(run, False)
        return self._store.runs.get(run.id)

    def rerun(self, caller: Caller, earlier: RunRow, request: RerunRequest) -> RunRow:
        if earlier.has_live_owner or earlier.state is RunState.QUEUED:
            message = f"Run {earlier.id} is still {earlier.state}. Wait for it, or cancel it, and then rerun."
            raise Refusal(409, message)
        draft = self._rerun_draft(caller, earlier, request)
        if request.from_node is not None:
            self._preview(draft, request, listed=False)
        self._intake.accept(draft)
        return draft.run

    def preview_rerun(self, caller: Caller, earlier: RunRow, request: RerunRequest) -> list[RerunStep]:
        return self._preview(self._rerun_draft(caller, earlier, request), request, listed=True)

    def _rerun_draft(self, caller: Caller, earlier: RunRow, request: RerunRequest) -> Draft:
        self._check_is_ours(earlier, "rerun")
        program, environment = self._as_it_is_now(earlier), earlier.meta.environment
        draft = self._draft(caller, program, request.params, stored=earlier.params, environment=environment)
        link_rerun(draft.run, earlier, request.from_node)
        return draft

    def _as_it_is_now(self, run: RunRow) -> Program:
        if run.meta.deployment:
            environment = run.meta.environment or DEFAULT_ENVIRONMENT
            active = self._deployments.select(run.org, flow=run.flow, environment=environment, active=1)
            return self._deployments.program(active[0].id if active else run.meta.deployment)
        if run.meta.source.file:
            in_file = self._flows.in_file(run.org, Path(run.meta.source.file))
            for flow in in_file:
                if flow.name == run.flow or flow.source != "python" or not flow.report.document:
                    return flow.runnable()
        recorded = self._inspectors.ask(run.org, "recorded_program", run_id=run.id)
        return Program.model_validate(recorded)

    def _preview(self, draft: Draft, request: RerunRequest, *, listed: bool) -> list[RerunStep]:
        run = draft.run
        params = {name: base64.b64encode(value).decode() for name, value in run.params.items()}
        steps = self._inspectors.ask(
            run.org,
            "preview_rerun",
            program=draft.program.model_dump(mode="json"),
            run={
                "id": run.id,
                "flow": run.flow,
                "org": run.org,
                "parent": run.parent,
                "meta": run.meta.to_json(),
                "params": params,
            },
            from_node=request.from_node,
            listed=listed,
        )
        return [RerunStep.model_validate(step) for step in steps]

    def _check_is_ours(self, run: RunRow, command: str) -> None:
        if not can_run(self._settings, run.meta):
            raise Refusal(
                409, f"The flow of run {run.id} is not in the served folder. Use `dagy {command} {run.id}`."
            )


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]
