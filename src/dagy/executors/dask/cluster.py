"""A Dask cluster on this machine, for this process alone.

It is started from a process of its own, because Dask's workers would import the user's script again.
"""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from dagy.executors.protocol import ExecutorError, count_setting

_START_SECONDS = 180
# With no dashboard to show it, an idle cluster's monitoring would take a tenth of a core for nothing.
_UNMONITORED = {
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.tick.interval": "500ms",
    "distributed.worker.profile.enabled": False,
}
_PROGRAM = (
    f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*map(int, sys.argv[1:3]))"
)


class LocalDask:
    """Ends with `close()`, or with this process, however that ends."""

    def __init__(self) -> None:
        workers = count_setting("DAGY_DASK_WORKERS", 0)
        self._lifeline, theirs = Pipe()
        command = [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), str(workers)]
        with theirs, tempfile.TemporaryFile("a+", errors="replace") as log:
            self._process = subprocess.Popen(
                [*command, *map(os.path.abspath, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            theirs.close()
            try:
                if not self._lifeline.poll(_START_SECONDS):
                    raise EOFError
                self.address, self.security = self._lifeline.recv()
            except EOFError:
                self.close()
                log.seek(0)
                raise ExecutorError(
                    f"The local Dask cluster did not start. Its last output was:\n{log.read()[-2000:]}"
                ) from None

    def close(self) -> None:
        self._lifeline.close()
        self._process.terminate()
        self._process.wait()


def serve(descriptor: int, workers: int) -> None:
    owner, lifeline = os.getppid(), Connection(descriptor)
    os.set_inheritable(descriptor, False)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    scratch = tempfile.mkdtemp(prefix="dagy-dask-")
    try:
        cluster = _start(workers, scratch)
        lifeline.send((cluster.scheduler_address, cluster.security))
        while not lifeline.poll(0.5) and os.getppid() == owner:
            pass
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(0, signal.SIGTERM)
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


def _start(workers: int, scratch: str) -> Any:
    import dask
    from distributed import LocalCluster

    routes: dict[str, list[str]] = {f"distributed.{part}.http.routes": [] for part in ("scheduler", "worker")}
    dask.config.set({**routes, **_UNMONITORED, "temporary-directory": scratch})
    return LocalCluster(
        host="127.0.0.1",
        n_workers=workers or None,
        threads_per_worker=1 if workers else None,
        memory_limit=0,  # It would count the Dask worker alone, and the work is in its children.
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its HTTP server would take port 8787.
        security=True,  # Without TLS, any user of this machine could run code on it.
    )
