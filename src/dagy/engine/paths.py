"""A node's path names one execution of it. Its address is that path without the indexes."""

import re
from collections.abc import Iterator

_INDEX = re.compile(r"\[[^\]]*\]")


def address_of(path: str) -> str:
    """`outer[1]/inner[0]/embed` is an execution of `outer/inner/embed`."""
    return _INDEX.sub("", path)


def iterations_in(path: str) -> Iterator[tuple[str, str]]:
    """Each loop around a path, with the name of the iteration that the path is in."""
    return ((path[: index.start()], index[0][1:-1]) for index in _INDEX.finditer(path))
