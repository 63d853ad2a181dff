"""A schedule stays itself through new versions, rollbacks and withdrawals."""

import json

import pytest

from tests.server.kit import unique


class Scheduled:
    def __init__(self, api):
        self.api, self.name = api, unique()
        self.withdrawal = f"/flows/{self.name}/environments/default"

    def deploy(self, *schedules):
        triggers = [{"type": "schedule", "cron": cron, "timezone": zone} for cron, zone in schedules]
        self.api.save(self.name, f"nodes: {{}}\ntriggers: {json.dumps(triggers)}")
        return (
            f"/flows/{self.name}/versions/{self.api.ok('POST', f'/flows/{self.name}/deploy')['id']}/activate"
        )

    def schedules(self):
        listed = self.api.ok("GET", "/schedules", params={"flow": self.name})["items"]
        return {schedule["cron"]: schedule for schedule in listed}

    def pauses(self):
        return {cron: schedule["paused"] for cron, schedule in self.schedules().items()}

    def backfill(self, start, end):
        [schedule] = self.schedules().values()
        ticks = self.api.ok("POST", f"/schedules/{schedule['id']}/backfill", {"start": start, "end": end})
        return [tick["created"] for tick in ticks["items"]]


@pytest.fixture
def flow(api):
    scheduled = Scheduled(api)
    yield scheduled
    api.delete(scheduled.withdrawal)


def test_a_pause_outlasts_every_change_and_stays_with_its_own_schedule(api, flow):
    winter, summer, later = "0 6 1 1 *", "0 6 1 7 *", "0 9 1 1 *"
    without = flow.deploy()
    first = flow.deploy((winter, "UTC"), (summer, "UTC"))
    api.ok("POST", f"/schedules/{flow.schedules()[winter]['id']}/pause")

    flow.deploy((summer, "Asia/Tokyo"), (winter, "Europe/Oslo"))
    assert flow.pauses() == {winter: True, summer: False}
    flow.deploy((summer, "Asia/Tokyo"), (later, "Europe/Oslo"))
    assert flow.pauses() == {later: True, summer: False}
    for leave in (("POST", without), ("DELETE", flow.withdrawal)):
        api.ok(*leave)
        assert flow.pauses() == {}
        api.ok("POST", first)
        assert flow.pauses() == {winter: True, summer: False}


def test_after_a_zone_change_a_backfill_repeats_no_tick(flow):
    flow.deploy(("0 6 1 1 *", "UTC"))
    assert flow.backfill("2021-01-01T00:00", "2021-02-01T00:00") == [True]
    flow.deploy(("0 6 1 1 *", "Europe/Oslo"))
    assert flow.backfill("2020-01-01T00:00", "2022-02-01T00:00") == [True, False, True]


def test_an_hourly_schedule_keeps_its_instants_through_a_zone_change(flow):
    flow.deploy(("0 * 2 1 *", "UTC"))
    assert flow.backfill("2021-01-02T06:00Z", "2021-01-02T06:00Z") == [True]
    flow.deploy(("0 * 2 1 *", "Europe/Oslo"))
    assert flow.backfill("2021-01-02T05:00Z", "2021-01-02T07:00Z") == [True, False, True]
