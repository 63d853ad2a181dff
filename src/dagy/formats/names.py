"""What the name of a file or a folder says about it."""

import re
from itertools import takewhile
from pathlib import PurePosixPath

from dagy.errors import PermanentError

_EXTENSIONS = {
    "csv": ".csv",
    "tsv": ".tsv .tab",
    "json": ".json",
    "jsonl": ".jsonl .ndjson",
    "parquet": ".parquet .pq",
    "xlsx": ".xlsx",
    "text": ".txt .text .md .markdown .rst .log .html .htm .xml",
}
_BESIDE_DATA = re.compile(
    r"[.](?![.]$).*|~\$.*|__MACOSX|_SUCCESS.*|_temporary|_(spark_|common_)?metadata|_(started|committed)_\w+"
)


def is_data(path: str) -> bool:
    """False for what programs leave beside data, and all inside it: hidden files, Office's locks, and the
    markers and unfinished work of Spark and Hadoop."""
    return not path.endswith("_$folder$") and not any(map(_BESIDE_DATA.fullmatch, path.split("/")))


def is_partition(folder: str) -> bool:
    return folder.find("=") > 0


def partition_folders(root: str, path: str) -> list[str]:
    """Of a file at `path` inside `root`: the folders between the two, and partitions that `root` ends in."""
    own = takewhile(is_partition, reversed(root.rstrip("/").split("/")))
    return [*reversed(list(own)), *path.split("/")[:-1]]


def partition_file(folder: str, chosen: str) -> str:
    """The name of each partition's file. A folder's name may give the format, as sales.csv.gz does."""
    folder = folder.rstrip("/")
    format = chosen if chosen != "auto" else _format_by_extension(folder) or "parquet"
    return f"part-0{_EXTENSIONS[format].split()[0]}{'.gz' * is_gzipped(folder)}"


def is_gzipped(name: str) -> bool:
    return name.lower().endswith(".gz")


def is_zipped(name: str) -> bool:
    return name.lower().endswith(".zip")


def format_of(name: str, chosen: str) -> str:
    if format := _format_by_extension(name) if chosen == "auto" else chosen:
        return format
    raise PermanentError(
        f"{name}: the name does not tell the format. Set 'format' to one of {', '.join(_EXTENSIONS)}."
    )


def _format_by_extension(name: str) -> str | None:
    extension = PurePosixPath(name.lower().removesuffix(".gz")).suffix
    return next((format for format, known in _EXTENSIONS.items() if extension in known.split()), None)
