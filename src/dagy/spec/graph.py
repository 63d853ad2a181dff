"""Show a flow's graph without running it: its parallel stages, and a Mermaid picture."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from dagy.spec.expressions.templates import parse, references
from dagy.spec.model import BODY, UNSET, FlowSpec, NodeSpec
from dagy.spec.ordering import Cycle, in_stages
from dagy.spec.ports import is_map
from dagy.spec.problems import InvalidFlow, Problem
from dagy.spec.wiring import ReadAt, Setting, config_settings, control_settings, variables_inside


class _Arrow(NamedTuple):
    source: str
    label: str
    carries_data: bool


def dependencies(spec: FlowSpec) -> dict[str, set[str]]:
    """The top-level nodes that each of them waits for."""
    return dependencies_among(spec.nodes, frozenset())


def dependencies_among(nodes: dict[str, NodeSpec], variables: frozenset[str]) -> dict[str, set[str]]:
    """The same for the nodes of any level, where loops have brought `variables` into scope."""
    return {name: nodes.keys() & sources_of(name, node, variables) for name, node in nodes.items()}


def stages(spec: FlowSpec) -> list[list[str]]:
    """The top-level nodes in groups: each can start once the groups before it are done."""
    try:
        return in_stages(dependencies(spec))
    except Cycle as cycle:
        cause = f"these nodes wait for each other: {' -> '.join(reversed(cycle.nodes))}"
        raise InvalidFlow(
            [Problem("cycle", cause, "Remove one of the references.", file=spec.file)]
        ) from None


def mermaid(spec: FlowSpec) -> str:
    """A flowchart. Loops and sub-flows are boxes; dotted arrows carry order or a condition, not data."""
    boxes: list[str] = ["flowchart TD"]
    arrows: list[str] = []

    def draw(
        nodes: dict[str, NodeSpec], outer: list[dict[str, str]], variables: frozenset[str], tag: str
    ) -> None:
        # Generated names, since an id such as `end` or `graph` is a word of Mermaid's own.
        names = {node_id: f"{tag}{index}" for index, node_id in enumerate(nodes)}
        seen, margin = [names, *outer], "  " * (tag.count("_") + 1)
        for node_id, node in nodes.items():
            name, label = names[node_id], _label(node_id, node)
            if node.flow is not None or node.type == "loop":
                boxes.append(f'{margin}subgraph {name}["{label}"]')
                if node.flow is not None:
                    draw(node.flow.nodes, [], frozenset(), f"{name}_")
                else:
                    draw(node.nodes, seen, variables_inside(node, variables), f"{name}_")
                boxes.append(f"{margin}end")
            else:
                left, right = "{}" if node.type == "branch" else ("[[", "]]") if is_map(node) else "[]"
                boxes.append(f'{margin}{name}{left}"{label}"{right}')
            for arrow in dict.fromkeys(_arrows(node_id, node, variables)):
                if source := next((level[arrow.source] for level in seen if arrow.source in level), None):
                    text = f'|"{_escape(arrow.label)}"|' if arrow.label else ""
                    arrows.append(f"  {source} {'-->' if arrow.carries_data else '-.->'}{text} {name}")

    draw({spec.name: spec.nodes[BODY]} if spec.is_durable else spec.nodes, [], frozenset(), "n")
    return "\n".join([*boxes, *arrows]) + "\n"


def kind_of(node: NodeSpec) -> str:
    return (node.call or node.type) + ("" if node.for_each is UNSET else ", for each")


def _label(node_id: str, node: NodeSpec) -> str:
    return f"{_escape(node_id)}<br/>{_escape(kind_of(node))}"


def _escape(text: str) -> str:
    return re.sub(r"[^\w .,:/-]", lambda match: f"#{ord(match[0])};", text)


def _arrows(node_id: str, node: NodeSpec, variables: frozenset[str]) -> Iterator[_Arrow]:
    """What a node's own settings read from its level or an outer one."""
    inside = variables_inside(node, variables)
    inputs = (Setting(("inputs", name), value, ReadAt.START) for name, value in node.inputs.items())
    for keys, value, read_at in (*inputs, *config_settings(node), *control_settings(node)):
        visible = variables if read_at is ReadAt.OUTSIDE else inside
        own = (node.nodes or (node_id,)) if read_at is ReadAt.END else ()
        for reference in references(parse(value, visible)):
            if reference.name in visible or reference.name in own:
                continue
            port = reference.port if reference.port not in (None, "output", "data_out") else ""
            yield _Arrow(reference.name, "when" if keys[0] == "when" else port or "", keys[0] != "when")
    for written in (*node.after, *node.after_any):
        source, _, port = written.partition(".")
        yield _Arrow(source, port, False)


def sources_of(node_id: str, node: NodeSpec, variables: frozenset[str]) -> set[str]:
    """The names outside a node that it, or anything in its body, reads."""
    inside = variables_inside(node, variables)
    from_body = (
        name for inner_id, inner in node.nodes.items() for name in sources_of(inner_id, inner, inside)
    )
    return {arrow.source for arrow in _arrows(node_id, node, variables)} | {
        name for name in from_body if name not in node.nodes
    }
