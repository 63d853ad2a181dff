"""Kill real processes in random flows, resume, and compare with the naive interpreter.

python -m tests.engine.crashing KILLS [STORE]
"""

import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import threading
import uuid
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path

import psycopg  # noqa: F401 (once, not in every child)

import dagy
from dagy.store.store import open_store
from dagy.store.tables.run_table import RunTable
from tests.engine.naive import Naive, is_approved
from tests.engine.random_flows import write_flow
from tests.support.project import states, waiting

FORK = multiprocessing.get_context("fork")  # a new interpreter for each kill would take 50 times as long
SETTLED = ("completed", "failed", "skipped")


def die_after(calls, seconds, has_workers=False):
    """Die at the start or end of some call, Python's or C's, on whichever thread, or else after some time.

    Both count from the first commit about a node, or most kills would land in imports and fingerprints.
    With workers they count from the first result, since starting one takes longer than a whole program.
    """
    counter, append = count(), RunTable.append

    def watch(frame, *_):
        if (
            RunTable.append is append
            and "fingerprints" not in frame.f_code.co_filename
            and next(counter) == calls
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    def first_append(*arguments):
        if any(hasattr(entry, "outputs") if has_workers else entry.path for entry in arguments[-1]):
            RunTable.append = append
            if seconds is not None:  # which can also land inside a write
                threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGKILL)).start()
        append(*arguments)

    RunTable.append = first_append
    if calls is not None:
        threading.setprofile(watch)
        sys.setprofile(watch)


def carry_on(folder, run_id, store, calls, seconds):
    flow = dagy.load(folder / "flow.json")
    flow.compiled()
    open_store(store)  # so that the kill lands in the run
    die_after(calls, seconds)
    run = dagy.run(flow, run_id=run_id, store=store)
    while run.state == "waiting":
        path = waiting(run)[0]
        run = dagy.signal(run_id, path, {"approved": is_approved(path)}, store=store)
    os._exit(0)


def read_run(run_id, store):
    try:
        run = dagy.get_run(run_id, store=store)
    except dagy.RunNotFound:
        return None, {}, {}
    return str(run.state), states(run), run.outputs


def look(run_id, store):
    with ProcessPoolExecutor(1, FORK) as reader:  # so that no connection is open here at the next fork
        return reader.submit(read_run, run_id, store).result()


def required_sources(nodes):
    for name, node in nodes.items():
        if "call" in node and (source := re.search(r"n\d+", node["inputs"]["a"])) and source[0] in nodes:
            yield name, source[0]
        yield from required_sources(node.get("flow", node).get("nodes", {}))


def trial(seed, folder, store):
    """Returns how many kills landed while the run was under way, with some of its results committed."""
    flow, chance, run_id = write_flow(folder, seed, approvals=True), random.Random(seed), uuid.uuid4().hex
    expected, sources, log = Naive(flow), dict(required_sources(flow["nodes"])), folder / "calls"
    committed, keys, kills = set(), {}, 0
    for life in count():
        log.write_text("")
        calls = chance.randrange(8000) if life < 8 and life % 4 else None
        seconds = chance.uniform(0, 0.02) if life < 8 and calls is None else None
        child = FORK.Process(target=carry_on, args=(folder, run_id, store, calls, seconds))
        child.start()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        state, nodes, outputs = look(run_id, store)
        for path, key in map(str.split, log.read_text().splitlines()):
            assert path not in committed, f"{path} ran again after it was committed"
            assert keys.setdefault(path, key) == key, f"the idempotency key of {path} changed"
            scope, slash, name = path.rpartition("/")
            if name in sources:
                assert nodes[scope + slash + sources[name]] in SETTLED, (
                    f"{path} began before its source's commit"
                )
        committed |= {path for path, node in nodes.items() if node == "completed"}
        if state in ("completed", "failed"):
            break
        assert child.exitcode
        kills += bool(committed)
    assert (state, outputs) == ("failed" if expected.failure else "completed", expected.outputs)
    assert {path: node for path, node in nodes.items() if expected.is_sure(path)} == expected.states
    return kills


def main(wanted, store=None):
    kills = 0
    with tempfile.TemporaryDirectory() as home:
        os.environ["DAGY_HOME"] = home
        for seed in count(5000):
            folder = Path(home, str(seed))
            folder.mkdir()
            write_flow(folder, seed)
            dagy.load(folder / "flow.json").compiled()  # imports all that the children need
            try:
                kills += trial(seed, folder, store)
            except AssertionError as error:
                error.add_note(f"seed {seed}")
                raise
            if kills >= int(wanted):
                print(f"{kills} kills in {seed - 4999} flows: every run ended as an undisturbed one does")
                return


if __name__ == "__main__":
    main(*sys.argv[1:])
