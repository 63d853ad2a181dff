"""Remove old deployed versions, and the snapshots of code that only they held."""

import shutil
import time
from collections import Counter
from typing import Final

from dagy.runs.deployments.snapshots import folder_of
from dagy.runs.deployments.versions import Deployments
from dagy.store.store import Store

_KEPT_VERSIONS: Final = 10  # of a flow in an environment, however old, to roll back to


def prune_deployments(store: Store, older_than_seconds: float, *, dry_run: bool = False) -> int:
    """Gives how many versions go. An active one stays, and so does one that any run in the store used."""
    table, deployments = store.deployments, Deployments(store)
    with table.changing():
        doomed = _spare_versions(store, time.time() - older_than_seconds)
        if dry_run or not doomed:
            return len(doomed)
        unused = {deployments.program(identity).origin.snapshot for identity in doomed}
        for identity in doomed:
            table.delete(identity)
        for kept in table.find():
            unused.discard(deployments.program(kept.id).origin.snapshot)
        for digest in filter(None, unused):
            table.delete_snapshot(digest)
            shutil.rmtree(folder_of(store, digest), ignore_errors=True)
    return len(doomed)


def _spare_versions(store: Store, cutoff: float) -> set[str]:
    seen: Counter[tuple[str, ...]] = Counter()
    spare, flows = set(), set()
    for row in store.deployments.find():
        seen[place := (row.org, row.flow, row.environment)] += 1
        if seen[place] > _KEPT_VERSIONS and not row.active and row.created_at <= cutoff:
            spare.add(row.id)
            flows.add((row.org, row.flow))
    return spare.difference(*(store.deployments.used_by_runs(*flow) for flow in flows))
