"""A real `dagy serve` process on loopback, and a client for it."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

TOKEN = "test-admin-token"
_DEVELOPERS_OWN = ("DAGY_", "OTEL_")


def eventually(condition, seconds=90):
    """Call `condition` until it gives something true, and give that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.03)
    return found


class Client(httpx.Client):
    def ok(self, method, path, body=None, **options):
        """The JSON answer of a request that must succeed."""
        response = self.request(method, path, json=body, **options)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def save(self, name, text):
        headers = {"Content-Type": "application/yaml"}
        return self.ok("PUT", f"/flows/{name}", content=textwrap.dedent(text), headers=headers)

    def start(self, flow, params=None, **body):
        return self.ok("POST", f"/flows/{flow}/runs", {"params": params or {}, **body})["run_id"]

    def run(self, flow, params=None, **body):
        """The run's document, once it has ended or waits for a signal."""
        return self.ok("POST", f"/flows/{flow}/runs?wait=true", {"params": params or {}, **body})

    def until(self, run_id, *states):
        """The run's document, once it is in one of `states`; by default, once it has ended."""
        states = states or ("completed", "failed", "cancelled")
        return eventually(lambda: (run := self.ok("GET", f"/runs/{run_id}"))["state"] in states and run)

    def runs(self, **filters):
        return self.ok("GET", "/runs", params={"limit": 1000} | filters)["items"]

    def events(self, run_id, **options):
        """(id, kind, data) for each event of the run, as it comes."""
        with self.stream("GET", f"/runs/{run_id}/events", **options) as response:
            assert response.status_code == 200
            fields = {}
            for line in response.iter_lines():
                name, _, value = line.partition(": ")
                fields[name] = value
                if name == "data":
                    yield int(fields["id"]), fields["event"], json.loads(value)


class Server:
    """Use it in a `with`. It serves `folder`, keeps its state in `folder/.dagy`, and can be started again.

    `url` is its address, `link` signs a browser in, and `api` is a client with the admin's token.
    """

    def __init__(self, folder, *options, env=None, launcher=("-m", "dagy")):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(_DEVELOPERS_OWN)
        }
        self.env = inherited | {"DAGY_HOME": str(self.folder / ".dagy"), "DAGY_TOKEN": TOKEN} | (env or {})
        self._command = [sys.executable, "-P", *launcher, "serve", "--host", "127.0.0.1", *options]
        self._log = self.folder / f".server-{os.urandom(4).hex()}.log"
        self._clients = []
        self.process = None
        self.port = 0

    def __enter__(self):
        return self.start()

    def __exit__(self, failure, *_):
        self.kill()
        for client in self._clients:
            client.close()
        if failure or "PYTEST_CURRENT_TEST" in os.environ:
            print(self.log)  # pytest shows it only if the test fails

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def start(self):
        """Starting again keeps the port."""
        with self._log.open("a") as output:
            earlier = len(self.log)
            command = [*self._command, "--port", str(self.port)]
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdout=output, stderr=output
            )

        def announced():
            assert self.process.poll() is None, f"the server did not start:\n{self.log[earlier:]}"
            return re.search(r"(http://127\.0\.0\.1:(\d+))/signin\S+(?=\s)", self.log[earlier:])

        found = eventually(announced)
        self.link, self.url, self.port = found[0], found[1], int(found[2])
        self.api = self.client(self.env.get("DAGY_TOKEN"))
        self.api.ok("GET", "/health")
        return self

    def client(self, token=None, **headers):
        headers = headers | ({"Authorization": f"Bearer {token}"} if token else {})
        self._clients.append(
            Client(base_url=self.url, headers=headers, timeout=120, trust_env=False, verify=False)
        )
        return self._clients[-1]

    def token(self, role, org="default"):
        return self.api.ok("POST", f"/tokens?org_id={org}", {"role": role})["token"]

    def write(self, name, text):
        """Put a file in the served folder."""
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        return file

    def dagy(self, *words):
        """Run a command on the server's store."""
        command = [sys.executable, "-P", "-m", "dagy", *words]
        return subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)

    def family(self):
        """The server's process, and all that it has started."""
        process = psutil.Process(self.process.pid)
        return [process, *process.children(recursive=True)]

    @contextmanager
    def frozen(self):
        """As if its machine had been paused."""
        family, file = self.family(), Path(self.env["DAGY_HOME"], "dagy.db")
        with closing(sqlite3.connect(file if file.exists() else ":memory:", timeout=60)) as store:
            store.execute("BEGIN IMMEDIATE")  # Paused inside a write, it would lock everyone out of SQLite.
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
                    eventually(lambda p=process: p.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE))
        try:
            yield
        finally:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def stop(self):
        """Stop it as a service manager would, and give its exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(90)

    def kill(self):
        """`kill -9` the server's own process. Its children are left to notice."""
        with suppress(ProcessLookupError):
            self.process.kill()
        self.process.wait()
