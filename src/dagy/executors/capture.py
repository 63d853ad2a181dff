"""Send what a task prints or logs to its run's log, a line at a time, so that secrets can be masked."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from dagy.executors.context import RunningAttempt, current_attempt

_LONGEST_LINE = 1 << 20


class _Stream:
    """Stands in for stdout or stderr. Text from outside an attempt passes through."""

    def __init__(self, level: str, original: TextIO) -> None:
        self.level = level
        self.original = original

    def write(self, text: str) -> int:
        attempt = current_attempt.get()
        if attempt is None:
            return self.original.write(text)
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

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


def finish_lines(attempt: RunningAttempt) -> None:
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


def _mask_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
    """Keep secrets out of the user's own log handlers, which hold the streams from before the run."""
    record = _make_record(*args, **kwargs)
    attempt = current_attempt.get()
    if attempt is not None and (masker := attempt.call.run.codec.masker).secrets:
        try:
            message = record.getMessage()
        except Exception:  # `logging` reports a wrong format, but never fails its caller for one.
            message = f"{record.msg} {record.args}"
        record.msg, record.args = masker.mask(message), None
    return record


_make_record = logging.getLogRecordFactory()
_lock = threading.Lock()
_users = 0


@contextmanager
def capturing() -> Iterator[None]:
    """Capture for as long as any run in this process needs it."""
    global _users, _make_record
    with _lock:
        _users += 1
        for level in ("stdout", "stderr"):
            stream = getattr(sys, level)
            if stream is not None and not isinstance(stream, _Stream):
                setattr(sys, level, _Stream(level, stream))
        if _users == 1 and logging.getLogRecordFactory() is not _mask_record:
            _make_record = logging.getLogRecordFactory()
            logging.setLogRecordFactory(_mask_record)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore()


def _restore() -> None:
    for level in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, level), _Stream):
            setattr(sys, level, stream.original)
    if logging.getLogRecordFactory() is _mask_record:
        logging.setLogRecordFactory(_make_record)
