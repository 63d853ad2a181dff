"""Check a flow's shape, and build as much of the flow as is sound, so that one pass finds every problem."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final

from pydantic import ValidationError

from dagy.spec import limits
from dagy.spec.document import from_document
from dagy.spec.files.schema import Flow
from dagy.spec.files.source import check_size, node_path, read_source
from dagy.spec.literals import TAG, read_tagged, write_data
from dagy.spec.model import FORMAT_VERSION, FlowSpec, NodeSpec
from dagy.spec.model_errors import Fault, faults_of
from dagy.spec.ports import node_class
from dagy.spec.problems import InvalidFlow, KeyPath, Problem, line_of, nearest, shown
from dagy.values.text import decode_text

# Elsewhere, a key with nothing after it counts as absent.
_KEEPS_NULL: Final = frozenset(
    {"when", "for_each", "key", "break_if", "continue_if", "while", "nodes", "default"}
)

# JSON Schema counts 2.0 as a whole number, so editors pass it.
_COUNTS: Final = (
    "retries",
    "concurrency_limit",
    "concurrency",
    "max_iterations",
    "max_concurrent_runs",
    "tokens",
)


@dataclass(slots=True)
class Reading:
    spec: FlowSpec | None
    problems: list[Problem]
    repaired: set[str | None] = field(default_factory=set)  # nodes that lost a key on the way

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]


def read_path(path: Path | str) -> Reading:
    file = Path(os.path.abspath(path))
    try:
        return read(text_of(file), file)
    except InvalidFlow as invalid:
        return Reading(None, [replace(problem, file=file) for problem in invalid.problems])


def read(written: str | Mapping[str, Any], file: Path | None) -> Reading:
    try:
        if isinstance(written, str):
            source = read_source(written, json_only=file is not None and file.suffix.lower() == ".json")
            reading = _build(source.document, source.lines, file)
            reading.problems += source.problems
        else:
            reading = _build(as_document(written), {}, file)
    except InvalidFlow as invalid:
        reading = Reading(None, invalid.problems)
    reading.problems = [replace(problem, file=file) for problem in reading.problems]
    reading.problems.sort(key=lambda problem: problem.line or 0)
    return reading


def as_document(data: Any, depth: int = 0) -> Any:
    """A copy of a caller's document as strict JSON data."""
    if depth > limits.MAX_NESTING:
        cause = f"values are nested deeper than the limit of {limits.MAX_NESTING}"
        raise InvalidFlow([Problem("limit", cause, "Move such data to a file that a node reads.")])
    if isinstance(data, Mapping):
        return {str(key): as_document(item, depth + 1) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [as_document(item, depth + 1) for item in data]
    return write_data(data)


def require_mapping(document: Any) -> dict[str, Any]:
    if isinstance(document, dict):
        return document
    cause = "the flow is empty" if document is None else f"a flow is a mapping, not {shown(document)}"
    fix = "Start with `dagy: 1`, `name:` and `nodes:`. `dagy init` writes an example."
    raise InvalidFlow([Problem("not-a-flow", cause, fix)])


def text_of(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(limits.MAX_FILE_BYTES + 1)
        check_size(len(data))
        return decode_text(data)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problem = Problem("unreadable-file", "the file is not UTF-8 text", "Save it as UTF-8.", line=line)
    except FileNotFoundError:
        meant = nearest(file.name, (other.name for other in file.parent.glob("*") if other != file))
        fix = f"Did you mean '{meant}'?" if meant else "Check the path."
        problem = Problem("missing-file", "there is no such file", fix)
    except IsADirectoryError:
        problem = Problem("unreadable-file", "this is a folder", "Name a flow file in it, such as flow.yaml.")
    except (OSError, ValueError) as error:
        cause = f"the file cannot be read: {getattr(error, 'strerror', error)}"
        problem = Problem("unreadable-file", cause, "Check its path and its permissions.")
    raise InvalidFlow([problem])


def _build(written: Any, lines: dict[KeyPath, int], file: Path | None) -> Reading:
    document = require_mapping(written)
    version = document.get("dagy")
    if type(version) is int and version > FORMAT_VERSION:
        cause = f"the file is in format {version}, and this dagy reads format {FORMAT_VERSION}"
        raise InvalidFlow([Problem("newer-format", cause, "Upgrade dagy.", line=lines.get(("dagy",)))])
    name = file.stem if file else "flow"
    reading = Reading(None, [])
    emptied: set[KeyPath] = set()
    faults = list(_tag_faults(document, ()))
    while True:
        renamed: dict[KeyPath, str] = {}
        for fault in (_as_misplaced_setting(document, fault) for fault in reversed(faults)):
            if emptied.isdisjoint((fault.keys, fault.keys[:-1])):
                node, line = node_path(fault.keys), line_of(lines, fault.keys)
                reading.problems.append(Problem(fault.code, fault.cause, fault.fix, node, line=line))
            if meant := _repair(document, fault):
                renamed[fault.keys] = meant
            else:
                emptied.add(fault.keys)
                reading.repaired.add(node_path(fault.keys))
        if renamed:
            lines = {
                tuple(renamed.get(keys[: depth + 1], key) for depth, key in enumerate(keys)): line
                for keys, line in lines.items()
            }
        _tidy_flow(document, name)
        if not (faults := _shape_faults(document)):
            break
    reading.spec = from_document(document, file)
    reading.spec.lines = lines
    return reading


def _shape_faults(document: dict[str, Any]) -> list[Fault]:
    try:
        Flow.model_validate(document)
    except ValidationError as invalid:
        return faults_of(invalid, Flow)
    return []


def _as_misplaced_setting(document: dict[str, Any], fault: Fault) -> Fault:
    """An unknown key of a node is often a setting or a port of its type, written a level too high."""
    if fault.code != "unknown-key" or fault.keys[-3:-2] != ("nodes",):
        return fault
    node: Any = document
    for key in fault.keys[:-1]:
        node = node[key]
    cls = node_class(NodeSpec(node["type"])) if isinstance(node.get("type"), str) else None
    name = str(fault.keys[-1])
    if cls and any(setting.name == name for setting in cls.config_schema()):
        return fault._replace(fix="It is a setting: move it under `config:`.", meant=None)
    if cls and cls.get_connector(name):
        return fault._replace(fix="It is a port: move it under `inputs:`.", meant=None)
    return fault


def _tag_faults(data: Any, keys: KeyPath) -> Iterator[Fault]:
    if isinstance(data, dict) and TAG in data:
        try:
            read_tagged(data)
        except ValueError as error:
            yield Fault(keys or (TAG,), "bad-value", str(error), "")
    elif isinstance(data, dict | list):
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            if isinstance(item, dict | list):
                yield from _tag_faults(item, (*keys, key))


def _repair(document: dict[str, Any], fault: Fault) -> str | None:
    """Take a fault out of the document. If it was a misspelt key, gives that key's new name."""
    holder: Any = document
    *parents, key = fault.keys
    for step in parents:
        if isinstance(holder[step], str):  # a parameter written as its type alone
            holder[step] = None
            return None
        holder = holder[step]
    if fault.meant and fault.meant not in holder:
        holder[fault.meant] = holder.pop(key)
        return fault.meant
    if fault.code in ("missing-key", "not-a-mapping"):
        holder[key] = {}
    else:
        del holder[key]
    return None


def _tidy_flow(flow: dict[str, Any], name: str) -> None:
    """Drop empty keys and name what is unnamed, wherever the shape lets us see them."""
    _tidy_level(flow)
    flow.setdefault("name", name)
    if isinstance(budget := flow.get("budget"), dict):
        _tidy_keys(budget)
    if isinstance(params := flow.get("params"), dict):
        for param_name, param in params.items():
            if param is None:
                params[param_name] = {}
            elif isinstance(param, dict):
                _tidy_keys(param)


def _tidy_keys(mapping: dict[str, Any]) -> None:
    for key in [key for key, value in mapping.items() if value is None and key not in _KEEPS_NULL]:
        del mapping[key]
    for key in _COUNTS:
        if type(count := mapping.get(key)) is float and count.is_integer():
            mapping[key] = int(count)


def _tidy_level(level: dict[str, Any]) -> None:
    _tidy_keys(level)
    if level.get("nodes", ...) is None:
        level["nodes"] = {}
    nodes = level.get("nodes")
    for node_id, node in nodes.items() if isinstance(nodes, dict) else ():
        if isinstance(node, dict):
            _tidy_level(node)
            if isinstance(node.get("flow"), dict):
                _tidy_flow(node["flow"], node_id or "flow")
                node.setdefault("type", "subflow")
