"""Where a command's words go. Everything passes through `text`, so users' text is only ever text."""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from types import TracebackType
from typing import TYPE_CHECKING, Any, TextIO

import typer

from dagy.errors import DagyError
from dagy.spec.problems import InvalidFlow, Problem
from dagy.store.database import StoreError
from dagy.store.runs import LeaseLost

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

# Control characters, marks that reorder or break a line, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPE_WIDTH = 160
_GAP = "  "
_NARROWEST_COLUMN = 24


def harmless(words: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], words.replace("\r\n", "\n"))


def text(*parts: str | tuple[str, str]) -> Text:
    """Join plain parts and (words, style) pairs."""
    from rich.text import Text

    joined = Text()
    for part in parts:
        words, style = (part, "") if isinstance(part, str) else part
        joined.append(harmless(words), style)
    return joined


def cell(words: str, style: str = "") -> Text:
    """Text that stays on one line."""
    return text((words.replace("\n", "\\n").replace("\t", "\\t"), style))


def aligned(rows: Sequence[Sequence[Text]], console: Console | None, indent: str = "") -> Iterable[Text]:
    """Rows as lines with their cells in columns. On a console, the last cell wraps under itself."""
    widths = [max(one.cell_len for one in column) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        line = text(indent)
        for one, width in zip(cells, widths, strict=False):
            if width:
                line.append(one).append(" " * (width - one.cell_len) + _GAP)
        margin = line.cell_len
        if console is None or margin + last.cell_len <= console.width or console.width <= _NARROWEST_COLUMN:
            pieces = [last]
        else:
            own_lines = console.width - margin < _NARROWEST_COLUMN
            margin = len(indent) + 4 if own_lines else margin
            pieces = [text()] * own_lines + list(last.wrap(console, console.width - margin))
        for piece in pieces:
            line.append(piece).rstrip()
            yield line
            line = text(" " * margin)


def problem_document(problem: Problem) -> dict[str, Any]:
    return asdict(problem) | {"file": problem.file and str(problem.file)}


class Terminal:
    """Results go to standard output; progress, warnings and refusals to standard error.

    As a context it turns a `DagyError` into its message and exit code.
    """

    def __init__(self, as_json: bool = False, *, reserve: bool = False) -> None:
        """With `as_json` or `reserve`, what anything else prints from now on goes to standard error."""
        self.as_json = as_json
        self._stdout = _reserve_stdout() if as_json or reserve else sys.stdout
        self._stderr = sys.stderr

    @cached_property
    def out(self) -> Console:
        return _console(self._stdout)

    @cached_property
    def err(self) -> Console:
        return _console(self._stderr)

    def say(self, *parts: str | tuple[str, str]) -> None:
        self.lines([text(*parts)])

    def lines(self, lines: Iterable[Text]) -> None:
        _print(self.out, lines)

    def notes(self, lines: Iterable[Text]) -> None:
        _print(self.err, lines)

    def columns(self, rows: Sequence[Sequence[Text]], indent: str = "") -> None:
        self.lines(aligned(rows, self.out if self.out.is_terminal else None, indent))

    def commands(self, *offers: tuple[str, str]) -> None:
        """Commands to type next, each with what it does. A line can be pasted whole."""
        width = max(len(command) for command, _ in offers)
        fits = all(width + len(purpose) + 6 <= self.out.width for _, purpose in offers)
        for command, purpose in offers:
            if fits:
                self.say("  ", (command.ljust(width), "bold"), (f"  # {purpose}", "dim"))
            else:
                self.say((f"  # {purpose}\n", "dim"), "  ", (command, "bold"))

    def note(self, *parts: str | tuple[str, str]) -> None:
        self.notes([text(*parts)])

    def warn(self, message: str) -> None:
        self.note(("Warning: ", "bold yellow"), message)

    def write(self, content: str) -> None:
        """Text that another program may read, exactly as it is."""
        self._stdout.write(content)
        self._stdout.flush()

    def document(self, data: Any) -> None:
        self.write(json.dumps(data, allow_nan=False, indent=2 if self._stdout.isatty() else None) + "\n")

    def documents(self, items: Iterable[Any]) -> None:
        """`document` for a list that need not fit in memory. An error must leave no half of it."""
        with tempfile.SpooledTemporaryFile(1 << 20, "w+") as spool:
            between = ",\n " if self._stdout.isatty() else ", "
            for number, item in enumerate(items):
                spool.write(between * bool(number) + json.dumps(item, allow_nan=False))
            spool.seek(0)
            self.write("[")
            while piece := spool.read(1 << 20):
                self.write(piece)
        self.write("]\n")

    def problems(self, problems: Sequence[Problem]) -> None:
        for problem in problems:
            said, colour = str(problem), "red" if problem.severity == "error" else "yellow"
            place, cause = said[: len(problem.place)], said[len(problem.place) :]
            cause = cause.removesuffix(problem.fix).rstrip()
            self.note(
                (place, f"bold {colour}"), cause, *([(f"\n  {problem.fix}", "dim")] if problem.fix else [])
            )

    def refuse(self, error: DagyError) -> int:
        """Say what is wrong, and give the exit code."""
        problems = error.problems if isinstance(error, InvalidFlow) else []
        if problems:
            self.problems(problems)
        else:
            self.note(("Error: ", "bold red"), str(error))
        if self.as_json:
            self.refusal_document((InvalidFlow if problems else type(error)).__name__, str(error), problems)
        return 1 if isinstance(error, StoreError | LeaseLost) else 2

    def refusal_document(self, kind: str, message: str, problems: Sequence[Problem] = ()) -> None:
        failure = {"type": kind, "message": message}
        self.document({"error": failure, "problems": [problem_document(found) for found in problems]})

    def __enter__(self) -> Terminal:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, DagyError):
            raise typer.Exit(self.refuse(error))


def _print(console: Console, lines: Iterable[Text]) -> None:
    if not console.is_terminal:  # rendering would cost a chatty run more than its steps do
        console.file.write("".join(f"{line.plain}\n" for line in lines))
        console.file.flush()
    elif lines := list(lines):
        console.print(text("\n").join(lines))


def _console(stream: TextIO) -> Console:
    from rich.console import Console

    width = None if stream.isatty() or "COLUMNS" in os.environ else _PIPE_WIDTH
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False, soft_wrap=True)


def _reserve_stdout() -> TextIO:
    """By descriptor and for good, since child processes, C libraries and exit handlers print too."""
    sys.stdout.flush()
    reserved = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return reserved
