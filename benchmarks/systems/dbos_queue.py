"""A queue of workflows. Whatever else DBOS polls for, it does at its shortest interval."""

import time
from contextlib import contextmanager

from dbos import DBOS

from benchmarks.systems.dbos import InTurn, chain

SHORTEST = 0.001


@DBOS.step()
def now():
    return time.perf_counter()


@DBOS.step()
def tick(count):
    for _ in range(count):
        time.sleep(0.01)
        DBOS.write_stream("times", time.perf_counter())


@DBOS.workflow()
def clock():
    return now()


@DBOS.workflow()
def ticks(count):
    tick(count)


class Queue:
    def __init__(self, queue):
        self._queue = queue

    def result(self, handle):
        return handle.get_result(polling_interval_sec=0.01)

    def start_five(self, seed):
        return self._queue.enqueue(chain, 5, seed)

    def start_clock(self):
        return self._queue.enqueue(clock)

    def emitted(self, count):
        started = self._queue.enqueue(ticks, count)
        return DBOS.read_stream(started.workflow_id, "times", polling_interval_sec=SHORTEST)


@contextmanager
def open_queue(store, concurrency, polling):
    InTurn(store, "NORMAL", notification_coalesce_sec=SHORTEST)
    yield Queue(
        DBOS.register_queue("runs", worker_concurrency=int(concurrency) or None, polling_interval_sec=polling)
    )
    DBOS.destroy()
