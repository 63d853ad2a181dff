"""What a run is to the store: its row, its states, and the claim that lets one owner write it."""

from __future__ import annotations

import math
import os
from dataclasses import field
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

from dagy.errors import DagyError
from dagy.store import owners
from dagy.store.database import StoreError
from dagy.store.run_meta import RunMeta
from dagy.structs import dataclass

DEFAULT_ORG = "default"


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self in (RunState.COMPLETED, RunState.FAILED, RunState.CANCELLED)


class RunNotFound(DagyError):
    """No run has this id."""


class RunBusy(DagyError):
    """Another owner is working on the run."""


class LeaseLost(RunBusy):
    """The run has a newer owner, so this one may write nothing more."""


@dataclass(slots=True)
class RunRow:
    id: str
    flow: str
    params: dict[str, bytes]
    org: str = DEFAULT_ORG
    parent: str | None = None  # the run that this one reruns
    meta: RunMeta = field(default_factory=RunMeta)
    state: RunState = RunState.QUEUED
    num: int = 0
    token: int = 0
    definition: str = ""
    owner: str | None = None
    lease_left: float | None = None  # seconds, by the database's clock
    crashes: int = 0  # owners that died with it
    cancel_requested: bool = False
    wake_at: float | None = None  # when a waiting run has something to do again, or a delayed one may start
    created_at: float = 0.0
    started_at: float | None = None
    ended_at: float | None = None
    error: dict[str, Any] | None = None
    outputs: dict[str, bytes] = field(default_factory=dict)
    priority: int = 0  # in the queue, where higher goes first

    @property
    def logical_time(self) -> datetime:
        """The time that the run is about: one given by hand, its schedule's tick, or when it was made."""
        given = self.meta.logical_time or self.meta.scheduled_at
        return datetime.fromisoformat(given) if given else datetime.fromtimestamp(self.created_at, UTC)

    @property
    def has_live_owner(self) -> bool:
        if self.owner is None or (self.lease_left or 0) <= 0:
            return False
        return not owners.is_gone(self.owner, self.id, self.token)


@dataclass(slots=True)
class Claim:
    """The right to write one run. `run` follows what its holder writes."""

    run: RunRow
    entries: int  # how many the journal holds


def lease_seconds() -> float:
    text = os.environ.get("DAGY_LEASE_SECONDS") or "30"
    try:
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise StoreError(f"DAGY_LEASE_SECONDS is '{text}'. Give a number of seconds above 0, such as 30.")


def run_error(kind: str, message: str) -> dict[str, Any]:
    """The `error` of a run that failed through no node's fault."""
    return {"type": kind, "message": message, "node": None, "traceback": ""}
