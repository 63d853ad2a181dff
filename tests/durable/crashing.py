"""Kill real processes in random ordinary programs, resume, and compare with plain Python.

python -m tests.durable.crashing KILLS [--edit] [--executor NAME] [--store ADDRESS]
"""

import argparse
import os
import random
import signal
import tempfile
import uuid
from concurrent.futures import ProcessPoolExecutor
from itertools import count
from pathlib import Path

import dagy
from dagy.store.store import open_store
from tests.durable.programs import Program, in_plain_python, is_approved, message
from tests.engine.crashing import FORK, die_after
from tests.support.project import states, waiting

LIVES = 8


def carry_on(folder, run_id, store, executor, calls, seconds):
    flow, opened = dagy.load(folder / "program.py:main"), open_store(store)
    flow.compiled()
    die_after(calls, seconds, has_workers=executor is not None)
    run = dagy.run(flow, run_id=run_id, store=store, executor=executor)
    while run.state == "waiting":
        path = waiting(run)[0]
        if path.startswith("confirm"):
            answer = {"approved": is_approved(run.nodes[path].inputs["message"])}
            run = dagy.signal(run_id, path, answer, store=store)
        else:
            sent = opened.runs.count_answers(opened.runs.get(run_id), "@topic")
            run = dagy.send(run_id, "topic", message(sent), store=store)
    os._exit(0)


def read_run(run_id, store):
    try:
        run = dagy.get_run(run_id, store=store)
    except dagy.RunNotFound:
        return None, {}, None
    return str(run.state), states(run), run.error["message"] if run.error else run.outputs.get("result")


def trial(seed, folder, store=None, executor=None, edits=False):
    """Returns how many kills landed while the run was under way, with some of its results committed."""
    program, chance, run_id, log = Program(seed), random.Random(seed), uuid.uuid4().hex, folder / "calls"
    committed, keys, kills = set(), {}, 0
    (folder / "program.py").write_text(program.text())
    dagy.load(folder / "program.py:main").compiled()  # imports all that the children need
    for life in count():
        log.write_text("")
        (folder / "program.py").write_text(program.text(edit=life * edits))
        calls = chance.randrange(5000) if life < LIVES and life % 4 else None
        seconds = chance.uniform(0, 0.02 if executor is None else 0.2) if life < LIVES and not calls else None
        child = FORK.Process(target=carry_on, args=(folder, run_id, store, executor, calls, seconds))
        child.start()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        with ProcessPoolExecutor(1, FORK) as reader:  # so that no connection is open here at the next fork
            state, nodes, outcome = reader.submit(read_run, run_id, store).result()
        for path, key in map(str.split, log.read_text().splitlines()):
            assert path not in committed, f"{path} ran again after it was committed"
            assert keys.setdefault(path, key) == key, f"the idempotency key of {path} changed"
        committed |= {path for path, node in nodes.items() if node == "completed"}
        if state in ("completed", "failed"):
            break
        assert child.exitcode
        kills += bool(committed)
    assert outcome == in_plain_python(program.text())
    return kills


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("kills", type=int)
    parser.add_argument("--edit", action="store_true")
    parser.add_argument("--executor")
    parser.add_argument("--store")
    given, kills = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as home:
        os.environ["DAGY_HOME"] = home
        for seed in count(5000):
            folder = Path(home, str(seed))
            folder.mkdir()
            try:
                kills += trial(seed, folder, given.store, given.executor, given.edit)
            except AssertionError as error:
                error.add_note(f"seed {seed}")
                raise
            if kills >= given.kills:
                print(f"{kills} kills in {seed - 4999} programs: each gave what plain Python gives")
                return


if __name__ == "__main__":
    import dagy.engine.runtime.durable.async_passes  # (once, not in every child)
    import dagy.engine.runtime.durable.bodies

    main()
