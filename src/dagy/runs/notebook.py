"""Draw a flow and a run for a notebook, as HTML that needs no script."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from itertools import islice

from dagy.spec.graph import dependencies, kind_of, stages
from dagy.spec.model import FlowSpec
from dagy.values.text import shortened

_MOST_NODES = 200
_LONGEST_LABEL = 22
_WIDTH, _HEIGHT, _ACROSS, _DOWN = 170, 42, 190, 76  # a box, and from one box to the next


def graph_html(spec: FlowSpec) -> str:
    """The top-level nodes, a row for each stage."""
    rows = stages(spec)
    boxes = [(name, row, column) for row, names in enumerate(rows) for column, name in enumerate(names)]
    places = {name: (1 + column * _ACROSS, 1 + row * _DOWN) for name, row, column in boxes[:_MOST_NODES]}
    shapes, sources = [], dependencies(spec)
    for name, (x, y) in places.items():
        middle = x + _WIDTH // 2
        for left, top in (places[source] for source in sorted(sources[name]) if source in places):
            start, bottom = left + _WIDTH // 2, top + _HEIGHT
            bend = _WIDTH if y - top > _DOWN and start == middle else 0  # around the boxes between
            curve = f"M{start} {bottom}C{start + bend} {bottom + 20} {middle + bend} {y - 20} {middle} {y}"
            shapes.append(f'<path d="{curve}" fill="none" stroke="#888"/>')
    for name, (x, y) in places.items():
        shapes.append(
            f'<g transform="translate({x} {y})"><title>{escape(name)}</title>'
            f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="6" fill="#eef2ff" stroke="#6366f1"/>'
            f'<text x="{_WIDTH // 2}" y="18" fill="#111">{_label(name)}</text>'
            f'<text x="{_WIDTH // 2}" y="33" fill="#555" font-size="10">'
            f"{_label(kind_of(spec.nodes[name]).rpartition(':')[2])}</text></g>"
        )
    width = max((x for x, _ in places.values()), default=0) + _ACROSS + 40
    height = max((y for _, y in places.values()), default=0) + _HEIGHT + 2
    return (
        f'<div style="overflow:auto"><b>Flow {escape(spec.name)}</b><br>'
        f'<svg width="{width}" height="{height}" font-size="13" text-anchor="middle">{"".join(shapes)}</svg>'
        f"{_rest(len(boxes))}</div>"
    )


def table_html(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]], total: int) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "".join(
            f'<{tag} style="text-align:left;padding-right:1em">{escape(str(cell))}</{tag}>' for cell in cells
        )

    body = "".join(f"<tr>{line('td', row)}</tr>" for row in islice(rows, _MOST_NODES))
    table = f"<table><thead><tr>{line('th', headings)}</tr></thead><tbody>{body}</tbody></table>"
    return f"<div><b>{escape(title)}</b>{table}{_rest(total)}</div>"


def _label(text: str) -> str:
    return escape(shortened(text, _LONGEST_LABEL))


def _rest(total: int) -> str:
    return f"<p>and {total - _MOST_NODES:,} more nodes</p>" if total > _MOST_NODES else ""
