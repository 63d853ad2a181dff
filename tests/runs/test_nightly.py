"""Deadlines, alerts and backfills, with the trigger's rounds made by hand at chosen times."""

import json
import time

import pytest

import dagy
from dagy.runs.submitting import Submitter
from dagy.runs.triggers.deadlines import judge_ticks
from dagy.runs.triggers.followers import Followers
from dagy.runs.triggers.registering import find_triggers, next_due, register_triggers
from dagy.runs.triggers.schedules import Schedules
from dagy.sdk.workers import queue_maker
from dagy.store.store import open_store
from tests.support.examples import dagy_process

HOUR = 3600


@dagy.flow(triggers=[{"type": "schedule", "cron": "@hourly", "deadline_seconds": 600}])
def hourly():
    return 1


def alert(name, *states):
    @dagy.flow(name=name, triggers=[{"type": "event", "flow": "*", "states": list(states)}])
    def told(event: dict):
        return event

    return told


class Place:
    def __init__(self, *flows):
        self.store, self.flows = open_store(), {flow.spec.name: flow for flow in flows}
        self.submitter = Submitter(self.store)
        for flow in flows:
            register_triggers(self.store, "default", "default", "", flow.spec)

    def judge(self, now):
        for schedule, since in self.store.deadlines.due(now):
            judge_ticks(self.store, schedule, since, now)

    def follow(self):
        """Fire the followers, and give the events of the runs that this starts."""
        for trigger in find_triggers(self.store, kind="follower"):
            maker = queue_maker(self.store, self.flows[trigger.flow])
            Followers(self.store, self.submitter).fire(trigger, maker, time.time())
        queued = reversed(dagy.list_runs(state="queued"))
        return [dagy.run(self.flows[run.flow], run_id=run.id).outputs["result"] for run in queued]


def test_a_tick_is_late_whether_or_not_it_began_and_each_alert_comes_once():
    place = Place(hourly, alert("alert", "late"))
    [schedule] = find_triggers(place.store, kind="schedule")
    first = next_due(schedule.schedule, schedule.handled_until)
    ticks = Schedules(place.store, place.submitter).backfill(schedule, None, first, first + 2 * HOUR, False)
    dagy.run(hourly, run_id=ticks[0].run_id)
    dagy.run(dagy.flow(lambda: dagy.node("wait", signal=True)(), name="hourly"), run_id=ticks[1].run_id)

    place.judge(first + HOUR + 599)
    assert place.follow() == []
    for _ in range(2):
        place.judge(first + 2 * HOUR + 600)

    assert [(event["state"], event["run_id"], event["logical_time"]) for event in place.follow()] == [
        ("late", ticks[1].run_id, ticks[1].scheduled_at.isoformat()),
        ("late", None, ticks[2].scheduled_at.isoformat()),
    ]
    assert place.follow() == []

    place.store.triggers.pause(schedule)
    place.judge(first + 9 * HOUR)
    assert place.follow() == []


def test_a_flow_that_follows_all_follows_neither_itself_nor_what_it_set_off():
    place = Place(alert("a", "completed"), alert("b", "completed"))
    dagy.run(hourly)

    assert [event["flow"] for event in place.follow()] == ["hourly", "hourly"]
    assert sorted(event["flow"] for event in place.follow()) == ["a", "b"]
    assert place.follow() == []


NIGHTLY = """
name: nightly
triggers:
  - {type: schedule, cron: "0 2 * * *", timezone: Europe/Oslo}
  - {type: event, flow: nightyl}
  - {type: event, flow: "*"}
nodes: {}
outputs: {day: "${{ run.logical_time }}"}
"""


def command(folder, *words):
    with dagy_process(folder, *words, "--json") as process:
        return json.load(process.stdout)


@pytest.mark.parametrize(("is_deployed", "state"), [(False, "completed"), (True, "queued")])
def test_the_command_line_backfills_each_tick_once_unless_it_is_to_redo_it(tmp_path, is_deployed, state):
    (tmp_path / "flow.yaml").write_text(NIGHTLY)
    if is_deployed:
        command(tmp_path, "deploy", "flow.yaml")
    words = "backfill", "nightly" if is_deployed else "flow.yaml", "--start", "2024-03-01", "--end"

    [first] = command(tmp_path, *words, "2024-03-01")
    assert (first["scheduled_at"], first["state"]) == ("2024-03-01T01:00:00+00:00", state)
    assert dagy.get_run(first["run_id"]).logical_time.isoformat() == first["scheduled_at"]
    redone = command(tmp_path, *words, "2024-03-02", "--redo")

    assert [tick["created"] for tick in redone] == [not is_deployed, True]  # An unfinished one is left alone.
    assert len(dagy.list_runs()) == 3 - is_deployed


def test_following_an_unknown_flow_gets_a_warning(tmp_path):
    (tmp_path / "flow.yaml").write_text(NIGHTLY)
    [problem] = command(tmp_path, "validate", "flow.yaml")["problems"]
    assert (problem["severity"], problem["line"], problem["fix"]) == ("warning", 5, "Did you mean 'nightly'?")
