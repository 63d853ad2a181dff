import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx

import dagy
from tests.support.examples import copy_example
from tests.support.server import eventually
from tests.support.services import free_port

LETTER = "Dear Ada, welcome aboard."


@contextmanager
def serving(example, *options):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "app:app",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        *options,
    ]
    with (
        subprocess.Popen(command, cwd=example, start_new_session=True) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=90, trust_env=False) as client,
    ):

        def answers():
            with suppress(httpx.TransportError):
                return client.get("/letters/none").status_code == 404

        try:
            eventually(answers)
            yield process, client
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def follow(client, run_id, seen, until):
    """Add to `seen` each event after the last one there, up to the one whose data is `until`."""
    headers = {"Last-Event-ID": str(max(seen, default=0))}
    with client.stream("GET", f"/letters/{run_id}/events", headers=headers) as response:
        for line in response.iter_lines():
            name, _, value = line.partition(": ")
            if name == "id":
                number = int(value)
            elif name == "data" and seen.setdefault(number, json.loads(value)) == until:
                return


def test_a_run_is_streamed_approved_and_finished_through_a_kill_and_a_ctrl_c(tmp_path):
    example, seen = copy_example("webapp", tmp_path), {}

    with serving(example) as (process, client):
        run_id = client.post("/letters?name=Ada").json()["id"]
        follow(client, run_id, seen, ["draft", {"text": "Dear"}])
        process.kill()
    with serving(example) as (process, client):
        follow(client, run_id, seen, ["approval", {"reason": "approval", "state": "waiting"}])
        assert client.post(f"/letters/{run_id}/approve").status_code == 204
        follow(client, run_id, seen, ["post", {"state": "running"}])
        os.killpg(process.pid, signal.SIGINT)
        process.wait()
    assert dagy.get_run(run_id).state in ("queued", "completed")
    with serving(example, "--workers", "2") as (_, client):
        assert client.get(f"/letters/{run_id}").json() == {"letter": LETTER}
        follow(client, run_id, seen, None)
        assert client.post(f"/letters/{run_id}/approve").status_code == 409
        another = client.post("/letters?name=Bo").json()["id"]
        follow(client, another, {}, ["approval", {"reason": "approval", "state": "waiting"}])

    assert list(seen) == [event.id for event in dagy.handle(run_id).events()]
    assert (example / "outbox.txt").read_text() == f"{LETTER}\n"
