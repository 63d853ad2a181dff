import subprocess
import sys
from pathlib import Path

import pytest

from dagy.cli.dry_run import _cost, _Timing

COSTLY = """
import dagy

@dagy.task
def items(n): return list(range(n))

@dagy.task
def ask(x):
    dagy.context().record_usage(90, 10)
    return x

@dagy.task
def total(xs): return sum(xs)

@dagy.flow
def costly(n: int = 50): return total(ask.map(items(n)))
"""


def actions(preview):
    return {path: (node["action"], node["reason"]) for path, node in preview.json["nodes"].items()}


@pytest.fixture
def fixed(dagy, project):
    """A run that failed at b, whose bug has been fixed since."""
    project.edit("steps.py", "x * 10", "x / 0")
    assert dagy("run", "flow.yaml", "--run-id", "first").code == 1
    project.edit("steps.py", "x / 0", "x * 10")
    project.calls()


@pytest.mark.usefixtures("fixed")
def test_a_dry_run_says_what_a_rerun_then_does(dagy, project):
    preview = dagy("rerun", "first", "--dry-run", "--json")
    assert actions(preview) == {
        "a": ("reuse", "nothing changed"),
        "b": ("run", "it failed last time"),
        "c": ("run", "it was skipped last time"),
    }
    assert (preview.code, project.calls(), len(dagy("runs", "--json").json)) == (0, "", 1)
    done = dagy("rerun", "first", "--json").json
    assert [node["reused"] for node in done["nodes"].values()] == [True, False, False]
    assert (done["outputs"], project.calls()) == ({"result": 35}, "bc")


@pytest.mark.usefixtures("fixed")
def test_an_edited_step_is_not_reused(dagy, project):
    project.edit("steps.py", "n + 1", "n + 2")
    assert actions(dagy("rerun", "--dry-run", "--json"))["a"] == ("run", "its code changed")
    assert (dagy("rerun", "--json").json["outputs"], project.calls()) == ({"result": 45}, "abc")


@pytest.mark.usefixtures("fixed")
def test_resume_keeps_an_edited_step_and_names_it(dagy, project):
    project.edit("steps.py", "n + 1", "n + 2")
    resumed = dagy("resume", "first", "--json")
    assert (resumed.json["run_id"], resumed.json["outputs"], project.calls()) == (
        "first",
        {"result": 35},
        "bc",
    )
    assert resumed.err.count("The code of a has changed") == 1


def test_from_and_new_parameters_are_carried_into_the_offered_command(dagy, project):
    dagy("run", "flow.yaml", "--run-id", "first")
    assert "Nothing would run." in dagy("rerun", "--dry-run").out
    preview = dagy("rerun", "--dry-run", "--from", "c", "-p", "n=2")
    assert preview.offered("dagy") == "dagy rerun first -p n=2 --from c  # do it"
    project.calls()
    dagy("rerun", "first", "-p", "n=2", "--from", "c")
    assert project.calls() == "c"
    refused = dagy("rerun", "--from", "bb")
    assert refused.code == 2 and "Did you mean 'b'?" in refused.err


def test_a_dry_run_counts_items_and_prices_them_from_the_run_that_paid(dagy, project):
    project.write("costly.py", COSTLY)
    dagy("run", "costly.py")
    dagy("rerun")
    project.edit("costly.py", "sum(xs)", "max(xs)")
    lines = dagy("rerun", "--dry-run").lines
    items, ask, total = lines[2:5]
    assert items.startswith("reuse items") and ask.startswith("reuse ask (50 items)")
    assert total.startswith("run total") and total.endswith("its code changed")
    assert lines[6].startswith("51 reused saves") and lines[6].endswith("and 5,000 tokens")

    at_stake = dagy("rerun", "--dry-run", "-p", "n=60", "--json").json["nodes"]["ask"]
    assert (at_stake["action"], at_stake["tokens"]) == ("maybe", 5000)


