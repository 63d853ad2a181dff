"""What the API's callers ask of runs: choose the flow or deployment, check the caller, and tell `runs/`."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dagy.engine.answers import BadAnswer, SignalRefused
from dagy.engine.plan.definitions import as_found_today
from dagy.runs.deployments.programs import Program
from dagy.runs.deployments.versions import Deployments
from dagy.runs.drafts import Draft, logical_text
from dagy.runs.rerunning import check_can_rerun
from dagy.runs.resuming import queue_to_resume
from dagy.runs.signals import cancel_run, has_to_clean_up, send_message, send_signal
from dagy.runs.submitting import Submitter, set_turn
from dagy.server.access.tokens import Caller
from dagy.server.errors import Refusal
from dagy.server.flows.files import FlowFiles
from dagy.server.inspector.pool import Inspectors
from dagy.server.models.runs import Budget, RerunRequest, RerunStep, RunRequest
from dagy.server.run_makers import ServedRunMaker
from dagy.server.runners.pool import can_run
from dagy.server.settings import Settings
from dagy.spec.literals import write_data
from dagy.store.run_meta import DEFAULT_ENVIRONMENT
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store
from dagy.values.codec import UnstorableValue


@dataclass
class RunRequests:
    _store: Store
    _settings: Settings
    _inspectors: Inspectors
    _flows: FlowFiles
    _deployments: Deployments
    _submitter: Submitter
    _on_cancelled: Callable[[RunRow], None]

    def maker(self, org: str, program: Program) -> ServedRunMaker:
        shared = self._store, program.spec, program.definition, program.meta, org
        folder = self._settings.folder_of(org)
        return ServedRunMaker(*shared, program=program, folder=folder, inspectors=self._inspectors)

    def get(self, org: str, run_id: str) -> RunRow:
        run = self._store.runs.find(run_id)
        if run is None or run.org != org:
            raise Refusal(404, f"There is no run '{run_id}'. GET /runs lists the runs.", field="run_id")
        return run

    def start(self, caller: Caller, name: str, request: RunRequest, key: str | None) -> RunRow:
        org, run_id, digest = caller.org, request.run_id, None
        moment = logical_text(request.logical_time)
        if run_id is None and key is not None:
            run_id = _digest([org, name, key])
        elif re.fullmatch("[0-9a-f]{20}", run_id or ""):
            raise Refusal(422, "Ids of 20 hex digits are kept for triggers. Choose another.", field="run_id")
        if run_id is not None:
            asked = [write_data(request.params), request.environment, request.version]
            digest = _digest([*asked, moment] if moment else asked)
        if run_id is None or not self._store.runs.find(run_id):
            program, environment = self._chosen(org, name, request)
            maker = self._maker_for(caller, program, request.params)
            draft = maker.draft(
                request.params,
                run_id=run_id,
                environment=environment,
                request=digest,
                logical_time=moment,
            )
            set_turn(draft.run, request.priority, request.delay_seconds)
            if self._submitter.submit(draft):
                return draft.run
            run_id = draft.run.id
        earlier = self._store.runs.get(run_id)
        if request.run_id and (earlier.org, earlier.flow, earlier.meta.request) != (org, name, digest):
            raise Refusal(409, f"Another request started run {run_id}. Use another id.", field="run_id")
        if earlier.meta.request != digest:
            message = f"This key started run {run_id} with another request. Use a new key for a new run."
            raise Refusal(422, message, field="Idempotency-Key")
        return earlier

    def _maker_for(self, caller: Caller, program: Program, params: dict[str, Any]) -> ServedRunMaker:
        maker = self.maker(caller.org, program)
        maker.meta.started_by = caller.name
        if not caller.may("editor"):
            maker.confine_paths(params)
        return maker

    def _chosen(self, org: str, name: str, request: RunRequest) -> tuple[Program, str | None]:
        deployments, environment = self._deployments, request.environment
        if request.version is not None:
            found = self._store.deployments.find(
                org=org, flow=name, version=request.version, environment=environment
            )
            if not found:
                place = f" in '{environment}'" if environment else ""
                raise Refusal(
                    404, f"Flow '{name}' has no version '{request.version}'{place}.", field="version"
                )
        elif environment is not None:
            found = [deployments.active(org, name, environment)]
        elif (flow := self._flows.find(org, name)) or not (
            found := self._store.deployments.find(org=org, flow=name, active=1)
        ):
            return (flow or self._flows.get(org, name)).runnable(), None
        if len(found) > 1:
            places = ", ".join(sorted(deployed.environment for deployed in found))
            raise Refusal(422, f"Flow '{name}' is deployed in {places}. Name one.", field="environment")
        return deployments.program(found[0].id), found[0].environment

    def cancel(self, run: RunRow, by: str) -> RunRow:
        if run.state.ended:
            return run
        cleans_up = can_run(self._store, self._settings, run) and has_to_clean_up(self._store, run)
        cancel_run(self._store, run, by, by_next_owner=cleans_up)
        now = self._store.runs.get(run.id)
        if now.state is RunState.CANCELLED and not run.has_live_owner:
            self._on_cancelled(now)
        return now

    def signal(self, run: RunRow, path: str, value: Any, by: str) -> RunRow:
        try:
            send_signal(self._store, run, path, value, by=by)
        except (BadAnswer, UnstorableValue) as error:
            raise Refusal(422, str(error), field="value") from None
        except SignalRefused as error:
            raise Refusal(409, str(error), field="node_path") from None
        return self._store.runs.get(run.id)

    def send(self, run: RunRow, topic: str, value: Any) -> RunRow:
        try:
            send_message(self._store, run, topic, value)
        except (BadAnswer, UnstorableValue) as error:
            raise Refusal(422, str(error), field="topic" if type(error) is BadAnswer else "value") from None
        except SignalRefused as error:
            raise Refusal(409, str(error)) from None
        return self._store.runs.get(run.id)

    def resume(self, run: RunRow, budget: Budget | None, by: str) -> list[str]:
        """Gives warnings of the edits that the run does not take up."""
        if run.state is RunState.COMPLETED:
            return []
        self._check_is_ours(run, "resume")
        warnings = self._inspectors.ask(run.org, "check_resume", snapshot=run.meta.snapshot, run_id=run.id)
        queue_to_resume(self._store, run, budget.model_dump(exclude_none=True) if budget else None, by)
        return list(warnings)

    def rerun(self, caller: Caller, earlier: RunRow, request: RerunRequest) -> RunRow:
        check_can_rerun(earlier)
        draft, _ = self._draft_rerun(caller, earlier, request, listed=False)
        draft.run.meta.started_by = caller.name
        self._submitter.submit(draft)
        return draft.run

    def preview_rerun(self, caller: Caller, earlier: RunRow, request: RerunRequest) -> list[RerunStep]:
        return self._draft_rerun(caller, earlier, request, listed=True)[1]

    def _draft_rerun(
        self, caller: Caller, earlier: RunRow, request: RerunRequest, *, listed: bool
    ) -> tuple[Draft, list[RerunStep]]:
        self._check_is_ours(earlier, "rerun")
        maker = self._maker_for(
            caller, self._as_it_is_now(as_found_today(self._store, earlier)), request.params
        )
        return maker.rerun(earlier, request.params, listed=listed, **request.model_dump(exclude={"params"}))

    def _as_it_is_now(self, run: RunRow) -> Program:
        if run.meta.deployment:
            environment = run.meta.environment or DEFAULT_ENVIRONMENT
            active = self._store.deployments.find(
                org=run.org, flow=run.flow, environment=environment, active=1
            )
            return self._deployments.program(active[0].id if active else run.meta.deployment)
        if run.meta.source.file:
            in_file = self._flows.in_file(run.org, Path(run.meta.source.file))
            for flow in in_file:
                if flow.name == run.flow or flow.source != "python" or not flow.report.document:
                    return flow.runnable()
        recorded = self._inspectors.ask(run.org, "recorded_program", run_id=run.id)
        return Program.model_validate(recorded)

    def _check_is_ours(self, run: RunRow, command: str) -> None:
        if not can_run(self._store, self._settings, run):
            raise Refusal(
                409, f"The flow of run {run.id} is not in the served folder. Use `dagy {command} {run.id}`."
            )


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]
