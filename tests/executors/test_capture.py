import logging
import multiprocessing
import sys
import threading
from functools import cache
from uuid import uuid4

import pytest

import dagy
from dagy.executors import capture
from dagy.executors.capture import logging_to_runs
from dagy.executors.context import current_attempt
from dagy.store.store import open_store


def test_a_log_call_with_a_wrong_format_neither_fails_its_task_nor_shows_a_secret(monkeypatch, caplog):
    monkeypatch.setenv("DAGY_SECRET_TOKEN", "made-up-token")

    @dagy.task
    def careless():
        logging.getLogger("mine").warning("%d rows", dagy.context().get_secret("TOKEN"))
        return 1

    @dagy.flow
    def flow():
        return careless()

    assert flow() == 1
    assert caplog.messages == ["%d rows ('***',)"]


EXECUTORS = pytest.mark.parametrize("executor", ["local", "process"])


def logged(run):
    return [(line.level, line.message) for line in run.logs]


@pytest.fixture
def stored_secret():
    value = f"made-up-{uuid4()}"
    open_store().secrets.set("default", "TOKEN", value)
    return value


@EXECUTORS
def test_what_a_task_logs_is_in_the_run_once_and_the_hosts_handlers_are_as_before(executor, caplog):
    @dagy.task
    def talk():
        mine = logging.getLogger("mine")
        mine.addHandler(handler := logging.StreamHandler())
        mine.debug("not enabled")
        mine.info("%d rows", 3)
        mine.error("late")
        mine.removeHandler(handler)

    caplog.set_level(logging.INFO)
    run = dagy.run(dagy.flow(lambda: talk()), executor=executor)
    assert logged(run) == [("info", "3 rows"), ("error", "late")]
    assert caplog.messages == (["3 rows", "late"] if executor == "local" else [])


@EXECUTORS
def test_in_our_own_processes_info_needs_no_setup_and_reaches_no_handler(executor, caplog):
    with logging_to_runs():
        run = dagy.run(dagy.flow(lambda: dagy.task(lambda: logging.info("hello"))()), executor=executor)
    assert logged(run) == [("info", "hello")]
    assert (caplog.messages, logging.root.level) == ([], logging.WARNING)


@cache
def cached_token(_):
    return dagy.context().get_secret("TOKEN")


@EXECUTORS
def test_a_secret_that_a_helper_has_cached_is_masked_in_later_runs(executor, stored_secret, dagy_home):
    @dagy.task
    def show():
        print(cached_token(str(dagy_home)))
        return cached_token(str(dagy_home))

    for _ in range(2):
        run = dagy.run(dagy.flow(lambda: show()), executor=executor)
        assert (logged(run), run.to_json()["outputs"]) == ([("stdout", "***")], {"result": "***"})
        assert run.outputs == {"result": stored_secret}


def test_a_secret_in_a_steps_key_is_not_stored_and_the_step_is_still_found(stored_secret, dagy_home):
    calls = []

    @dagy.task
    def fetch():
        context = dagy.context()
        context.step(f"get ?key={context.get_secret('TOKEN')}", calls.append, 1)
        raise OSError

    run = dagy.run(dagy.flow(lambda: fetch()))
    assert dagy.resume(run.id).state == dagy.rerun(run.id).state == "failed"
    assert calls == [1]
    assert not any(stored_secret.encode() in file.read_bytes() for file in dagy_home.glob("dagy.db*"))


def shout(number):
    print("child", number, end="")
    sys.stdout.flush()
    return number


@EXECUTORS
def test_mapped_tasks_may_fork_children_that_print(executor):
    @dagy.task
    def pooled(first):
        print("parent", first)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return pool.map_async(shout, [first, first + 1]).get(60)

    run = dagy.run(dagy.flow(lambda: pooled.map([0, 2, 4, 6])), executor=executor)
    assert run.outputs == {"result": [[0, 1], [2, 3], [4, 5], [6, 7]]}
    assert {(line.path, line.message) for line in run.logs if line.message.startswith("child")} == {
        (f"pooled[{number // 2}]", f"child {number}") for number in range(8)
    }


def test_a_child_needs_no_lock_that_was_held_at_the_fork(stored_secret):
    @dagy.task
    def fork():
        child = multiprocessing.get_context("fork").Process(
            target=lambda: print(
                dagy.context().get_secret("TOKEN"), dagy.testing.run(dagy.flow(lambda: 1)).state
            )
        )
        held, forked = threading.Event(), threading.Event()

        def hold(ledger):
            with ledger.lock, capture._lock:
                with open_store().database._lock:  # which the fork waits for
                    held.set()
                    forked.wait(0.05)
                forked.wait()

        threading.Thread(target=hold, args=[current_attempt.get().host._effects.ledger]).start()
        held.wait()
        child.start()
        forked.set()
        child.join(60)
        child.kill()

    assert logged(dagy.run(dagy.flow(lambda: fork()))) == [("stdout", "*** completed")]
