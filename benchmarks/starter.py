"""`dagy run` on the project that `dagy init` makes, beside a script that does its work with DuckDB and Arrow.

Each is timed as a whole process, with its bytecode cached. They take turns, and the median round counts.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.launching import environment, scratch

_BY_HAND = """
import duckdb, pyarrow.csv, steps
orders = pyarrow.csv.read_csv("orders.csv")
regions = duckdb.execute(
    "SELECT region, count(*) AS orders, round(sum(amount), 2) AS total FROM orders "
    "WHERE amount >= 0 GROUP BY region ORDER BY total DESC"
).to_arrow_table()
pyarrow.csv.write_csv(regions, "by_region.csv")
print(steps.headline(regions.to_pylist()))
"""


def measure(quick: bool) -> Iterator[dict]:
    dagy = Path(sys.executable).with_name("dagy")
    commands = {"dagy": [dagy, "run", "flow.yaml"], "by hand": [sys.executable, "-c", _BY_HAND]}
    times: dict[str, list[float]] = {system: [] for system in commands}
    with scratch() as folder:
        subprocess.run([dagy, "init", "project"], cwd=folder, check=True, capture_output=True)
        place = {"cwd": folder / "project", "env": environment(folder)}
        for system in [*commands] * (2 if quick else 8):
            began = time.perf_counter()
            done = subprocess.run(commands[system], capture_output=True, text=True, **place)
            times[system].append(time.perf_counter() - began)
            if done.returncode or "West leads with 50% of sales." not in done.stdout:
                raise AssertionError(f"{system} gave a wrong result:\n{done.stdout}{done.stderr}")
    for system, found in times.items():
        value = statistics.median(found[1:])  # the first warms up
        yield {
            "workload": "the starter project, whole process",
            "system": system,
            "value": value,
            "unit": "s",
        }
