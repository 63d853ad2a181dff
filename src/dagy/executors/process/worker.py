"""What runs inside a worker process: its start, and one job after another."""

from __future__ import annotations

import ctypes
import importlib
import io
import logging
import os
import pickle
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from multiprocessing.connection import Connection
from types import FunctionType
from typing import NoReturn, TextIO

import cloudpickle

from dagy.executors.capture import logging_to_runs
from dagy.executors.failures import failure_of
from dagy.executors.process import pickling, project
from dagy.executors.process.channel import Channel, RemoteHost, SharedMasker, ask_owner
from dagy.executors.process.parcel import Parcel
from dagy.executors.process.watchdog import fork_watched
from dagy.executors.protocol import Call, Done, Failed, Outcome
from dagy.executors.work import aperform, perform
from dagy.fingerprints.observed import loaded_modules
from dagy.spec.importing.frozen import use_snapshot
from dagy.values import classes
from dagy.values.codec import Codec

PARCELS_KEPT = 8


@dataclass(slots=True)
class Report:
    outcome: Outcome
    imported: dict[str, project.Stamp]  # the user's files that this job loaded
    parcels: tuple[str, ...]  # those that the worker now holds


class _Unpacked:
    def __init__(self, parcel: Parcel) -> None:
        unpickler = pickle.Unpickler(io.BytesIO(parcel.code))
        self.work, self.run = unpickler.load()
        self.run.codec = Codec(
            self.run.codec.blobs, self.run.codec.cipher, SharedMasker(self.run.codec.masker.group)
        )
        self.classes = unpickler.load()
        self.fetch_class = cache(lambda name: pickle.loads(ask_owner("class", name)))


class _Worker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._parcels: dict[str, Parcel] = {}  # the one used last is last
        self._unpacked: dict[str, _Unpacked] = {}
        self._reported: set[str] = set()
        self._module_count = 0
        self._environment: tuple[object, object] = None, None  # the last parcel's, and what it came to here
        self._libc = ctypes.CDLL(None)

    def run(self, parcel: Parcel | str, job: bytes) -> Report:
        started = time.time_ns()
        host = Channel.current = RemoteHost(self._channel)
        pid = os.getpid()
        try:
            outcome = self._perform(self._keep(parcel), job, host)
        except BaseException as error:
            outcome = failure_of(error)
            outcome.message = f"Its code could not be loaded in a worker process: {outcome.message}"
        if os.getpid() != pid:
            os._exit(0)  # The task forked, and its child came back here too.
        if isinstance(outcome, Failed) and pickling.mirror:
            outcome.traceback = outcome.traceback.replace(pickling.mirror, "")
        self._flush()
        with self._channel.asking, self._channel.sending:
            Channel.current = None
        return Report(outcome, self._newly_imported(started), tuple(self._unpacked))

    def _keep(self, given: Parcel | str) -> Parcel:
        parcel = self._parcels.pop(given) if isinstance(given, str) else given
        self._parcels[parcel.id] = parcel
        if len(self._parcels) > PARCELS_KEPT:
            oldest = next(iter(self._parcels))
            del self._parcels[oldest]
            self._unpacked.pop(oldest, None)
        return parcel

    def _perform(self, parcel: Parcel, job: bytes, host: RemoteHost) -> Outcome:
        _enter(parcel)
        if self._environment != (parcel.environment, project.raw_environment()):
            _set_environment(parcel.environment)
            self._environment = parcel.environment, dict(project.raw_environment())
        with logging_to_runs(info=False):
            if is_new := parcel.id not in self._unpacked:
                importlib.invalidate_caches()
                self._unpacked[parcel.id] = _Unpacked(parcel)
            unpacked = self._unpacked[parcel.id]
            classes.adopt(unpacked.classes, unpacked.fetch_class)
            _name_script_functions(unpacked.work.target)
            secrets, *particulars = pickle.loads(job)
            call = Call(unpacked.work, unpacked.run, *particulars)
            masker = call.run.codec.masker
            if unheard := masker.secrets - secrets:  # An earlier attempt's messages may have been lost.
                host.tell("mask", unheard)
            for secret in secrets:
                masker.add(secret)
            if is_new and parcel.timeout is not None:
                host.tell("started")
            outcome = _run_async(call, host) if call.work.is_async else perform(call, host)
        if isinstance(outcome, Done):
            outcome.uses += loaded_modules(pickling.mirror)
        return _portable(outcome) if isinstance(outcome, Done) and outcome.commit_actions else outcome

    def _flush(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):  # The task may have closed or replaced it.
                stream.flush()
        self._libc.fflush(None)

    def _newly_imported(self, since_ns: int) -> dict[str, project.Stamp]:
        if len(sys.modules) == self._module_count:
            return {}
        self._module_count = len(sys.modules)
        files = project.loaded_files_and_data() - self._reported
        self._reported |= files
        return {file: project.stamp(file, since_ns) for file in files}


