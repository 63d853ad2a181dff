"""Keep what the user's code is seen to read, and tell on whose behalf it does: an attempt's or a module's."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from time import time_ns
from types import FrameType
from typing import Any, NamedTuple

from dagy.fingerprints.loads import Load, loads, stamp
from dagy.fingerprints.memories import forget, memory_of
from dagy.fingerprints.user_code import is_library_file
from dagy.fingerprints.uses import PATH_KINDS, VARIABLE, digest_of

DAGY_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
_MACHINERY = ("importlib._bootstrap", "importlib.metadata", "importlib_metadata", "linecache", "tempfile")
CALLERS = frozenset({"_invoke", "step", "astep", "in_watch"})  # of dagy's, which call what the user chose
_INHERITED = PATH_KINDS | {VARIABLE}


class Watch:
    """What one attempt has read and written so far."""

    written: dict[str, bool] | None = None  # True for a file that was only added to
    named: dict[str, tuple[int, ...]] | None = None  # files that it may write unseen, as they were
    filled: tuple[object, ...] = ()  # the memories that it has read something for
    is_over = False
    body: Callable[[], Any] | None = None  # gives the pass, if this is the `outer` of a durable body's own

    def __init__(self) -> None:
        self.began = time_ns()
        self.reads: dict[tuple[str, str], bytes] = {}  # by kind and name, as first seen
        self.outer = current_watch.get()  # that of a task which runs a flow of its own

    def note(self, kind: str, name: str, digest: bytes | None = None) -> None:
        if (kind, name) not in self.reads and name not in (self.written or ()):
            self.reads[kind, name] = digest = digest_of(kind, name) if digest is None else digest
            if self.outer is not None and not self.outer.is_over and kind in _INHERITED:
                self.outer.note(kind, name, digest)

    def may_write(self, path: str) -> None:
        self.named = self.named or {}
        self.named.setdefault(path, stamp(path))

    def note_written(self, path: str, appends: bool = False) -> None:
        forget(path)
        self.written = self.written or {}
        self.written[path] = appends and self.written.get(path, True)


current_watch: ContextVar[Watch | None] = ContextVar("dagy_watch", default=None)
credentials: dict[str, str] = {}
"""The names of the credentials that the user's code has read from the environment, by their values."""
imported_in_attempts: set[str] = set()
set_in_attempts: dict[str, str] = {}


def watch_here() -> Watch | None:
    """The attempt that this code belongs to. A thread belongs to the one that started it."""
    watch = current_watch.get() or getattr(threading.current_thread(), "_dagy_watch", None)
    return None if watch is None or watch.is_over else watch


def in_watch(watch: Watch, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = current_watch.set(watch)
    try:
        return function(*args, **kwargs)
    finally:
        current_watch.reset(token)


@lru_cache(maxsize=16384)
def is_users(file: str) -> bool:
    return not is_library_file(file)


class Observers(NamedTuple):
    watch: Watch | None = None
    load: Load | None = None
    line: int = 0  # of the module that is loading
    callers: tuple[FrameType, ...] = ()  # the user's functions in between


def observers(frame: FrameType | None) -> Observers:
    """Nobody, for what dagy reads, or Python in order to import or to show a traceback."""
    callers: tuple[FrameType, ...] = ()
    while frame is not None:
        code = frame.f_code
        if is_users(code.co_filename):
            if code.co_name == "<module>" and (load := loads.get(code.co_filename)):
                return Observers(None, load, frame.f_lineno, callers)
            callers += (frame,)
        elif code.co_filename.startswith(DAGY_FOLDER):
            if not callers and code.co_name not in CALLERS:
                return Observers()
            break
        elif callers or code.co_name == "get_data":  # which `pkgutil` also reads a package's files with
            pass
        elif str(frame.f_globals.get("__name__")).startswith(_MACHINERY):
            return Observers()
        frame = frame.f_back
    return Observers(watch_here(), None, 0, callers)


def note(frame: FrameType, kind: str, name: str) -> None:
    watch, load, line, callers = observers(frame)
    if watch is not None:
        watch.note(kind, name)
    elif load is not None:
        load.note(line, kind, name)
    is_own = watch is not None and (kind, name) not in watch.reads
    for memory in () if is_own else filter(None, map(memory_of, callers)):
        memory.note(kind, name, watch.reads.get((kind, name)) if watch else None)
        if watch is not None and memory not in watch.filled:
            watch.filled += (memory,)
