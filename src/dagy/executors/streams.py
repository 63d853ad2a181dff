"""Send what a task prints to its run's log, a line at a time, so that secrets can be masked."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable
from contextlib import suppress
from io import TextIOWrapper
from typing import Any, TextIO

from dagy.executors.context import RunningAttempt, current_attempt

_LONGEST_LINE = 1 << 20
_LEVELS = ("stdout", "stderr")
_HANDLERS_WRITE = logging.StreamHandler.emit.__code__
_inherited: list[TextIO] = []


class Stream:
    """Stands in for stdout or stderr. Text from outside an attempt passes through."""

    shows_records = True  # whether what log handlers write here during an attempt passes through too

    def __init__(self, level: str, original: TextIO) -> None:
        self.level = level
        self.original = original

    def write(self, text: str) -> int:
        attempt = current_attempt.get()
        if attempt is None:
            return self.original.write(text)
        if sys._getframe(1).f_code is _HANDLERS_WRITE:  # The run's log has the record already.
            if self.shows_records:
                self.original.write(attempt.call.run.codec.masker.mask(text, in_lines=True))
            return len(text)
        if attempt.unfinished_lines is None:
            attempt.unfinished_lines = {}
        held = attempt.unfinished_lines.pop(self.level, "") + text
        lines, newline, rest = held.rpartition("\n")
        if newline:
            attempt.log(self.level, lines)
        if len(rest) > _LONGEST_LINE:
            attempt.log(self.level, rest)
        elif rest:
            attempt.unfinished_lines[self.level] = rest
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        if (attempt := current_attempt.get()) is not None and attempt.is_forked:  # as it does when it exits
            finish_output(attempt)
        self.original.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


def finish_output(attempt: RunningAttempt) -> None:
    if (relay := attempt.relay) is not None:
        attempt.relay = None
        relay.close()
    for level, text in (attempt.unfinished_lines or {}).items():
        attempt.log(level, text)
    attempt.unfinished_lines = None


def echo(level: str, line: str) -> None:
    """Show a captured print where it would have gone."""
    stream = sys.stdout if level == "stdout" else sys.stderr
    token = current_attempt.set(None)
    try:
        stream.write(line + "\n")
    finally:
        current_attempt.reset(token)


def replace_streams() -> None:
    for level in _LEVELS:
        stream = getattr(sys, level)
        if stream is not None and not isinstance(stream, Stream):
            setattr(sys, level, Stream(level, stream))


def restore_streams() -> None:
    for level in _LEVELS:
        if isinstance(stream := getattr(sys, level), Stream):
            setattr(sys, level, stream.original)


def reopen_streams() -> None:
    """In a forked child. Another thread may have been printing, and so hold a stream's lock for ever."""
    for level in _LEVELS:
        if isinstance(stream := getattr(sys, level), Stream) and type(stream.original) is TextIOWrapper:
            with suppress(OSError, ValueError):
                old = stream.original
                stream.original = open(old.fileno(), "w", 1, old.encoding, old.errors, closefd=False)  # noqa: SIM115
                _inherited.append(old)  # freeing it would flush it
