"""Which of the files under a folder belong to the user's project."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Final

OTHER_ORGS_FOLDER: Final = "_orgs"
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
