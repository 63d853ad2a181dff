"""Schedules, webhooks and followers, on servers whose clock the tests can set."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from standardwebhooks import Webhook

from dagy.runs.triggers.cron import ticks_after
from dagy.store.store import open_store
from tests.server.kit import DOUBLE, GATED, STEPS, fields, saved, unique
from tests.support.server import Server, eventually

SET_CLOCK = """
import pathlib, time
from dagy.cli import main
time.time = lambda: float(pathlib.Path(".clock").read_text())
main()
"""
SECRET = "whsec_bWFkZS11cC1zZWNyZXQtZm9yLXRlc3Rz"
TICK = "nodes: {}\noutputs: {at: '${{ run.scheduled_at }}'}\n"


class TwoServers:
    """Two servers on one store, in which time stands still until it is set."""

    def __init__(self, folder):
        self._folder = folder
        self.set("2027-01-01T00:00")
        self.both = [Server(folder, "--runners", "1", launcher=("-c", SET_CLOCK)) for _ in range(2)]

    def set(self, moment):
        draft = self._folder / ".clock.new"
        draft.write_text(str(datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp()))
        draft.replace(self._folder / ".clock")

    @property
    def api(self):
        return self.both[0].api

    def deploy(self, now, text, **trigger):
        self.set(now)
        self.name = saved(self.api, f"{text}triggers: {json.dumps([{'type': 'schedule'} | trigger])}")
        self.api.ok("POST", f"/flows/{self.name}/deploy")
        return self.api.ok("GET", "/schedules", params={"flow": self.name})["items"][0]["id"]

    def go_to(self, moment):
        """Returns once the schedule's ticks up to then have been dealt with."""
        self.set(moment)
        now, store = float((self._folder / ".clock").read_text()), open_store(self._folder / ".dagy/dagy.db")
        due = "SELECT 1 FROM triggers WHERE flow = ? AND paused = 0 AND due_at <= ?"
        eventually(lambda: not store.database.query(due, (self.name, now)))

    def ticks(self):
        return sorted(run["scheduled_at"][5:16] for run in self.api.runs(flow=self.name))

    def settle(self):
        return [self.api.until(run["run_id"]) for run in reversed(self.api.runs(flow=self.name))]


@pytest.fixture(scope="module")
def two_servers(tmp_path_factory):
    pair = TwoServers(tmp_path_factory.mktemp("pair"))
    with pair.both[0], pair.both[1]:
        pair.both[0].write("steps.py", STEPS)
        yield pair


@pytest.fixture
def pair(two_servers):
    yield two_servers
    two_servers.api.ok("DELETE", f"/flows/{two_servers.name}/environments/default")


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 1 * * *", "2027-11-06", ["11-06T05:30", "11-07T05:30", "11-08T06:30"]),
        ("30 2 * * *", "2027-03-13", ["03-13T07:30", "03-14T07:00", "03-15T06:30"]),
    ],
)
def test_a_daily_tick_fires_once_a_day_across_a_clock_change(pair, cron, start, expected):
    pair.deploy(f"{start}T00:00", TICK, cron=cron, timezone="America/New_York", catch_up="none")
    for day in range(3):
        for minutes in range(5 * 60, 8 * 60 + 1, 30):
            pair.go_to((datetime.fromisoformat(start) + timedelta(day, minutes=minutes)).isoformat())
        pair.settle()
    assert pair.ticks() == expected
    assert [run["outputs"]["at"][5:16] for run in pair.settle()] == expected


@given(
    st.sampled_from(["30 1 * * *", "30 2 * * *", "*/20 * * * *", "0 * * * *"]),
    st.sampled_from([("America/New_York", "2027-11-07"), ("America/New_York", "2027-03-14")]),
    st.integers(0, 9 * 60),
)
def test_ticks_are_the_same_from_whenever_they_are_asked_for(cron, change, minutes):
    zone, start = change[0], datetime.fromisoformat(change[1]).replace(tzinfo=UTC)
    asked = start + timedelta(minutes=minutes)
    expected = next(tick for tick in ticks_after(cron, zone, start) if tick > asked)
    assert next(ticks_after(cron, zone, asked)) == expected