def test_a_dry_run_of_a_large_flow_shows_what_changed(dagy, project):
    nodes = "".join(f"  n{n}: {{call: 'steps:a', inputs: {{n: {n}}}}}\n" for n in range(100))
    project.write("f.yaml", f"nodes:\n{nodes}")
    assert dagy("run", "f.yaml").lines[0].startswith("100 nodes: `dagy show")
    assert sum(line.startswith("completed n") for line in dagy("show").lines) == 100
    project.edit("f.yaml", "{n: 77}", "{n: 0}")
    lines = dagy("rerun", "--dry-run").lines
    assert lines[2].startswith("run n77") and "99 other nodes" in lines[3]


def test_a_rerun_of_a_broken_file_reports_all_its_problems(dagy, project):
    dagy("run", "flow.yaml")
    project.edit("flow.yaml", "call: steps:a", "call: steps:a\n    retires: 1")
    project.edit("flow.yaml", "${{ b }}", "${{ bb }}")
    problems = dagy("rerun", "--json").json["problems"]
    assert [problem["code"] for problem in problems] == ["unknown-key", "unknown-name"]


def test_items_that_ran_together_are_priced_by_the_clock():
    spells = {
        "a[0]": [_Timing(10, 14, 1, 0.5)],
        "a[1]": [_Timing(11, 12, 2, 0)],
        "b": [_Timing(13, 15, 0, 0), _Timing(20, 21, 4, 0.25)],
    }
    assert _cost(spells, spells) == (6, 7, 0.75)


def test_a_script_without_a_guard_is_told_why_a_later_task_is_not_found(dagy, project):
    project.write("early.py", "import dagy\ndagy.flow(lambda: 1)()\ndef late(): ...\n")
    project.write("late.yaml", "name: late\nnodes:\n  late: {call: 'early:late'}\n")
    assert '__name__ == "__main__"' in dagy("validate", "late.yaml").err


FACTORY = """
import dagy

@dagy.task
def echo(n):
    return n

def make(n):
    return dagy.flow(lambda: echo(n), name="made")
"""


def test_a_flow_that_a_function_made_is_rerun_as_it_is_now(dagy, project):
    project.write("made.py", f"{FACTORY}\njob = make(1)\n")
    dagy("run", "made.py")
    project.edit("made.py", "make(1)", "make(2)")
    assert dagy("rerun", "--json").json["outputs"] == {"result": 2}


def test_a_variable_that_held_several_flows_does_not_mix_them_up(dagy, project):
    runs = "for n in (1, 2):\n    job = make(n)\n    dagy.run(job, run_id=f'run{n}')\n"
    project.write("made.py", f"{FACTORY}\n{runs}assert dagy.rerun('run1').outputs['result'] == 1\n")
    subprocess.run([sys.executable, "made.py"], check=True)
    assert dagy("rerun", "run2", "--json").json["outputs"] == {"result": 2}


def test_only_failed_keeps_what_has_finished(dagy, project):
    project.write("costly.py", COSTLY.replace("return sum(xs)", "return 1 / 0"))
    assert dagy("run", "costly.py", "-p", "n=3").code == 1
    project.write("costly.py", COSTLY.replace("    return x", "    return -x"))

    assert "--only-failed  # do it" in dagy("rerun", "--only-failed", "--dry-run").out
    assert dagy("rerun", "--only-failed", "--json").json["outputs"] == {"result": 3}


def test_a_flow_of_built_in_nodes_alone_records_what_it_wrote(project):
    node = "{type: file_write, config: {path: a.json}, inputs: {data_in: [1]}}"
    project.write("plain.yaml", f"name: plain\nnodes:\n  save: {node}\n")
    subprocess.run([sys.executable, "-m", "dagy", "run", "plain.yaml"], check=True)
    project.write("a.json", "edited")
    subprocess.run([sys.executable, "-m", "dagy", "rerun"], check=True)
    assert "edited" not in Path("a.json").read_text()
