"""Maps on a Dask cluster of single-threaded workers: how they scale, and what one item costs.

dagy and plain Dask use the same cluster. dagy's runs are durable, in a SQLite store.
"""

import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import dagy

_CHAIN = 50


def burn(seed: int, rounds: int) -> int:
    for _ in range(rounds):
        seed = (seed * 48271 + 1) % 2147483647
    return seed


def _burnt(seed: int, rounds: int) -> int:
    """What `burn` gives, in closed form."""
    modulus, power = 2147483647, pow(48271, rounds, 2147483647)
    return (seed * power + (power - 1) * pow(48270, -1, modulus)) % modulus


def same(item: int) -> int:
    return item


@dagy.flow
def burning(items: list[int], rounds: int):
    return dagy.task(burn).map(items, rounds=rounds)


@dagy.flow
def idling(items: list[int]):
    return dagy.task(same).map(items)


@dagy.flow
def chained():
    value, step = 0, dagy.task(same)
    for _ in range(_CHAIN):
        value = step(value)
    return value


def _seconds(work: Callable[[], Any], expected: Any, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
        if result != expected:
            raise AssertionError(f"A wrong result: {result!r:.200}")
    return statistics.median(times)


def measure(quick: bool) -> list[dict]:
    from distributed import Client, LocalCluster

    seeds, rounds, items, repeats = (8, 200_000, 300, 1) if quick else (40, 2_000_000, 5_000, 3)
    figures = []

    def report(workload: str, system: str, value: float, unit: str, note: str = "") -> None:
        figures.append({"workload": workload, "system": system, "value": value, "unit": unit, "note": note})

    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=folder,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):

        def run(flow: Any, executor: str = cluster.scheduler_address, **params: Any) -> Any:
            finished = dagy.run(flow, params, store=f"{folder}/dagy.db", executor=executor)
            return finished.error or finished.outputs["result"]

        workload = f"CPU-bound map of {seeds} items"
        for workers in (1, 2):
            cluster.scale(workers)
            client.wait_for_workers(workers)
            run(burning, items=list(range(8)), rounds=rounds)  # starts the workers' processes
            expected = [_burnt(seed, rounds) for seed in range(seeds)]
            work = partial(run, burning, items=list(range(seeds)), rounds=rounds)
            seconds = _seconds(work, expected, repeats)
            report(workload, f"dagy on Dask, {workers} worker{'s' * (workers > 1)}", seconds, "s")

        numbers = list(range(items))
        maps = {
            "dagy on Dask": partial(run, idling, items=numbers),
            "Dask Client.map": lambda: client.gather(client.map(same, numbers, pure=False)),
            "dagy on worker processes": partial(run, idling, "process", items=numbers),
        }
        for system, work in maps.items():
            work()
            each = _seconds(work, numbers, repeats) / items
            note = {"dagy on Dask": "in batches", "Dask Client.map": "a task for each"}.get(system, "")
            report(f"no-op map of {items:,} items", system, each * 1e6, "µs per item", note)

        def submitted() -> int:
            value = 0
            for _ in range(_CHAIN):
                value = client.submit(same, value, pure=False).result()
            return value

        chains = {
            "dagy on Dask": partial(run, chained),
            "Dask Client.submit": submitted,
            "dagy on worker processes": partial(run, chained, "process"),
        }
        for system, work in chains.items():
            each = _seconds(work, 0, repeats) / _CHAIN
            report(f"no-op chain of {_CHAIN} steps", system, each * 1e6, "µs per step")
    return figures
