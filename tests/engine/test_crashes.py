"""A run outlives its process, and a store that fails."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

import dagy
from tests.support.project import eventually, states

HELD_CHAIN = """
nodes:
  a: {call: "steps:echo", inputs: {x: 1}}
  b: {call: "steps:held", inputs: {x: "${{ a }}"}}
  c: {call: "steps:double", inputs: {x: "${{ b }}"}}
outputs: {c: "${{ c }}"}
"""


def test_random_flows_killed_at_random_points_end_as_undisturbed_ones(any_store):
    command = [sys.executable, "-m", "tests.engine.crashing", "25", any_store.store]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_run_has_one_owner_and_a_dead_one_is_seen_at_once(anywhere):
    anywhere.flow(HELD_CHAIN)
    with anywhere.running_elsewhere():
        eventually(lambda: "b" in anywhere.calls)
        with pytest.raises(dagy.RunBusy):
            dagy.resume("run", store=anywhere.store)
        with pytest.raises(dagy.RunBusy):
            dagy.rerun("run", store=anywhere.store)
    anywhere.touch("go")

    run = dagy.resume("run", store=anywhere.store)

    assert run.outputs == {"c": 2}
    assert anywhere.calls == ["a", "b", "b", "c"]


def test_ctrl_c_leaves_a_cancelled_run_that_resume_restarts(project):
    project.flow(HELD_CHAIN)
    with project.running_elsewhere() as owner:
        eventually(lambda: "b" in project.calls)
        owner.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in owner.communicate()[1]
    assert states(dagy.get_run("run")) == {"a": "completed", "b": "cancelled", "c": "cancelled"}
    project.touch("go")

    assert dagy.resume("run").outputs == {"c": 2}
    assert project.calls == ["a", "b", "b", "c"]


def test_a_cancel_from_another_process_starts_nothing_more(anywhere):
    anywhere.flow(HELD_CHAIN.replace('"steps:held"', '"steps:held", retries: 3'))
    with anywhere.running_elsewhere() as owner:
        eventually(lambda: "b" in anywhere.calls)
        run = dagy.cancel("run", store=anywhere.store)
        assert owner.wait(60) == 0

    assert run.state == "cancelled"
    assert anywhere.calls == ["a", "b"]


def test_an_imperative_loop_resumes_after_its_last_durable_step(anywhere):
    anywhere.steps("""
        def turn(number):
            note(f"turn {number}")
            if number == 2:
                wait_for("go")
            return number * 10

        def agent():
            return [dagy.context().step(f"turn {number}", turn, number) for number in range(4)]
    """)
    anywhere.flow('nodes: {agent: {call: "steps:agent"}}\noutputs: {turns: "${{ agent }}"}')
    with anywhere.running_elsewhere():
        eventually(lambda: "turn 2" in anywhere.calls)
    anywhere.touch("go")

    assert dagy.resume("run", store=anywhere.store).outputs == {"turns": [0, 10, 20, 30]}
    assert anywhere.calls == ["turn 0", "turn 1", "turn 2", "turn 2", "turn 3"]


def test_200_mb_pass_through_a_subflow_and_a_restart_outside_the_database(project, dagy_home):
    project.steps("""
        import hashlib, random

        def make():
            data = random.Random(1).randbytes(1_000_000) * 200
            note(hashlib.sha256(data).hexdigest())
            return data

        def checksum(data):
            return hashlib.sha256(data).hexdigest()
    """)
    project.flow(
        """
        params: {data: {type: any}}
        nodes:
          pause: {call: "steps:held"}
          sum: {call: "steps:checksum", inputs: {data: "${{ params.data }}"}, after: [pause]}
        outputs: {sum: "${{ sum }}"}
        """,
        "inner",
    )
    project.flow("""
        nodes:
          make: {call: "steps:make"}
          inner: {type: subflow, config: {path: inner.yaml}, inputs: {data: "${{ make }}"}}
        outputs: {sum: "${{ inner.sum }}"}
    """)
    with project.running_elsewhere():
        eventually(lambda: "inner/pause" in project.calls)
    project.touch("go")

    assert dagy.resume("run").outputs == {"sum": project.calls[0]}
    assert project.calls[1:] == ["inner/pause", "inner/pause"]
    assert sum(file.stat().st_size for file in dagy_home.iterdir() if file.is_file()) < 2_000_000


@pytest.mark.parametrize("size", [2_000, 5_000_000], ids=["in the journal", "in a blob"])
def test_a_full_disk_is_a_clear_error_that_starts_no_dependant_and_resume_finishes(project, size):
    project.steps(f"""
        import resource, signal

        def fill():
            note()
            if not os.path.exists(dagy.context().folder / "freed"):
                resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))  # no file can grow any more
            return "x" * {size}
    """)
    project.flow("""
        nodes:
          a: {call: "steps:echo"}
          b: {call: "steps:fill", after: [a], retries: 2}
          c: {call: "steps:need", inputs: {x: "${{ b | length }}"}}
          handler: {call: "steps:need", inputs: {x: "${{ b.error }}"}}
        outputs: {c: "${{ c }}"}
    """)
    with project.running_elsewhere() as owner:
        message = owner.communicate()[1].decode().splitlines()[-1]
    assert "dagy resume run" in message
    assert "disk" in message or "space" in message
    assert project.take_calls() == ["a", "b"]
    project.touch("freed")

    assert dagy.resume("run").outputs == {"c": size}
    assert project.calls == ["b", "c"]