@pytest.mark.parametrize(("catch_up", "hours"), [("none", []), ("latest", [3]), ("all", [1, 2, 3])])
def test_missed_ticks_are_caught_up_as_asked(pair, catch_up, hours):
    pair.deploy("2027-05-01T00:10", TICK, cron="@hourly", catch_up=catch_up)
    pair.go_to("2027-05-01T03:30")
    pair.settle()
    pair.go_to("2027-05-01T04:00")
    assert pair.ticks() == [f"05-01T0{hour}:00" for hour in [*hours, 4]]


def test_a_clock_that_is_set_back_or_a_new_version_repeats_no_tick(pair):
    pair.deploy("2027-05-01T00:10", TICK, cron="@hourly", overlap="allow")
    pair.go_to("2027-05-01T01:00")
    pair.go_to("2027-05-01T00:20")
    pair.api.ok(
        "PUT", f"/flows/{pair.name}", pair.api.ok("GET", f"/flows/{pair.name}") | {"description": "new"}
    )
    pair.api.ok("POST", f"/flows/{pair.name}/deploy")
    pair.go_to("2027-05-01T01:00")
    pair.go_to("2027-05-01T02:00")
    assert pair.ticks() == ["05-01T01:00", "05-01T02:00"]
    assert [run["version"] for run in pair.api.runs(flow=pair.name)] == ["2", "1"]


@pytest.mark.parametrize(("overlap", "fired", "at_once"), [("skip", 1, 1), ("queue", 2, 1), ("allow", 2, 2)])
def test_a_tick_during_the_last_ones_run(pair, marks, overlap, fired, at_once):
    pair.deploy("2027-05-01T00:10", GATED, cron="@hourly", overlap=overlap, params=marks.params)
    pair.go_to("2027-05-01T01:00")
    pair.go_to("2027-05-01T02:00")
    eventually(lambda: len(marks.runs("held")) >= at_once)
    pair.api.run(saved(pair.api, TICK))  # By now a run that could start has had its turn.
    assert (len(pair.ticks()), len(marks.runs("first"))) == (fired, at_once)
    marks.open_gate()
    assert [run["state"] for run in pair.settle()] == ["completed"] * fired


def test_a_pause_is_not_caught_up_but_can_be_backfilled(pair):
    path = "/schedules/" + pair.deploy("2027-05-01T00:10", TICK, cron="@hourly", timezone="Europe/Oslo")
    pair.go_to("2027-05-01T01:00")
    assert pair.api.ok("POST", f"{path}/pause")["next_ticks"] == []
    pair.go_to("2027-05-01T03:30")
    pair.api.ok("POST", f"{path}/resume")
    pair.go_to("2027-05-01T03:40")
    span = {"start": "2027-05-01T03:00:00", "end": "2027-06-01T00:00:00"}  # in Oslo
    preview = pair.api.ok("POST", f"{path}/backfill", span | {"dry_run": True})["items"]
    assert [tick["created"] for tick in preview] == [False, True, True]
    assert pair.ticks() == ["05-01T01:00"]

    for server in pair.both:
        server.api.ok("POST", f"{path}/backfill", span)
    assert [run["outputs"]["at"][5:16] for run in pair.settle()] == [
        "05-01T01:00",
        "05-01T02:00",
        "05-01T03:00",
    ]
    assert fields(pair.api.post(f"{path}/backfill", json=span | {"start": "2020-01-01T00:00:00"})) == ["end"]
    assert fields(pair.api.post(f"{path}/backfill", json=span | {"start": "2028-01-01T00:00:00"})) == [
        "start"
    ]


