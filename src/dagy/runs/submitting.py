"""Accept runs: check their parameters, and commit them to the queue, many to one sync of the disk."""

import base64
import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dagy.errors import DagyError
from dagy.nodes.exceptions import PermanentError
from dagy.runs.deployments.programs import Program
from dagy.runs.drafts import new_run, store_run
from dagy.server.errors import Refusal, bad_params
from dagy.server.inspector.pool import Inspectors
from dagy.server.settings import OTHER_ORGS_FOLDER, Settings
from dagy.spec.literals import write_data
from dagy.spec.model import FlowSpec
from dagy.spec.params import bind_params
from dagy.spec.problems import InvalidFlow
from dagy.store.database import repeatable
from dagy.store.journal import RunChanged
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store
from dagy.values.codec import has_blobs


@dataclass(slots=True)
class Draft:
    """A run that is ready to be stored."""

    run: RunRow
    program: Program
    outcome: bool | Exception | None = field(default=None, init=False)  # whether it was new


class Intake:
    def __init__(
        self, store: Store, settings: Settings, inspectors: Inspectors, on_queued: Callable[[RunRow], None]
    ) -> None:
        self._store = store
        self._settings = settings
        self._inspectors = inspectors
        self._on_queued = on_queued
        self._pending: list[Draft] = []
        self._committing = threading.Lock()

    def draft(
        self,
        org: str,
        program: Program,
        params: Mapping[str, Any],
        *,
        stored: Mapping[str, bytes] | None = None,
        run_id: str | None = None,
        **meta: Any,
    ) -> Draft:
        """`stored` has values from earlier runs, for the parameters that `params` leaves out."""
        spec = program.spec
        kept = {name: value for name, value in (stored or {}).items() if name in spec.params.keys() - params}
        open_params = {name: param for name, param in spec.params.items() if name not in kept}
        given = dict(params)
        for name, value in params.items():
            if name in open_params and open_params[name].type == "path" and isinstance(value, str):
                given[name] = os.path.join(self._settings.folder_of(org), os.path.expanduser(value))
        try:
            if program.has_python_params:
                bound, kept = {}, kept | self._bind_in_python(org, program, given, list(kept))
            else:
                self._check_stored(spec, kept)
                bound = bind_params(replace(spec, params=open_params), given)
        except InvalidFlow as invalid:
            raise bad_params(invalid) from None
        try:
            run = new_run(
                self._store, program.definition, bound, run_id=run_id, org=org, meta=program.meta(**meta)
            )
        except PermanentError as error:  # such as a value that nests too deeply to store
            raise Refusal(422, str(error), field="params") from None
        encoded = run.params | kept
        run.params = {name: encoded[name] for name in spec.params}
        return Draft(run, program)

    def _check_stored(self, spec: FlowSpec, kept: Mapping[str, bytes]) -> None:
        """Raises InvalidFlow. Large values are left unread."""
        codec = self._store.codec()
        values = {name: codec.view(data) for name, data in kept.items() if not has_blobs(data)}
        bind_params(replace(spec, params={name: spec.params[name] for name in values}), values)

    def confine_paths(self, org: str, program: Program, params: Mapping[str, Any]) -> None:
        """For callers who may not run code: a `path` parameter could hand them any file, the key included."""
        folder = self._settings.folder_of(org).resolve()
        for name, param in program.spec.params.items():
            if (
                param.type == "path"
                and isinstance(value := params.get(name), str | Path)
                and "\0" not in str(value)
            ):
                path = Path(os.path.realpath(os.path.abspath(folder / os.path.expanduser(value))))
                parts = path.relative_to(folder).parts if path.is_relative_to(folder) else ("..",)
                is_private = any(part.startswith(".") or part.lower() == OTHER_ORGS_FOLDER for part in parts)
                if is_private or path.is_relative_to(self._store.folder.resolve()):
                    message = (
                        f"Parameter '{name}' must be a path inside the served folder, and not a hidden one."
                    )
                    raise Refusal(403, message, field=f"params.{name}")

    def draft_or_failure(
        self, org: str, program: Program, params: Mapping[str, Any], *, run_id: str, **details: Any
    ) -> Draft:
        """For a trigger, which has no caller to refuse: bad parameters give a run that has failed."""
        try:
            return self.draft(org, program, params, run_id=run_id, **details)
        except Refusal as refusal:
            if refusal.status >= 500:
                raise
            meta = program.meta(**{name: value for name, value in details.items() if name != "stored"})
            run = new_run(self._store, program.definition, {}, run_id=run_id, org=org, meta=meta)
            run.error = {"type": "InvalidFlow", "message": str(refusal), "node": None, "traceback": ""}
            return Draft(run, program)

    def _bind_in_python(
        self, org: str, program: Program, given: dict[str, Any], kept: list[str]
    ) -> dict[str, bytes]:
        values = self._inspectors.ask(
            org, "bind", program=program.model_dump(mode="json"), given=write_data(given), kept=kept
        )
        return {name: base64.b64decode(value) for name, value in values.items()}

    def accept(self, draft: Draft) -> bool:
        """Store the run durably. False if its id was taken. Whoever finds the lock free commits for all."""
        self._pending.append(draft)
        with self._committing:
            if draft.outcome is None:
                batch = [self._pending.pop(0) for _ in range(len(self._pending))]
                try:
                    outcomes = self._commit(batch)
                except Exception as error:
                    outcomes = [error] * len(batch)
                for each, outcome in zip(batch, outcomes, strict=True):
                    each.outcome = outcome
        if isinstance(draft.outcome, Exception):
            raise draft.outcome
        if draft.outcome:
            self.announce(draft)
        return bool(draft.outcome)

    @repeatable
    def _commit(self, batch: list[Draft]) -> list[bool | Exception]:
        outcomes: list[bool | Exception] = []
        with self._store.database.transaction(sync=True):
            room = {org: self.room(org, len(batch)) for org in {draft.run.org for draft in batch}}
            for draft in batch:
                room[draft.run.org] -= 1
                if room[draft.run.org] >= 0 or self._store.runs.find(draft.run.id):
                    outcomes.append(self.add(draft))
                else:
                    outcomes.append(self.full())
        return outcomes

    def add(self, draft: Draft) -> bool:
        """Store the run as part of the caller's transaction, who then calls `announce`."""
        run, error = draft.run, draft.run.error
        claim = store_run(self._store, run, draft.program.definition, own=error is not None)
        if claim and error:
            run.state = RunState.FAILED
            self._store.runs.release(claim, [RunChanged(time.time(), run.state)])
        return claim is not None

    def announce(self, draft: Draft) -> None:
        self._on_queued(draft.run)

    def room(self, org: str, wanted: int) -> int:
        """How many of `wanted` runs the organisation's queue has room for."""
        count = "SELECT COUNT(*) FROM runs WHERE ended_at IS NULL AND state = 'queued'"
        limit, query = self._settings.max_queued, self._store.database.query
        if query(count)[0][0] + wanted <= limit:  # An index answers this one alone.
            return wanted
        return int(max(0, min(wanted, limit - query(f"{count} AND org = ?", (org,))[0][0])))

    def full(self) -> DagyError:
        message = f"The queue holds its limit of {self._settings.max_queued:,} runs. Try again shortly."
        return Refusal(429, message, headers={"Retry-After": "1"})
