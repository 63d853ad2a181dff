"""Keep with each result a record of what it rests on, and say whether that still stands."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from pathlib import Path

from dagy.engine.reuse.codes import Codes, NodeCode
from dagy.engine.reuse.records import Record
from dagy.fingerprints.code import Code
from dagy.fingerprints.edits import uses_on_loading
from dagy.fingerprints.observed import LOADED, Loaded, loaded_modules, unpack_loaded
from dagy.fingerprints.slices import Slice
from dagy.fingerprints.user_code import is_library_module
from dagy.fingerprints.uses import (
    CLASS,
    DATABASE,
    DATABASE_LEFT,
    ENVIRONMENT,
    FOLDER,
    LOGICAL_TIME,
    MODULE,
    NAMED,
    PARAMETER,
    PATH_KINDS,
    PATTERN,
    PRESENT,
    PRODUCT,
    REMEMBERED,
    STATE,
    STATE_WRITE,
    TREE,
    UNKNOWN,
    VARIABLE,
    VARIABLES,
    Use,
    digest_of,
    pack_uses,
    parameter_digest,
    unpack_uses,
)
from dagy.fingerprints.watching import imported_in_attempts
from dagy.spec.importing.frozen import snapshot_in_use
from dagy.values import classes

_BY_SOURCE = b"s"  # starts the digest of a class whose module is loaded only as a node runs
_MOST_REMEMBERED = 1024
_SUBJECTS = {
    FOLDER: "the list of files in {}",
    PATTERN: "the list of files that match {}",
    TREE: "a file of {}",
    VARIABLE: "the environment variable {}",
    VARIABLES: "the environment variable {}",
    PARAMETER: "the parameter {}",
    STATE: "the state '{}'",
    STATE_WRITE: "the stored state that it wrote",
    ENVIRONMENT: "the run's environment",
    LOGICAL_TIME: "the logical time",
}

uses_in = lru_cache(maxsize=256)(unpack_uses)


class Evidence:
    """Of one run. Any thread may use it."""

    def __init__(
        self,
        codes: Codes,
        params: Mapping[str, bytes],
        of_run: Callable[[Use], bytes] | None = None,
        environment: str = "",
    ) -> None:
        """`of_run` gives today's digest for a use of the state or the logical time."""
        self._of_run = of_run
        self._prints = codes.prints
        self._params, self._environment = params, environment
        self._records, self._met = codes.records, codes.met
        self.earlier_records: Callable[[], Iterable[Record]] = tuple  # of the runs that this one reruns

    def record(self, code: NodeCode, observed: bytes, arguments: Iterable[object] = ()) -> Record:
        """`observed` is what the attempt's own process saw."""
        if not observed and not code.needs_loaded:
            return code.record
        here = loaded_modules()
        if (record := self._records.get((code, observed, here))) is not None:
            return record
        uses = unpack_uses(observed)
        is_remote = bool(uses) and uses[-1].kind == LOADED
        report = uses.pop() if is_remote else uses_in(here)[0]
        of_code = [use for use in uses if use.kind == CLASS]
        if by_name := any(part.by_name is not None for part in code.parts):
            of_code += _imported_by_name(unpack_loaded(report.digest), code, arguments)
        # What differs from item to item is kept apart from what they share.
        key = code, tuple(of_code), report, is_remote
        if len(self._records) > _MOST_REMEMBERED:
            self._records.clear()
        if (shared := self._records.get(key)) is None:
            shared = self._records[key] = self._of_code(code, of_code, report.digest, is_remote)
        own = [use for use in uses if use.kind not in (CLASS, REMEMBERED)]
        if recalled := [use for use in uses if use.kind == REMEMBERED]:
            met = (self._met.get((code, use.name, way)) for use in of_code for way in (False, True))
            shared += _packed(_remembered(recalled, [*code.parts, *filter(None, met)], own), code)
        if own:
            return shared + _packed(own, code)
        if not by_name:
            self._records[code, observed, here] = shared
        return shared

    def _of_code(self, code: NodeCode, used: list[Use], report: bytes, is_remote: bool) -> Record:
        parts, uses, names = list(code.parts), [], []
        for kind, name, _ in used:
            by_source = kind == MODULE or _is_loaded_late(name)
            if (found := self._code_of(kind, name, by_source, code)) is not None:
                parts.append(found)
                uses.append(Use(kind, name, _BY_SOURCE * by_source + found.digest[:8]))
                uses += [Use(UNKNOWN, f"dagy cannot look into {found.unknown}", b"")] * bool(found.unknown)
                names += _names(found, name)
        loaded = unpack_loaded(report)
        uses += [use for part in parts for use in uses_on_loading(part, loaded, is_remote, code.roots)]
        return code.record + _packed(names, code) + _packed(uses, code)

    def _code_of(self, kind: str, name: str, by_source: bool, code: NodeCode) -> Code | None:
        if (code, name, by_source) not in self._met:
            found = None
            if kind == MODULE:
                names = [attribute for part in code.parts for attribute in part.by_name or ()]
                found = self._prints.of_source(os.path.join(code.roots[0], name), names, code.roots)
            elif by_source and (file := _file_of(name, code)):
                found = self._prints.of_source(file, [name.partition(":")[2].split(".")[0]], code.roots)
            elif not is_library_module(name.partition(":")[0]):
                cls = _class(name)
                found = self._prints.of(cls, code.roots) if cls else None
                self._prints.rely_on(lambda: cls is not None and _class(name) is cls)
            self._met[code, name, by_source] = found
        return self._met[code, name, by_source]

    def changes(self, code: NodeCode, record: Record, kinds: frozenset[str] | None = None) -> Iterator[str]:
        """In words, each thing that no longer stands as recorded. The node's own code is not looked at."""
        for use in (use for part in record for use in uses_in(part)):
            kind, name, digest = use
            if kind in (NAMED, DATABASE_LEFT) or (kinds is not None and kind not in kinds):
                continue
            if kind == UNKNOWN:
                yield name
            elif kind in (STATE, STATE_WRITE, LOGICAL_TIME):
                if self._of_run is not None and self._of_run(use) != digest:
                    yield _in_words(use, b"")
            elif kind in (CLASS, MODULE):
                found = self._code_of(kind, name, len(digest) > 8, code)
                if found is None or found.digest[:8] != digest[-8:]:
                    labels = changed_names(record, _names(found, name) if found else [])
                    yield from (f"{label} changed" for label in labels or [name.rpartition(":")[2]])
            elif (today := self._digest(kind, name, code)) != digest and not (
                kind == DATABASE and today and today in self._databases_left
            ):
                yield _in_words(use, today)

    @cached_property
    def _databases_left(self) -> set[bytes]:
        """What the run's own tasks wrote after one had read is no change since the run."""
        parts = {part for record in self.earlier_records() for part in record}
        return {use.digest for part in parts for use in uses_in(part) if use.kind == DATABASE_LEFT}

    def _digest(self, kind: str, name: str, code: NodeCode) -> bytes:
        if kind == ENVIRONMENT:
            return self._environment.encode()
        if kind == PARAMETER:
            return parameter_digest(self._params, name)
        return digest_of(kind, os.path.join(code.roots[0], name) if kind in PATH_KINDS else name)


