"""Find the topics, measure one, and keep the latest figures so that a part can be measured again alone.

A topic is a module here with `measure(quick)`, which gives a dict for each figure: `workload`, `system`,
`value`, `unit` and perhaps `note`. One that can measure a part also takes `wanted(workload, system)`.
"""

import importlib
import inspect
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers import TOOLS


@dataclass(frozen=True)
class Selection:
    quick: bool
    workloads: list[str]  # parts of names, in any case
    systems: list[str]
    named: list[str]  # topics that were asked for, and so are measured whole if they have no parts

    def wants(self, workload: str, system: str) -> bool:
        pairs = (workload, self.workloads), (system, self.systems)
        return all(not parts or any(p.lower() in name.lower() for p in parts) for name, parts in pairs)


def names() -> list[str]:
    files = sorted(Path(__file__).parent.glob("*.py"))
    found = [file.stem for file in files if "\ndef measure(quick" in file.read_text()]
    return sorted(found, key=lambda name: (name != "realistic_flow", name != "engines"))


def _file(topic: str, quick: bool) -> Path:
    return TOOLS / "figures" / f"{topic}{'.quick' * quick}.json"


def saved(topic: str, quick: bool) -> list[dict]:
    return json.loads(_file(topic, quick).read_text()) if _file(topic, quick).exists() else []


def run(topic: str, selection: Selection) -> int:
    """Gives the number of figures. Each is saved as it comes, so a failure loses none before it."""
    measure, quick = importlib.import_module(f"benchmarks.{topic}").measure, selection.quick
    partly = bool(selection.workloads or selection.systems)
    if "wanted" in inspect.signature(measure).parameters:
        figures = measure(quick, selection.wants)
    else:
        figures = [] if partly and topic not in selection.named else measure(quick)
    kept = {_key(figure): figure for figure in saved(topic, quick)} if partly else {}
    _file(topic, quick).parent.mkdir(parents=True, exist_ok=True)
    count = 0
    for figure in figures:
        print("  {workload}, {system}: {value:,.2f} {unit}".format(**figure), file=sys.stderr)
        kept[_key(figure)] = figure
        _file(topic, quick).write_text(json.dumps(list(kept.values())))
        count += 1
    return count


def _key(figure: dict) -> tuple[str, str, str]:
    return figure["workload"], figure["system"], figure["unit"]
