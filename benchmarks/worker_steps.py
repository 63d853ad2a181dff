"""A chain of steps that run in a worker process, beside the round trips of a bare process pool.

A step runs there if it has a timeout, or is inline code. The systems take turns, and the median round counts.
"""

import json
import statistics
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import dagy
from benchmarks import workloads
from benchmarks.launching import microseconds_per_step, scratch


def with_timeout(size: int):
    step = dagy.task(timeout_seconds=60)(workloads.increment)

    @dagy.flow
    def chain(seed: int):
        return workloads.chain(size, seed, step)

    return chain


def inline(size: int, file: Path):
    nodes, source = {}, "${{ params.seed }}"
    config = {"language": "python", "code": "def main(inputs): return inputs['input'] + 1"}
    for number in range(size):
        nodes[f"step{number}"] = {"type": "task", "inputs": {"input": source}, "config": config}
        source = f"${{{{ step{number}.output }}}}"
    flow = {"dagy": 1, "name": "chain", "params": {"seed": {"type": "integer"}}, "nodes": nodes}
    file.write_text(json.dumps(flow | {"outputs": {"result": source}}))
    return dagy.load(file)


def measure(quick: bool) -> Iterator[dict]:
    size, rounds = (20, 1) if quick else (500, 5)
    with scratch() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:

        def run(flow, seed: int) -> int:
            return dagy.run(flow, {"seed": seed}, store=folder / "dagy.db").outputs["result"]

        def round_trip(value: int) -> int:
            return pool.submit(workloads.increment, value).result()

        flows = {"with a timeout": with_timeout(size), "of inline code": inline(size, folder / "chain.yaml")}
        for kind, flow in flows.items():
            chains = {
                "dagy": partial(run, flow),
                "bare process pool": partial(workloads.chain, size, increment=round_trip),
            }
            times = [
                [microseconds_per_step(chain, size, seed) for chain in chains.values()]
                for seed in range(rounds + 1)
            ]
            for system, found in zip(chains, zip(*times[1:], strict=True), strict=True):  # the first warms up
                workload, value = f"chain of {size} steps {kind}", statistics.median(found)
                yield {"workload": workload, "system": system, "value": value, "unit": "µs per step"}
