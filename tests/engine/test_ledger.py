"""The group commit: alone, with a disk that the test holds, and under runs whose disk is slow or locked."""

import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import SimpleQueue

import pytest

import dagy
from dagy.engine.machine.machine import Machine
from dagy.engine.machine.messages import Began, Ended, Started
from dagy.engine.run_values import RunValues
from dagy.engine.runtime.ledger import Ledger
from dagy.executors.protocol import Done
from dagy.store.database import StoreError
from dagy.store.store import MEMORY, Store, open_store
from dagy.values.codec import NULL
from tests.support.project import eventually


@dagy.task
def same(x):
    return x


@dagy.flow
def pairs():
    return [same.options(id=f"{name}2")(same.options(id=name)(1)) for name in "abc"]


class Disk:
    """Each write waits for the test to let it end."""

    def __init__(self):
        self.writes, self.verdicts, self.launched = SimpleQueue(), SimpleQueue(), {}
        values = RunValues(Store(MEMORY).codec(), {}.get, {"id": "run"})
        self.ledger = Ledger(Machine(pairs.compiled(), {}, values, {}), values, self.append, lambda: None)
        self.ledger.launch = lambda jobs: self.launched.update({job.path: job for job in jobs})
        self.ledger.handle(Started())
        self.ledger.launch_now()

    def append(self, entries):
        self.writes.put(
            ([entry.path for entry in entries if entry.kind == "completed"], threading.get_ident())
        )
        if error := self.verdicts.get():
            raise error

    def finish(self, path, then):
        with self.ledger.lock:
            self.ledger.handle(Began(self.launched[path], {}))
            self.ledger.handle(Ended(self.launched[path], Done({"output": NULL})))
            then(self.ledger)
        return threading.get_ident()

    def let_end(self, error=None):
        self.verdicts.put(error)


def test_a_dependant_starts_only_after_the_commit_and_later_results_share_the_next():
    disk = Disk()
    disk.finish("a", Ledger.request_commit)
    paths, thread = disk.writes.get()
    disk.finish("b", Ledger.commit)
    disk.finish("c", Ledger.request_commit)
    assert (paths, list(disk.launched)) == (["a"], ["a", "b", "c"]) and thread != threading.get_ident()

    disk.let_end()
    assert (disk.writes.get()[0], list(disk.launched)[3:]) == (["b", "c"], ["a2"])
    disk.let_end()
    eventually(lambda: not disk.ledger.committing)
    assert list(disk.launched)[3:] == ["a2", "b2", "c2"]


def test_a_worker_commits_its_own_result_and_is_not_kept_for_those_of_others():
    disk = Disk()
    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(disk.finish, "a", Ledger.commit)
        first = disk.writes.get()
        disk.finish("b", Ledger.commit)
        disk.let_end()
        assert first == (["a"], worker.result())  # while the second write is still held
    assert disk.writes.get()[0] == ["b"]
    disk.let_end()


def test_after_a_failed_commit_nothing_is_started_or_written():
    disk, called, full = Disk(), [], StoreError("The disk is full.")
    disk.ledger.afterwards.append(lambda: called.append("afterwards"))
    disk.let_end(full)
    disk.finish("a", Ledger.commit)
    disk.finish("b", Ledger.commit)

    assert (disk.ledger.failure, called, disk.writes.qsize()) == (full, ["afterwards"], 1)
    assert list(disk.launched) == ["a", "b", "c"]


@pytest.mark.parametrize("executor", ["local", "process"])
def test_the_lease_is_renewed_and_a_cancel_seen_while_a_commit_hangs(project, monkeypatch, executor):
    monkeypatch.setenv("DAGY_LEASE_SECONDS", "2")
    runs, hanging, free = open_store(None).runs, threading.Event(), threading.Event()
    append = runs.append

    def slow_append(claim, entries):
        hanging.set()
        free.wait()
        append(claim, entries)

    monkeypatch.setattr(runs, "append", slow_append)
    project.executor = executor
    project.steps(
        """
        async def watch():
            try:
                touch("watching")
                await asyncio.sleep(600)
            finally:
                touch("stopped")
        """
    )
    flow = "nodes: {a: {call: 'steps:echo', for_each: [1, 2]}, b: {call: 'steps:watch', executor: local}}"
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(project.run, flow, run_id="run")
        try:
            eventually(lambda: hanging.is_set() and (project.folder / "watching").exists())
            left = [runs.get("run").lease_left]
            eventually(lambda: left.append(runs.get("run").lease_left) or left[-1] > left[-2])
            runs.request_cancel(runs.get("run"))
            eventually((project.folder / "stopped").exists)
        finally:
            free.set()
    assert ended.result().state == "cancelled"


def test_a_locked_store_holds_up_no_async_task_of_another_run(tmp_path):
    started, locked, returned = threading.Event(), threading.Event(), threading.Event()

    @dagy.task
    async def until_locked():
        started.set()
        await asyncio.to_thread(locked.wait)
        returned.set()

    @dagy.task
    async def nap():
        await asyncio.sleep(0.05)

    with ThreadPoolExecutor(2) as pool:
        stuck = pool.submit(
            dagy.run, dagy.flow(lambda: until_locked(), name="stuck"), store=tmp_path / "a.db"
        )
        started.wait()
        with closing(sqlite3.connect(tmp_path / "a.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            locked.set()
            returned.wait()
            free = pool.submit(dagy.run, dagy.flow(lambda: nap(), name="free"), store=tmp_path / "b.db")
            assert free.result(40).state == "completed" and not stuck.done()
    assert stuck.result().state == "completed"
