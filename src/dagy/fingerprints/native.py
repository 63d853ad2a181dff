"""See the files that Arrow, Polars, DuckDB and SQLite open in native code, by the paths that they are given.

Which of those they write shows afterwards, in the files themselves.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from itertools import islice
from types import FrameType, MethodType
from typing import Any

from dagy.fingerprints.memories import memory_of
from dagy.fingerprints.uses import DATABASE, FILE, TREE, is_data, search_name
from dagy.fingerprints.watching import is_users, note, observers
from dagy.fingerprints.wrapping import Watched, watch_function

_WRITER = re.compile(r"write_|sink_|to_(parquet|feather|orc)")
_CHANGES = re.compile(r"(?i)\b(insert|replace)\s.*into\b|\bupdate\s.+\sset\b|\bdelete\s+from\b|^commit$")
_ENDINGS = r"\.(?:csv|tsv|txt|json|jsonl|ndjson|parquet|arrow|xlsx|gz|zst|db|duckdb|sqlite3?)"
_FILE_IN_SQL = re.compile(
    rf"""(?i)\bread_\w+\(\s*'([^'\n]+)'|['"]([^'"\n]+{_ENDINGS})['"]"""
    rf"|\b(?:from|join)\s+([\w.]+{_ENDINGS})\b"
)
_FILE = re.compile(rf"(?i)[^'\"\n]+{_ENDINGS}")
_DATABASE_ENDINGS = (".db", ".duckdb", ".sqlite", ".sqlite3")
_QUERIES = ("sql", "query", "from_query", "execute")
_READERS = ("read_csv", "from_csv_auto", "read_json", "read_parquet", "from_parquet")
_MOST_PARAMETERS = 1000
_CALL = compile("_dagy_call[0](*_dagy_call[1], **_dagy_call[2])", __file__, "eval")


def _given(frame: FrameType, given: Any) -> None:
    text = os.fsdecode(given)
    if "://" in text or not is_data(path := os.path.abspath(text)):
        return
    if os.path.isdir(path):
        note(frame, TREE, f"{path}\0**")
    elif re.search(r"[*?[]", text) and not os.path.exists(path):
        note(frame, TREE, search_name(None, path))
    else:
        if watch := observers(frame).watch:
            watch.may_write(path)
        note(frame, FILE, path)


def _expanded(frame: FrameType, path: Any) -> None:
    """Arrow and Polars put each path through `expanduser`."""
    if not str(frame.f_globals.get("__name__")).startswith(("pyarrow.", "polars.")):
        return
    caller: FrameType | None = frame
    while caller is not None and not is_users(caller.f_code.co_filename):
        if _WRITER.match(caller.f_code.co_name):
            return
        caller = caller.f_back
    _given(frame, os.path.expanduser(path))


def connected(frame: FrameType, database: Any = "", *_: Any, **__: Any) -> None:
    """A connection that may outlast the attempt is used unseen, so its database is an outside system."""
    name = re.sub(r"^file:([^?]*).*", r"\1", os.fsdecode(database))
    if not name or name.startswith(":") or not is_users(frame.f_code.co_filename):
        return
    watch, _load, _line, callers = observers(frame)
    if watch and is_data(path := os.path.abspath(name), True) and not any(map(memory_of, callers)):
        watch.note(DATABASE, path)
        # A write may change nothing, or come too soon after another to show in the file's time.
        spelled = (word for each in callers for word in (*each.f_code.co_consts, *each.f_code.co_names))
        if any(type(word) is str and _CHANGES.search(word) for word in spelled):
            watch.note_written(path, appends=True)


def _texts(values: Any, depth: int = 3) -> Iterator[str]:
    for value in islice(values, _MOST_PARAMETERS):
        if isinstance(value, str | os.PathLike):
            yield os.fsdecode(value)
        elif depth and type(value) in (list, tuple, dict):
            yield from _texts(value.values() if type(value) is dict else value, depth - 1)


def _queried(frame: FrameType, *args: Any, **kwargs: Any) -> None:
    query, *parameters = _texts([args, kwargs])
    names = ["".join(groups) for groups in _FILE_IN_SQL.findall(query)]
    for name in names + list(filter(_FILE.fullmatch, parameters)):
        (connected if name.endswith(_DATABASE_ENDINGS) else _given)(frame, name)


def _read(frame: FrameType, *args: Any, **kwargs: Any) -> None:
    for name in _texts(args) if any(_texts(args)) else _texts([kwargs]):
        _given(frame, name)


class _SeesVariables(Watched):
    """DuckDB takes its caller's variables for tables, so it is called from a frame that has them."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        frame = sys._getframe(1)
        try:  # noqa: SIM105
            self._see(frame, *args, **kwargs)
        except Exception:
            pass
        variables = {**frame.f_locals, "_dagy_call": (self.__wrapped__, args, kwargs)}
        return eval(_CALL, frame.f_globals, variables)


class _Method(_SeesVariables):
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


def _watch_duckdb(duckdb: Any) -> None:
    watch_function(duckdb, "connect", connected)
    methods = duckdb.DuckDBPyConnection
    for name, see in (dict.fromkeys(_QUERIES, _queried) | dict.fromkeys(_READERS, _read)).items():
        if hasattr(duckdb, name) and hasattr(methods, name):
            watch_function(duckdb, name, see, _SeesVariables)
            setattr(methods, name, _Method(getattr(methods, name), see))


class _DuckDbFinder:
    """Importing DuckDB takes too long to do it for those who never use it."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == "duckdb" else None
        if spec is not None and spec.loader is not None:
            execute: Callable[[Any], None] = spec.loader.exec_module

            @wraps(execute)
            def execute_and_watch(module: Any) -> None:
                execute(module)
                if hasattr(module, "DuckDBPyConnection"):
                    _watch_duckdb(module)

            spec.loader.exec_module = execute_and_watch
        return spec  # type: ignore[no-any-return]


def watch_libraries() -> None:
    watch_function(os.path, "expanduser", _expanded)
    if hasattr(duckdb := sys.modules.get("duckdb"), "DuckDBPyConnection"):
        _watch_duckdb(duckdb)
    else:
        sys.meta_path.insert(0, _DuckDbFinder)
