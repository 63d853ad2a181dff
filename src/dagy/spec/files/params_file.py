"""Read values for a flow's parameters from a YAML or JSON file."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from dagy.spec.files.reading import text_of
from dagy.spec.files.source import read_source
from dagy.spec.literals import read_data
from dagy.spec.model import FlowSpec
from dagy.spec.params import check_param, parse_param, reads_text
from dagy.spec.problems import InvalidFlow, Problem, shown


def read_params(spec: FlowSpec, path: Path | str) -> dict[str, Any]:
    """The values by name. A plain value is read by its parameter's declared type. Raises InvalidFlow."""
    file = Path(os.path.abspath(path))
    try:
        return _read(spec, text_of(file), file.suffix.lower() == ".json")
    except InvalidFlow as invalid:
        raise InvalidFlow(replace(problem, file=file) for problem in invalid.problems) from None


def _read(spec: FlowSpec, text: str, is_json: bool) -> dict[str, Any]:
    source = read_source(text, is_json)
    problems = [problem for problem in source.problems if problem.severity == "error"]
    document = source.document
    if not isinstance(document, dict):
        found = "the file is empty" if document is None else f"the file holds {shown(document)}"
        cause = f"parameters are a mapping of names to values, and {found}"
        fix = "Write `name: value` on each line, or {} for none."
        raise InvalidFlow([Problem("not-a-mapping", cause, fix)])
    spellings = {
        entry.key.text: entry.value.text
        for entry in source.tree.entries
        if entry.key and entry.value.kind == "scalar" and entry.value.value is not None
    }
    values = {}
    for name, value in document.items():
        line = source.lines.get((name,))
        try:
            if name in spellings and name in spec.params and reads_text(spec.params[name], value):
                values[name] = parse_param(spec, name, value if isinstance(value, str) else spellings[name])
            else:
                values[name] = check_param(spec, name, read_data(value))
        except InvalidFlow as invalid:
            problems += [replace(problem, line=line) for problem in invalid.problems]
        except ValueError as error:
            problems.append(Problem("bad-value", f"parameter '{name}': {error}", line=line))
    if problems:
        raise InvalidFlow(sorted(problems, key=lambda problem: problem.line or 0))
    return values
