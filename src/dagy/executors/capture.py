"""Send what a task prints or logs to its run's log, for as long as any run in this process needs that."""

from __future__ import annotations

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dagy.executors import forking  # noqa: F401 (it registers)
from dagy.executors.context import RunningAttempt, current_attempt
from dagy.executors.streams import Stream, replace_streams, restore_streams
from dagy.fingerprints.user_code import is_library_file
from dagy.forks import ForkSafeLock

# A level of the root logger that nobody else sets. Records below WARNING are then made only for run logs.
_FOR_RUN_LOGS = logging.INFO - 1
_FORMAT = logging.Formatter()


def _make_record_for_run(*args: Any, **kwargs: Any) -> logging.LogRecord:
    """A handler of our own would turn `basicConfig` off, and miss loggers that do not propagate."""
    record = _make_record(*args, **kwargs)
    if not record.levelno:  # `makeLogRecord` fills it in afterwards
        return record
    if (attempt := current_attempt.get()) is not None:
        _log(attempt, record)
    is_extra = record.levelno < logging.WARNING and logging.root.level == _FOR_RUN_LOGS
    if is_extra and logging.getLogger(record.name).getEffectiveLevel() == _FOR_RUN_LOGS:
        record.levelno = -1  # below every handler, none of which would have got it
    return record


def _log(attempt: RunningAttempt, record: logging.LogRecord) -> None:
    masker = attempt.call.run.codec.masker
    is_wanted = record.levelno >= logging.WARNING or _is_tasks_own(attempt, record)
    if not is_wanted and not masker.secrets:
        return
    plain = copy.copy(record)
    try:
        plain.msg = record.getMessage()
    except Exception:  # `logging` reports a wrong format, but never fails its caller for one.
        plain.msg = f"{record.msg} {record.args}"
    plain.args = None
    text = _FORMAT.format(plain)
    if masker.secrets:  # The user's handlers may hold the streams from before the run.
        record.msg, record.args = masker.mask(plain.msg), None
        record.exc_text = plain.exc_text and masker.mask(plain.exc_text)
    if is_wanted:
        levels = (logging.ERROR, "error"), (logging.WARNING, "warning")
        attempt.log(next((name for number, name in levels if record.levelno >= number), "info"), text)


def _is_tasks_own(attempt: RunningAttempt, record: logging.LogRecord) -> bool:
    """Libraries log every request, with its address. A task's own package may be installed too."""
    package = str(getattr(attempt.call.work.target, "__module__", "")).partition(".")[0]
    return not is_library_file(record.pathname) or record.name.partition(".")[0] in ("root", package)


@contextmanager
def logging_to_runs(*, info: bool = True) -> Iterator[None]:
    """For dagy's own processes, which show run logs themselves. With `info`, INFO needs no set-up."""
    Stream.shows_records, showed = False, Stream.shows_records
    if info and logging.root.level == logging.WARNING:
        logging.root.setLevel(_FOR_RUN_LOGS)
    try:
        with capturing():
            yield
    finally:
        Stream.shows_records = showed
        if logging.root.level == _FOR_RUN_LOGS:
            logging.root.setLevel(logging.WARNING)


_make_record = logging.getLogRecordFactory()
_lock = ForkSafeLock()
_users = 0


@contextmanager
def capturing() -> Iterator[None]:
    global _users, _make_record
    with _lock:
        _users += 1
        replace_streams()
        if _users == 1 and logging.getLogRecordFactory() is not _make_record_for_run:
            _make_record = logging.getLogRecordFactory()
            logging.setLogRecordFactory(_make_record_for_run)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                restore_streams()
                if logging.getLogRecordFactory() is _make_record_for_run:
                    logging.setLogRecordFactory(_make_record)
