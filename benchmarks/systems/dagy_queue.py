import os
import time
from contextlib import contextmanager

import dagy
from benchmarks import workloads
from dagy.runs.submitting import Submitter, set_turn
from dagy.sdk.workers import queue_maker
from dagy.store.store import open_store

increment = dagy.task(workloads.increment)


@dagy.task
def now():
    return time.perf_counter()


@dagy.task
def tick(count):
    for _ in range(count):
        time.sleep(0.01)
        dagy.emit(time.perf_counter())


@dagy.flow
def five(seed: int):
    return workloads.chain(5, seed, increment)


@dagy.flow
def clock():
    return now()


@dagy.flow
def ticks(count: int):
    tick(count)


class Queue:
    result = staticmethod(dagy.Handle.result)

    def start_five(self, seed):
        return dagy.start(five, {"seed": seed})

    def start_clock(self):
        return dagy.start(clock)

    def emitted(self, count):
        return (event.value for event in dagy.start(ticks, {"count": count}).events() if event.kind == "emit")


@contextmanager
def open_queue(store, concurrency):
    os.environ["DAGY_STORE"] = store
    with dagy.Worker(five, clock, ticks, concurrency=int(concurrency)):
        yield Queue()


def fill(address, size):
    """The runs fall due together, once the workers have had time to start."""
    store = open_store(address)
    drafts = [queue_maker(store, five).draft({"seed": seed}) for seed in range(size)]
    with store.transaction():
        for draft in drafts:
            set_turn(draft.run, 0, 3600)
            Submitter(store).add(draft)
    store.database.execute("UPDATE runs SET wake_at = ?", (time.time() + 3,))
    return size


def drain(address, size):
    store = open_store(address)
    with dagy.Worker(five, store=store):
        while store.runs.count(state="completed") < size:
            time.sleep(0.25)
    return size / store.database.query("SELECT MAX(ended_at) - MIN(started_at) FROM runs")[0][0]
