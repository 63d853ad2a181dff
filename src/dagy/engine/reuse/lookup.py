"""Find a result that a job need not compute: in the run that this one reruns, or in the cache."""

from __future__ import annotations

import threading
from collections import Counter
from itertools import takewhile

from dagy.engine.history import History
from dagy.engine.machine.scopes import Job
from dagy.engine.paths import address_of
from dagy.engine.plan.bindings import Outputs
from dagy.engine.reuse.keys import CODE, CONFIG, CONTENT, INPUTS, RENEWAL
from dagy.nodes.execution import NodeState
from dagy.store.runs import RunRow
from dagy.store.store import Store

_OUTCOMES = {
    NodeState.FAILED: "it failed",
    NodeState.TIMED_OUT: "it timed out",
    NodeState.SKIPPED: "it was skipped",
}


class Reuse:
    def __init__(self, store: Store, run: RunRow, own: History) -> None:
        self._cache = store.cache
        self._org = run.org
        self._reads_cache = not run.meta.no_cache
        earlier = list(takewhile(bool, map(store.runs.find, run.meta.reuses)))
        histories = (History().add(store.runs.read(row)) for row in earlier if row)
        self.has_earlier = bool(earlier)
        self._earlier = next(histories, History())
        self._inherited: set[tuple[str, bytes]] = set()
        for older in histories:
            self._inherit(older)

        # An item that has moved in its list is found by its key, if no other item had that key.
        results = [
            ((address_of(path), past.key), past.outputs)
            for path, past in self._earlier.nodes.items()
            if past.outputs is not None and past.key
        ]
        counts = Counter(name for name, _ in results)
        self._unique = {name: outputs for name, outputs in results if counts[name] == 1}
        self._taken = {(address_of(path), past.key) for path, past in own.nodes.items() if past.reused}
        self._lock = threading.Lock()

    def _inherit(self, older: History) -> None:
        """Take an older run's word for the nodes that no later one attempted."""
        nodes = self._earlier.nodes
        known = {(address_of(path), past.key) for path, past in nodes.items()}
        for path, past in older.nodes.items():
            name, later = (address_of(path), past.key), nodes.get(path)
            is_untouched = later is None or not (later.attempts or later.reused)
            if is_untouched and (past.attempts or past.reused) and not (past.key and name in known):
                nodes[path] = past
                self._inherited.add(name)

    def find(self, job: Job, key: bytes) -> Outputs | None:
        outputs = self.from_earlier_run(job, key)
        if outputs is None and self.may_read_cache(job, key):
            return self._cache.get(self._org, key[CONTENT])
        return outputs

    def from_earlier_run(self, job: Job, key: bytes) -> Outputs | None:
        if not self.has_earlier or not job.node.reuse or job.stale is not None:
            return None
        name = job.node.address, key
        if name in self._inherited and _is_ordered(job):
            return None  # what it comes after may have run again since
        if name in self._unique:
            with self._lock:  # one earlier side effect cannot stand for two
                first = name not in self._taken
                self._taken.add(name)
            return self._unique[name] if first else None
        past = self._earlier.nodes.get(job.path)
        return past.outputs if past is not None and past.key == key else None

    def may_read_cache(self, job: Job, key: bytes) -> bool:
        return job.node.cache and job.node.reuse and self._reads_cache and not key[RENEWAL]

    def is_cached(self, job: Job, key: bytes) -> bool:
        return self.may_read_cache(job, key) and self._cache.has(self._org, key[CONTENT])

    def keep(self, key: bytes, outputs: dict[str, bytes]) -> None:
        self._cache.put(self._org, key[CONTENT], outputs)

    def earlier_step(self, job: Job, key: str, identity: bytes) -> bytes | None:
        """A `context.step` that the node got through in the earlier run, before it stopped."""
        recorded = self._earlier.steps.get(job.path, {}).get(key)
        usable = recorded is not None and recorded[0] == identity and job.node.reuse and job.stale is None
        return recorded[1] if recorded and usable else None

    def certain_change(self, job: Job, code: bytes | None) -> str | None:
        """Why the earlier result is of no use whatever the inputs are, if that is so."""
        past = self._earlier.nodes.get(job.path)
        if not job.node.reuse:
            return "it has `reuse: false`"
        if past is None:
            return "it has not run before"
        if past.outputs is None:
            return f"{_OUTCOMES.get(past.state, 'it did not finish')} last time"
        return "its code changed" if code is not None and past.key[CODE] != code else None

    def why_not(self, job: Job, key: bytes, renewed: bytes) -> str:
        """Why the earlier run has no result for the job. `renewed` marks this rerun's own `--from`."""
        if renewed and key[RENEWAL] == renewed:
            return "--from asks for it"
        if reason := self.certain_change(job, None):
            return reason
        was, pieces = self._earlier.nodes[job.path].key, {"code": CODE, "config": CONFIG, "inputs": INPUTS}
        if changed := [name for name, piece in pieces.items() if was[piece] != key[piece]]:
            return f"its {' and '.join(changed)} changed"
        if job.stale:
            return f"it comes after {job.stale}, which runs again"
        if (job.node.address, key) in self._inherited and _is_ordered(job):
            return "it did not run last time"
        return "another item took its result"


def _is_ordered(job: Job) -> bool:
    around = (scope.container.job.node for scope in job.scope.lineage() if scope.container)
    return any(node.after or node.after_any for node in (job.node, *around))
