"""Measure dagy beside its peers, and say which targets are met. docs/benchmarks.md has the method."""

import argparse
import os
import sys
import time
import traceback

from benchmarks import report, topics
from benchmarks._footprint import in_new_process


def parse() -> argparse.Namespace:
    known = topics.names()
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"topics, of: {', '.join(known)}")
    parser.add_argument("--quick", action="store_true", help="small sizes, only to see that it all works")
    for option in ("--workload", "--system"):
        text = f"only {option[2:]}s with TEXT in their name, beside the saved figures of the rest; repeatable"
        parser.add_argument(option, action="append", default=[], metavar="TEXT", help=text)
    parser.add_argument("--saved", action="store_true", help="measure nothing, and report the saved figures")
    parser.add_argument("--write", action="store_true", help="rewrite docs/benchmarks.md's tables and chart")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(known):
        parser.error(f"there is no topic '{name}'. Choose from: {', '.join(known)}")
    if arguments.quick and arguments.write:
        parser.error("quick figures are not fit to publish. Leave out --quick or --write")
    return arguments


def measure_all(names: list[str], selection: topics.Selection) -> list[str]:
    """Gives what went wrong."""
    if not selection.quick and (load := os.getloadavg()[0]) > 0.5:
        print(f"The machine's load is {load:.1f}, so the figures may be off.", file=sys.stderr)
    troubles, count, began = [], 0, time.monotonic()
    for name in names:
        print(f"{name} (at {time.monotonic() - began:.0f} s)", file=sys.stderr)
        try:
            count += in_new_process(topics.run, name, selection)
        except Exception:
            traceback.print_exc()
            troubles.append(f"The topic {name} failed: see above.")
    print(f"Measured in {time.monotonic() - began:.0f} s.\n", file=sys.stderr)
    return troubles if troubles or count else ["No workload and system match. `--saved` shows their names."]


def main() -> str | None:
    arguments = parse()
    selection = topics.Selection(arguments.quick, arguments.workload, arguments.system, arguments.names)
    names = arguments.names or topics.names()
    troubles = [] if arguments.saved else measure_all(names, selection)
    figures = {name: found for name in topics.names() if (found := topics.saved(name, arguments.quick))}
    print(report.tables(figures, names))
    if arguments.quick:
        print("These are quick figures, at small sizes. They say nothing about the targets.")
    if arguments.write and "engines" not in figures:
        troubles.append("Nothing was written, since `engines` has not been measured here.")
    elif arguments.write:
        report.write(figures)
        lacking = (name for name in topics.names() if name not in figures)
        troubles += [f"docs/benchmarks.md now lacks {name}. Measure it with --write." for name in lacking]
    return "\n".join(troubles) or None


if __name__ == "__main__":
    sys.exit(main())
