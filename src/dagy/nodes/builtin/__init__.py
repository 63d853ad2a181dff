"""The catalogue, a file per family. The registry loads it by name; it uses only the public node API."""

from typing import Any

from dagy.nodes import ConfigFieldType, NodeCategory, NodeConfigField, NodeMetadata

_COLORS = {
    NodeCategory.INGESTION: "#0284c7",
    NodeCategory.TRANSFORM: "#059669",
    NodeCategory.LLM: "#7c3aed",
    NodeCategory.VECTOR_DB: "#db2777",
    NodeCategory.NOTIFICATION: "#ea580c",
    NodeCategory.CUSTOM_CODE: "#4f46e5",
    NodeCategory.CONTROL_FLOW: "#ca8a04",
}


def official(
    node_type: str,
    label: str,
    description: str,
    category: NodeCategory,
    icon: str,
    *tags: str,
    version: str = "1.0.0",
) -> NodeMetadata:
    """A built-in node's metadata, in its category's colour. `icon` is a Lucide icon's name.

    A new `version` makes a rerun repeat the node: give one to a reader whose result has been corrected.
    """
    return NodeMetadata(
        node_type,
        label,
        description,
        category,
        icon,
        _COLORS[category],
        True,
        list(tags),
        version,
        author="dagy",
    )


def plain_field(name: str, kind: ConfigFieldType, description: str, **more: Any) -> NodeConfigField:
    """A setting that is labelled after its name."""
    return NodeConfigField(name, name.replace("_", " ").capitalize(), kind, description=description, **more)
