"""Free disk space: remove old finished runs, stale cached results, and blobs that nothing refers to."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass

from dagy.store import owners
from dagy.store.journal import unpack_values
from dagy.store.run_blobs import unused_blobs
from dagy.store.runs import RunRow, RunState
from dagy.store.store import Store

_CLOCK_MARGIN_SECONDS = 0.05  # a file's time may lag the clock by a kernel tick
_UNCLAIMED_SECONDS = 600  # how long a new blob may wait for the run or the signal that it belongs to
_ABANDONED_SECONDS = 86_400  # an owner that has been silent for this long is not coming back


@dataclass(frozen=True)
class Pruned:
    runs: int
    cached_results: int
    blobs: int
    blob_bytes: int


def prune(store: Store, older_than_seconds: float, *, failed: bool = False, dry_run: bool = False) -> Pruned:
    """Remove completed runs that ended, and cached results last used, longer ago than that.

    Failed and cancelled runs can still be resumed, so they go only with `failed`.
    """
    started = time.time()
    cutoff = started - older_than_seconds
    runs = list(store.runs.every())
    states = {RunState.COMPLETED, *([RunState.FAILED, RunState.CANCELLED] if failed else [])}
    doomed = {run.id: run for run in runs if run.state in states and (run.ended_at or started) <= cutoff}
    for run in reversed(runs):  # a rerun that can still resume takes results from the runs before it
        if run.id not in doomed and run.state is not RunState.COMPLETED:
            for earlier in run.meta.reuses:
                doomed.pop(earlier, None)

    # A running run may have written a blob, or taken a cached result, that its journal does not name yet.
    active = [(run.started_at or started) - _CLOCK_MARGIN_SECONDS for run in runs if _may_write(run)]
    quiet = min([cutoff, *active])
    sql = "SELECT COUNT(*), MAX(used_at) FROM cache WHERE used_at <= ?"
    stale, last_used = store.database.query(sql, (quiet,))[0]
    if not dry_run:
        doomed = {run.id: run for run in reversed(doomed.values()) if store.runs.delete(run)}
        stale = store.database.execute("DELETE FROM cache WHERE used_at <= ?", (quiet,))
        _delete_unused_definitions(store)
        store.deadlines.forget(min(cutoff, started - _ABANDONED_SECONDS))

    # A recent blob that is newer than all that was removed may be a parameter or a signal on its way in.
    removed_at = [last_used or 0, *(run.ended_at or 0 for run in doomed.values())]
    before = min(quiet, max(started - _UNCLAIMED_SECONDS, *removed_at))
    codec = store.codec()
    kept = {digest for value in _values(store, set(doomed), quiet) for digest in codec.blob_digests(value)}
    unused = unused_blobs(store.blobs, kept, before)
    if not dry_run:
        unused = [blob for blob in unused if store.blobs.delete(blob.digest, before)]
        if doomed or stale:
            store.database.reclaim_space()
    return Pruned(len(doomed), stale, len(unused), sum(blob.size for blob in unused))


def _may_write(run: RunRow) -> bool:
    """An owner past its lease still can, until another takes the run over."""
    if run.owner is None or (run.lease_left or 0) < -_ABANDONED_SECONDS:
        return False
    return not owners.is_gone(run.owner, run.id, run.token)


def _delete_unused_definitions(store: Store) -> None:
    with store.database.transaction():
        # Locking first waits out any run being created, which the second statement then sees.
        store.database.query("SELECT 1 FROM definitions {update}")
        store.database.execute(
            "DELETE FROM definitions WHERE digest NOT IN (SELECT DISTINCT definition FROM runs)"
        )


def _values(store: Store, doomed: set[str], cutoff: float) -> Iterator[bytes]:
    """Every encoded value that stays."""
    yield from store.state.values()
    for (outputs,) in store.database.query("SELECT outputs FROM cache WHERE used_at > ?", (cutoff,)):
        yield from unpack_values(outputs).values()
    definitions = set()
    for run in store.runs.every():
        if run.id in doomed:
            continue
        if run.definition not in definitions:
            definitions.add(run.definition)
            yield store.runs.definition(run)
        yield from run.params.values()
        yield from run.outputs.values()
        yield from filter(None, store.runs.answers(run).values())
        for entry in store.runs.read(run):
            yield from entry.values()