def changed_names(record: Record, today: Iterable[Use]) -> list[str]:
    """The parts of some code that both have, and that differ."""
    before = {use.name: use.digest for part in record for use in uses_in(part) if use.kind == NAMED}
    changed = [u.name for u in today if u.kind == NAMED and before.get(u.name, u.digest) != u.digest]
    return [name for name in changed if not any(other.startswith(f"{name}.") for other in changed)]


def without_names(record: Record) -> bytes:
    """All that has to be checked."""
    return pack_uses(use for part in record for use in uses_in(part) if use.kind != NAMED)


def _names(code: Code, name: str) -> list[Use]:
    return [Use(NAMED, label or name.rpartition(":")[2], digest) for label, digest in code.named.items()]


def _class(name: str) -> type | None:
    return classes.find(name, lambda _: True, lambda _: True)


def _file_of(class_name: str, code: NodeCode) -> str | None:
    return None if "<" in class_name else Slice(code.roots).module_named(class_name.partition(":")[0])


def _is_loaded_late(class_name: str) -> bool:
    """Whether a rerun may have to check the class before anything has imported it."""
    if (cls := _class(class_name)) is None:
        return True
    return getattr(sys.modules.get(cls.__module__), "__file__", None) in imported_in_attempts


def _imported_by_name(loaded: dict[str, Loaded], code: NodeCode, arguments: Iterable[object]) -> list[Use]:
    """A module that is already loaded is imported unseen, so any that may have been meant counts."""
    given = b"".join(argument for argument in arguments if isinstance(argument, bytes))
    followed = {file for part in code.parts for file in part.variables}
    return [
        Use(MODULE, os.path.relpath(file, code.roots[0]), b"")
        for file, module in sorted(loaded.items())
        if file.startswith(tuple(code.roots))
        and (module.in_attempt or (file not in followed and os.fsencode(Path(file).stem) in given))
    ]


def _remembered(uses: list[Use], codes: list[Code], own: list[Use]) -> Iterator[Use]:
    """What the functions that these codes use had read before."""
    read_anew = {use[:2] for use in own}
    for use in uses:
        file, variable, kind, name = use.name.split("\0", 3)
        if (kind, name) not in read_anew and any(variable in code.variables.get(file, ()) for code in codes):
            yield Use(kind, name, use.digest)


def _packed(uses: Iterable[Use], code: NodeCode) -> Record:
    part = pack_uses(dict.fromkeys(_placed(use, code.roots[0]) for use in uses))
    return (part,) if part else ()


def _placed(use: Use, folder: str) -> Use:
    """A file of the project is named from the flow's folder, so that both may move together."""
    if use.kind not in PATH_KINDS or use.kind in (PRODUCT, PRESENT) or not os.path.isabs(use.name):
        return use
    path, separator, pattern = use.name.partition("\0")
    common, here = os.path.commonpath([path, folder]), os.getcwd()
    if (snapshot := snapshot_in_use()) and Path(folder).is_relative_to(snapshot):
        moves_along = Path(path).is_relative_to(snapshot)
    else:
        moves_along = common == folder or (here != os.sep and Path(common).is_relative_to(here))
    return use._replace(name=os.path.relpath(path, folder) + separator + pattern) if moves_along else use


def _in_words(use: Use, today: bytes) -> str:
    name = os.path.normpath(use.name.replace("\0", "/")) if use.kind in PATH_KINDS else use.name
    name = name.removeprefix(os.path.join(os.getcwd(), ""))
    name += "*" * (use.kind == VARIABLES and name.endswith("_"))
    if use.kind in _SUBJECTS:
        return f"{_SUBJECTS[use.kind].format(name)} changed"
    if not today:
        return f"{name} is gone"
    if not use.digest:
        return f"{name} has appeared"
    return f"{name} has been overwritten" if use.kind == PRODUCT else f"{name} changed"
