"""Gather the user's Python files that some work may import, for workers that cannot see them.

A module is taken if its name is a word in the work or in a file already taken, and a package is taken
whole. That covers imports inside functions, and never walks a folder that nothing mentions.
A deployment sends just what it froze.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from dagy.executors.process.parcel import Imports
from dagy.executors.process.project import loaded_files
from dagy.fingerprints.user_code import is_user_path
from dagy.nodes.exceptions import PermanentError
from dagy.spec.importing.frozen import INDEX_FILE, Index, copy_in

SIZE_LIMIT = 64 << 20
_WORD = re.compile(rb"[\w\x80-\xff]+")
_ASCII_WORD = re.compile(rb"\w+")  # in a pickle, the bytes around a name are often above 127


class Sources:
    def __init__(self, imports: Imports) -> None:
        self.files: dict[str, bytes] = {}
        self.digest = ""
        self._size = 0
        self._words: set[bytes] = set()
        self._unmentioned: defaultdict[bytes, list[Path]] = defaultdict(list)
        self._opened: set[Path] = set()
        if (snapshot := imports.snapshot) and (frozen := Index.of(snapshot).files):
            copies = [snapshot / INDEX_FILE, *(copy_in(snapshot, file) for file in frozen)]
            self.files = {str(copy): copy.read_bytes() for copy in copies}
            return
        roots = [Path(root) for root in {*imports.folders, *imports.path} if is_user_path(root)]
        self._take([entry for root in roots for entry in self._open(root)])
        # A value that arrives may be of a class from any module that is loaded here.
        loaded = [Path(file).with_suffix("") for file in loaded_files()]
        names = [file.relative_to(root) for file in loaded for root in roots if file.is_relative_to(root)]
        self.mention(map(os.fsencode, names))

    def mention(self, texts: Iterable[bytes]) -> None:
        count = len(self.files)
        for text in texts:
            self._take(self._named_in(text))
        if len(self.files) != count or not self.digest:
            hashes = sorted((file, hashlib.sha256(source).digest()) for file, source in self.files.items())
            self.digest = hashlib.sha256(repr(hashes).encode()).hexdigest()[:24]

    def _named_in(self, text: bytes) -> list[Path]:
        words = {*_WORD.findall(text), *_ASCII_WORD.findall(text)} - self._words
        self._words |= words
        return [entry for word in words & self._unmentioned.keys() for entry in self._unmentioned.pop(word)]

    def _take(self, entries: list[Path]) -> None:
        while entries:
            entry = entries.pop()
            if entry.suffix != ".py":
                entries += self._open(entry, whole=os.path.isfile(entry / "__init__.py"))
            elif str(entry) not in self.files:
                with suppress(OSError):
                    source = self.files[str(entry)] = entry.read_bytes()
                    self._count(len(source), entry)
                    entries += self._named_in(source)

    def _open(self, folder: Path, *, whole: bool = False) -> list[Path]:
        """The entries to take now. The others are noted, in case they are mentioned later."""
        wanted: list[Path] = []
        if not is_user_path(str(folder)) or os.path.isfile(folder / "pyvenv.cfg"):
            return wanted
        if folder.is_symlink() and (folder.resolve() in self._opened):
            return wanted
        self._opened.add(folder.resolve())
        with suppress(OSError), os.scandir(folder) as listing:
            for entry in listing:
                name = entry.name.removesuffix(".py")
                is_module = name != entry.name
                if not (is_module or (name.isidentifier() and name != "node_modules" and entry.is_dir())):
                    continue
                is_part = whole and (is_module or os.path.isfile(f"{entry.path}/__init__.py"))
                if is_part or os.fsencode(name) in self._words:
                    wanted.append(Path(entry))
                else:
                    self._unmentioned[os.fsencode(name)].append(Path(entry))
        return wanted

    def _count(self, size: int, file: Path) -> None:
        self._size += size
        if self._size > SIZE_LIMIT:
            raise PermanentError(
                f"The flow's own modules come to more than {SIZE_LIMIT >> 20} MiB at {file}, too much to "
                "send to Dask workers. Install them as a package, here and on the workers."
            )


def are_here(files: Mapping[str, bytes]) -> bool:
    """Whether this machine has the same files in the same places, as it does with a shared disk."""
    try:
        return all(Path(file).read_bytes() == source for file, source in files.items())
    except OSError:
        return False


def write_mirror(files: Mapping[str, bytes], mirror: Path) -> None:
    """Copy each file to its full path below `mirror`, which appears whole or not at all."""
    if mirror.exists():
        return
    mirror.parent.mkdir(parents=True, exist_ok=True)
    draft = tempfile.mkdtemp(dir=mirror.parent)
    for file, source in files.items():
        copy = Path(draft + file)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(source)
    try:
        os.rename(draft, mirror)
    except OSError:  # Another thread was first.
        shutil.rmtree(draft)
