"""Make the row of a new run: check its id, and bind and encode its parameters."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any

from dagy.engine.plan.definitions import Definition
from dagy.engine.run_facts import run_codec
from dagy.errors import DagyError
from dagy.executors.work import placed
from dagy.runs.errors import Refused
from dagy.spec.model import FlowSpec
from dagy.spec.params import bind_params
from dagy.spec.problems import shown
from dagy.store.run_meta import RunMeta
from dagy.store.runs import DEFAULT_ORG, Claim, RunRow, run_error
from dagy.store.store import Store
from dagy.structs import dataclass
from dagy.values.codec import UnstorableValue, has_blobs


def new_run(
    store: Store,
    definition: Definition,
    params: Mapping[str, Any],
    *,
    run_id: str | None = None,
    org: str = DEFAULT_ORG,
    meta: RunMeta | None = None,
) -> RunRow:
    """A run that is not stored yet. `params` come from `bind_params`."""
    if run_id is not None and not (
        isinstance(run_id, str) and re.fullmatch(r"[^\s/]{1,200}", run_id) and run_id.isprintable()
    ):
        raise DagyError(
            f"{run_id!r} cannot be a run id. Use text of 1 to 200 characters, with no space or slash."
        )
    values = encode_params(store, params, definition.secrets) if params else {}
    return RunRow(run_id or os.urandom(8).hex(), definition.name, values, org, meta=meta or RunMeta())


def logical_text(given: date | str | None) -> str | None:
    """A logical time as a run keeps it. Without an offset it is in UTC, and a date means its midnight."""
    if given is None:
        return None
    try:
        moment = datetime.fromisoformat(given.isoformat() if isinstance(given, date) else given.strip())
    except (ValueError, AttributeError):
        message = f"{shown(given)} is not a time. Write it as 2027-05-01 or 2027-05-01T06:30+02:00."
        raise Refused(message, "logical_time") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).isoformat()


def encode_params(store: Store, params: Mapping[str, Any], secrets: Iterable[str]) -> dict[str, bytes]:
    codec, values = run_codec(store, secrets), {}
    for name, value in params.items():
        try:
            values[name] = codec.encode(value)
        except UnstorableValue as error:
            raise placed(error, f"Parameter '{name}'") from None
    return values


def store_run(store: Store, run: RunRow, definition: Definition, *, own: bool) -> Claim | None:
    """Add the run, owned or queued; None if its id is taken. It joins a transaction that is open."""
    return store.runs.create(run, run_codec(store, definition.secrets).encode(definition.text), own=own)


@dataclass(slots=True)
class Draft:
    """A run that is ready to be stored. One that has an `error` is stored as failed."""

    run: RunRow
    definition: Definition


@dataclass(slots=True)
class RunMaker:
    """Drafts the runs of one flow. A server's may bind parameters in another process."""

    store: Store
    spec: FlowSpec
    definition: Definition
    meta: RunMeta  # what each run starts from
    org: str = DEFAULT_ORG

    def draft(
        self,
        params: Mapping[str, Any],
        *,
        stored: Mapping[str, bytes] | None = None,
        run_id: str | None = None,
        **meta: Any,
    ) -> Draft:
        """`stored` has encoded values, for the parameters that `params` leaves out. Raises InvalidFlow."""
        draft, wanted = self._bare(run_id, meta), self.spec.params.keys() - params
        kept = {name: value for name, value in stored.items() if name in wanted} if stored else {}
        encoded = kept | self.encode(params, kept)
        draft.run.meta.defaulted = sorted(wanted.difference(kept))
        draft.run.params = {name: encoded[name] for name in self.spec.params}
        return draft

    def failed(self, cause: str, *, run_id: str, **meta: Any) -> Draft:
        """For a trigger, which has no caller to refuse: bad parameters give a run that has failed."""
        draft = self._bare(run_id, meta)
        draft.run.error = run_error("InvalidFlow", cause)
        return draft

    def encode(self, params: Mapping[str, Any], kept: Mapping[str, bytes]) -> dict[str, bytes]:
        """Values for the parameters but those `kept`, of which the small ones are checked."""
        spec = self.spec
        if kept:
            view = self.store.codec().view
            small = {name: view(data) for name, data in kept.items() if not has_blobs(data)}
            bind_params(replace(spec, params={name: spec.params[name] for name in small}), small)
            spec = without_params(spec, kept)
        return encode_params(self.store, bind_params(spec, params), self.definition.secrets)

    def _bare(self, run_id: str | None, meta: Mapping[str, Any]) -> Draft:
        run = new_run(
            self.store, self.definition, {}, run_id=run_id, org=self.org, meta=self.meta.changed(**meta)
        )
        return Draft(run, self.definition)


def without_params(spec: FlowSpec, names: Container[str]) -> FlowSpec:
    return replace(spec, params={name: param for name, param in spec.params.items() if name not in names})
