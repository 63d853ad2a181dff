"""The arguments that several commands take, and what they stand for."""

from __future__ import annotations

import os
import re
import shlex
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from dagy.cli.terminal import Terminal
from dagy.errors import DagyError
from dagy.fingerprints.user_code import is_library_file
from dagy.sdk.base_flow import BaseFlow
from dagy.sdk.graphs import warned
from dagy.sdk.loading import flow_at
from dagy.spec.model import FlowSpec
from dagy.spec.params import parse_param
from dagy.spec.problems import InvalidFlow, MalformedFile, Problem, shown
from dagy.spec.validation.flow_rules import validate
from dagy.store.folders import home
from dagy.store.runs import RunNotFound, RunRow
from dagy.store.store import Store, open_store

LAST = "last"
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_RUN_HELP = f"A run's id, the start of one, or `{LAST}`."

FlowPath = Annotated[
    str,
    typer.Argument(
        metavar="FLOW", help="A flow file, a FlowGram document, file.py, file.py:flow or module:flow."
    ),
]
RunName = Annotated[str, typer.Argument(metavar="RUN", help=_RUN_HELP)]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
StorePlace = Annotated[
    str | None,
    typer.Option("--store", metavar="STORE", help="A SQLite file or postgresql:// URL, in place of ./.dagy."),
]
LogicalTime = Annotated[
    str | None, typer.Option(metavar="TIME", help="The time that the run is about, such as 2027-05-01.")
]
ParamPairs = Annotated[
    list[str] | None,
    typer.Option("--param", "-p", metavar="NAME=VALUE", help="A parameter, read by its declared type."),
]
ParamsFile = Annotated[
    Path | None, typer.Option("--params", metavar="FILE", help="Parameters in YAML or JSON. -p overrides it.")
]


def runnable_flow(terminal: Terminal, path: str) -> BaseFlow:
    """Shows the flow's warnings. Raises InvalidFlow if it has an error."""
    flow, problems = checked_flow(path)
    if any(problem.severity == "error" for problem in problems):
        raise InvalidFlow(problems)
    terminal.problems(problems)
    return flow


def checked_flow(path: str) -> tuple[BaseFlow, list[Problem]]:
    """A flow with all its problems. Raises InvalidFlow if there is no flow to give."""
    with loading_flows():
        flow = flow_at(path).pinned()
        warned.update(flow.spec.warnings)  # the command shows them
        return flow, validate(flow.spec)


@contextmanager
def loading_flows() -> Iterator[None]:
    """Make the most of a flow that cannot be loaded: all of a file's problems, or the user's own line."""
    try:
        yield
    except MalformedFile as malformed:
        raise InvalidFlow(malformed.all_problems()) from None
    except InvalidFlow:
        raise
    except Exception as error:
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            file = Path(frame.filename)
            if file.is_file() and not is_library_file(frame.filename):
                what = str(error) if isinstance(error, DagyError) else f"{type(error).__name__}: {error}"
                cause = f"building the flow failed at `{frame.line}`"
                problem = Problem("bad-flow-function", cause, what, file=file, line=frame.lineno)
                raise InvalidFlow([problem]) from None
        raise


def given_params(spec: FlowSpec, pairs: list[str] | None, file: Path | None) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if file is not None:
        from dagy.spec.files.params_file import read_params

        values = read_params(spec, file)
    problems = []
    for pair in pairs or ():
        name, equals, written = pair.partition("=")
        if not equals:
            problems.append(Problem("bad-param", f"-p {shown(pair)} has no `=`", "Write -p NAME=VALUE."))
            continue
        try:
            values[name.strip()] = parse_param(spec, name.strip(), written)
        except InvalidFlow as invalid:
            problems += invalid.problems
    if problems:
        raise InvalidFlow(problems)
    return values


def existing_store(place: str | None) -> Store | None:
    """Looking for runs in the wrong folder must not leave a new store there."""
    address = _address(place)
    return open_store(place) if "://" in address or os.path.exists(os.path.expanduser(address)) else None


def _address(place: str | None) -> str:
    return place or os.environ.get("DAGY_STORE") or str(home())


def find_run(place: str | None, name: str) -> tuple[Store, RunRow]:
    store = existing_store(place)
    if store is None:
        raise RunNotFound(
            f"There is no store at {_address(place)}, so there is no run '{name}'. "
            "Go to the folder in which the flow was run, or give --store."
        )
    name = name.encode(errors="replace").decode()
    if run := store.runs.find(name):
        return store, run
    if name == LAST:
        found = store.runs.latest(limit=1)
        if not found:
            raise RunNotFound("This store has no runs yet. `dagy run FLOW` starts one.")
    else:
        found = store.runs.starting_with(name, 5) if name else []
    if len(found) > 1:
        ids = ", ".join(run.id for run in found)
        raise RunNotFound(f"Several runs start with '{name}', such as {ids}. Give more of the id.")
    return store, found[0] if found else store.runs.get(name)


def command_line(place: str | None, *words: str) -> str:
    """A `dagy` command to paste into a shell, on the same store."""
    if place:
        words = (*words, "--store", re.sub(r"(://[^:/@]*:)[^/]*(?=@)|(password=)[^&]*", r"\1\2***", place))
    return shlex.join(["dagy", *words])


def seconds_in(age: str, option: str) -> float:
    parts = re.fullmatch(r"\s*(?:0|(\d{1,9}(?:\.\d+)?) ?([smhdw]))\s*", age)
    if parts is None:
        raise DagyError(f"{option} {shown(age)} is not an age. Give a number and s, m, h, d or w, as in 30d.")
    return float(parts[1]) * _UNITS[parts[2]] if parts[1] else 0.0
