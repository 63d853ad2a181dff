"""Convert between a FlowSpec and its document: the strict JSON data that a flow file holds."""

from __future__ import annotations

import json
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import Any, Final

from dagy.errors import DagyError
from dagy.spec.literals import read_data, read_setting, write_data, write_setting
from dagy.spec.model import FORMAT_VERSION, TASK_OPTIONS, UNSET, FlowSpec, NodeSpec, ParamSpec

_RECORD_VERSION: Final = 1

NODE_FIELDS: Final = {field.name.rstrip("_"): field.name for field in fields(NodeSpec) if field.compare}
"""A node's attributes by their keys in a file."""

_OPTIONS: Final = [
    key for key in NODE_FIELDS if key not in ("type", "call", "description", "config", "inputs")
]
_options_of: Final = attrgetter(*(NODE_FIELDS[key] for key in _OPTIONS))
_DEFAULT_OPTIONS: Final = _options_of(NodeSpec())
_NAMED_SETTINGS: Final = frozenset({"config", "inputs", "state", "next", "outputs"})
_NAME_LISTS: Final = ("after", "after_any", "limit")
_FLOW_OPTIONS: Final = (
    "description",
    "version",
    "executor",
    "environment",
    "fail_fast",
    "budget",
    "max_concurrent_runs",
    "timeout_seconds",
    "limits",
    "limit",
    "limit_key",
    "triggers",
)


def changed_options(node: NodeSpec) -> dict[str, Any]:
    """The node's options, from `when` to `flow`, that are not at their defaults, by their keys in a file."""
    options = _options_of(node)
    if options == _DEFAULT_OPTIONS:
        return {}
    return {
        key: value
        for key, value, usual in zip(_OPTIONS, options, _DEFAULT_OPTIONS, strict=True)
        if value is not usual and (usual is UNSET or value != usual)
    }


def to_document(spec: FlowSpec) -> dict[str, Any]:
    """The flow as a file would hold it, with defaults left out."""
    return {"dagy": FORMAT_VERSION, **_write_flow(spec, snapshot=False)}


def from_document(document: dict[str, Any], file: Path | None = None) -> FlowSpec:
    """The flow in a document whose shape is known to be right."""
    file = Path(document["file"]) if "file" in document else file
    return FlowSpec(
        name=document["name"],
        params={name: _read_param(param) for name, param in document.get("params", {}).items()},
        nodes={node_id: _read_node(node, file) for node_id, node in document.get("nodes", {}).items()},
        outputs=_read_named(document.get("outputs", {})),
        file=file,
        **{key: read_data(document[key]) for key in (*_FLOW_OPTIONS, "ui") if key in document},
    )


def record(spec: FlowSpec) -> bytes:
    """A snapshot for the store, which needs no other file to be restored. Equal flows give equal bytes."""
    snapshot = {"record": _RECORD_VERSION, **_write_flow(spec, snapshot=True)}
    return json.dumps(snapshot, separators=(",", ":"), check_circular=False).encode()


def restore(data: bytes) -> FlowSpec:
    snapshot = json.loads(data)
    if snapshot["record"] != _RECORD_VERSION:
        raise DagyError(
            f"This flow was recorded in format {snapshot['record']} by a newer dagy. Upgrade dagy to read it."
        )
    return from_document(snapshot)


def _write_flow(spec: FlowSpec, snapshot: bool) -> dict[str, Any]:
    document: dict[str, Any] = {"name": spec.name}
    if snapshot and spec.file:
        document["file"] = str(spec.file)
    document.update((key, write_data(value)) for key in _FLOW_OPTIONS if (value := getattr(spec, key)))
    if spec.params:
        document["params"] = {name: _write_param(param) for name, param in spec.params.items()}
    document["nodes"] = {node_id: _write_node(node, snapshot) for node_id, node in spec.nodes.items()}
    if spec.outputs:
        document["outputs"] = _write_named(spec.outputs)
    if spec.ui:
        document["ui"] = write_data(spec.ui)
    return document


def _write_param(param: ParamSpec) -> dict[str, Any]:
    document: dict[str, Any] = {"type": str(param.type)}
    if param.default is not UNSET:
        document["default"] = write_data(param.default)
    if param.description:
        document["description"] = param.description
    return document


def _read_param(document: dict[str, Any] | str) -> ParamSpec:
    return ParamSpec(document) if isinstance(document, str) else ParamSpec(**read_data(document))


def _write_named(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value if type(value) is str else write_setting(value) for name, value in settings.items()}


def _read_named(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: read_setting(value) for name, value in settings.items()}


def _write_node(node: NodeSpec, snapshot: bool) -> dict[str, Any]:
    document: dict[str, Any] = {}
    if node.type != "python_function" or node.call is None:
        document["type"] = node.type
    if node.call is not None:
        document["call"] = node.call
    if node.description:
        document["description"] = node.description
    if node.config:
        document["config"] = _write_named(node.config)
    if node.inputs:
        document["inputs"] = _write_named(node.inputs)
    for key, value in changed_options(node).items():
        if key == "nodes":
            document[key] = {node_id: _write_node(inner, snapshot) for node_id, inner in value.items()}
        elif key == "flow":
            if snapshot or "path" not in node.config:
                document[key] = _write_flow(value, snapshot)
        elif key in _NAMED_SETTINGS:
            document[key] = _write_named(value)
        else:
            document[key] = list(value) if key in _NAME_LISTS else write_setting(value)
    if node.stated and node.call is not None:
        document.update(
            (key, [] if key == "limit" else getattr(node, key))
            for key in TASK_OPTIONS
            if key in node.stated - document.keys()
        )
    return document


def _read_node(document: dict[str, Any], file: Path | None) -> NodeSpec:
    node = NodeSpec(stated=frozenset(document.keys() & TASK_OPTIONS))
    for key, value in document.items():
        if key == "nodes":
            value = {node_id: _read_node(inner, file) for node_id, inner in value.items()}
        elif key == "flow":
            value = from_document(value, file)
        elif key in _NAMED_SETTINGS:
            value = _read_named(value)
        elif key in _NAME_LISTS:
            value = (value,) if isinstance(value, str) else tuple(value)
        elif key != "description":
            value = read_setting(value)
        setattr(node, NODE_FIELDS[key], value)
    return node
