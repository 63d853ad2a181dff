"""When a cron expression ticks, as UTC instants. cronsim decides what clock changes mean."""

from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim


def ticks_after(cron: str, timezone: str, moment: datetime) -> Iterator[datetime]:
    """Every tick later than `moment`, in order."""
    latest = moment.astimezone(UTC)
    for local in CronSim(cron, moment.astimezone(ZoneInfo(timezone))):
        tick = local.astimezone(UTC)
        # Asked from inside a repeated hour, cronsim answers with that hour's first pass, which is over.
        if tick > latest:
            latest = tick
            yield tick


def describe(cron: str) -> str:
    return CronSim(cron, datetime.now(UTC)).explain()
