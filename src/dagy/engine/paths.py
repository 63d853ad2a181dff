"""A node's path names one execution of it. Its address is that path without the indexes."""

import re
from collections.abc import Iterable, Iterator

from dagy.errors import DagyError

_INDEX = re.compile(r"\[[^\]]*\]")


def address_of(path: str) -> str:
    """`outer[1]/inner[0]/embed` is an execution of `outer/inner/embed`."""
    return _INDEX.sub("", path)


def iterations_in(path: str) -> Iterator[tuple[str, str]]:
    """Each loop around a path, with the name of the iteration that the path is in."""
    return ((path[: index.start()], index[0][1:-1]) for index in _INDEX.finditer(path))


class AmbiguousPath(DagyError):
    """A bare name fits several calls."""


def full_path(given: str, paths: Iterable[str]) -> str:
    """The path that `given` stands for. A durable flow's call needs no digest if only one fits."""
    wanted = re.compile("/".join(rf"{re.escape(part)}(\[[0-9a-f]{{12}}\])?" for part in given.split("/")))
    fitting = list(dict.fromkeys(filter(wanted.fullmatch, paths)))
    if len(fitting) > 1 and given not in fitting:
        listed = ", ".join(fitting[:10]) + ", ..." * (len(fitting) > 10)
        raise AmbiguousPath(f"'{given}' fits {len(fitting):,} calls. Name one: {listed}.")
    return fitting[0] if len(fitting) == 1 else given
