"""The nodes that read and write files on this machine."""

from __future__ import annotations

import errno
import filecmp
import glob
import os
import shutil
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dagy.formats.names import is_data, is_partition, partition_folders
from dagy.formats.options import ReadOptions, WriteOptions
from dagy.nodes import (
    BlockingNode,
    ConnectorDef,
    ExecutionContext,
    NodeCategory,
    NodeMetadata,
    PermanentError,
    RetryableError,
)
from dagy.nodes.builtin import official
from dagy.nodes.builtin._tables import source_outputs, source_ports, writer_outputs, writer_ports
from dagy.nodes.typed import NodeConfig, TypedNode, setting


class _Source(NodeConfig):
    path: str = setting(
        min_length=1,
        description="A file, a folder, or a pattern such as data/**/*.csv; relative to the flow.",
    )


class FileReadConfig(ReadOptions, _Source):
    pass


class FileRead(TypedNode[FileReadConfig], BlockingNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        description = "Read CSV, TSV, JSON, JSON Lines, Parquet, xlsx or text files into a table."
        return official(
            "file_read",
            "Read file",
            description,
            NodeCategory.INGESTION,
            "file-input",
            "csv",
            "excel",
            "glob",
            version="1.1.0",
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        rows = "The rows of all the files. A text file is one row, of `source` and `text`."
        return source_ports(rows, "`files` with their row counts, and `warnings`.")

    @classmethod
    def source_files(cls, config: Mapping[str, Any], folder: Path) -> Iterable[Path]:
        path = config.get("path")
        return list(_matching(folder, Path(path))) if isinstance(path, str | Path) else ()

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        from dagy.formats.reading import TableReader

        paths = _matching(context.folder, Path(self.settings.path))
        place = context.resolve_path(self.settings.path)
        deeper = self._unread_folders(place)
        if not paths and not self.settings.allow_empty:
            fix = deeper or (
                "Check 'path': in a flow it is relative to the flow's file, and as a parameter to the "
                "current folder."
            )
            raise PermanentError(f"No file at {place}. {fix}")
        reader = TableReader(self.settings, context.log_warning)
        if deeper:
            reader.warn(deeper)
        for path, folders in paths.items():
            name = (
                path.relative_to(context.folder) if path.is_relative_to(context.folder) else path
            ).as_posix()
            try:
                with path.open("rb") as stream:
                    reader.add(name, stream, folders=folders)
            except OSError as error:
                raise _file_error("read", path, error) from None
        return source_outputs(reader.table(), files=reader.files, warnings=reader.warnings)

    def _unread_folders(self, place: Path) -> str | None:
        inner = [name for name in glob.glob("*/", root_dir=place) if is_data(name) and not is_partition(name)]
        if not inner:
            return None
        pattern = Path(self.settings.path, "**").as_posix()
        return f"Inner folders such as {min(inner)} are not read. For them too, set 'path' to {pattern}."


def _matching(folder: Path, pattern: Path) -> dict[Path, list[str]]:
    """The files in order, each with those of its folders that may be partitions."""
    path = folder / pattern.expanduser()
    if os.path.isfile(path):
        return {path: []}
    # The part that exists is taken literally, so a folder may have brackets in its name.
    root = next(parent for parent in (path, *path.parents) if os.path.isdir(parent))
    rests = ["*", "?*=*/**"] if root == path else [str(path.relative_to(root))]
    found = (Path(name) for rest in rests for name in glob.iglob(rest, root_dir=root, recursive=True))
    # The flow's own folder is no partition, whatever its name.
    start = root.relative_to(folder) if root.is_relative_to(folder) else root
    return {
        root / each: partition_folders(start.as_posix(), each.as_posix())
        for each in sorted(found)
        if is_data(each.as_posix()) and (root / each).is_file()
    }


def _file_error(verb: str, path: Path, error: OSError) -> Exception:
    lasting = (PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError)
    kind = (
        PermanentError if isinstance(error, lasting) or error.errno == errno.ENAMETOOLONG else RetryableError
    )
    return kind(
        f"Cannot {verb} {path}: {error.strerror or error}. Check 'path', its permissions and the disk."
    )


class _Target(NodeConfig):
    path: str = setting(
        min_length=1, description="The file, or the folder of the partitions; relative to the flow."
    )


class FileWriteConfig(WriteOptions, _Target):
    pass


class FileWrite(TypedNode[FileWriteConfig], BlockingNode):
    @classmethod
    def metadata(cls) -> NodeMetadata:
        description = "Write a table, JSON or text to a file, which appears whole or not at all."
        return official(
            "file_write", "Write file", description, NodeCategory.NOTIFICATION, "file-output", "csv", "excel"
        )

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return writer_ports("path")

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        from dagy.formats.writing import partitions_of, write_value

        given, value = self.settings, context.get_upstream_data("data_in")
        target = context.resolve_path(given.path).resolve()
        files = partitions_of(value, given.path, given) if given.partition_by else [("", value)]
        drafts: dict[Path, Path] = {}
        counts = []
        try:
            try:
                for inner, content in files:
                    path = target / inner
                    path.parent.mkdir(parents=True, exist_ok=True)
                    drafts[path] = path.with_name(f".{uuid.uuid4().hex}.tmp")
                    with drafts[path].open("xb") as stream:
                        if path.is_file():
                            shutil.copymode(path, drafts[path])
                        counts.append(write_value(content, str(Path(given.path, inner)), given, stream))
                        stream.flush()
                        os.fsync(stream.fileno())
                size = sum(draft.stat().st_size for draft in drafts.values())
                outdated = self._outdated(list(drafts)) if given.partition_by else []
                if not context.cancelled:
                    for path, draft in drafts.items():
                        self._publish(draft, path)
                    for path in outdated:
                        path.unlink(missing_ok=True)
            finally:
                for draft in drafts.values():
                    draft.unlink(missing_ok=True)
        except OSError as error:
            raise _file_error("write", target, error) from None
        return writer_outputs(given, counts, size, path=str(target))

    def _outdated(self, paths: list[Path]) -> list[Path]:
        """The other data files in the partitions of these."""
        folders: dict[int, Path] = {}
        for path in paths:
            if (same := folders.setdefault(path.parent.stat().st_ino, path.parent)) != path.parent:
                raise PermanentError(
                    f"This disk takes {same} and {path.parent} for one. Make them differ more."
                )
        others = [each for path in paths for each in _matching(path.parent, Path()) if each != path]
        if others and self.settings.if_exists == "fail":
            raise PermanentError(f"{others[0]} exists. Move it, or set 'if_exists' to replace.")
        return others

    def _publish(self, draft: Path, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise PermanentError(f"{path} is a folder or a device. Give 'path' a file's name.")
        if self.settings.if_exists == "replace":
            os.replace(draft, path)
            return
        try:
            os.link(draft, path)
        except FileExistsError:
            # An attempt that was killed just after writing must be able to run again.
            if not filecmp.cmp(draft, path, shallow=False):
                raise PermanentError(f"{path} exists. Move it, or set 'if_exists' to replace.") from None
