"""Ordinary Python under @dagy.durable: a chain of calls, gathered async calls, a replay, and parked runs."""

import threading
import time
from collections.abc import Iterator

import dagy
from benchmarks._footprint import in_new_process
from benchmarks.launching import System, medians, scratch, trial
from benchmarks.systems.dagy import increment

_SYSTEMS = {
    "chain": [
        System("dagy", ("dagy:Durable",)),
        System("dagy, as a graph", ("dagy:Dagy",)),
        System("DBOS", ("dbos:InTurn",), "dbos"),
    ],
    "fan": [System("dagy", ("dagy:Durable",)), System("DBOS", ("dbos:Gathered",), "dbos")],
}
_NAMES = {"chain": "1,000 calls in a sync body", "fan": "1,000 gathered async calls"}


@dagy.durable
def counting(count: int) -> int:
    number = 0
    for _ in range(count):
        number = increment(number)
    dagy.confirm("Go on?")
    return number


def _made_and_replayed(count: int) -> tuple[float, float]:
    with scratch() as folder:
        began = time.perf_counter()
        run = dagy.run(counting, {"count": count}, store=folder / "dagy.db")
        made = time.perf_counter()
        run = dagy.resume(run.id, store=folder / "dagy.db")
        replayed = time.perf_counter()
        assert (
            dagy.signal(run.id, "confirm", {"approved": True}, store=folder / "dagy.db").outputs["result"]
            == count
        )
    return made - began, replayed - made


def _threads_of_waiting(count: int) -> int:
    """Idle threads of the process's pool count too."""
    with scratch() as folder:
        for _ in range(count):
            assert dagy.run(counting, {"count": 0}, store=folder / "dagy.db").state == "waiting"
    return threading.active_count() - 1


def measure(quick: bool) -> Iterator[dict]:
    size, many, runs = (20, 100, 10) if quick else (1000, 100_000, 10_000)
    for workload, systems in _SYSTEMS.items():
        for system in systems:

            def sample(form: str, system: System = system, workload: str = workload) -> dict[str, float]:
                return trial(system, form, workload, size, 0.01 if quick else 1)

            seconds = medians(system.forms, sample, "run", quick)[1]["run"]
            yield _figure(_NAMES[workload], system.name, seconds / size * 1e6, "µs per step")
    made, replayed = in_new_process(_made_and_replayed, many)
    yield _figure("100,000 calls", "dagy, replayed", replayed, "s")
    yield _figure("100,000 calls", "dagy, made", made, "s")
    yield _figure("after 10,000 waiting runs", "dagy", in_new_process(_threads_of_waiting, runs), "threads")


def _figure(*parts: object) -> dict:
    return dict(zip(("workload", "system", "value", "unit"), parts, strict=True))
