"""What every executor that runs attempts elsewhere must do."""

import asyncio
import ctypes
import logging
import os
import re
import resource
import signal
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

import dagy
from dagy.executors.protocol import Failed, Waiting
from dagy.spec.importing.targets import import_target
from tests.support.attempts import Bench, is_alive, pids_in, wait_for

# The functions under test are local, so they travel by value and no worker imports pytest.


@pytest.fixture
def bench(executor, tmp_path):
    return Bench(executor, tmp_path)


def test_a_closure_runs_in_another_process(bench):
    offset = 40

    def add(x):
        return x + offset, os.getpid()

    total, pid = bench.start(add, {"x": 2}).output

    assert total == 42
    assert pid != os.getpid()


def test_async_attempts_run(bench):
    async def double(x):
        await asyncio.sleep(0)
        return 2 * x

    assert bench.start(double, {"x": 4}).output == 8


def test_a_failure_shows_the_users_own_line(bench):
    def divide():
        return 1 / 0

    failure = bench.start(divide).outcome

    assert (failure.type, failure.retryable) == ("ZeroDivisionError", True)
    assert "return 1 / 0" in failure.traceback
    assert "src/dagy" not in failure.traceback


def test_all_output_reaches_the_log_in_order_and_not_the_owners_streams(bench, capfd):
    def talk():
        print("one")
        subprocess.run(["sh", "-c", "echo two; echo trouble >&2"], check=True)
        print("three")
        thread = threading.Thread(target=print, args=["four"])
        thread.start()
        thread.join()
        logging.getLogger("mine").warning("careful")
        dagy.context().log_info("noted")
        ctypes.CDLL(None).printf(b"from C, unfinished")

    attempt = bench.start(talk)

    assert attempt.output is None
    printed = [line for level, line in attempt.lines if level == "stdout"]
    assert printed == ["one", "two", "three", "four", "from C, unfinished"]
    assert {("stderr", "trouble"), ("warning", "careful"), ("info", "noted")} <= set(attempt.lines)
    assert capfd.readouterr() == ("", "")


def test_a_line_is_logged_while_the_attempt_still_runs(bench):
    def linger():
        print("working")
        time.sleep(600)

    attempt = bench.start(linger)
    wait_for(lambda: ("stdout", "working") in attempt.lines)
    attempt.stop()

    assert attempt.outcome == Failed.stopped()


def test_steps_usage_and_the_budget_are_the_owners(bench):
    def agent():
        context = dagy.context()
        first = context.step("ask", os.urandom, 8)
        context.record_usage(3, 4)
        context.check_budget()
        return first

    first = bench.start(agent)
    assert first.output == bench.start(agent).output
    assert first.usage == [(3, 4)]
    bench.budget_spent = True
    assert isinstance(bench.start(agent).outcome, Waiting)


def test_a_secret_is_masked_in_the_log_and_sealed_in_the_output(bench):
    bench.secrets["TOKEN"] = "made-up-token"

    def leak():
        token = dagy.context().get_secret("TOKEN")
        subprocess.run(["echo", "child has", token], check=True)
        return f"Bearer {token}"

    attempt = bench.start(leak)

    assert attempt.output == "Bearer made-up-token"
    assert b"made-up-token" not in attempt.outcome.outputs["output"]
    assert attempt.lines == [("stdout", "child has ***")]


def test_a_commit_action_runs_in_the_owner(bench, tmp_path):
    def register():
        dagy.context().on_commit(lambda: (tmp_path / "pid").write_text(str(os.getpid())))

    (action,) = bench.start(register).outcome.commit_actions
    assert not (tmp_path / "pid").exists()
    action()

    assert (tmp_path / "pid").read_text() == str(os.getpid())


def test_a_large_value_comes_back_as_a_reference(bench):
    attempt = bench.start(lambda data: data * 2, {"data": b"x" * 3_000_000})

    assert attempt.output == b"x" * 6_000_000
    assert len(attempt.outcome.outputs["output"]) < 200


def test_a_class_that_the_function_never_mentions_is_fetched(bench):
    @dataclass
    class Point:
        x: int

        def shifted(self):
            return type(self)(self.x + 1)

    assert bench.start(lambda point: point.shifted(), {"point": Point(1)}).output == Point(2)


def make_family(pids):
    """A task that holds the interpreter for ever, with a child, and a daemon that has left its session."""

    def family():
        script = (
            f"sleep 600 & echo $! >> {pids}; (setsid sleep 600 & echo $! >> {pids}); echo $PPID >> {pids}"
        )
        subprocess.run(["sh", "-c", script], check=True)
        re.match(r"(a+)+$", "a" * 80 + "b")

    return family


