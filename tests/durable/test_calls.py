"""What a durable flow's calls give and raise, and that it is a flow everywhere."""

import asyncio
import dataclasses
import errno
import functools
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import pydantic
import pytest

import dagy
from dagy.sdk.in_body import current_body
from dagy.store.store import Store
from dagy.values.exceptions import decode_exception, encode_exception
from tests.durable.kit import names, program, result
from tests.support.project import eventually, waiting

ONBOARD = """
@dagy.durable
def main(user: str, addresses: list) -> str:
    try:
        charge(user)
    except Declined as error:
        echo([type(error) is Declined, str(error), error.code, hasattr(error, "connection")])
    letters = [slowly.submit(address) for address in addresses]
    receipts = [letter.result() for letter in letters]
    if not dagy.confirm(f"Activate {user}?", input=receipts):
        return "refused"
    dagy.sleep(0.01)
    return echo.map(receipts)
"""


@dagy.task
def double(x):
    return 2 * x


@dagy.task
def fail(x=None):
    raise ValueError(f"no good: {x}")


@dagy.durable
def fibonacci(n: int) -> int:
    return n if n < 2 else sum(fibonacci.map([n - 1, n - 2]))


def test_a_program_means_the_same_anywhere(anywhere):
    run = program(anywhere, ONBOARD).run(params={"user": "ann", "addresses": ["a", "b"]})
    assert (run.state, names(run)) == ("waiting", ["charge", "echo", "slowly", "slowly", "confirm"])
    assert run.nodes["confirm"].inputs == {"message": "Activate ann?", "input": ["a", "b"]}

    assert result(anywhere.approve(run, "confirm")) == ["a", "b"]
    caught = "[True, 'ann was declined', 402, False]"
    assert anywhere.take_calls() == [caught, "a", "a", "b", "b", "charge ann"]


def test_a_rejection_is_false_wherever_it_is_passed():
    @dagy.durable
    def ask():
        return dagy.confirm("Go?")

    @dagy.durable
    def main():
        answer = ask()
        return [bool(answer), answer["why"], dagy.task(bool)(answer), answer]

    run = dagy.testing.run(main, signals={"ask/confirm": {"approved": False, "why": "no"}})
    assert run.to_json()["outputs"]["result"] == [False, "no", False, {"approved": False, "why": "no"}]


def test_a_body_calls_flows_of_both_kinds_nodes_and_any_function(monkeypatch):
    monkeypatch.setenv("DAGY_SECRET_KEY", "made-up-key")

    @dagy.flow
    def graph(x):
        return {"twice": double(x), "small": fibonacci(3)}

    @dagy.task
    def total(*numbers, scale=1):
        return scale * sum(numbers)

    @dagy.durable
    def main():
        merged = dagy.node("merge", mode="concat")([[1], [2]])
        lambdas = [dagy.task(lambda n=n: n * n)() for n in range(3)]
        plain = dagy.task(functools.partial(pow, 2))(5), type(dagy.task(time.time)()).__name__
        return (
            graph(2),
            fibonacci(6),
            merged,
            lambdas,
            plain,
            total(1, 2, scale=2),
            dagy.task(len)(dagy.secret("KEY")),
        )

    assert main() == ({"twice": 4, "small": 2}, 8, [1, 2], [0, 1, 4], (32, "float"), 6, 11)


def test_a_file_calls_one_as_a_node_with_a_timeout_and_an_error_port(project):
    program(
        project,
        "@dagy.durable\ndef main(x):\n if x == 2: dagy.sleep(600)\n return charge(x) if x else echo(x)",
    )
    project.file = project.flow(
        """
        nodes:
          each:
            call: program:main
            for_each: [0, 1, 2]
            keep_going: true
            timeout_seconds: 2
            inputs: {x: "${{ item }}"}
        outputs:
          done: ${{ each.result }}
          failed: ${{ each.failed | map(attribute='error.type') | list }}
        """
    )
    assert project.run().outputs == {"done": [0], "failed": ["Declined", "TimeoutError"]}


def test_a_calls_options_hold():
    attempts, lock, working, most = [], threading.Lock(), [], []

    @dagy.task(retries=2, retry_delay_seconds=0)
    def flaky():
        attempts.append(dagy.context().idempotency_key)
        assert len(attempts) == 3

    @dagy.task
    def crowd(x):
        with lock:
            working.append(x)
            most.append(len(working))
        time.sleep(0.01)
        working.remove(x)

    @dagy.durable
    def main():
        flaky()
        crowd.options(concurrency=2).map(range(6))
        with pytest.raises(TimeoutError):
            dagy.task(asyncio.sleep, timeout_seconds=0.01)(60)
        with pytest.raises(dagy.DagyError, match="`after`, which is for graphs"):
            double.options(after=[])(1)
        with pytest.raises(dagy.DagyError, match=r"double\(\), argument 'x'.*cannot be stored"):
            double(lock)

    main()
    assert len(set(attempts)) == 1 and max(most) <= 2


