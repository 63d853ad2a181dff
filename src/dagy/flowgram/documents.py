"""Tell a FlowGram document from a flow file, and read it as a flow."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dagy.flowgram.values import parse_json
from dagy.nodes import FlowNode, RegistryError
from dagy.spec.files.source import read_source
from dagy.spec.limits import MAX_FILE_BYTES
from dagy.spec.literals import unwrap
from dagy.spec.model import FlowSpec, NodeSpec
from dagy.spec.problems import InvalidFlow, line_of
from dagy.values.text import decode_text

_CUSTOM = "flowgram.custom"


def read_file(path: Path | str) -> FlowSpec | None:
    """`read_text` for a file. What keeps a file from being read is for the reader of flow files to say."""
    file, text = Path(os.path.abspath(path)), ""
    with suppress(OSError, ValueError):
        if file.stat().st_size <= MAX_FILE_BYTES:
            text = decode_text(file.read_bytes())
    return read_text(text, file)


def read_text(text: str, file: Path | None = None) -> FlowSpec | None:
    """The flow of a FlowGram document; None if the text is something else. Raises InvalidFlow."""
    try:
        document = parse_json(text.removeprefix("\ufeff"))
    except ValueError:
        return None
    if not isinstance(document, dict) or "dagy" in document:
        return None
    if not isinstance(document.get("nodes"), list) and "edges" not in document:
        return None
    from dagy.flowgram.lowering import lower
    from dagy.flowgram.validation import document_faults

    if faults := document_faults(document):
        lines = read_source(text).lines
        raise InvalidFlow(replace(problem, file=file, line=line_of(lines, keys)) for keys, problem in faults)
    spec = lower(document, file.stem if file else "flowgram")
    spec.file = file
    return spec


def written_type(node: NodeSpec) -> str:
    """The node's type. For a custom node of a document, the one that the document gives it."""
    return str(unwrap(node.config.get("type"))) if node.type == _CUSTOM else node.type


def bind_own_types(
    spec: FlowSpec, find: Callable[[str, Path], type[FlowNode] | None] = lambda node_type, folder: None
) -> None:
    """Give custom nodes their classes, asking `find` first. One that has none fails if it is reached."""
    for _, node, flow in spec.walk():
        if node.type == _CUSTOM:
            from dagy.flowgram.nodes.custom import own_class, wrapping

            kind = written_type(node)
            with suppress(RegistryError, InvalidFlow):
                node.target = wrapping(find(kind, flow.folder) or own_class(kind, flow.folder))
