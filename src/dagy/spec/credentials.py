"""Find the credentials that are written into a flow itself, and put references to secrets in their place."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, Final, NamedTuple, get_args

from dagy.nodes.metadata import ConfigFieldType
from dagy.spec.document import to_document
from dagy.spec.literals import OPEN, unwrap
from dagy.spec.model import FlowSpec, NodeSpec, Verbatim
from dagy.spec.ports import node_class
from dagy.spec.problems import KeyPath
from dagy.values.secrecy import MASK

_SECRET_HEADER: Final = re.compile(
    r"(?:proxy-)?authorization|cookie|.*(?:api-?key|-token|-secret)", re.IGNORECASE
)
_SHORTEST_MASKED: Final = 8  # characters; masking a shorter value would hide ordinary text


class Credential(NamedTuple):
    node: str
    keys: KeyPath  # within the node's config
    value: str

    @property
    def setting(self) -> str:
        return ".".join(map(str, self.keys))

    @property
    def giveaways(self) -> list[str]:
        """The value and, as in `Bearer TOKEN`, what follows its scheme."""
        texts = self.value, self.value.partition(" ")[2]
        return [text for text in texts if len(text) >= _SHORTEST_MASKED]

    @property
    def omission(self) -> str:
        return f"'{self.setting}' of '{self.node}' is left out."

    @property
    def secret_name(self) -> str:
        return re.sub(r"[^A-Z0-9]+", "_", f"{self.node}_{self.setting}".upper())


def written_credentials(spec: FlowSpec) -> list[Credential]:
    return [
        Credential(path, keys, value)
        for path, node, _ in spec.walk()
        if node.config
        for keys, value in credentials_of(node)
    ]


def credentials_of(node: NodeSpec) -> Iterator[tuple[KeyPath, str]]:
    if (cls := node_class(node)) is None:
        return
    for field in cls.config_schema():
        if field.field_type is ConfigFieldType.SECRET and node.config.get(field.name) != field.default:
            yield from _literal((field.name,), node.config.get(field.name))
    if any(isinstance(value, dict | list) for value in node.config.values()):
        yield from _nested(getattr(cls, "config_model", None), node.config, ())


def _nested(model: Any, settings: dict[str, Any], keys: KeyPath) -> Iterator[tuple[KeyPath, str]]:
    """Those in headers, and in settings that hold settings of their own, as a router's routes do."""
    fields = {info.alias or name: info for name, info in getattr(model, "model_fields", {}).items()}
    for name, value in settings.items():
        if name == "headers" and isinstance(value, dict):
            for header in filter(_SECRET_HEADER.fullmatch, value):
                yield from _literal((*keys, name, header), value[header])
        elif (info := fields.get(name)) is None:
            continue
        elif keys and info.json_schema_extra == {"kind": ConfigFieldType.SECRET}:
            yield from _literal((*keys, name), value)
        elif isinstance(value, dict | list):
            places = enumerate(value) if isinstance(value, list) else [(None, value)]
            for index, item in places:
                for inner in _models_in(info.annotation) if isinstance(item, dict) else ():
                    yield from _nested(inner, item, (*keys, name) if index is None else (*keys, name, index))


def _models_in(annotation: Any) -> Iterator[Any]:
    if hasattr(annotation, "model_fields"):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _literal(keys: KeyPath, value: Any) -> Iterator[tuple[KeyPath, str]]:
    text = unwrap(value)
    if isinstance(text, str) and text and (isinstance(value, Verbatim) or OPEN not in text):
        yield keys, text


def name_secrets(document: dict[str, Any], credentials: list[Credential]) -> list[Credential]:
    """Make a flow's document refer to a secret in place of each credential. Gives those that it had."""
    return [
        found
        for found in credentials
        if _replace(document, found, f"{OPEN} secrets.{found.secret_name} }}}}")
    ]


def masked_document(spec: FlowSpec) -> dict[str, Any]:
    """The flow as a file would hold it, for showing."""
    document = to_document(spec)
    for found in written_credentials(spec):
        _replace(document, found, MASK)
    return document


def _replace(document: dict[str, Any], credential: Credential, text: str) -> bool:
    holder: Any = document
    for node_id in credential.node.split("/"):
        holder = holder.get("flow", holder).get("nodes", {}).get(node_id, {})
    if "config" not in holder:  # It is in a sub-flow's own file.
        return False
    *parents, last = "config", *credential.keys
    for key in parents:
        holder = holder[key]
    holder[last] = text
    return True
