"""Let threads that write at the same time share one commit."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_MOST_TOGETHER = 32


@dataclass(slots=True, eq=False)
class _Pending:
    item: Any
    outcome: bool | BaseException | None = None


class GroupCommit(Generic[T]):
    """Whoever finds no commit under way makes one for all who wait. An outcome that is an error is raised."""

    def __init__(self, commit: Callable[[list[T]], Sequence[bool | Exception]]) -> None:
        self._commit = commit
        self._pending: list[_Pending] = []
        self._changed = threading.Condition(threading.Lock())
        self._committing = False

    def __call__(self, item: T) -> bool:
        mine = _Pending(item)
        with self._changed:
            self._pending.append(mine)
            while mine.outcome is None:
                if self._committing:
                    self._changed.wait()
                else:
                    self._commit_some()
        if isinstance(mine.outcome, BaseException):
            raise mine.outcome
        return mine.outcome

    def _commit_some(self) -> None:
        batch, self._pending = self._pending[:_MOST_TOGETHER], self._pending[_MOST_TOGETHER:]
        outcomes: Sequence[bool | Exception] = ()
        self._committing = True
        self._changed.release()
        try:
            outcomes = self._commit([each.item for each in batch])
        except Exception as error:
            outcomes = [error] * len(batch)
        finally:
            self._changed.acquire()
            for each, outcome in zip(batch, outcomes, strict=False):
                each.outcome = outcome
            self._pending[:0] = batch[len(outcomes) :]  # after Ctrl-C in this thread, for another to commit
            self._committing = False
            self._changed.notify_all()
