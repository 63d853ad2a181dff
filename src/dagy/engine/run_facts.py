"""What a run brings with it wherever it is driven or previewed: its codec, its secrets and its facts."""

from __future__ import annotations

import os
from collections.abc import Iterable
from hashlib import sha256

from dagy.engine.plan.model import Plan
from dagy.engine.run_values import RunValues
from dagy.executors.protocol import RunFacts
from dagy.nodes.prices import Pricing
from dagy.store.runs import RunRow
from dagy.store.store import Store, open_store
from dagy.store.tables.secrets import from_environment
from dagy.values.codec import Codec


def run_codec(store: Store, literal_secrets: Iterable[str] = ()) -> Codec:
    """A codec that knows from the start the secrets that code could come by without asking for them."""
    codec = store.codec()
    for secret in (*from_environment().values(), *literal_secrets):
        codec.masker.add(secret)
    return codec


def facts_of(store: Store, run: RunRow, plan: Plan) -> tuple[RunFacts, RunValues]:
    codec = run_codec(store, plan.definition.secrets)
    codec.masker.join(sha256(repr((store.address, run.org)).encode()).hexdigest())
    nested = plan.definition.nested_secrets - codec.masker.secrets
    for text in nested:
        codec.masker.add(text)
    fetched: dict[str, str] = {}
    pid = os.getpid()

    def secret(name: str) -> str | None:
        if name not in fetched:
            here = store if pid == os.getpid() else open_store(store.address)  # A task may have forked.
            if (value := here.secrets.get(run.org, name)) is None:
                return None
            codec.masker.add(value)
            fetched[name] = value
        return fetched[name]

    environment = run.meta.environment or plan.spec.environment or "default"
    logical_time = run.logical_time
    facts = {
        "id": run.id,
        "flow": run.flow,
        "environment": environment,
        "trigger": run.meta.trigger or "manual",
        "scheduled_at": run.meta.scheduled_at,
        "logical_time": logical_time,
    }
    origin = run.meta.origin or run.id
    pricing = Pricing.of(plan.spec.budget)
    shared = RunFacts(
        run.id, origin, environment, run.params, codec, pricing, store.name, run.org, logical_time
    )
    return shared, RunValues(codec, secret, facts, nested)
