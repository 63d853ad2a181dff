"""Fingerprint code, with a name for each thing that it rests on."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from dagy.fingerprints.dependencies import DependencyWalk, dumped
from dagy.fingerprints.guards import Guards
from dagy.fingerprints.loads import loaded_text, text_to_import
from dagy.fingerprints.mutation import RunningState
from dagy.fingerprints.origins import Builders, Variables, file_of
from dagy.fingerprints.outline import settled, unwrapped
from dagy.fingerprints.slices import Slice, locate
from dagy.fingerprints.statements import statements_of
from dagy.fingerprints.uses import short_digest
from dagy.forks import ForkSafeLock
from dagy.structs import dataclass

_INLINE = "<inline code>"


@dataclass(frozen=True, slots=True)
class Code:
    digest: bytes
    named: dict[str, bytes]  # its parts, to say which has changed; "" is the code itself
    texts: dict[str, bytes]  # the source of each file that it was made from
    variables: dict[str, set[str]]  # what it uses of each of those files
    lines: dict[str, set[int]]  # of the statements that stand for objects and modules, by file
    unloaded: frozenset[str]  # the files that it imports only as it runs
    by_name: frozenset[str] | None = None  # if it imports modules by name, the attributes that it spells
    unknown: str | None = None  # something that it uses, and that nothing can vouch for


class Fingerprints:
    """Works each one out once. They are good for as long as `hold` says."""

    def __init__(self, stand_in: Callable[[Any], str | int | None] = lambda _: None) -> None:
        """An object for which `stand_in` gives something counts as that, and is not looked into."""
        self._stand_in = stand_in
        self._guards = Guards()
        self._variables = Variables()
        self._memo: dict[Any, Any] = {}
        self._known: dict[Any, tuple[Code, Any]] = {}  # with the object, so that its id is not reused
        self._lock = ForkSafeLock()

    def hold(self) -> bool:
        with self._lock:
            return self._guards.hold()

    def rely_on(self, holds: Callable[[], bool]) -> None:
        """One more thing for `hold` to ask."""
        with self._lock:
            self._guards.check(holds)

    def of(self, target: Any, roots: Sequence[str] = ()) -> Code:
        """Of a function or a class. `roots` are folders whose modules it can import."""
        with self._lock:
            if (key := (id(target), *roots)) not in self._known:
                try:
                    code = self._walk(unwrapped(target), roots)
                except Exception as error:  # An object may do anything when it is looked at.
                    unknown = f"its code ({type(error).__name__}: {error})"
                    code = _code([os.urandom(8)], defaultdict(list), [Slice(roots)], [], None, unknown)
                    self._guards.check(lambda: False)
                self._known[key] = code, target
            return self._known[key][0]

    def of_inline(self, text: str, roots: Sequence[str]) -> Code:
        """Of what Python code in a flow file imports."""
        modules, statements = Slice(roots), statements_of(text.encode(errors="replace"))
        modules.texts[_INLINE] = text.encode(errors="replace")
        if statements:
            modules.add_statements(_INLINE, statements.all)
            for imported in statements.imported_for_effect:
                modules.add_import(_INLINE, imported)
        modules.parts = {key: part for key, part in modules.parts.items() if key[0] != _INLINE}
        del modules.texts[_INLINE]
        return self._of_slice(
            modules, frozenset() if "import_module" in text or "__import__" in text else None
        )

    def of_source(self, module: str, names: Collection[str], roots: Sequence[str]) -> Code:
        """Of these names in a module's file, without importing it."""
        modules = Slice(roots)
        modules.add_attributes(module, names)
        return self._of_slice(modules, None)

    def _of_slice(self, modules: Slice, by_name: frozenset[str] | None) -> Code:
        with self._lock:
            self._guard_files(modules)
        return _code([], defaultdict(list), [modules], [], by_name, None)

    def _walk(self, root: Any, roots: Sequence[str]) -> Code:
        walk = settled(partial(DependencyWalk, root, RunningState(), self._memo, self._stand_in))
        builders, modules = Builders(roots, self._variables), Slice(roots)
        unknown = walk.add_builders(builders)
        walk.add_imports(modules)
        for how, what in walk.guarded:
            how(self._guards, *what)
        self._guard_files(modules)
        named = walk.named_entries()
        for label, digest in builders.local:
            named[label].append(digest)
        entries = [walk.entries, sorted(digest for _, digest in builders.local)]
        return _code(entries, named, [modules, builders.slice], walk.variables, walk.by_name, unknown)

    def _guard_files(self, modules: Slice) -> None:
        for name, place in modules.located.items():
            self._guards.check(partial(_is_at, name, modules.roots, place))
        for file, text in modules.texts.items():
            self._guards.check(partial(_reads_as, file, text))


def _code(
    entries: list[Any],
    named: defaultdict[str, list[Any]],
    slices: list[Slice],
    followed: list[tuple[dict[str, Any], str]],
    by_name: frozenset[str] | None,
    unknown: str | None,
) -> Code:
    """The first of the slices is of the modules that are imported as the code runs."""
    texts: dict[str, bytes] = {}
    variables, lines = defaultdict[str, set[str]](set), defaultdict[str, set[int]](set)
    for namespace, name in followed:
        if (text := loaded_text(namespace)) is not None:
            texts[file_of(namespace)] = text
            variables[file_of(namespace)].add(name)
    stated = []
    for found in slices:
        texts |= found.texts
        for (file, name), part in found.parts.items():
            variables[file].add(name.partition(".")[0])
            lines[file] |= part.lines
            stated.append((name, part.digest))
    for name, digest in sorted(stated):
        named[name].append(digest)
    return Code(
        hashlib.sha256(dumped([entries, sorted(stated)])).digest(),
        {label: short_digest(dumped(parts))[:4] for label, parts in named.items()},
        texts,
        dict(variables),
        dict(lines),
        frozenset(slices[0].texts),
        by_name,
        unknown,
    )


def _is_at(name: str, roots: Sequence[str], place: str | None) -> bool:
    return locate(name, roots) == place


def _reads_as(file: str, text: bytes) -> bool:
    return text_to_import(file) == text


def code_fingerprint(function_or_class: Any) -> bytes:
    """Give 32 bytes that change when the code would behave differently. See docs/reference/rerun.md."""
    return Fingerprints().of(function_or_class).digest
