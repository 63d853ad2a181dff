"""Turn a flow file's text into its document, with the line of every key."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from typing import Any, Final

from dagy.nodes.metadata import ConfigFieldType
from dagy.spec import limits
from dagy.spec.files.syntax import Entry, Written, read_tree
from dagy.spec.literals import write_data
from dagy.spec.model import NodeSpec
from dagy.spec.ports import node_class
from dagy.spec.problems import InvalidFlow, KeyPath, Problem

BOM: Final = "\ufeff"

_SWALLOWED_EXPRESSION: Final = re.compile(r"[ \t]+#[^\s#]*\$\{\{")
_LEADING_ZERO: Final = re.compile(r"[-+]?0[0-9]")
_TEXT_FIELDS: Final = (
    ConfigFieldType.STRING,
    ConfigFieldType.TEXTAREA,
    ConfigFieldType.CODE,
    ConfigFieldType.SECRET,
)


@dataclass(slots=True)
class Source:
    text: str  # without a byte order mark
    tree: Written
    is_json: bool
    document: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


def read_source(text: str, json_only: bool = False) -> Source:
    """Raises InvalidFlow if the text cannot be read at all. Lesser faults are in `problems`."""
    check_size(len(text))
    text = text.removeprefix(BOM)
    source = Source(text, *read_tree(text, json_only and bool(text.strip())))
    _check_aliases(source.tree)
    builder = _Builder(source)
    source.document = builder.build(source.tree, ())
    builder.keep_spellings()
    source.problems = list(dict.fromkeys(source.problems))
    return source


def check_size(size: int) -> None:
    if size > limits.MAX_FILE_BYTES:
        cause = f"the flow is larger than the limit of {limits.MAX_FILE_BYTES // 2**20} MiB"
        raise InvalidFlow([Problem("limit", cause, "Move its data to files that nodes read.")])


def node_path(keys: KeyPath) -> str | None:
    """The path of the node that these keys lie in."""
    ids = []
    while keys[:1] == ("nodes",) and len(keys) > 1:
        ids.append(str(keys[1]))
        keys = keys[3:] if keys[2:4] == ("flow", "nodes") else keys[2:]
    return "/".join(ids) or None


def merged(entry: Entry) -> list[Written]:
    """The mappings that a `<<` key brings in, the one that wins first."""
    items = [item.value for item in entry.value.entries] if entry.value.kind == "list" else [entry.value]
    return [item.value if item.kind == "alias" else item for item in items]


def _check_aliases(tree: Written) -> None:
    """Refuse aliases that would multiply the file, before any is expanded."""
    sizes: dict[Written, tuple[int, int, int]] = {}
    added = [0, 0]

    def measure(written: Written) -> tuple[int, int, int]:
        if written.kind != "alias":
            parts = [measure(part) for entry in written.entries for part in (entry.key, entry.value) if part]
            values, characters, depths = zip((1, len(written.text), 0), *parts, strict=True)
            size = sizes[written] = sum(values), sum(characters), max(depths) + bool(parts)
        elif written.value in sizes:
            size = sizes[written.value]
            added[:] = added[0] + size[0], added[1] + size[1]
        else:
            cause = "this alias stands for a value that holds it"
            raise InvalidFlow([Problem("syntax", cause, "Write the value out.", line=written.line)])
        if added[0] > limits.MAX_ALIAS_VALUES or added[1] > limits.MAX_ALIAS_CHARACTERS:
            cause = (
                f"aliases expand past the limit of {limits.MAX_ALIAS_VALUES:,} values "
                f"or {limits.MAX_ALIAS_CHARACTERS:,} characters"
            )
        elif size[2] > limits.MAX_NESTING:
            cause = f"aliases nest values deeper than the limit of {limits.MAX_NESTING}"
        else:
            return size
        raise InvalidFlow([Problem("limit", cause, "Use fewer aliases within aliases.", line=written.line)])

    if _has_alias(tree):
        measure(tree)


def _has_alias(written: Written) -> bool:
    return written.kind == "alias" or any(_has_alias(entry.value) for entry in written.entries)


class _Builder:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._unquoted: dict[KeyPath, Written] = {}  # numbers and booleans, which may have been meant as text

    def build(self, written: Written, keys: KeyPath) -> Any:
        if written.kind == "alias":
            written = written.value
        if written.kind == "scalar":
            return self._scalar(written, keys)
        if written.kind == "list":
            items = {index: entry.value for index, entry in enumerate(written.entries)}
            self._source.lines.update(((*keys, index), item.line) for index, item in items.items())
            return [self.build(item, (*keys, index)) for index, item in items.items()]
        mapping = {}
        for name, (key, value) in self._members(written, keys).items():
            self._source.lines[*keys, name] = key.line
            mapping[name] = self.build(value, (*keys, name))
        return mapping

    def _members(self, mapping: Written, keys: KeyPath) -> dict[str, tuple[Written, Written]]:
        own: dict[str, tuple[Written, Written]] = {}
        inherited: dict[str, tuple[Written, Written]] = {}
        for entry in mapping.entries:
            key = entry.key
            assert key is not None
            if entry.is_merge:
                for base in merged(entry):
                    if base.kind == "map":
                        inherited = self._members(base, keys) | inherited
                    else:
                        self._report("syntax", "`<<` takes a mapping", "Write `<<: *anchor`.", keys, key)
            elif key.text in own:
                cause = f"duplicate key '{key.text}': it is also on line {own[key.text][0].line}"
                self._report("duplicate-key", cause, "Rename or remove one of them.", (*keys, key.text), key)
            else:
                own[key.text] = key, entry.value
        return inherited | own

    def _scalar(self, written: Written, keys: KeyPath) -> Any:
        value = written.value
        if written.style:
            return value
        if _SWALLOWED_EXPRESSION.match(self._source.text, written.end):
            cause = "YAML reads everything from ` #` on as a comment, so the expression there is lost"
            self._report("expression-in-comment", cause, "Quote the whole value.", keys, written, "warning")
        if isinstance(value, int | float) and not self._source.is_json:
            self._unquoted[keys] = written
        return write_data(value) if isinstance(value, float) and not math.isfinite(value) else value

    def keep_spellings(self) -> None:
        """Give `007` or `1.10` back its spelling wherever only text can be meant."""
        for keys, written in self._unquoted.items():
            if keys and _wants_text(self._source.document, keys):
                holder = self._source.document
                for key in keys[:-1]:
                    holder = holder[key]
                holder[keys[-1]] = written.text
            elif _LEADING_ZERO.match(written.text):
                cause = f"{written.text} is read as the number {written.value}"
                self._report("lost-zeros", cause, "Quote it if it is text.", keys, written, "warning")

    def _report(
        self, code: str, cause: str, fix: str, keys: KeyPath, at: Written, severity: Any = "error"
    ) -> None:
        self._source.problems.append(
            Problem(code, cause, fix, node=node_path(keys), line=at.line, severity=severity)
        )


def _wants_text(flow: Any, keys: KeyPath) -> bool:
    match keys:
        case ["name" | "description" | "version" | "environment"] | ["params", _, "description"]:
            return True
        case ["params", name, "default"] | ["triggers", int(), "params", name]:
            return _is_text_param(flow, name)
        case ["triggers", int(), "flow"] | ["triggers", int(), "webhook", "secret"]:
            return True
        case ["nodes", node_id, *rest]:
            return _node_wants_text(flow["nodes"][node_id], tuple(rest))
    return False


def _node_wants_text(node: Any, keys: KeyPath) -> bool:
    match keys:
        case ["description"]:
            return True
        case ["config", name] if isinstance(node.get("type"), str):
            cls = node_class(NodeSpec(node["type"]))
            fields = cls.config_schema() if cls else ()
            return any(field.name == name and field.field_type in _TEXT_FIELDS for field in fields)
        case ["inputs", name]:
            return _is_text_param(node.get("flow"), name)
        case ["nodes", *_]:
            return _wants_text(node, keys)
        case ["flow", *rest]:
            return _wants_text(node["flow"], tuple(rest))
    return False


def _is_text_param(flow: Any, name: str | int) -> bool:
    params = flow.get("params") if isinstance(flow, dict) else None
    param = params.get(name) if isinstance(params, dict) else None
    return (param.get("type") if isinstance(param, dict) else param) in ("string", "path")