def _enter(parcel: Parcel) -> None:
    """Take on the owner's folder and path, undoing whatever the last attempt did to them."""
    imports = parcel.imports
    pickling.mirror = imports.mirror
    use_snapshot(imports.snapshot)
    sys.path[:] = [*imports.path, imports.mirror + imports.folders[0]]
    os.chdir(parcel.cwd)
    _set_log_level(parcel.log_level)


def _set_environment(environment: dict[str, str]) -> None:
    if dict(os.environ) != environment:
        os.environ.clear()
        os.environ.update(environment)
        time.tzset()


@lru_cache(maxsize=1)
def _set_log_level(level: int) -> None:
    """Only when the owner's changes: a task's own `basicConfig` takes effect once, and must last."""
    logging.root.setLevel(level)


def _name_script_functions(target: object) -> None:
    """Put them where pickle looks, so that a script's task can hand them to a pool of its own."""
    namespace = getattr(target, "__globals__", {})
    if namespace.get("__name__") == "__main__":
        for name, value in namespace.items():
            if isinstance(value, FunctionType) and value.__module__ == "__main__":
                setattr(sys.modules["__main__"], name, value)


@cache
def _loop_runner() -> Callable[..., Outcome]:
    """One loop for the worker's life, so that a module's async clients work from attempt to attempt."""
    import asyncio

    return asyncio.Runner().run


def _run_async(call: Call, host: RemoteHost) -> Outcome:
    return _loop_runner()(aperform(call, host))


def _portable(done: Done) -> Outcome:
    """Commit actions stay pickled until the owner runs them."""
    try:
        actions = [partial(_run_pickled, cloudpickle.dumps(action)) for action in done.commit_actions]
    except Exception as error:
        problem = f"Its on_commit action cannot be sent from a worker process to the run's owner ({error})."
        return Failed("UnpicklableTask", f"{problem} Let the action hold only plain data.", retryable=False)
    return replace(done, commit_actions=actions)


def _run_pickled(action: bytes) -> object:
    return pickle.loads(action)()


def _leave_attempt() -> None:
    """A fork must not write to the worker's connection."""
    Channel.current = None


def _text_stream(descriptor: int) -> TextIO:
    return open(descriptor, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)


def serve(control: Connection, connection: Connection) -> NoReturn:
    for end in (control, connection):
        os.set_inheritable(end.fileno(), False)
    fork_watched(control, connection)
    sys.stdout, sys.stderr = _text_stream(1), _text_stream(2)
    project.write_no_bytecode()
    os.register_at_fork(after_in_child=_leave_attempt)
    worker = _Worker(Channel(connection, Connection(os.dup(1)), Connection(os.dup(2))))
    with suppress(EOFError, OSError):
        connection.send(("ready", (), False))
        while True:
            # The parcel is only an id if the last report said that the worker holds it.
            connection.send_bytes(pickle.dumps(("report", (worker.run(*connection.recv()),), False)))
    os._exit(0)  # A thread that a task left running must not keep it alive.
