"""Turn figures into Markdown tables, for the terminal and for docs/benchmarks.md."""

import json
import math
import os
import platform
import re
import sqlite3
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from pathlib import Path

import psutil

from benchmarks.engines import CASES
from benchmarks.peers import PINS, ROOT, python_of
from benchmarks.targets import Verdict, verdicts

_PAGE = ROOT / "docs" / "benchmarks.md"
_CHART = ROOT / "docs" / "images" / "benchmarks.svg"
_GENERATED = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)

Figures = Mapping[str, Sequence[dict]]  # by topic


def _number(value: float) -> str:
    """To three significant digits, or whole."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value) or 1)))}f}"


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def _cell(figure: dict | None, unit: str = "") -> str:
    if figure is None:
        return ""
    return _number(figure["value"]) + unit + (f" ({figure['note']})" if figure.get("note") else "")


def _target_row(verdict: Verdict) -> list[str]:
    target, ours, theirs = verdict.target, verdict.ours, verdict.theirs
    bound = f"at least {target.at_least:,g}" if target.at_most is None else f"at most {target.at_most:,g}"
    if theirs is None:
        against, aim = "", f"{bound} {ours['unit']}"
    else:
        name = theirs["workload" if theirs["system"] == ours["system"] else "system"]
        against = f"{name}: {_cell(theirs)}"
        aim = f"{bound} \N{MULTIPLICATION SIGN} {'its cost' if target.at_most else 'its speed'}"
    ratio = _number(verdict.ratio) if theirs else ""
    result = "met" if verdict.met else "**missed**"
    return [ours["workload"], _cell(ours, f" {ours['unit']}"), against, aim, ratio, result]


def _figures_table(figures: Sequence[dict]) -> str:
    """A row for each workload and unit, and a column for each system."""
    found = {(figure["workload"], figure["unit"], figure["system"]): figure for figure in figures}
    systems = list(dict.fromkeys(system for *_, system in found))
    rows = dict.fromkeys((workload, unit) for workload, unit, _ in found)
    cells = ([*row, *(_cell(found.get((*row, system))) for system in systems)] for row in rows)
    return _table(["Workload", "Unit", *systems], cells)


def _sections(figures: Figures) -> dict[str, list[dict]]:
    """`engines` is split by store, since each has its own peers."""
    sections: dict[str, list[dict]] = {}
    for topic, found in figures.items():
        for figure in found:
            title = f"`{topic}`"
            if topic == "engines":
                cases = [case for case in CASES if f"{figure['workload']},".startswith(f"{case.name},")]
                title += "".join(f": {case.group}" for case in cases[-1:])
            sections.setdefault(title, []).append(figure)
    return sections


def tables(figures: Figures, topics: Iterable[str]) -> str:
    """Those of the given topics. A target may look to another topic for its peer."""
    shown = {topic: figures[topic] for topic in topics if topic in figures}
    judged = [verdict for topic in shown for verdict in verdicts(topic, figures)]
    told = [figure for verdict in judged for figure in (verdict.ours, verdict.theirs)]
    parts = []
    for title, found in _sections(shown).items():  # but no workload that the targets show whole
        untold = {figure["workload"] for figure in found if figure not in told}
        if rest := [figure for figure in found if figure["workload"] in untold]:
            parts.append(f"### {title}\n\n{_figures_table(rest)}")
    if judged:
        heads = ["Workload", "dagy", "Against", "Target", "Ratio", "Result"]
        score = f"{sum(verdict.met for verdict in judged)} of {len(judged)} are met."
        parts.insert(0, f"### Targets\n\n{score}\n\n{_table(heads, map(_target_row, judged))}")
    return "\n".join(parts)


def _setting() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = {pins[0].replace("==", " "): None for name, pins in PINS.items() if name != "matplotlib"}
    return (
        f"Measured on {date.today()}: {os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}.\nPeers: {', '.join(peers)}.\n"
    )


def write(figures: Figures, page: Path = _PAGE, chart: Path = _CHART) -> None:
    chart.parent.mkdir(exist_ok=True)
    command = [python_of("matplotlib"), "-m", "benchmarks.chart", chart]
    subprocess.run(command, cwd=ROOT, input=json.dumps(figures["engines"]), text=True, check=True)
    picture = "![dagy beside its peers: the figures of the tables below](images/benchmarks.svg)\n"
    generated = "\n".join([_setting(), picture, tables(figures, figures)])
    page.write_text(_GENERATED.sub(lambda _: generated, page.read_text()))
