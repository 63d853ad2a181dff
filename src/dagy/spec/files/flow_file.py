"""Read, check and write flow files, in YAML or JSON."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from dagy.spec.document import to_document
from dagy.spec.files.reading import Reading, read, read_path, require_mapping
from dagy.spec.files.source import read_source
from dagy.spec.files.subflows import attach_subflows
from dagy.spec.files.writing import Indentation, block, json_text
from dagy.spec.model import FlowSpec
from dagy.spec.problems import InvalidFlow, MalformedFile, Problem
from dagy.spec.validation.flow_rules import in_order, validate


def read_flow(path: Path | str) -> FlowSpec:
    """The flow in a file. Only its shape is checked, and none of its code is imported. Raises InvalidFlow."""
    return _sound(read_path(path))


def parse_flow(written: str | Mapping[str, Any], file: Path | str | None = None) -> FlowSpec:
    """`read_flow` for text or a document. `file` is where its relative paths start from."""
    return _sound(read(written, _absolute(file)))


def check_file(path: Path | str) -> list[Problem]:
    """Every problem of a flow file: those of its text, its shape and its graph. Imports its `call`s."""
    return all_problems(read_path(path))


def check_flow(written: str | Mapping[str, Any], file: Path | str | None = None) -> list[Problem]:
    """`check_file` for text or a document."""
    return all_problems(read(written, _absolute(file)))


def read_document(text: str) -> dict[str, Any]:
    """A file's data as strict JSON, with aliases expanded and its shape unchecked. Raises InvalidFlow."""
    source = read_source(text)
    if errors := [problem for problem in source.problems if problem.severity == "error"]:
        raise InvalidFlow(errors)
    return require_mapping(source.document)


def dump_flow(spec: FlowSpec, form: Literal["yaml", "json"] = "yaml") -> str:
    return dump_document(to_document(spec), form)


def dump_document(document: dict[str, Any], form: str) -> str:
    return (json_text(document, step="  ") if form == "json" else block(document, "", Indentation())) + "\n"


def _absolute(file: Path | str | None) -> Path | None:
    return None if file is None else Path(os.path.abspath(file))


def _sound(reading: Reading) -> FlowSpec:
    if reading.spec is None or reading.errors:
        raise MalformedFile(reading.errors, lambda: all_problems(reading))
    reading.spec.warnings = reading.problems
    attach_subflows(reading.spec)  # One that cannot be read is for validation to report.
    return reading.spec


def all_problems(reading: Reading) -> list[Problem]:
    if reading.spec is None:
        return reading.problems
    try:
        problems = reading.problems + attach_subflows(reading.spec)
    except InvalidFlow as invalid:
        return reading.problems + invalid.problems
    for problem in validate(reading.spec):
        follows_from_repair = problem.code.startswith(("missing-", "misplaced-", "bad-call", "empty-"))
        if not (follows_from_repair and problem.node in reading.repaired):
            problems.append(problem)
    return in_order(problems, reading.spec)
