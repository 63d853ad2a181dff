"""One worker process as its owner sees it: give it a job, pass on its messages and output, kill it."""

from __future__ import annotations

import atexit
import codecs
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from dagy.executors.local import start_thread
from dagy.executors.process import project
from dagy.executors.process.parcel import Imports, Parcel
from dagy.executors.process.worker import Report
from dagy.executors.protocol import Failed, Outcome
from dagy.fingerprints.user_code import is_installed
from dagy.forks import after_fork

CRASHED = "WorkerCrashed"
_PIPE_BYTES = 1 << 20  # no pipe holds more
_LONGEST_LINE = 1 << 20

# Not multiprocessing, which would import the user's script. The owner's folders come after the standard
# library's, so that a random.py in one of them cannot break the start.
_START = """
import sys
from multiprocessing.connection import Connection
control, connection = (Connection(int(number)) for number in sys.argv[1:])
first, last, sys.argv = connection.recv()
sys.path = [*first, *sys.path, *last]
from dagy.executors.process.worker import serve
serve(control, connection)
"""
_OUR_PATH = [] if is_installed(__file__) else [str(Path(__file__).parents[3])]

Listener = Callable[[str, tuple[Any, ...], bool], bytes | None]
"""Takes a message of `channel.py`, and gives the answer if one is awaited."""


class _Output:
    """What a worker and its children write to one stream, in whole lines so that secrets can be masked."""

    def __init__(self, level: str, pipe: Connection) -> None:
        self.pipe = pipe
        self._level = level
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held = ""
        os.set_blocking(pipe.fileno(), False)

    def read(self) -> None:
        with suppress(BlockingIOError):
            self._held += self._decoder.decode(os.read(self.pipe.fileno(), _PIPE_BYTES))

    def deliver(self, listener: Listener, *, to_the_end: bool = False) -> None:
        if not self._held:
            return
        *lines, self._held = self._held.split("\n")
        for line in lines:
            listener("log", (self._level, line), False)
        if self._held and (to_the_end or len(self._held) > _LONGEST_LINE):
            listener("log", (self._level, self._held), False)
            self._held = ""


