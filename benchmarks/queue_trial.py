"""One trial of a queue, in its system's interpreter: MODULE WORKLOAD SIZE STORE SETTINGS."""

import importlib
import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

STARTERS = 8  # threads, as the requests of a web application


def rate(queue, size):
    """From the first start to the last result."""
    began = time.perf_counter()
    with ThreadPoolExecutor(STARTERS) as threads:
        handles = list(threads.map(queue.start_five, range(size)))
    if list(map(queue.result, handles)) != list(range(5, size + 5)):
        raise RuntimeError("A run gave a wrong result.")
    return size / (time.perf_counter() - began)


def first_step(queue, size):
    def one():
        time.sleep(0.005)
        began = time.perf_counter()
        return queue.result(queue.start_clock()) - began

    return 1000 * statistics.median(one() for _ in range(size // 4))


def emit(queue, size):
    """A step emits the time every 10 ms."""
    return 1000 * statistics.median(time.perf_counter() - sent for sent in queue.emitted(size // 4))


def idle(_, seconds):
    began = time.process_time()
    time.sleep(seconds)
    return 100 * (time.process_time() - began) / seconds


if __name__ == "__main__":
    module, workload, size, store, settings = sys.argv[1:]
    system = importlib.import_module(f"benchmarks.systems.{module}")
    if workload in ("fill", "drain"):
        value = getattr(system, workload)(store, int(size))
    else:
        with system.open_queue(store, *map(float, settings.split(","))) as opened:
            rate(opened, 8)  # to warm up
            value = globals()[workload](opened, int(size))
    print(json.dumps({"value": value}))
