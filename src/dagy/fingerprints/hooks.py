"""See what the user's code really reads, in an attempt or while a module loads.

Files, folders and programs are seen by Python's audit events. Those leave out the environment, a file's
status and the work handed to other threads, so `install` wraps a few functions too.
"""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial, wraps
from types import CodeType, FrameType
from typing import Any

from dagy.fingerprints.bytecode import analyse
from dagy.fingerprints.commands import command_reads
from dagy.fingerprints.loads import Load, loads
from dagy.fingerprints.memories import forget
from dagy.fingerprints.native import connected, watch_libraries
from dagy.fingerprints.user_code import is_installed, is_user_path
from dagy.fingerprints.uses import (
    CLASS,
    EXISTS,
    FILE,
    FOLDER,
    MODIFIED,
    PATTERN,
    SIZE,
    VARIABLE,
    VARIABLES,
    WITH_HIDDEN,
    is_credential,
    is_data,
    search_name,
)
from dagy.fingerprints.watching import (
    CALLERS,
    DAGY_FOLDER,
    credentials,
    imported_in_attempts,
    in_watch,
    is_users,
    note,
    observers,
    set_in_attempts,
    watch_here,
)
from dagy.fingerprints.wrapping import watch_function

_GLOBBERS = frozenset({"glob", "pathlib", "pathlib._local", "pathlib._abc"})
_STATUS_GIVERS = frozenset({"genericpath", "pathlib", "pathlib._local", "pathlib._abc"})
_QUESTIONS = dict.fromkeys(("exists", "isfile", "is_file", "isdir", "is_dir"), EXISTS) | {
    "getsize": SIZE,
    "stat": SIZE,
    "getmtime": MODIFIED,
}
_GETTERS = frozenset({"get", "getenv", "__contains__", "setdefault", "pop", "expandvars"})
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]+")
_last_read: object = None
_listing: tuple[int, int] | None = None  # the frame and the step that last went through the environment


def _path(given: Any) -> str | None:
    return None if isinstance(given, int) else os.path.abspath(os.fsdecode("." if given is None else given))


def _note_path(frame: FrameType, kind: str, path: str | None, suffix: str = "") -> None:
    asker: FrameType | None = frame
    while asker is not None and asker.f_globals.get("__name__") in _GLOBBERS:
        asker = asker.f_back
    if path and is_data(path, asker is not None and is_users(asker.f_code.co_filename)):
        note(frame, kind, path + suffix)


def _opened(frame: FrameType, given: Any, _: str | None, flags: int) -> None:
    starts_anew = flags & (os.O_TRUNC | os.O_EXCL)
    if starts_anew or flags & (os.O_WRONLY | os.O_APPEND):
        _changed(frame, given, appends=not starts_anew)
    elif not frame.f_code.co_filename.startswith(DAGY_FOLDER) and (path := _path(given)):
        _note_path(frame, FILE, path)
        if flags & os.O_RDWR and (watch := watch_here()):
            watch.may_write(path)


def _changed(frame: FrameType, given: Any, dir_fd: int = -1, *, appends: bool = False) -> None:
    if dir_fd >= 0 or (path := _path(given)) is None:  # `rmtree` names a file from its own folder
        return
    if watch := watch_here():
        watch.note_written(path, appends)
    if load := observers(frame).load:
        load.note_written(path)


def _renamed(frame: FrameType, source: Any, target: Any, source_fd: int, target_fd: int) -> None:
    _changed(frame, source, source_fd)
    _changed(frame, target, target_fd)


def _listed(frame: FrameType, given: Any) -> None:
    """A search counts by what it finds, and not by all that it looked through."""
    if frame.f_globals.get("__name__") not in _GLOBBERS or frame.f_code.co_name == "iterdir":
        _note_path(frame, FOLDER, _path(given))


