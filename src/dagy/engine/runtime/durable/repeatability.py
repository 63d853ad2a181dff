"""Say how a replay of an unchanged body came to make a call that was never recorded."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from dagy.engine.paths import address_of
from dagy.engine.runtime.durable.body import Body
from dagy.engine.runtime.durable.calls import Callee
from dagy.executors.protocol import Failed
from dagy.spec.problems import short_path

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80
_OURS = str(Path(__file__).parents[3])


def calling_line() -> str:
    """Where the user's code is at."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return f"{short_path(Path(frame.f_code.co_filename))}, line {frame.f_lineno}"


def not_repeatable(
    body: Body, callee: Callee, variables: Mapping[str, bytes], line: str, unmade: Collection[str]
) -> Failed:
    def shown(data: bytes) -> str:
        return _SHORT.repr(body.shared.facts.codec.view(data))

    recorded = [(path, past) for path, past in body.shared.read_in_detail().nodes.items() if path in unmade]
    namesakes = [past for path, past in recorded if address_of(path.removeprefix(body.prefix)) == callee.name]
    given = {port: variables[f"p{number}"] for number, port in enumerate(callee.ports)}
    if not namesakes:
        instead = (recorded[0][0] if recorded else min(unmade)).removeprefix(body.prefix)
        cause = f"{callee.name}() is called, but the run had called {address_of(instead)}() there"
    else:
        before = namesakes[0].inputs or {}
        changes = [
            f"{port}={shown(data)} where the run had {shown(before[port])}"
            for port, data in given.items()
            if before.get(port, data) != data
        ]
        listed = ", ".join(f"{port}={shown(data)}" for port, data in given.items())
        other = f"{listed or 'settings'}, which the run had not given it"
        if any(past.inputs == given for past in namesakes):
            other = "the same arguments, but its object or a variable that it closes over has another value"
        cause = f"{callee.name}() is called with {' and '.join(changes) or other}"
    fix = (
        "The flow's code is unchanged, so it must make the same calls each time that it is replayed. Get "
        "whatever varies from a task, as in `dagy.task(uuid.uuid4)()` or `dagy.now()`, go through sets in "
        "sorted order, and then resume the run."
    )
    return Failed("NotRepeatable", f"{line}: {cause}. {fix}", retryable=False)
