"""What the owner of a run sends to a worker process, and how it answers the worker's questions."""

from __future__ import annotations

import dis
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import lru_cache, partial
from operator import attrgetter
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from dagy.executors.process.channel import ask_owner
from dagy.executors.process.pickling import CodePickler
from dagy.executors.process.project import raw_environment
from dagy.executors.protocol import Call, Host, RunFacts, Work
from dagy.nodes.exceptions import PermanentError
from dagy.spec.importing.frozen import snapshot_in_use
from dagy.store.tables.secrets import KeySource
from dagy.values import classes

_OWN_FIELDS = attrgetter(*(field.name for field in fields(Work) if field.name != "positional"))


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
    """What the attempts of equal nodes in one run share. A worker is sent it once."""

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


def _work_fields(work: Work) -> tuple[Any, ...]:
    """Users' objects count by identity, since comparing them may do anything."""
    return _OWN_FIELDS(work), [(name, id(default)) for name, default in work.positional]


class _Packed(NamedTuple):
    parcel: Parcel
    state: tuple[Any, ...]  # all that it was made from
    is_by_name: bool


@lru_cache(maxsize=32)
def _last_packed(run: RunFacts, target: int) -> list[_Packed]:
    """Holds one, or none yet. Its state keeps the target alive, and so the id unique."""
    return []


@lru_cache(maxsize=32)
def parcel_for(work: Work, run: RunFacts, sent_with: tuple[str, ...] = ()) -> Parcel:
    """Made anew for each run, and for a node if a closure's values, the folder or the environment changed.

    Nodes share one only if their `sent_with`, which stands for whatever goes along with it, is the same.
    """
    slot = _last_packed(run, id(work.target))
    last = slot[0] if slot else None
    pickled, is_by_name = (b"", True) if last and last.is_by_name else _pickled_target(work.target)
    process = os.getcwd(), [*sys.path], dict(raw_environment()), logging.root.level, snapshot_in_use()
    state = _work_fields(work), pickled, process, sent_with
    if last is None or last.state != state:
        last = _Packed(_new_parcel(work, run), state, is_by_name)
        slot[:] = [last]
    return last.parcel


def _pickled_target(target: Any) -> tuple[bytes, bool]:
    """Nothing if only its name is sent, which cannot change."""
    pickler = _ParcelPickler()
    try:
        pickled = pickler.dumps(target)
    except Exception as error:
        raise _unpicklable(target, error) from None
    is_by_name = isinstance(target, FunctionType | type) and not pickler.holds_code and not pickler.classes
    return b"" if is_by_name else pickled, is_by_name


def _new_parcel(work: Work, run: RunFacts) -> Parcel:
    pickler = _ParcelPickler()
    try:
        code = pickler.dumps((work, run))
    except Exception as error:
        raise _unpicklable(work.target, error) from None
    code += pickler.dumps(dict(pickler.classes))
    folders = dict.fromkeys(map(str, [work.folder, *sorted(pickler.roots)]))
    imports = Imports(tuple(map(os.path.abspath, sys.path)), tuple(folders), snapshot=snapshot_in_use())
    level = logging.root.level
    return Parcel(uuid.uuid4().hex, code, work.timeout, imports, os.getcwd(), dict(os.environ), level)


def job_for(call: Call) -> bytes:
    """The part of a call that its parcel lacks."""
    secrets = call.run.codec.masker.secrets
    job = secrets, call.path, call.attempt, call.inputs, call.config, call.identity
    is_encoded = all(type(argument) is bytes for argument in (*call.inputs.values(), *call.config.values()))
    return pickle.dumps(job) if is_encoded else CodePickler().dumps(job)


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
