"""What runs share: limits, and state."""

from datetime import datetime
from typing import Any

from dagy.server.models.common import Answer, Body, Data


class LimitParty(Answer):
    run_id: str
    flow: str
    path: str  # empty for a whole run
    key: str | None


class SharedLimit(Answer):
    name: str
    concurrency: int | None
    rate: str | None
    started: int  # within the rate's window
    holders: list[LimitParty]
    waiters: list[LimitParty]


class StateValue(Answer):
    flow: str
    environment: str
    key: str
    value: Any
    updated_at: datetime
    run_id: str | None  # that set it, unless a person did


class NewState(Body):
    value: Data
