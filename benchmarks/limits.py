"""What a limit that nobody waits for adds to a step, beside a bare commit to the same kind of store.

The systems take turns, and the median round counts.
"""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import dagy
from benchmarks import workloads
from benchmarks.launching import microseconds_per_step, scratch
from benchmarks.systems.floors import Commit
from tests.support.services import PostgresServer

_LIMITS = {
    "concurrency": dagy.Limit("at_once", concurrency=8),
    "rate": dagy.Limit("a_second", rate="1000000/second"),
}


def _chain(size: int, limit: dagy.Limit | None, store: str) -> Callable[[int], int]:
    step = dagy.task(limit=limit)(workloads.increment)

    @dagy.flow
    def chain(seed: int):
        return workloads.chain(size, seed, step)

    return lambda seed: dagy.run(chain, {"seed": seed}, store=store).outputs["result"]


def _on(place: str, store: str, bare: Commit, size: int, rounds: int) -> Iterator[dict]:
    chains = {kind: _chain(size, limit, store) for kind, limit in {"none": None, **_LIMITS}.items()}
    chains["bare"] = bare.chain(size)
    times = [
        {kind: microseconds_per_step(chain, size, seed) for kind, chain in chains.items()}
        for seed in range(rounds + 1)
    ][1:]
    for kind in _LIMITS:
        figure = partial(dict, workload=f"{place}a free limit on {kind}", unit="µs")
        yield figure(system="dagy", value=statistics.median(each[kind] - each["none"] for each in times))
        yield figure(system="bare commit", value=statistics.median(each["bare"] for each in times))


def measure(quick: bool) -> Iterator[dict]:
    size, rounds = (50, 1) if quick else (1000, 5)
    with scratch() as folder:
        yield from _on("", str(folder / "dagy.db"), Commit(str(folder / "bare.db"), "NORMAL"), size, rounds)
    with PostgresServer(fsync=True) as postgres:
        bare = Commit(postgres.create_database(), "FULL")
        yield from _on("PostgreSQL: ", postgres.create_database(), bare, size, rounds)
