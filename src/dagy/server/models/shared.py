"""What runs share: limits, and state."""

from dagy.server.models.common import Answer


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