def _scanned(frame: FrameType, given: Any) -> None:
    """Its entries give their status unseen."""
    _listed(frame, given)
    if is_users(frame.f_code.co_filename) and (kind := _status_read(frame.f_code)) and (path := _path(given)):
        for name in os.listdir(path):
            _note_path(frame, kind, os.path.join(path, name))


def _status_read(code: CodeType) -> str | None:
    names = analyse(code).names
    return MODIFIED if {"st_mtime", "st_mtime_ns"} & names else SIZE if "st_size" in names else None


def _searched(frame: FrameType, root: Any, pattern: Any, mark: str = WITH_HIDDEN) -> None:
    folder, _, tail = search_name(_path(root), os.fsdecode(pattern)).partition("\0")
    _note_path(frame, PATTERN, folder, f"\0{mark}{tail}")


def _asked(question: str, frame: Any, path: Any, *_: Any, dir_fd: int | None = None, **__: Any) -> None:
    """A library asks about much that it does not depend on, so for one only a missing file counts."""
    while frame.f_globals.get("__name__") in _STATUS_GIVERS:
        question, frame = frame.f_code.co_name, frame.f_back
    if (kind := _QUESTIONS.get(question)) is None or dir_fd is not None:
        return
    code = frame.f_code
    if is_users(code.co_filename) or (code.co_name in CALLERS and code.co_filename.startswith(DAGY_FOLDER)):
        _note_path(frame, (question == "stat" and _status_read(code)) or kind, _path(path))
    elif code.co_filename.startswith(DAGY_FOLDER) or not watch_here():
        return
    elif (
        kind == MODIFIED
    ):  # This is how a template loader checks the file behind a template that it has kept.
        _note_path(frame, FILE, _path(path))
    elif kind == EXISTS and is_installed(code.co_filename) and not os.path.exists(path):
        _note_path(frame, EXISTS, _path(path))


def _folder_made(frame: FrameType, given: Any, *_: Any) -> None:
    """Whoever found it missing made it, and so does not rest on its absence."""
    if (path := _path(given)) is not None:
        forget(path, EXISTS)
        if load := observers(frame).load:
            load.forget(path, EXISTS)


def _ran(_: FrameType, command: Any, folder: Any = None) -> None:
    if watch := watch_here():
        words = [command] if isinstance(command, str | bytes | os.PathLike) else command
        watch.named = watch.named or {}
        for kind, name in command_reads(list(map(os.fsdecode, words)), _path(folder) or ""):
            watch.note(kind, name)
            if kind == FILE:
                watch.may_write(name)


def _executed(_: FrameType, code: Any) -> None:
    if isinstance(code, CodeType) and code.co_name == "<module>" and is_user_path(code.co_filename):
        loads[code.co_filename] = Load(code.co_filename)
        if watch_here():
            imported_in_attempts.add(code.co_filename)


def _class_found(_: FrameType, *name: str) -> None:
    if watch := watch_here():
        watch.note(CLASS, ":".join(name), b"")


def _variable_set(_: FrameType, name: Any, value: Any) -> None:
    if watch_here():
        set_in_attempts[os.fsdecode(name)] = os.fsdecode(value)


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _opened,
    "os.remove": _changed,
    "os.mkdir": _folder_made,
    "os.rename": _renamed,
    "os.link": lambda frame, source, target, *_: _changed(frame, target),
    "os.listdir": _listed,
    "os.scandir": _scanned,
    "glob.glob/2": lambda frame, pattern, recursive, root, _: _searched(frame, root, pattern, ""),
    "pathlib.Path.glob": _searched,
    "pathlib.Path.rglob": lambda frame, root, pattern: _searched(frame, root, f"**/{pattern}"),
    "subprocess.Popen": lambda frame, program, words, folder, _: _ran(frame, words, folder),
    "os.system": _ran,
    "sqlite3.connect": connected,
    "os.putenv": _variable_set,
    "exec": _executed,
    "pickle.find_class": _class_found,
    "dagy.find_class": _class_found,
}


