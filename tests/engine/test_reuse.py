"""Rerun, its preview, resume after an edit, and the cache."""

import pytest

import dagy

CHAIN_STEPS = """
    def first():
        note()
        return 1

    def second(x):
        note()
        return x / 0

    def key():
        note(dagy.context().idempotency_key)
"""
CHAIN = """
nodes:
  a: {call: "steps:first"}
  b: {call: "steps:second", inputs: {x: "${{ a }}"}}
  c: {call: "steps:double", inputs: {x: "${{ b }}"}}
outputs: {c: "${{ c }}"}
"""


def fail_and_fix(project):
    project.steps(CHAIN_STEPS)
    run = project.run(CHAIN)
    assert project.take_calls() == ["a", "b"]
    project.edit("steps.py", "x / 0", "x + 10")
    return run


def test_a_rerun_after_a_fix_reuses_what_came_before(anywhere):
    failed = fail_and_fix(anywhere)
    assert anywhere.preview(failed) == {
        "a": ("reuse", "nothing changed"),
        "b": ("run", "it failed last time"),
        "c": ("run", "it was skipped last time"),
    }
    assert anywhere.calls == []

    run = anywhere.rerun(failed)

    assert (run.outputs, run.rerun_of, anywhere.calls) == ({"c": 22}, failed.id, ["b", "c"])
    assert [node.reused for node in run.nodes.values()] == [True, False, False]


def test_a_rerun_runs_an_edited_node_again(anywhere):
    failed = fail_and_fix(anywhere)
    anywhere.edit("steps.py", "return 1\n", "return 2\n")
    assert anywhere.preview(failed)["a"] == ("run", "its code changed")
    assert anywhere.rerun(failed).outputs == {"c": 24}


def test_resume_keeps_an_edited_node_and_names_it(project, caplog):
    failed = fail_and_fix(project)
    project.edit("steps.py", "return 1\n", "return 2\n")

    run = project.resume(failed)

    assert (run.id, run.outputs, run.changed, project.calls) == (failed.id, {"c": 22}, ["a"], ["b", "c"])
    assert "The code of a has changed" in caplog.text


def test_a_changed_node_with_the_same_result_spares_what_follows(project):
    run = project.rerun(fail_and_fix(project))
    project.take_calls()
    project.edit("steps.py", "return 1\n", "return int('1')\n")
    assert project.preview(run)["b"] == ("maybe", "it is reused if a gives the same result")

    project.rerun(run)

    assert project.calls == ["a"]


def test_from_runs_a_node_and_what_follows_it(project):
    run = project.rerun(fail_and_fix(project))
    project.take_calls()

    again = project.rerun(run, from_node="b")
    assert project.take_calls() == ["b", "c"]
    project.rerun(again)
    assert project.calls == []
    with pytest.raises(dagy.DagyError, match="no node 'z'"):
        project.rerun(run, from_node="z")


def test_only_from_renews_an_idempotency_key(project):
    project.steps(CHAIN_STEPS)
    run = project.run('nodes: {charge: {call: "steps:key"}}')
    project.edit(
        "steps.py", "note(dagy.context().idempotency_key)", "note(str(dagy.context().idempotency_key))"
    )
    run = project.rerun(run)
    project.rerun(run, from_node="charge")
    project.run()

    first, fixed, renewed, other_run = project.calls
    assert first == fixed
    assert len({first, renewed, other_run}) == 3


def test_what_comes_after_a_node_that_runs_again_runs_again(project):
    run = project.run("""
        nodes:
          drop: {call: "steps:echo", reuse: false}
          fill: {call: "steps:echo", after: [drop]}
          other: {call: "steps:echo"}
    """)
    project.take_calls()
    assert project.preview(run)["fill"] == ("run", "it comes after drop, which runs again")
    project.rerun(run)
    assert project.calls == ["drop", "fill"]


