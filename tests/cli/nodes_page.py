"""Write docs/reference/nodes.md from the registry: python -m tests.cli.nodes_page"""

import re
from pathlib import Path

from dagy.cli.catalogue import by_category, listed, ports, settings
from dagy.nodes.registry import node_registry

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "nodes.md"
OPENING = """\
# Node types

<!-- Generated from the registry by `python -m tests.cli.nodes_page`. Edit the node classes instead. -->

The built-in types, as `dagy nodes TYPE` shows them. Settings go under a node's `config:`, and input
ports under its `inputs:`. A setting of type `code` is never templated, and one of type `secret` is masked
wherever it would show. Every node also has the output `error`, and takes the
[options of any node](flow-files.md#nodes).
"""


def escaped(words):
    """Outside code spans, these characters would be read as HTML or as emphasis."""
    parts = re.split(r"(`[^`]*`)", words)
    parts[::2] = [re.sub(r"([<*$])", r"\\\1", part) for part in parts[::2]]
    return "".join(parts).replace("|", "\\|")


def table(title, rows):
    lines = [f"| `{name}` | {kind} | {escaped(about)} |" for name, kind, about in rows]
    return ["\n".join([f"| {title} | Type | Description |", "|---|---|---|", *lines])] if rows else []


def nodes_page():
    groups = by_category(listed([entry for entry in node_registry.list_all() if entry["builtin"]]))
    index = [
        f"| {title} | {', '.join('[`{0}`](#{0})'.format(entry['node_type']) for entry in entries)} |"
        for title, entries in groups.items()
    ]
    blocks = [OPENING.rstrip(), "\n".join(["| Category | Types |", "|---|---|", *index])]
    for title, entries in groups.items():
        blocks.append(f"## {title}")
        for entry in entries:
            more = " It takes inputs under any name." if entry["open_inputs"] else ""
            blocks += [f"### {entry['node_type']}", escaped(entry["description"]) + more]
            blocks += table("Input", ports(entry, "inbound")) + table("Output", ports(entry, "outbound"))
            blocks += table("Setting", settings(entry))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(nodes_page(), encoding="utf-8")
