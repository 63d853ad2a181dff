"""Code as users keep it: in a script, in a notebook, and in modules beside a flow file."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

import dagy
from tests.support.attempts import is_alive, pids_in, wait_for
from tests.support.project import Project

SCRIPT = """
import enum, multiprocessing, sys
from dataclasses import dataclass
import dagy, helper

print("started")

class Colour(enum.Enum):
    RED = 1

@dataclass
class Point:
    x: int
    colour: Colour

def triple(n):
    return helper.triple(n)

@dagy.task
def make(n: int) -> Point:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return Point(pool.apply(triple, [n]), Colour.RED)

@dagy.task
async def total(points: list[Point]) -> Point:
    assert all(type(point) is Point and point.colour is Colour.RED for point in points)
    return Point(sum(point.x for point in points), Colour.RED)

@dagy.flow
def points():
    return total(make.map([1, 2, 3]))

run = dagy.run(points, executor=sys.argv[1])
print(run.error or run.outputs["result"] == Point(18, Colour.RED))
"""

# As IPython does it: each cell is compiled under a name of its own, which only linecache knows.
NOTEBOOK = """
import linecache, sys
import dagy

def cell(source):
    name = f"<cell-{len(linecache.cache)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    exec(compile(source, name, "exec"), globals())

for rate in (0, 2):
    cell(f"RATE = {rate}")
    cell("@dagy.task\\ndef share(n):\\n    return n / RATE\\n")
    cell("@dagy.flow\\ndef shares():\\n    return share(10)\\n")
    run = dagy.run(shares, executor=sys.argv[1])
    print(run.error["traceback"] if run.error else run.outputs)
"""


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_a_script_needs_no_main_guard_and_keeps_its_classes(executor, tmp_path):
    (tmp_path / "points.py").write_text(SCRIPT)
    (tmp_path / "helper.py").write_text("def triple(n):\n    return 3 * n\n")

    done = python(tmp_path, "points.py", executor)

    assert (done.stdout, done.stderr) == ("started\nTrue\n", "")


def test_a_notebooks_tasks_run_as_they_were_last_defined(executor, tmp_path):
    printed = python(tmp_path, "-c", NOTEBOOK, executor).stdout

    assert "return n / RATE" in printed
    assert printed.endswith("{'result': 5.0}\n")


FLOW = """
dagy: 1
name: mixed
nodes:
  called:
    call: steps:scale
    inputs: {n: 2}
  imported:
    type: task
    inputs:
      input: ${{ called }}
    config: {import_path: "steps:main"}
  inline:
    type: task
    inputs:
      input: ${{ imported }}
    config:
      code: |
        from tools.rates import RATE
        def main(inputs):
            return inputs["input"] * RATE
  script:
    type: task
    inputs:
      input: ${{ inline }}
    config: {language: javascript, code: "const main = ({input}) => input + 1"}
outputs:
  result: ${{ script }}
"""
STEPS = """
def scale(n):
    from tools import rates
    return n * rates.RATE

def main(inputs):
    return scale(inputs["input"])
"""


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "tools").mkdir(parents=True)
    (folder / "flow.yaml").write_text(FLOW)
    (folder / "steps.py").write_text(STEPS)
    (folder / "tools" / "rates.py").write_text("RATE = 2")
    return folder


def test_the_command_runs_the_modules_beside_a_flow_file(executor, project):
    arguments = ["-m", "dagy", "run", "project/flow.yaml", "--executor", executor, "--json"]

    assert json.loads(python(project.parent, *arguments).stdout)["outputs"] == {"result": 17}


def test_warm_workers_see_an_edit(executor, project, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    rates = project / "tools" / "rates.py"
    assert dagy.run(project / "flow.yaml", executor=executor).outputs == {"result": 17}

    written = rates.stat().st_mtime
    rates.write_text("RATE = 3")
    os.utime(rates, (written, written))  # which a .pyc would not notice

    assert dagy.run(project / "flow.yaml", executor=executor).outputs == {"result": 55}


MOVING = """
dagy: 1
name: moving
nodes:
  before:
    call: steps:scale
    inputs: {n: 1}
  hide:
    call: steps:hide
    executor: local
    after: [before]
  called:
    call: steps:locate
    after: [hide]
  inline:
    type: task
    after: [hide]
    config:
      code: |
        import steps
        def main(inputs):
            return steps.scale(None)
"""
MOVING_STEPS = """
import os

def hide():
    os.rename(os.path.dirname(__file__), os.path.dirname(__file__) + "-hidden")

def locate():
    return __file__, scale(5)
"""


def test_modules_reach_a_worker_that_cannot_see_the_folder(dask_address, project):
    (project / "flow.yaml").write_text(MOVING)
    (project / "steps.py").write_text(STEPS + MOVING_STEPS)

    run = dagy.run(project / "flow.yaml", executor=dask_address)

    file, result = run.nodes["called"].outputs["output"]
    assert (os.path.exists(file), project.exists(), result) == (True, False, 10)
    assert f'"{project / "steps.py"}"' in run.error["traceback"]
    assert "return n * rates.RATE" in run.error["traceback"]


LINGERING_THREAD = """
import os, threading, time
import dagy

@dagy.task(executor="process", retries=1, retry_delay_seconds=0)
def leave_a_thread():
    if dagy.context().attempt == 1:
        os._exit(1)  # so that the thread is not in the first worker
    threading.Thread(target=time.sleep, args=[600]).start()
    return "left"

@dagy.flow
def leaving():
    return leave_a_thread()

print(leaving())
"""


def test_a_program_ends_although_its_worker_is_still_busy(tmp_path):
    assert python(tmp_path, "-c", LINGERING_THREAD).stdout == "left\n"


OWNER = """
import os, subprocess, sys, time
import dagy

@dagy.task
def linger():
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open("pids", "a") as file:
        print(os.getpid(), child.pid, file=file)
    time.sleep(600)

@dagy.flow
def lingering():
    return linger()

dagy.run(lingering, run_id="run", executor=sys.argv[1])
"""


@pytest.mark.parametrize(
    ("name", "ending", "state"),
    [
        ("process", "SIGKILL", "running"),
        ("process", "SIGINT", "cancelled"),
        ("dask", "SIGKILL", "running"),
        ("a scheduler", "SIGKILL", "running"),
    ],
)
def test_workers_die_with_their_owner(request, tmp_path, monkeypatch, name, ending, state):
    monkeypatch.setenv("DAGY_DASK_WORKERS", "1")
    executor = request.getfixturevalue("dask_address") if name == "a scheduler" else name
    with subprocess.Popen([sys.executable, "-c", OWNER, executor], cwd=tmp_path) as owner:
        try:
            pids = pids_in(tmp_path / "pids", 2)
            pids += [child.pid for child in psutil.Process(owner.pid).children(recursive=True)]
            owner.send_signal(signal.Signals[ending])
            wait_for(lambda: not any(map(is_alive, [owner.pid, *pids])))
        finally:
            owner.kill()

    assert dagy.get_run("run").state == state


def test_a_lower_limit_makes_room_among_the_idle_workers_of_other_projects(tmp_path, monkeypatch):
    for name, limit in ("a", "9"), ("b", "9"), ("c", "1"):
        monkeypatch.setenv("DAGY_PROCESSES", limit)
        (tmp_path / name).mkdir()
        run = Project(tmp_path / name, executor="process").run("nodes: {one: {call: 'steps:echo'}}")
        assert run.state == "completed"
