"""A runner's compiled plans, each kept until a file behind it changes."""

import sys
import threading
import time
from typing import Final

from dagy.engine.plan.model import Plan
from dagy.executors.process.project import loaded_files_and_data
from dagy.server.file_stamps import Stamps, stamps_of, unchanged
from dagy.server.flow_code import folders_of, plan_of
from dagy.spec.importing.frozen import copy_in, snapshot_in_use
from dagy.spec.importing.modules import forget_edited_imports
from dagy.store.runs import Claim
from dagy.store.store import Store

_MOST_PLANS: Final = 128


class Plans:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._plans: dict[str, Plan] = {}
        self._stamps: Stamps = {}
        self._module_count = 0
        self._looked_at = time.time_ns()

    def for_claim(self, claim: Claim) -> Plan:
        run, continuing = claim.run, claim.entries > 0
        key = repr([run.definition, continuing, run.meta.server, run.meta.source, run.meta.budget])
        with self._lock:
            if len(sys.modules) != self._module_count:  # A task may import a helper when it runs.
                self._watch(loaded_files_and_data())
            self._looked_at = time.time_ns()
            if len(self._plans) >= _MOST_PLANS or not unchanged(self._stamps):
                self._plans.clear()
                self._stamps.clear()
                forget_edited_imports()
            if (plan := self._plans.get(key)) is not None:
                return plan
            plan = self._plans[key] = plan_of(self._store, run, continuing=continuing)
            flows = [plan.spec, *(flow for _, _, flow in plan.spec.walk())]
            self._watch(loaded_files_and_data() | {str(flow.file) for flow in flows if flow.file})
            self._offer_copies(plan)
        self._store.runs.renew(claim)  # Imports may have used up much of the lease.
        return plan

    def _watch(self, files: set[str]) -> None:
        self._module_count = len(sys.modules)
        self._stamps |= stamps_of(files - self._stamps.keys(), self._looked_at)

    def _offer_copies(self, plan: Plan) -> None:
        """Inline code imports by the path that its worker inherits. A runner serves only one snapshot."""
        if snapshot := snapshot_in_use():
            places = (copy_in(snapshot, folder) for folder in folders_of(plan.spec))
            sys.path.extend(place for place in map(str, places) if place not in sys.path)
