"""A worker inside the program that starts its runs, beside a DBOS queue. queue_trial.py has the workloads."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.launching import launch, medians, scratch
from tests.support.services import PostgresServer

# The best of a system's settings counts: how many runs it drives at once, and DBOS's polling interval.
SYSTEMS = (
    ("dagy", None, "dagy_queue", ("32",)),
    ("DBOS", "dbos", "dbos_queue", ("8,0.001", "8,0.02", "64,0.02", "0,0.02")),
)
WORKLOADS = (
    ("queued 5-step runs", "rate", "runs a second"),
    ("from start to the first step", "first_step", "ms"),
    ("from emit to a reader", "emit", "ms"),
)


def _trial(peer, module, workload, size, store, settings):
    with scratch() as folder:
        arguments = [module, workload, size, store or folder / "store.db", settings]
        value = launch(peer, "benchmarks.queue_trial", arguments, folder)["value"]
    return {"value": value, "cost": 1 / value if workload == "rate" else value}


def _drained(url, size, workers):
    """The rate at which workers empty a queue that was filled beforehand."""
    on_it = partial(_trial, None, "dagy_queue")
    on_it("fill", size, url, "32")
    with ThreadPoolExecutor(workers) as threads:
        return min(threads.map(lambda _: on_it("drain", size, url, "32")["value"], range(workers)))


def measure(quick, wanted):
    size = 20 if quick else 400
    with PostgresServer(fsync=True) as postgres:
        for prefix, new_store in (("", lambda: None), ("PostgreSQL ", postgres.create_database)):
            for title, workload, unit in WORKLOADS:
                for system, peer, module, settings in SYSTEMS:
                    if wanted(prefix + title, system):

                        def sample(chosen, case=(peer, module, workload, size), new_store=new_store):
                            return _trial(*case, new_store(), chosen)

                        best, found = medians(settings[:1] if quick else settings, sample, "cost", quick)
                        row = {"workload": prefix + title, "system": system, "unit": unit}
                        yield row | {"value": found["value"], "note": f"settings: {best}"}
            if wanted(title := f"{prefix}idle worker", "dagy"):
                idle = _trial(None, "dagy_queue", "idle", 1 if quick else 10, new_store(), "32")["value"]
                yield {"workload": title, "system": "dagy", "value": idle, "unit": "% of a core"}
        for workers, system in ((1, "dagy, 1 worker"), (2, "dagy, 2 workers")):
            if wanted(title := "PostgreSQL full queue of 5-step runs", system):
                rate = _drained(postgres.create_database(), 5 * size, workers)
                yield {"workload": title, "system": system, "value": rate, "unit": "runs a second"}
