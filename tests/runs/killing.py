"""Three workers, killed at random. `python -m tests.runs.killing SECONDS [postgres]` runs long.

Each starts runs, answers their approvals and fires a schedule. A log outside the store says what happened.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from itertools import accumulate, pairwise
from pathlib import Path

import dagy
from dagy.store.journal import NodeCompleted, RunChanged
from dagy.store.store import open_store

ROOT = Path(__file__).parents[2]
WORKERS = 3
AT_ONCE, A_SECOND = 2, 30  # the limit on all steps


def note(*words):
    with open(os.environ["KILLING_LOG"], "a") as log:
        log.write(" ".join(map(str, words)) + "\n")


@dagy.task(limit=dagy.Limit("steps", concurrency=AT_ONCE, rate=f"{A_SECOND}/second"))
def step(n: int) -> int:
    context, began = dagy.context(), time.time()
    note("step", context.run_id, context.node_instance_id, os.getpid())
    time.sleep(0.02)
    note("span", began, time.time())
    return n + 1


@dagy.flow
def order(n: int):
    gate = dagy.node("approval", message="Go on?")(input=step(step(n)))
    return step.options(after=[gate])(step(n))


@dagy.flow(
    triggers=[{"type": "schedule", "cron": "* * * * * *", "catch_up": "all", "overlap": "allow"}],
    limit=dagy.Limit("ticks", concurrency=1),
)
def ticking():
    return step(0)


def answer_approvals():
    for run in dagy.list_runs(order, "waiting"):
        with suppress(dagy.SignalRefused):  # Another was quicker.
            dagy.handle(run.id).signal("approval", {"approved": True})


def work():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
    with suppress(KeyboardInterrupt), dagy.Worker(order, ticking, concurrency=4):
        note("ready", os.getpid())
        while True:
            n = random.randrange(1000)
            note("accepted", dagy.start(order, {"n": n}, priority=n % 3).id, n)
            answer_approvals()
            time.sleep(0.25)


def kill_at_random(address, folder, seconds, seed=0):
    """Gives how many runs there were, and how many kills."""
    log, chance = Path(folder, "log"), random.Random(seed)
    log.touch()
    env = os.environ | {"DAGY_STORE": address, "KILLING_LOG": str(log)}
    command = [sys.executable, "-c", "from tests.runs.killing import work; work()"]

    def lines(kind):
        return [line.split()[1:] for line in log.read_text().splitlines() if line.startswith(kind)]

    def launch():
        return subprocess.Popen(command, cwd=ROOT, env=env)

    workers, killed, store = [launch() for _ in range(WORKERS)], set(), open_store(address)
    try:
        deadline = time.monotonic() + seconds
        # A short trial goes on until a tick has fired too, which makes the second limit.
        while time.monotonic() < deadline or len(killed) < WORKERS or len(store.limits.report("default")) < 2:
            time.sleep(chance.uniform(0.1, 0.8))
            assert all(worker.poll() is None for worker in workers), "a worker ended by itself"
            if [str((victim := chance.choice(workers)).pid)] in lines("ready"):
                victim.send_signal(chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))
                victim.wait()
                killed.add(str(victim.pid))
                workers[workers.index(victim)] = launch()
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
            killed.add(str(worker.pid))
    store.triggers.pause(store.triggers.find()[0])
    last = subprocess.run(
        [*command[:2], "from tests.runs.killing import finish; finish()"], cwd=ROOT, env=env
    )
    assert last.returncode == 0, "some runs never ended"
    check_limits(store, sorted([float(began), float(ended)] for began, ended in lines("span")))
    return check(store, lines("accepted"), lines("step"), killed), len(killed)


def finish():
    store, before, deadline = open_store(), 0, 0.0
    with dagy.Worker(order, ticking):
        while left := store.runs.count_unfinished():
            if left != before:
                before, deadline = (
                    left,
                    time.monotonic() + 20,
                )  # A place that waited out a lease would take 30.
            assert time.monotonic() < deadline, (
                [run for run in store.runs.every() if not run.state.ended],
                store.database.query("SELECT *, held_until - {now} FROM limit_holders"),
                store.database.query("SELECT * FROM limit_waiters"),
            )
            answer_approvals()
            time.sleep(0.1)


def check_limits(store, spans):
    """That no waiter starved is shown by every run's having ended."""
    changes = sorted(change for began, ended in spans for change in ((began, 1), (ended, -1)))
    assert max(accumulate(change for _, change in changes)) <= AT_ONCE
    assert all(later[0] - earlier[0] > 0.9 for earlier, later in zip(spans, spans[A_SECOND:], strict=False))
    assert [(limit.holders, limit.waiters) for limit in store.limits.report("default")] == [([], [])] * 2


def check(store, accepted, steps, killed):
    runs = list(store.runs.every())
    for run in runs:
        entries = list(store.runs.read(run))
        ends = [e.state for e in entries if isinstance(e, RunChanged) and e.state in ("completed", "failed")]
        assert ends == ["completed"], (run.id, run.state, run.error)
        assert set(Counter(e.path for e in entries if isinstance(e, NodeCompleted)).values()) == {1}, run.id
    for run_id, n in accepted:
        assert dagy.handle(run_id, store=store).result(0) == int(n) + 2
    callers = {}
    for run_id, path, pid in steps:  # A step is called again only if its process was ended.
        before = callers.get((run_id, path))
        assert before is None or (before != pid and before in killed), (run_id, path)
        callers[run_id, path] = pid
    ticks = sorted(datetime.fromisoformat(run.meta.scheduled_at) for run in runs if run.flow == "ticking")
    assert {(later - earlier).total_seconds() for earlier, later in pairwise(ticks)} <= {1}
    assert accepted and ticks
    return len(runs)


if __name__ == "__main__":
    from contextlib import nullcontext

    from tests.support.services import PostgresServer

    shared = PostgresServer() if sys.argv[2:] == ["postgres"] else nullcontext()
    with tempfile.TemporaryDirectory() as scratch, shared as postgres:
        os.environ["DAGY_HOME"] = scratch
        place = postgres.url() if postgres else f"{scratch}/store.db"
        counts = kill_at_random(place, scratch, float(sys.argv[1]), time.time_ns())
        print("{:,} runs each ended once, through {:,} kills.".format(*counts))
