"""Keep a deployment's files in the store, and lay them out again on whichever machine runs it.

A snapshot mirrors the files' absolute paths, so code from several folders keeps its relative places.
"""

import hashlib
import io
import json
import os
import shutil
import stat
import tempfile
import zipfile
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from dagy.spec.importing.frozen import INDEX_FILE, Index, copy_in
from dagy.spec.importing.modules import package_root
from dagy.store.store import Store


@dataclass(frozen=True, slots=True)
class Snapshot:
    digest: str
    archive: bytes
    index: Index


def take_snapshot(index: Index) -> Snapshot:
    digest, buffer = hashlib.sha256(), io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(INDEX_FILE, json.dumps(asdict(index)))
        for file in sorted(map(Path, index.files)):
            name, content = file.relative_to(file.anchor).as_posix(), file.read_bytes()
            entry = zipfile.ZipInfo(name)
            entry.external_attr = file.stat().st_mode << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
            digest.update(f"{name}\0{len(content)}\0".encode() + content)
    return Snapshot(digest.hexdigest(), buffer.getvalue(), index)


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
            for entry in files.infolist():
                file = files.extract(entry, draft)
                if entry.external_attr >> 16 & stat.S_IXUSR:  # such as a script in a package
                    os.chmod(file, os.stat(file).st_mode | stat.S_IXUSR)
        with suppress(OSError):  # Another process got there first.
            draft.rename(self.root)
        shutil.rmtree(draft, ignore_errors=True)

    def link_data(self, flow_folders: list[Path]) -> None:
        """Let code that looks around its own `__file__` find what is around the original, and not frozen."""
        for folder in flow_folders:
            copy_in(self.root, folder).mkdir(parents=True, exist_ok=True)
        for top in {*map(package_root, flow_folders), *map(Path, Index.of(self.root).projects)}:
            for parent, _, _ in os.walk(copy_in(self.root, top)):
                original = Path(top.anchor, Path(parent).relative_to(self.root))
                for entry in original.iterdir() if original.is_dir() else ():
                    if entry.suffix != ".py" and entry.name != "__pycache__":
                        with suppress(OSError):  # It is there already.
                            Path(parent, entry.name).symlink_to(entry)
