"""One server that is killed, stopped, overloaded, or brought down by a run."""

from concurrent.futures import ThreadPoolExecutor

import psutil

from dagy.runs.runner import MAX_CRASHES
from dagy.store.store import open_store
from tests.server.kit import APPROVAL, DOUBLE, GATED, calling, saved
from tests.support.server import Server, eventually


def committed(store, run_id):
    return {entry[1] for entry in store.runs.read(store.runs.get(run_id)) if entry[0] == "completed"}


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_server_killed_under_200_runs_finishes_them_all_and_repeats_no_committed_step(
    folder, marks, tmp_path
):
    with Server(folder, "--runners", "2") as server:
        name = saved(server.api, GATED)
        after_the_kill = tmp_path / "killed"
        params = [marks.params, marks.params | {"gate": str(after_the_kill)}] * 100
        with ThreadPoolExecutor(8) as pool:
            ids = list(pool.map(lambda given: server.api.start(name, given), params))
        eventually(lambda: len(marks.runs("held")) >= 32)
        family = server.family()
        marks.open_gate()
        eventually(lambda: marks.runs("last"))
        server.kill()
        eventually(lambda: all(map(is_gone, family)))
        store = open_store(folder / ".dagy" / "dagy.db")
        done = {run_id: committed(store, run_id) for run_id in ids}
        calls = {run_id: len(marks.names(run_id)) for run_id in ids}
        assert any(0 < len(steps) < 3 for steps in done.values())

        after_the_kill.touch()
        api = server.start().api
        eventually(lambda: len(api.runs(state="completed")) == 200)
        for run_id in ids:
            afterwards = marks.names(run_id)[calls[run_id] :]
            assert afterwards == [step for step in ("first", "held", "last") if step not in done[run_id]]


def test_a_stop_lets_running_nodes_finish_and_queues_the_rest(folder, marks):
    with Server(folder, "--shutdown-seconds", "60") as server, ThreadPoolExecutor(1) as pool:
        run_id = server.api.start(saved(server.api, GATED), marks.params)
        eventually(lambda: marks.runs("held"))
        events = server.api.events(run_id)
        next(events)
        stopped = pool.submit(server.stop)
        assert "end" not in [kind for _, kind, _ in events]  # The stream closes, and holds nothing up.
        eventually(lambda: "Stopping" in server.log)
        marks.open_gate()
        assert stopped.result() == 0

        assert server.start().api.until(run_id)["outputs"] == {"n": 3}
        assert marks.names(run_id) == ["first", "held", "last"]


def test_a_full_queue_answers_429_and_a_stop_does_not_wait_for_ever(folder, marks):
    options = "--runners", "1", "--runs-per-runner", "1", "--max-queued", "2", "--shutdown-seconds", "0"
    with Server(folder, *options) as server:
        api = server.api
        name = saved(api, GATED)
        ids = [api.start(name, marks.params)]
        eventually(lambda: marks.runs("held"))
        ids += [api.start(name, marks.params) for _ in range(2)]
        refused = api.post(f"/flows/{name}/runs", json={"params": marks.params})
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert f'dagy_runs{{flow="{name}",org="default",state="queued"}} 2.0' in api.get("/metrics").text
        assert api.ok("POST", f"/runs/{ids.pop()}/cancel?wait=true")["state"] == "cancelled"

        assert server.stop() == 0
        marks.open_gate()
        api = server.start().api
        assert [api.until(run_id)["state"] for run_id in ids] == ["completed"] * 2
        assert len(api.runs()) == 3


def test_a_run_that_has_begun_goes_before_the_queue(folder, marks, tmp_path):
    with Server(folder, "--runners", "1", "--runs-per-runner", "1") as server:
        api = server.api
        name, waiting = saved(api, GATED), api.run(saved(api, APPROVAL))["run_id"]
        api.start(name, marks.params)
        eventually(lambda: marks.runs("held"))
        api.start(name, marks.params | {"gate": str(tmp_path / "never")})
        api.ok("POST", f"/runs/{waiting}/signal", {"node_path": "gate", "value": {"approved": True}})
        marks.open_gate()
        assert api.until(waiting)["state"] == "completed"


def test_a_run_that_keeps_killing_its_process_fails_and_takes_no_other_with_it(folder, marks):
    with Server(folder, "--runners", "1") as server:
        api = server.api
        innocent = api.start(saved(api, GATED), marks.params)
        eventually(lambda: marks.runs("held"))
        run = api.run(saved(api, calling("crash")), marks.log)
        assert (run["state"], run["error"]["type"]) == ("failed", "TooManyCrashes")
        assert len(marks.runs("crash")) == MAX_CRASHES
        assert f"dagy_runner_crashes_total {MAX_CRASHES}.0" in api.get("/metrics").text

        marks.open_gate()
        assert api.until(innocent)["state"] == api.run(saved(api, DOUBLE))["state"] == "completed"
        assert marks.names(innocent).count("first") == 1


def test_a_node_that_holds_the_interpreter_holds_up_no_other_run_for_good_and_can_be_cancelled(folder, marks):
    with Server(folder, "--runners", "1", env={"DAGY_LEASE_SECONDS": "1"}) as server:
        api = server.api
        innocent = api.start(saved(api, GATED), marks.params)
        eventually(lambda: marks.runs("held"))
        hog = api.start(saved(api, calling("hog")), marks.log)
        eventually(lambda: marks.runs("hog"))
        marks.open_gate()
        assert api.until(innocent)["state"] == "completed"
        assert marks.names(hog) == ["hog"]

        api.ok("POST", f"/runs/{hog}/cancel")
        assert api.until(hog)["state"] == "cancelled"
        eventually(lambda: not any(map(psutil.pid_exists, marks.pids("hog"))))
