"""Two servers on one PostgreSQL, and what befalls them."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import pairwise

import psutil
import pytest

from dagy.store.store import open_store
from tests.server.kit import GATED, calling, saved
from tests.support.server import Server, eventually
from tests.support.services import PostgresServer
from tests.support.stores import expire_leases, new_schema

WHOLE = ["first", "held", "last"]
TAKEN_OVER = ["first", "held", "held", "last"]


def on(url, folder, **env):
    return Server(folder, "--runners", "1", env={"DAGY_STORE": url} | env)


@pytest.fixture
def url(postgres_server):
    return new_schema(postgres_server)


def test_a_killed_servers_runs_are_taken_over_within_their_flows_limit(url, folder, marks):
    with on(url, folder) as first:
        name = saved(first.api, GATED + "max_concurrent_runs: 2")
        ids = [first.api.start(name, marks.params) for _ in range(3)]
        eventually(lambda: len(marks.runs("held")) == 2)
        with on(url, folder) as second:
            api = second.api
            ids += [api.start(name, marks.params) for _ in range(3)]
            api.run(saved(api, "nodes: {}"))  # By now a run that could start has had its turn.
            assert sorted(marks.runs("first")) == sorted(ids[:2])

            first.kill()
            eventually(lambda: len(marks.runs("held")) == 4)
            assert sorted(marks.runs("first")) == sorted(ids[:2])
            first.start()
            marks.open_gate()
            assert [api.until(run_id)["outputs"] for run_id in ids] == [{"n": 3}] * 6
            assert [marks.names(run_id) for run_id in ids] == [TAKEN_OVER] * 2 + [WHOLE] * 4

            for number in range(30):
                (first, second)[number % 2].api.start(name, marks.params)
            runs = eventually(lambda: len(done := api.runs(flow=name, state="completed")) == 36 and done)
            assert len(marks.runs("last")) == 36
            spans = [
                [datetime.fromisoformat(run[key]) for key in ("started_at", "finished_at")] for run in runs
            ]
            assert max(sum(start <= at < end for start, end in spans) for at, _ in spans) == 2


def test_a_server_frozen_past_its_lease_writes_nothing_when_it_wakes(url, folder, marks):
    with on(url, folder, DAGY_LEASE_SECONDS="4") as first:
        name = saved(first.api, GATED)
        ids = [first.api.start(name, marks.params) for _ in range(3)]
        eventually(lambda: len(marks.runs("held")) == 3)
        with on(url, folder) as second:
            with first.frozen():
                marks.open_gate()
                assert [second.api.until(run_id)["outputs"] for run_id in ids] == [{"n": 3}] * 3
                journals = [list(second.api.events(run_id)) for run_id in ids]

            eventually(lambda: first.log.count("has been taken over") == 3)
            assert [list(first.api.events(run_id)) for run_id in ids] == journals
            assert [marks.names(run_id) for run_id in ids] == [TAKEN_OVER] * 3
        assert first.api.run(name, marks.params)["state"] == "completed"


def test_runs_and_ticks_carry_on_through_a_restart_of_postgresql(folder, marks):
    with (
        PostgresServer() as postgres,
        on(postgres.url(), folder) as first,
        on(postgres.url(), folder) as second,
    ):
        api, name = first.api, saved(first.api, GATED)
        trigger = "{type: schedule, cron: '* * * * * *', catch_up: all, overlap: allow}"
        ticking = saved(api, f"triggers: [{trigger}]\nnodes: {{}}")
        api.ok("POST", f"/flows/{ticking}/deploy")
        ids = [server.api.start(name, marks.params) for server in (first, second) * 5]
        eventually(lambda: len(marks.runs("held")) == 10 and api.runs(flow=ticking))

        postgres.stop()
        marks.open_gate()
        assert api.ok("GET", "/health") == {"status": "ok"}
        assert marks.runs("last") == []
        postgres.start()

        assert [second.api.until(run_id)["outputs"] for run_id in ids] == [{"n": 3}] * 10
        assert [marks.names(run_id) for run_id in ids] == [WHOLE] * 10
        count = len(api.runs(flow=ticking))
        runs = eventually(lambda: len(found := api.runs(flow=ticking)) > count + 1 and found)
        ticks = sorted(datetime.fromisoformat(run["scheduled_at"]) for run in runs)
        assert {(later - earlier).total_seconds() for earlier, later in pairwise(ticks)} == {1}


def test_a_run_that_an_outage_outlasts_is_finished_when_the_database_is_back(folder, marks):
    with PostgresServer() as postgres, on(postgres.url(), folder, DAGY_RECONNECT_SECONDS="0") as server:
        api = server.api
        run_id = api.start(saved(api, GATED), marks.params)
        eventually(lambda: api.ok("GET", f"/runs/{run_id}")["nodes"]["held"]["state"] == "running")
        postgres.stop()
        eventually(lambda: f"Run {run_id} stopped" in server.log)
        away = api.get("/runs")
        assert (away.status_code, "cannot be reached" in away.json()["message"]) == (503, True)
        refused = server.dagy("serve", "--port", "0")
        assert (refused.returncode, "Check that PostgreSQL runs" in refused.stderr) == (1, True)

        marks.open_gate()
        postgres.start()
        expire_leases(open_store(postgres.url()))
        assert api.until(run_id)["outputs"] == {"n": 3}
        assert marks.names(run_id) == TAKEN_OVER


def test_a_node_that_holds_the_interpreter_past_the_lease_runs_once_but_a_stopped_runner_loses(
    url, folder, marks
):
    with on(url, folder, DAGY_LEASE_SECONDS="8") as first:
        api = first.api
        holding, gated = saved(api, calling("hold")), saved(api, GATED)
        beside = api.start(gated, marks.params)
        eventually(lambda: marks.runs("held"))
        shared = api.start(holding, marks.log)
        eventually(lambda: marks.runs("hold"))
        with on(url, folder, DAGY_LEASE_SECONDS="8") as second, ThreadPoolExecutor() as threads:
            words = "run", f"{holding}.yaml", "--run-id", "plain", "-p", f"log={marks.log['log']}"
            plain = threads.submit(first.dagy, *words)
            alone = second.api.start(holding, marks.log)
            for run_id in (shared, alone):
                assert api.until(run_id)["state"] == "completed"
            assert plain.result().returncode == 0
            assert sorted(marks.runs("hold")) == sorted([shared, alone, "plain"])
            assert marks.names(beside) == ["first", "held"]

            psutil.Process(marks.pids("held")[0]).suspend()
            marks.open_gate()
            assert api.until(beside)["outputs"] == {"n": 3}


def test_an_outage_that_ends_just_after_the_owner_gives_up_fails_no_run(folder, marks):
    with PostgresServer() as postgres, on(postgres.url(), folder, DAGY_RECONNECT_SECONDS="2") as server:
        run_id = server.api.start(saved(server.api, GATED), marks.params)
        eventually(lambda: marks.runs("held"))
        postgres.stop()
        time.sleep(3)
        postgres.start()
        eventually(lambda: server.api.get("/runs").is_success)
        marks.open_gate()

        assert server.api.until(run_id)["outputs"] == {"n": 3}
        assert marks.names(run_id).count("first") == 1