def test_a_rerun_with_other_items_runs_only_the_new_ones(project):
    run = project.run(
        """
        params: {items: {type: list}}
        nodes:
          each: {call: "steps:double", for_each: "${{ params.items }}", inputs: {x: "${{ item }}"}}
        outputs: {each: "${{ each }}"}
        """,
        {"items": [1, 2, 3]},
    )
    project.take_calls()
    assert project.rerun(run, params={"items": [3, 9, 1]}).outputs == {"each": [6, 18, 2]}
    assert project.calls == ["each[1]"]


def test_an_approval_is_reused_only_for_the_same_request(project):
    flow = """
        params: {amount: {type: integer}}
        nodes:
          gate: {type: approval, inputs: {input: "${{ params.amount }}"}}
    """
    run = project.approve(project.run(flow, {"amount": 5}), "gate")
    assert project.rerun(run).state == "completed"
    assert project.rerun(run, params={"amount": 5000}).state == "waiting"


def test_a_file_counts_by_its_content(project):
    project.steps("""
        from pathlib import Path

        def read(path: Path):
            note()
            return path.read_text()
    """)
    (project.folder / "in.txt").write_text("one")
    run = project.run(
        'nodes: {read: {call: "steps:read", inputs: {path: in.txt}}}\noutputs: {t: "${{ read }}"}'
    )
    project.touch("in.txt")
    assert project.rerun(run).nodes["read"].reused
    (project.folder / "in.txt").write_text("two")
    assert project.rerun(run).outputs == {"t": "two"}


def test_a_rerun_keeps_what_an_interrupted_rerun_had_not_reached(project):
    run = project.rerun(fail_and_fix(project))
    project.edit("steps.py", "return 1\n", "return int('one')\n")
    broken = project.rerun(run)
    project.edit("steps.py", "int('one')", "int('1')")
    project.take_calls()

    assert project.rerun(broken).outputs == {"c": 22}
    assert project.calls == ["a"]


def test_the_cache_follows_helpers_and_ignores_comments_and_ids(anywhere):
    anywhere.steps("""
        def helper():
            return 1  # for now

        def cached():
            note("cached")
            return helper()
    """)
    flow = 'nodes: {one: {call: "steps:cached", cache: true}}\noutputs: {n: "${{ one }}"}'
    assert anywhere.run(flow).outputs == {"n": 1}
    anywhere.edit("steps.py", "# for now", "# for good\n")
    assert anywhere.run(flow.replace("one", "other")).nodes["other"].reused
    anywhere.edit("steps.py", "return 1 ", "return 2 ")

    assert anywhere.run(flow).outputs == {"n": 2}
    assert anywhere.calls == ["cached", "cached"]


def test_a_known_run_id_gives_its_result_unless_the_request_differs(any_store):
    flow = 'params: {x: {type: integer}}\nnodes: {a: {call: "steps:echo", inputs: {x: "${{ params.x }}"}}}'
    for _ in range(2):
        assert any_store.run(flow, {"x": 1}, run_id="once").state == "completed"
    assert any_store.calls == ["a"]
    with pytest.raises(dagy.DagyError, match="'x' differs"):
        any_store.run(flow, {"x": 2}, run_id="once")
    with pytest.raises(dagy.DagyError, match="another flow"):
        any_store.run(flow.replace("{a:", "{b:"), {"x": 1}, run_id="once")


def test_an_older_result_is_not_taken_once_what_it_comes_after_has_run_again(project):
    project.steps("def check(): pass")
    run = project.run("""
        nodes:
          drop: {call: "steps:echo", inputs: {x: 1}}
          check: {call: "steps:check"}
          fill: {call: "steps:echo", after: [drop], inputs: {x: "${{ check }}"}}
    """)
    project.edit("flow.yaml", "x: 1", "x: 2")
    project.edit("steps.py", "check(): pass", "check(): assert False")
    broken = project.rerun(run)
    project.edit("steps.py", "assert False", "pass")
    project.take_calls()

    project.rerun(broken)

    assert project.calls == ["fill"]
