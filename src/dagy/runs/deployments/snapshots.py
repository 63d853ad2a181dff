"""Keep a deployment's Python files in the store, and lay them out again on whichever machine runs it.

A snapshot mirrors the files' absolute paths, so code from several folders keeps its relative places.
"""

import hashlib
import io
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from dagy.runs.errors import TooLarge
from dagy.spec.importing.modules import package_root
from dagy.store.store import Store

OTHER_ORGS_FOLDER: Final = "_orgs"
MAX_SNAPSHOT_BYTES: Final = 32 * 1024 * 1024
_NOT_THE_PROJECT: Final = frozenset({"node_modules", "__pycache__", "site-packages", OTHER_ORGS_FOLDER})


def project_files(folder: Path, deepest: int | None = None) -> Iterator[Path]:
    """The files under a folder, but for hidden ones, virtual environments and other organisations'."""
    for parent, folders, files in os.walk(folder):
        if "pyvenv.cfg" in files or "conda-meta" in folders:
            folders.clear()
            continue
        too_deep = deepest is not None and len(Path(parent).parts) - len(folder.parts) >= deepest
        folders[:] = (
            [] if too_deep else sorted(f for f in folders if f[0] != "." and f not in _NOT_THE_PROJECT)
        )
        yield from (Path(parent, name) for name in sorted(files) if name[0] != ".")


@dataclass(frozen=True, slots=True)
class Snapshot:
    digest: str
    archive: bytes
    files: list[Path]


def take_snapshot(folders: Iterable[Path]) -> Snapshot:
    roots = {package_root(folder) for folder in folders}
    files = sorted({f for root in roots for f in project_files(root) if f.suffix == ".py" and f.is_file()})
    if (size := sum(file.stat().st_size for file in files)) > MAX_SNAPSHOT_BYTES:
        raise TooLarge(
            f"The Python files beside the flow take {size // 2**20} MiB, and a deployment may hold "
            f"{MAX_SNAPSHOT_BYTES // 2**20}. Move the flow and its code to a folder of their own.",
        )
    digest, buffer = hashlib.sha256(), io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            name, code = file.relative_to(file.anchor).as_posix(), file.read_bytes()
            archive.writestr(name, code)
            digest.update(f"{name}\0{len(code)}\0".encode() + code)
    return Snapshot(digest.hexdigest(), buffer.getvalue(), files)


def folder_of(store: Store, digest: str) -> Path:
    return store.folder / "code" / digest[:20]


class LaidOut:
    """A snapshot on this machine's disk."""

    def __init__(self, store: Store, digest: str) -> None:
        self.root = folder_of(store, digest)
        if self.root.is_dir():
            return
        archive = store.deployments.snapshot(digest)
        self.root.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=self.root.parent))
        with zipfile.ZipFile(io.BytesIO(archive)) as files:
            files.extractall(draft)
        with suppress(OSError):  # Another process got there first.
            draft.rename(self.root)
        shutil.rmtree(draft, ignore_errors=True)

    def place_of(self, original: Path) -> Path:
        return self.root / original.relative_to(original.anchor)

    def link_data(self, folder: Path) -> None:
        """Let code that looks beside its own `__file__` find the data files that are beside the original."""
        self.place_of(folder).mkdir(parents=True, exist_ok=True)
        for parent, _, _ in os.walk(self.place_of(package_root(folder))):
            original = Path(folder.anchor, Path(parent).relative_to(self.root))
            for entry in original.iterdir() if original.is_dir() else ():
                if entry.suffix != ".py" and entry.name != "__pycache__":
                    with suppress(OSError):  # It is there already.
                        Path(parent, entry.name).symlink_to(entry)
