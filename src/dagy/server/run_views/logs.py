"""What a run's nodes printed and logged. A line's id is its place in the journal."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Final

from dagy.engine.paths import address_of
from dagy.server.models.runs import LogLine, Logs
from dagy.store.journal import Logged
from dagy.store.runs import RunRow
from dagy.store.tables.run_reader import RunReader

_PAGE_CHARACTERS: Final = 2 << 20
_LINES_AT_ONCE: Final = 200


def log_lines(runs: RunReader, run: RunRow, path: str | None, search: str, after: int) -> Iterator[LogLine]:
    """`path` takes in all that is inside it, and without indexes all its executions."""
    inside, wanted = (f"{path}/", f"{path}["), search.casefold()
    return (
        LogLine.model_validate(
            {"id": number, "at": line.at, "path": line.path, "level": line.level, "message": line.message}
        )
        for number, line in enumerate(runs.read(run, after), after + 1)
        if isinstance(line, Logged)
        and (path in (None, line.path, address_of(line.path)) or line.path.startswith(inside))
        and (not wanted or wanted in f"{line.path} {line.message}".casefold())
    )


def log_page(lines: Iterable[LogLine], limit: int) -> Logs:
    found: list[LogLine] = []
    room = _PAGE_CHARACTERS
    for line in lines:
        if len(found) == limit or room <= 0:
            return Logs(items=found, next=found[-1].id)
        found.append(line)
        room -= len(line.message)
    return Logs(items=found, next=None)


def log_text(lines: Iterator[LogLine]) -> Iterator[str]:
    while batch := list(islice(lines, _LINES_AT_ONCE)):
        yield "".join(
            f"{line.at:%Y-%m-%dT%H:%M:%S.%fZ} {line.path} {line.level}: {line.message.rstrip()}\n"
            for line in batch
        )