def _audit(event: str, arguments: tuple[Any, ...], handlers: dict[str, Any] = _HANDLERS) -> None:
    if event in handlers:
        with suppress(Exception):  # What a hook raises, the watched call raises.
            handlers[event](sys._getframe(1), *arguments)


_Environ: Any = type(os.environ)
_get_variable, _list_variables = _Environ.__getitem__, _Environ.__iter__


def _watched_get(environ: Any, name: str) -> Any:
    frame = sys._getframe(1)
    while frame.f_code.co_name in _GETTERS and frame.f_back and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    if is_users(frame.f_code.co_filename) and _listing != (hash(frame), frame.f_lasti):
        with suppress(Exception):
            _variable_read(frame, os.fsdecode(name))
    return _get_variable(environ, name)


def _watched_list(environ: Any) -> Any:
    """Few who copy the environment use all of it, so only the names that their code spells count."""
    global _listing
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    if is_users(frame.f_code.co_filename):
        _listing = hash(frame), frame.f_lasti
        for prefix in _spelled(frame.f_code):
            note(frame, VARIABLES, prefix)
    elif str(frame.f_globals.get("__name__")).startswith("pydantic_settings"):
        with suppress(Exception):
            for prefix in _settings_fields(frame):
                note(frame, VARIABLES, prefix)
    return _list_variables(environ)


def _settings_fields(frame: Any) -> Iterator[str]:
    """A library reads these, but the user's class of settings names them."""
    source: Any = None
    while not hasattr(source, "settings_cls"):
        source, frame = frame.f_locals.get("self"), frame.f_back
    for name, field in source.settings_cls.model_fields.items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
        yield from (text.upper() for text in (source.env_prefix + name, *aliases) if type(text) is str)


def _variable_read(frame: FrameType, name: str) -> None:
    global _last_read
    if (read := (watch_here(), frame.f_code, name))[0] and read == _last_read:
        return  # as in a loop
    _last_read = read
    value = os.environ.get(name)
    if value and is_credential(name, value):
        credentials[value] = name
    if value is None or set_in_attempts.get(name) != value:
        note(frame, VARIABLE, name)


def _spelled(code: CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _spelled(constant) if constant.co_name.startswith("<") else ()
        elif isinstance(constant, str) and _VARIABLE_NAME.fullmatch(constant):
            yield constant


def install() -> None:
    """For good: an audit hook cannot be taken away."""
    submit: Any = ThreadPoolExecutor.submit
    start: Any = threading.Thread.start

    @wraps(start)
    def watched_start(thread: Any) -> None:
        # A pool's thread works for whoever submits.
        if (watch := watch_here()) and sys._getframe(1).f_globals is not submit.__globals__:
            thread._dagy_watch = watch
        start(thread)

    @wraps(submit)
    def watched_submit(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if watch := watch_here():
            return submit(pool, in_watch, watch, function, *args, **kwargs)
        return submit(pool, function, *args, **kwargs)

    ThreadPoolExecutor.submit = watched_submit  # type: ignore[method-assign]
    for name, question in ("stat", "stat"), ("access", "exists"):
        watched = watch_function(os, name, partial(_asked, question))
        for able in (
            os.supports_dir_fd,
            os.supports_fd,
            os.supports_follow_symlinks,
            os.supports_effective_ids,
        ):
            able.update([watched] * (watched.__wrapped__ in able))
    watch_libraries()
    threading.Thread.start = watched_start  # type: ignore[assignment,method-assign]
    _Environ.__getitem__, _Environ.__iter__ = _watched_get, _watched_list
    for module in list(sys.modules.values()):
        with suppress(AttributeError, KeyError, TypeError):
            file = object.__getattribute__(module, "__dict__")["__file__"]
            if not file.startswith((sys.base_prefix, sys.prefix, DAGY_FOLDER)) and is_user_path(file):
                loads[file] = Load(file)
    sys.addaudithook(_audit)
