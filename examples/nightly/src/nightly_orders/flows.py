from datetime import timedelta

import httpx

import dagy

from .warehouse import load_region

REGIONS = ["north", "south", "east", "west"]


@dagy.durable(
    triggers=[{"type": "schedule", "cron": "0 2 * * *", "deadline_seconds": 2 * 3600}], timeout_seconds=3600
)
def load_orders() -> int:
    """Load the day before the run's time, and further back if the watermark has fallen behind."""
    until = dagy.context().logical_time
    watermark = dagy.state.get("loaded_until", until)
    since = min(watermark, until - timedelta(days=1))
    counts = load_region.map(REGIONS, since=since, until=until)
    dagy.state.set("loaded_until", max(watermark, until))  # A backfill does not move it back.
    return sum(counts)


@dagy.task(retries=5)
def post(event: dict) -> None:
    cause = f": {event['error']['message']}" if event["error"] else ""
    text = f"{event['flow']} for {event['logical_time'][:10]} is {event['state']}{cause}"
    httpx.post(dagy.context().get_secret("ALERT_URL"), json={"text": text}).raise_for_status()


@dagy.flow(triggers=[{"type": "event", "flow": "*", "states": ["failed", "late"]}])
def alert(event: dict) -> None:
    post(event)