class WorkerHandle:
    def __init__(self, on_ready: Callable[[WorkerHandle], None]) -> None:
        self._control, control = Pipe()
        self._connection, connection = Pipe()
        (stdout, their_stdout), (stderr, their_stderr) = Pipe(duplex=False), Pipe(duplex=False)
        self._outputs = _Output("stdout", stdout), _Output("stderr", stderr)
        self._on_ready = on_ready
        self._lock = threading.Lock()
        self._parcels: tuple[str, ...] = ()
        self._imports: Imports | None = None
        self._imported: dict[str, project.Stamp] = {}
        self._deadline: float | None = None
        self._report: Report | None = None
        self._gone = False
        self._exit_code: int | None = None
        self.killed = False
        with control, connection, their_stdout, their_stderr:
            passed = control.fileno(), connection.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *map(str, passed)],
                stdin=subprocess.DEVNULL,
                stdout=their_stdout.fileno(),
                stderr=their_stderr.fileno(),
                pass_fds=passed,
                start_new_session=True,  # A terminal's Ctrl-C reaches only the owner.
            )
        _live.add(self)
        with suppress(OSError):  # Its end is reported with its first job.
            self._connection.send((_OUR_PATH, list(map(os.path.abspath, sys.path)), sys.argv))
        self._poll = select.poll()
        self._sources = {
            source.fileno(): source for source in (self._control, self._connection, stdout, stderr)
        }
        for descriptor in self._sources:
            self._poll.register(descriptor, select.POLLIN)

    def _readable(self, seconds: float | None = 0) -> list[Connection]:
        events = self._poll.poll(None if seconds is None else min(max(seconds, 0), 3600) * 1000)
        return [self._sources[descriptor] for descriptor, _ in events]

    def fits(self, parcel: Parcel) -> bool:
        """False if it holds modules of the user's that may be other files for this parcel."""
        return not self._imported or self._imports == parcel.imports

    def is_usable(self, parcel: Parcel) -> bool:
        """False if it has died, or a module that it holds has been edited."""
        if self.killed or self._control in self._readable():
            return False
        files = self._imported.items()
        return parcel.id in self._parcels or all(was and was == project.stamp(file) for file, was in files)

    def run(self, parcel: Parcel, job: bytes, listener: Listener) -> Outcome:
        """Blocks until the job has ended. If the worker ends with it, so has all that it started."""
        self._deadline = self._report = None
        is_held = parcel.id in self._parcels
        if is_held and parcel.timeout is not None:  # Otherwise the worker says when it has loaded the code.
            self._deadline = time.monotonic() + parcel.timeout
        try:
            self._connection.send_bytes(pickle.dumps((parcel.id if is_held else parcel, job)))
        except OSError:
            return self._ended(parcel, listener)
        while (report := self._report) is None:
            remaining = None if self._deadline is None else self._deadline - time.monotonic()
            if self._control in self._readable(remaining) or not self._relay(parcel, listener):
                return self._ended(parcel, listener)
            if remaining is not None and remaining <= 0 and self._report is None:
                self._ended(parcel, listener)
                return Failed.timeout(parcel.timeout or 0)
        self._relay(parcel, listener, to_the_end=True)
        self._parcels, self._imports = report.parcels, parcel.imports
        self._imported |= report.imported
        return report.outcome

    def _relay(self, parcel: Parcel, listener: Listener, *, to_the_end: bool = False) -> bool:
        """Pass on what has arrived. False if the worker has hung up."""
        readable = self._readable()
        for output in self._outputs:
            if output.pipe in readable:
                output.read()
        # Messages go first: one may name a secret that the text just read holds.
        connected = self._relay_messages(parcel, listener, to_the_end)
        for output in self._outputs:
            output.deliver(listener, to_the_end=to_the_end)
        return connected

    def _relay_messages(self, parcel: Parcel, listener: Listener, to_the_end: bool) -> bool:
        pause_at = time.monotonic() + 0.1  # A flood of messages must not put off the timeout.
        try:
            while self._connection in self._readable():
                method, arguments, awaited = self._connection.recv()
                if method == "report":
                    self._report = arguments[0]
                elif method == "ready":
                    self._on_ready(self)
                elif method == "started":
                    self._deadline = time.monotonic() + (parcel.timeout or 0)
                elif (answer := listener(method, arguments, awaited)) is not None and awaited:
                    self._connection.send_bytes(answer)
                if not to_the_end and time.monotonic() > pause_at:
                    break
        except (EOFError, OSError):
            return False
        return True

    def _ended(self, parcel: Parcel, listener: Listener) -> Failed:
        self.wait_until_gone()
        self._relay(parcel, listener, to_the_end=True)
        return Failed(CRASHED, f"Its worker process {_cause_of_death(self._exit_code)}")

    def kill(self) -> None:
        """Does not block, and any thread may call it."""
        self.killed = True
        with self._lock, suppress(OSError):  # It may be closed already, at either end.
            self._control.send_bytes(b"")

    def wait_until_gone(self) -> None:
        """Kill it, and return once all its processes have ended."""
        if self._gone:
            return
        self._gone = True
        self.kill()
        try:
            self._exit_code = self._control.recv()
        except (EOFError, OSError):  # The watchdog was killed itself.
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        _live.discard(self)
        start_thread(self._reap)
        with self._lock:
            for connection in (self._control, self._connection, *(output.pipe for output in self._outputs)):
                connection.close()

    def _reap(self) -> None:
        self._process.wait()


_live: set[WorkerHandle] = set()


def _end_all() -> None:
    """They would notice this process's end by themselves, but only after it."""
    handles = list(_live)
    for handle in handles:
        handle.kill()
    for handle in handles:
        handle._reap()


atexit.register(_end_all)
after_fork(_live.clear)  # A fork owns none of them.


def _cause_of_death(code: int | None) -> str:
    if code is None:
        return "ended without a result. The node's log holds its last output."
    if code >= 0:
        return f"exited with code {code} before the task returned. Raise an exception instead of exiting."
    if code == -signal.SIGKILL:
        return "was killed (SIGKILL), as the system does when memory runs out. Give it more, or use less."
    name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
    return f"crashed with {name} ({signal.strsignal(-code)}). The node's log holds its last output."