def test_a_stop_ends_every_descendant_and_no_other_attempt(bench, tmp_path):
    def bystander():
        print("up")
        while not (tmp_path / "go").exists():
            time.sleep(0.02)
        return "unharmed"

    other = bench.start(bystander)
    wait_for(lambda: other.lines)
    attempt = bench.start(make_family(tmp_path / "pids"))
    pids = pids_in(tmp_path / "pids", 3)
    attempt.stop()

    assert attempt.outcome == Failed.stopped()
    assert not any(map(is_alive, pids))
    (tmp_path / "go").touch()
    assert other.output == "unharmed"


def test_a_timeout_ends_every_descendant(bench, tmp_path):
    attempt = bench.start(make_family(tmp_path / "pids"), timeout=1)

    assert attempt.outcome == Failed.timeout(1)
    assert not any(map(is_alive, pids_in(tmp_path / "pids", 3)))


def test_a_timeout_does_not_count_the_time_spent_importing(bench, tmp_path):
    slow = "import os, time\nif os.getpid() != {}:\n    time.sleep(2.2)\ndef quick():\n    return 1\n"
    (tmp_path / "slow_steps.py").write_text(slow.format(os.getpid()))

    assert bench.start(import_target("slow_steps:quick", tmp_path), timeout=2).output == 1


def test_an_attempt_that_is_stopped_at_once_ends(bench):
    attempts = [bench.start(lambda: time.sleep(600)) for _ in range(3)]
    for attempt in attempts:
        attempt.stop()

    assert [attempt.outcome for attempt in attempts] == [Failed.stopped()] * 3


@pytest.mark.parametrize(
    ("how", "told"), [("exit", "exited with code 3"), ("fault", "SIGSEGV"), ("kill", "memory runs out")]
)
def test_a_crash_is_a_failure_that_can_be_retried(bench, executor, tmp_path, how, told):
    def crash():
        print("last words")
        (tmp_path / "pid").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        if how == "exit":
            os._exit(3)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.SIGSEGV if how == "fault" else signal.SIGKILL)

    attempt = bench.start(crash)

    failure = attempt.outcome
    assert (failure.type, failure.retryable, failure.lost) == ("WorkerCrashed", True, executor != "process")
    assert told in failure.message
    assert ("stdout", "last words") in attempt.lines
    assert not is_alive(*pids_in(tmp_path / "pid", 1))


def test_blocking_attempts_overlap(bench, tmp_path):
    def meet(me):
        (tmp_path / f"here-{me}").touch()
        while len(list(tmp_path.glob("here-*"))) < 4:
            time.sleep(0.02)
        return me

    work = bench.work(meet)
    attempts = [bench.start(work, {"me": me}) for me in range(4)]

    assert [attempt.output for attempt in attempts] == [0, 1, 2, 3]


def test_an_unpicklable_function_is_explained(bench):
    guard = threading.Lock()

    def guarded():
        with guard:
            return 1

    failure = bench.start(guarded).outcome

    assert not failure.retryable
    assert "guarded' must run in a worker process, but it uses 'guard'" in failure.message


STEPS = """
import functools, threading
import dagy
LOCK = threading.Lock()

@functools.cache
def cached():
    import helper
    return helper.VALUE

@dagy.task
def value():
    with LOCK:
        return cached()
"""


def write_steps(folder, value):
    folder.mkdir(exist_ok=True)
    (folder / "steps.py").write_text(STEPS)
    (folder / "helper.py").write_text(f"VALUE = {value}")


def test_each_flow_gets_its_own_modules_as_they_are_now(executor, tmp_path):
    def run(folder):
        return Bench(executor, folder).start(import_target("steps:value", folder).__wrapped__).output

    write_steps(tmp_path / "a", 1)
    write_steps(tmp_path / "b", 2)
    assert [run(tmp_path / folder) for folder in "aba"] == [1, 2, 1]
    write_steps(tmp_path / "a", 3)
    assert run(tmp_path / "a") == 3


def test_an_attempt_does_not_inherit_what_the_last_one_changed(bench, tmp_path):
    def meddle():
        before = os.getcwd(), os.environ.get("MEDDLED")
        os.chdir(tmp_path)
        os.environ["MEDDLED"] = "yes"
        return before

    work = bench.work(meddle)

    assert {bench.start(work).output for _ in range(4)} == {(str(Path.cwd()), None)}
