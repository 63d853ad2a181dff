"""Remove old deployed versions, and the snapshots of code that only they held."""

import json
import shutil
import time
from collections import Counter
from typing import Final

from dagy.runs.deployments.snapshots import folder_of
from dagy.runs.deployments.versions import LOCK, Deployments
from dagy.store.run_meta import RunMeta
from dagy.store.store import Store

_KEPT_VERSIONS: Final = 10  # of a flow in an environment, however old, to roll back to


def prune_deployments(store: Store, older_than_seconds: float, *, dry_run: bool = False) -> int:
    """Gives how many versions go. An active one stays, and so does one that any run in the store used."""
    database, deployments = store.database, Deployments(store)
    with database.transaction(lock=LOCK):
        doomed = _spare_versions(store, time.time() - older_than_seconds)
        if dry_run or not doomed:
            return len(doomed)
        unused = {deployments.program(identity).origin.snapshot for identity in doomed}
        for identity in doomed:
            database.execute("DELETE FROM deployments WHERE id = ?", (identity,))
        for (identity,) in database.query("SELECT id FROM deployments"):
            unused.discard(deployments.program(identity).origin.snapshot)
        for digest in filter(None, unused):
            database.execute("DELETE FROM snapshots WHERE digest = ?", (digest,))
            shutil.rmtree(folder_of(store, digest), ignore_errors=True)
    return len(doomed)


def _spare_versions(store: Store, cutoff: float) -> set[str]:
    seen: Counter[tuple[str, ...]] = Counter()
    spare, flows = set(), set()
    for identity, active, created_at, org, flow, environment in store.database.query(
        "SELECT id, active, created_at, org, flow, environment FROM deployments ORDER BY created_at DESC"
    ):
        seen[org, flow, environment] += 1
        if seen[org, flow, environment] > _KEPT_VERSIONS and not active and created_at <= cutoff:
            spare.add(identity)
            flows.add((org, flow))
    for owner in flows:
        for (meta,) in store.database.query("SELECT meta FROM runs WHERE org = ? AND flow = ?", owner):
            spare.discard(RunMeta.from_json(json.loads(meta)).deployment)
    return spare
