"""What the owner of a run sends to a worker process, and how it answers the worker's questions."""

from __future__ import annotations

import dis
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

from dagy.executors.process.channel import ask_owner
from dagy.executors.process.pickling import CodePickler
from dagy.executors.protocol import Call, Host, RunFacts, Work
from dagy.nodes.exceptions import PermanentError
from dagy.spec.importing.frozen import snapshot_in_use
from dagy.store.secrets import KeySource
from dagy.values import classes


class UnpicklableTask(PermanentError):
    """A node's code cannot be sent to another process."""


@dataclass(frozen=True)
class Imports:
    """Decides what a module's name means. A worker that holds the user's modules serves only one of these."""

    path: tuple[str, ...]
    folders: tuple[str, ...]  # the flow's, then the others that its modules come from
    mirror: str = ""  # see `pickling.mirror`
    snapshot: Path | None = None  # of the deployment that the run belongs to


@dataclass(frozen=True)
class Parcel:
    """What all attempts of one node in one run share. A worker is sent it once."""

    id: str
    code: bytes  # pickles of the Work with its RunFacts, then of the classes in them
    timeout: float | None
    imports: Imports
    cwd: str
    environment: dict[str, str]
    log_level: int


class _ParcelPickler(CodePickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, KeySource):  # A worker on another machine would make a key file of its own.
            return partial, (ask_owner, "key", value.file)
        return super().reducer_override(value)


@lru_cache(maxsize=32)
def parcel_for(work: Work, run: RunFacts) -> Parcel:
    """Made anew for each run, because a closure's values, the folder and the environment may have changed."""
    pickler = _ParcelPickler()
    try:
        code = pickler.dumps((work, run))
    except Exception as error:
        raise _unpicklable(work.target, error) from None
    code += pickler.dumps(dict(pickler.classes))
    folders = dict.fromkeys(map(str, [work.folder, *sorted(pickler.roots)]))
    imports = Imports(tuple(map(os.path.abspath, sys.path)), tuple(folders), snapshot=snapshot_in_use())
    level = logging.getLogger().level
    return Parcel(uuid.uuid4().hex, code, work.timeout, imports, os.getcwd(), dict(os.environ), level)


def job_for(call: Call) -> bytes:
    """The part of a call that its parcel lacks."""
    secrets = call.run.codec.masker.secrets
    return CodePickler().dumps((secrets, call.path, call.attempt, call.inputs, call.config, call.identity))


def _unpicklable(target: Any, error: Exception) -> UnpicklableTask:
    name = getattr(target, "__qualname__", type(target).__name__)
    culprit = next((f"'{name}'" for name, value in _captured(target) if not _pickles(value)), "something")
    return UnpicklableTask(
        f"'{name}' must run in a worker process, but it uses {culprit}, which cannot be sent there "
        f"({error}). Create that inside the function, or move both to a module that can be imported."
    )


def _captured(target: Any) -> Iterable[tuple[str, Any]]:
    """The outer variables and globals that a function reads."""
    if not isinstance(target, FunctionType):
        return ()
    cells = zip(target.__code__.co_freevars, target.__closure__ or (), strict=True)
    names = [step.argval for step in dis.get_instructions(target) if step.opname == "LOAD_GLOBAL"]
    return [*cells, *((name, target.__globals__.get(name)) for name in names)]


def _pickles(value: Any) -> bool:
    try:
        CodePickler().dumps(value)
    except Exception:
        return False
    return True


class Answers:
    """Acts on one attempt's messages: the calls of `Host`, and what else only the owner knows."""

    def __init__(self, call: Call, host: Host) -> None:
        self._masker = call.run.codec.masker
        self._host = host

    def __call__(self, method: str, arguments: tuple[Any, ...]) -> bytes:
        """A pickle of (result, None) or of (None, what went wrong)."""
        try:
            action = getattr(self, f"_{method}", None) or getattr(self._host, method)
            return pickle.dumps((action(*arguments), None))
        except Exception as error:
            return pickle.dumps((None, str(error) or type(error).__name__))

    def _mask(self, secrets: Iterable[str]) -> None:
        for secret in secrets:
            self._masker.add(secret)

    def _key(self, file: Path) -> bytes:
        return KeySource(file)()

    def _class(self, name: str) -> bytes:
        return CodePickler().dumps(classes.find(name, lambda _: True, lambda _: True))
