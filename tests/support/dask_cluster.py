"""A real Dask scheduler and workers on loopback, started as an operator would."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from tests.support.services import free_port, require_module, wait_until_serving

# Left on, the monitors of an idle cluster take a sixth of a core from the tests.
_RESTFUL = {
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__GIL__ENABLED": "False",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "2s",
}


class DaskCluster:
    """Use it in a `with`. Its processes run in `folder`, out of reach of the tests' modules."""

    def __init__(self, folder):
        self._distributed = require_module("distributed")
        self._folder = folder
        self._port = free_port()
        self.address = f"tcp://127.0.0.1:{self._port}"
        self.processes = []

    def __enter__(self):
        options = ["--port", str(self._port), "--dashboard-address", "127.0.0.1:0"]
        self.scheduler = self._start("scheduler", *options)
        return self

    def __exit__(self, *_):
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)  # which resource trackers outlive, to tidy up
            process.kill()
            process.wait()

    def _start(self, role, *options, env=None):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *options]
        with (self._folder / "log").open("a") as log:
            process = subprocess.Popen(
                [*command, "--host", "127.0.0.1", "--no-dashboard"],
                cwd=self._folder,
                env={**os.environ, **_RESTFUL, "DASK_TEMPORARY_DIRECTORY": str(self._folder), **(env or {})},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def add_worker(self, *options, threads=1, env=None):
        """Without a nanny, so the process returned is the worker, and stays dead when killed."""
        options = ["--no-nanny", "--nthreads", str(threads), "--dashboard-address", "127.0.0.1:0", *options]
        return self._start("worker", self.address, *options, env=env)

    def wait_for_workers(self, count):
        def connect():
            return self._distributed.Client(self.address, timeout=2, set_as_default=False)

        with wait_until_serving(self.scheduler, connect, self._folder / "log") as client:
            deadline = time.monotonic() + 120
            while len(client.nthreads()) != count:
                assert time.monotonic() < deadline, (self._folder / "log").read_text()[-3000:]
                time.sleep(0.1)


@pytest.fixture(scope="session")
def dask_address(tmp_path_factory):
    """Two workers of four threads. Only the one with WORKER=gpu in its environment has the resource GPU=1."""
    with DaskCluster(tmp_path_factory.mktemp("dask")) as cluster:
        cluster.add_worker("--resources", "GPU=1", threads=4, env={"WORKER": "gpu"})
        cluster.add_worker(threads=4, env={"WORKER": "plain"})
        cluster.wait_for_workers(2)
        yield cluster.address