def test_a_schedule_is_explained_or_refused_by_field(api):
    assert len(api.ok("GET", "/schedules/preview?cron=@daily&timezone=Asia/Tokyo")["next_ticks"]) == 5
    assert fields(api.get("/schedules/preview?cron=61 * * * *")) == ["cron"]
    assert "Europe/Oslo" in api.get("/schedules/preview?cron=@daily&timezone=Europe/Olso").json()["message"]


def signed(body, message_id, secret=SECRET, age=0):
    at = datetime.now(UTC) - timedelta(seconds=age)
    signature = Webhook(secret).sign(message_id, at, body)
    headers = {"webhook-id": message_id, "webhook-timestamp": str(int(at.timestamp()))}
    return {"content": body, "headers": headers | {"webhook-signature": signature}}


def test_a_signed_webhook_starts_one_run_however_often_it_is_sent(server, api):
    name = saved(
        api,
        """
        triggers: [{type: event, webhook: {secret: HOOK}, params: {fixed: ours}}]
        params: {x: integer, event: json, fixed: string}
        nodes: {}
        outputs: {got: "${{ [params.x, params.event.more, params.fixed] }}"}
        """,
    )
    sender, url, body = (
        server.client(),
        f"/hooks/default/default/{name}",
        '{"x": 1, "more": 2, "fixed": "theirs"}',
    )
    api.ok("PUT", "/secrets/HOOK", {"value": SECRET})
    assert sender.post(url, **signed(body, "early")).status_code == 401
    api.ok("POST", f"/flows/{name}/deploy")
    assert api.ok("GET", f"/flows/{name}/details")["webhooks"] == [url]

    for request in (
        {"content": body},
        signed(body, "a", secret="whsec_YW5vdGhlcg=="),
        signed(body, "a", age=600),
        signed(body, "a") | {"content": body.replace("1", "9")},
    ):
        assert sender.post(url, **request).status_code == 401
    assert fields(sender.post(url, **signed('{"x": "one"}', "a"))) == ["params"]

    [run_id] = {sender.post(url, **signed(body, "a")).json()["run_id"] for _ in range(3)}
    assert api.until(run_id)["outputs"] == {"got": [1, 2, "ours"]}
    assert [run["trigger"] for run in api.runs(flow=name)] == ["webhook"]

    marked = sender.post(url, **signed("\ufeff" + body, "b")).json()["run_id"]
    assert api.until(marked)["outputs"] == {"got": [1, 2, "ours"]}
    assert "Remove the comment" in sender.post(url, **signed('{"x": 1} // one', "c")).text


def test_a_flow_follows_the_endings_that_it_names_once_each(two_servers):
    api = two_servers.api
    two_servers.set("2020-01-01T00:00")  # Runners stamp the end of a run by the real clock.
    first, on_success, on_failure = saved(api, DOUBLE.replace("integer", "any")), unique(), unique()
    api.save(on_success, f"triggers: [{{type: event, flow: {first}}}]\nparams: {{y: number}}\nnodes: {{}}")
    api.save(
        on_failure,
        f"triggers: [{{type: event, flow: {first}, states: [failed]}}]\nparams: {{event: json}}\n"
        "nodes: {}\noutputs: {cause: '${{ params.event.error.type }}'}",
    )
    for name in (on_success, on_failure):
        api.ok("POST", f"/flows/{name}/deploy")

    for x in (4, "text", None):
        api.run(first, {"x": x})
    [alarm] = eventually(lambda: api.runs(flow=on_failure))
    assert api.until(alarm["run_id"])["outputs"] == {"cause": "TypeError"}
    followers = eventually(lambda: len(found := api.runs(flow=on_success)) >= 2 and found)
    assert [api.until(run["run_id"])["state"] for run in followers] == ["failed", "completed"]
    assert "'y' takes a number" in followers[0]["error"]["message"]
    assert api.post(f"/runs/{followers[0]['run_id']}/resume").status_code == 409
    assert api.ok("GET", f"/runs/{followers[1]['run_id']}/details")["params"] == {"y": 8}
