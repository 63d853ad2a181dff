"""One run's view of its flow's state: what it has read, and what it will write if it completes.

An attempt's writes are among the uses recorded with its result. So a failed attempt writes nothing, and a
result that is reused, from an earlier run or the cache, makes its writes again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from time import time

import msgpack

from dagy.engine.history import History
from dagy.executors.protocol import RunFacts
from dagy.fingerprints.uses import LOGICAL_TIME, STATE_WRITE, Use, unpack_uses, value_digest
from dagy.store.journal import Entry, Logged, StateRead, StateWritten
from dagy.store.run_meta import TRIAL
from dagy.store.runs import RunRow
from dagy.store.store import Store
from dagy.store.tables.state import StateKey, StateRow

_WRITE_MARK = msgpack.packb(STATE_WRITE)


class FlowState:
    """Any thread may use it."""

    on_read: Callable[[StateRead], None] | None = None

    def __init__(self, store: Store, run: RunRow, facts: RunFacts, history: History) -> None:
        self._table, self._run, self._facts = store.state, run, facts
        self._reads, self.writes = history.state_reads, history.state_writes

    def _key(self, key: str) -> StateKey:
        return StateKey(self._run.org, self._facts.environment, self._run.flow, key)

    def get(self, key: str) -> bytes | None:
        """The same all through the run, but for what its own finished nodes have written."""
        if (written := self.writes.get(key)) is not None:
            return written.value
        if key not in self._reads:
            row = self._table.get(self._key(key))
            value = self._reads.setdefault(key, row.seen_by(self._facts.origin) if row else None)
            if self.on_read is not None:
                self.on_read(StateRead(time(), key, value))
        return self._reads[key]

    def digest_today(self, use: Use) -> bytes:
        """For a result that might be reused. Its write stands as long as the value can be read."""
        if use.kind == LOGICAL_TIME:
            return self._facts.logical_time.isoformat().encode()
        if use.kind == STATE_WRITE:
            return b"" if self._facts.codec.loss([use.digest]) else use.digest
        return value_digest(self.get(use.name))

    def take_writes(self, path: str, attempt: int, record: Iterable[bytes]) -> list[StateWritten]:
        """From the record of a node's result."""
        uses = (use for part in record if _WRITE_MARK in part for use in unpack_uses(part))
        in_order = sorted(use for use in uses if use.kind == STATE_WRITE)
        written = [
            StateWritten(path, attempt, time(), name.partition(" ")[2], value) for _, name, value in in_order
        ]
        self.writes.update((entry.key, entry) for entry in written)
        return written

    def apply(self) -> list[Entry]:
        """In the transaction that completes the run. Gives a warning for each write that is not made."""
        warnings: list[Entry] = []
        if self._run.meta.trigger == TRIAL:
            return warnings
        for key, entry in self.writes.items():
            read = self._reads.get(key), key in self._reads
            outcome = self._table.set_by_run(
                self._key(key), entry.value, self._run.id, self._facts.origin, *read
            )
            if outcome is not True:
                by = f"Run {outcome.run}" if isinstance(outcome, StateRow) and outcome.run else "Someone"
                message = f"The state '{key}' was not written. {by} changed it after this run had read it."
                warnings.append(Logged(entry.path, entry.attempt, time(), "warning", message))
        return warnings