def test_a_failure_that_nobody_looked_at_fails_the_flow():
    @dagy.durable
    def main():
        fail.submit(1)
        return double(1)

    run = dagy.run(main)
    assert (run.state, run.error["message"], run.error["node"][:5]) == ("failed", "no good: 1", "fail[")


def test_a_bodys_own_failure_has_its_line_and_goes_by_the_flows_name():
    run = dagy.run(dagy.durable(lambda: double(1) / 0, name="sums"))
    assert (run.error["type"], run.error["node"]) == ("ZeroDivisionError", "sums")
    assert "double(1) / 0" in run.error["traceback"]


class Strict(pydantic.BaseModel):
    n: int

    @pydantic.field_validator("n")
    def small(cls, n):
        raise ValueError("too large")


def raised(work):
    with pytest.raises(Exception) as caught:
        work()
    return caught.value


@pytest.mark.parametrize(
    ("error", "attribute"),
    [
        (FileNotFoundError(errno.ENOENT, "gone", "a.txt"), "filename"),
        (KeyError(("a", 1)), "args"),
        (subprocess.CalledProcessError(2, ["ls", Path("x")], b"out"), "output"),
        (raised(lambda: b"\xff".decode()), "start"),
        (raised(lambda: Strict(n=1)), "title"),
        (raised(lambda: __import__("json").loads("{")), "colno"),
        (ExceptionGroup("both", [ValueError(1), OSError(2, "two")]), "message"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_exception_comes_back_as_its_own_class(error, attribute):
    codec = Store(":memory:").codec()
    again = decode_exception(encode_exception(error, codec), codec)
    assert (type(again), str(again), getattr(again, attribute)) == (
        type(error),
        str(error),
        getattr(error, attribute),
    )


def test_messages_are_kept_in_order_and_read_once(any_store):
    text = """
        @dagy.durable
        def main():
            dagy.confirm("Begin?")
            said = []
            while (line := dagy.receive("chat")) != "bye":
                said.append(echo(line))
            try:
                dagy.receive("other", timeout_seconds=0)
            except TimeoutError:
                return said
        """
    run = program(any_store, text).run()
    for line in "aab":
        dagy.send(run.id, "chat", line, store=any_store.store)
    assert [path[:8] for path in waiting(any_store.approve(run, "confirm"))] == ["receive["]
    for line in ("c", "bye"):
        run = dagy.send(run.id, "chat", line, store=any_store.store)
    run = eventually(lambda: (now := any_store.resume(run)).state != "waiting" and now)

    assert result(run) == any_store.calls == list("aabc")
    with pytest.raises(dagy.SignalRefused, match="has completed"):
        dagy.send(run.id, "chat", "late", store=any_store.store)


def test_a_bare_name_must_fit_one_call():
    @dagy.durable
    async def main():
        return await asyncio.gather(dagy.aconfirm("a"), dagy.aconfirm("b"))

    run = dagy.run(main)
    with pytest.raises(dagy.SignalRefused, match="'confirm' fits 2 calls"):
        dagy.signal(run.id, "confirm", {"approved": True})
    dagy.signal(run.id, next(iter(run.nodes)), {"approved": True})
    assert list(map(bool, result(dagy.signal(run.id, "confirm", {"approved": False})))) == [True, False]


def test_a_test_stands_in_for_calls_and_messages():
    @dagy.durable
    def main():
        dagy.sleep(86400)
        return fail(dagy.receive("n")), fibonacci(30)

    run = dagy.testing.run(main, replace={"fail": lambda x: x + 1, "fibonacci": 7}, messages={"n": [1]})
    assert result(run) == (2, 7)
    with pytest.raises(dagy.DagyError, match=r"no node 'fial' to replace.*'fail'"):
        dagy.testing.run(main, replace={"fial": 1})


def test_waiting_bodies_hold_no_thread():
    alive = []

    @dagy.durable
    def ask(n):
        alive.append(n)
        try:
            return bool(dagy.confirm(f"{n}?"))
        finally:
            alive.remove(n)

    @dagy.durable
    def main():
        answers = ask.map(range(300))
        return answers, len(alive)

    assert len(waiting(dagy.run(main))) == 300
    eventually(lambda: not alive)
    assert result(dagy.testing.run(main, signals={"ask/confirm": {"approved": True}})) == ([True] * 300, 0)


def test_what_belongs_to_a_body_is_refused_elsewhere():
    with pytest.raises(dagy.DagyError, match=r"only in a function marked with @dagy.durable"):
        dagy.sleep(1)

    assert (
        "Call the flow itself"
        in dagy.run(dagy.durable(lambda: dagy.run(fibonacci, {"n": 1}), name="a")).error["message"]
    )


@pytest.mark.parametrize(
    "line",
    [
        "await asyncio.to_thread(echo, 1)",
        "await asyncio.get_running_loop().run_in_executor(None, echo, 1)",
        "ThreadPoolExecutor().submit(echo, 1).exception()",
        "thread = Thread(target=lambda: ThreadPoolExecutor().submit(echo, 1).exception()); "
        "thread.start(); thread.join()",
    ],
)
def test_a_call_from_another_thread_fails_the_run_before_it_is_made(project, line):
    imports = "from concurrent.futures import ThreadPoolExecutor\nfrom threading import Thread"
    run = program(project, f"{imports}\n@dagy.durable\nasync def main():\n {line}\n echo(2)").run()

    assert "on its own thread" in run.error["message"] and "task.submit" in run.error["message"]
    assert project.calls == []


def test_a_task_may_call_tasks_on_threads_of_its_own():
    @dagy.task
    def work():
        with ThreadPoolExecutor() as pool:
            return list(pool.map(double, [1, 2]))

    assert dagy.durable(lambda: work(), name="pooled")() == [2, 4]


def test_a_secret_may_stand_in_lists_and_dicts(monkeypatch):
    monkeypatch.setenv("DAGY_SECRET_KEY", "made-up-key")

    @dagy.task
    def length(words):
        return words[0], len(words[1]["auth"][1])

    @dagy.durable
    def main():
        key = dagy.secret("KEY")
        with pytest.raises(dagy.DagyError, match="only names a secret, so it cannot be put into text"):
            length(f"Bearer {key}")
        with pytest.raises(dagy.DagyError, match="a secret inside a Login"):
            length(dataclasses.make_dataclass("Login", ["key"])(key))
        tasks = length, length, length.options(pickle=True)
        return [task([n, {"auth": ("me", key)}]) for n, task in enumerate(tasks)]

    assert main() == [(0, 11), (1, 11), (2, 11)]


ASKING = """
@dagy.task
def held():
    while not has("go"):
        time.sleep(0.01)
    return note("held")


@dagy.task
def release():
    open(f"{HERE}/go", "w").close()


@dagy.durable
def main():
    future = held.submit()
    answers = [future.done()]
    try:
        future.result(timeout=0.01)
    except TimeoutError:
        answers.append("late")
    release()
    answers += [future.result(timeout=3600), future.done()]
    dagy.confirm("Go?", input=echo(answers))
    return answers
"""


def test_a_future_gives_a_replay_and_a_rerun_the_same_answers(project):
    run = project.approve(program(project, ASKING).run(), "confirm")

    assert result(run) == result(project.rerun(run)) == [False, "late", None, True]
    assert project.calls == ["held", "[False, 'late', None, True]"]


def test_what_a_finalizer_prints_under_the_runs_lock_does_not_hang_it():
    @dagy.durable
    def main():
        with current_body().body.ledger.lock:
            print("closed")
        return double(1)

    assert main() == 2


def test_a_long_timeout_on_a_future_holds_no_process():
    ask = dagy.durable(lambda: bool(dagy.confirm("Go?")), name="ask")
    run = dagy.run(dagy.durable(lambda: ask.submit().result(timeout=3600), name="patient"))

    assert run.state == "waiting"


def test_what_other_futures_can_do_is_refused_with_the_way_to_do_it():
    run = dagy.run(dagy.durable(lambda: list(as_completed([double.submit(1)])), name="race"))

    assert "asyncio.ensure_future" in run.error["message"]


@pytest.mark.parametrize("given", ["echo.submit(1)", "[echo.submit(1)]"])
def test_a_future_is_refused_as_an_argument(project, given):
    run = program(project, f"@dagy.durable\ndef main():\n echo({given})").run()
    assert "echo() is given a future as 'x'. Pass its `.result()`." in run.error["message"]


def test_retries_on_a_whole_flow_are_refused(project):
    text = "@dagy.durable\ndef inner(): ...\n@dagy.durable\ndef main():\n inner.options(retries=1)()"
    assert "'retries' applies to the calls of a durable flow" in program(project, text).run().error["message"]


def test_a_wait_with_no_time_does_not_leave_the_run_waiting(project):
    text = """
        @dagy.durable
        def main():
            for _ in range(10):
                try:
                    return dagy.receive("news", timeout_seconds=0)
                except TimeoutError:
                    pass
            return "none"
        """
    assert result(program(project, text).run()) == "none"
