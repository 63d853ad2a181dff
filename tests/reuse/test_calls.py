"""A call is known by what it is and not by its place; `--only-failed`; and what `resume` says."""

import random

import pytest

import dagy

LETTERS = """
import uuid

def send(name):
    note(f"{name} {dagy.context().idempotency_key}")
    assert not (dagy.context().folder / f"no_{name}").exists()
    return f"{name} {uuid.uuid4()}"
"""


def letters(names, ids=None):
    ids = ids or [f"send_{n}" for n in range(len(names))]
    nodes = [
        f'{id}: {{call: "steps:send", inputs: {{name: {name}}}}}' for id, name in zip(ids, names, strict=True)
    ]
    return f'nodes: {{{", ".join(nodes)}}}\noutputs: {{all: "${{{{ [{", ".join(ids)}] }}}}"}}'


def test_a_call_put_first_sends_nothing_again(tmp_path):
    sent, names = [], ["bob", "cat"]

    @dagy.task
    def send(name):
        sent.append(name)
        return name.title()

    flow = dagy.flow(lambda: [send(name) for name in names], name="letters")
    first = dagy.run(flow)
    names.insert(0, "ann")

    assert dagy.rerun(first.id, flow).outputs == {"result": ["Ann", "Bob", "Cat"]}
    assert sorted(sent) == ["ann", "bob", "cat"]


def test_calls_of_code_with_no_name_are_told_apart_by_that_code():
    made, numbers = [], [1, 2]

    def maker(number):
        return dagy.task(lambda: made.append(number))

    flow = dagy.flow(lambda: [maker(number)() for number in numbers], name="closures")
    first = dagy.run(flow)
    numbers.insert(0, 0)
    dagy.rerun(first.id, flow)

    assert sorted(made) == [0, 1, 2]


def test_a_failed_call_keeps_its_idempotency_key_through_moves_and_a_fix(anywhere):
    anywhere.steps(LETTERS)
    anywhere.touch("no_cat")
    run = anywhere.run("fail_fast: false\n" + letters(["bob", "cat"]))
    anywhere.flow("fail_fast: false\n" + letters(["ann", "bob", "cat"]))
    run = anywhere.rerun(run)
    anywhere.flow("fail_fast: false\n" + letters(["cat", "ann", "bob"], ["x", "y", "z"]))
    anywhere.edit("steps.py", "assert not", "assert not not not")
    run = anywhere.rerun(run, only_failed=True)
    (anywhere.folder / "no_cat").unlink()

    assert anywhere.resume(run).state == "completed"
    assert sorted(line.split()[0] for line in anywhere.calls) == ["ann", "bob", *["cat"] * 4]
    assert len(set(anywhere.calls)) == 3


def test_equal_calls_keep_their_results_in_order(project, monkeypatch):
    monkeypatch.setenv("DAGY_THREADS", "1")
    project.steps(LETTERS)
    first = project.run(letters(["bob", "bob"]))
    project.flow(letters(["ann", "bob", "bob", "bob"]))

    assert project.rerun(first).outputs["all"][1:3] == first.outputs["all"]
    assert len(set(project.calls)) == len(project.calls) == 4


@pytest.mark.parametrize("seed", range(4))
def test_any_chain_of_insertions_moves_and_renames_makes_each_call_once(project, seed):
    rng, names = random.Random(seed), ["ann"]
    project.steps(LETTERS)
    run = project.run(letters(names))
    for _ in range(6):
        names += rng.choices(["ann", "bob", "cat"], k=rng.randrange(3))
        rng.shuffle(names)
        project.flow(letters(names, [f"n{number}" for number in rng.sample(range(14), len(names))]))
        run = project.rerun(run)

        assert [letter.split()[0] for letter in run.outputs["all"]] == names
        assert len(set(run.outputs["all"])) == len(set(project.calls)) == len(project.calls) == len(names)


def test_a_renewed_call_takes_its_renewal_along_when_it_moves(project):
    project.steps(LETTERS)
    run = project.rerun(project.run(letters(["bob", "cat"])), from_node="send_1")
    project.take_calls()
    project.flow(letters(["ann", "bob", "cat"]))

    project.rerun(run)

    assert [line.split()[0] for line in project.calls] == ["ann"]


def test_a_call_does_not_stand_for_an_equal_one_that_came_after_something(project):
    after = 'load: {call: "steps:double", inputs: {x: 1}}, later: {call: "steps:echo", after: [load]}'
    run = project.run(f"nodes: {{{after}}}")
    project.take_calls()
    project.flow(f'nodes: {{before: {{call: "steps:echo"}}, {after}}}')

    project.rerun(run)

    assert project.calls == ["before"]


def test_an_interrupted_rerun_loses_no_call_that_it_had_not_reached(project):
    project.steps(LETTERS)
    run = project.run(letters(["bob", "cat"]))
    project.flow(letters(["ann"]))
    project.touch("no_ann")
    run = project.rerun(run)
    project.flow(letters(["cat", "bob"]))
    project.take_calls()

    assert project.rerun(run).state == "completed"
    assert project.calls == []


def test_only_failed_runs_the_failed_items_and_what_they_change(project):
    project.steps(
        "def half(x):\n note()\n return 6 // (x % 3)\ndef total(xs):\n note()\n return len(str(xs))"
    )
    run = project.run("""
        nodes:
          each: {call: "steps:half", for_each: [1, 2, 3, 4], inputs: {x: "${{ item }}"}, keep_going: true}
          total: {call: "steps:total", inputs: {xs: "${{ each }}"}}
          other: {call: "steps:half", inputs: {x: 1}}
        outputs: {each: "${{ each }}"}
    """)
    project.take_calls()
    project.edit("steps.py", "6 // (x % 3)", "-x")
    preview = project.preview(run, only_failed=True)
    assert preview["each[0]"] == ("reuse", "--only-failed keeps it")
    assert preview["each[2]"] == ("run", "it failed last time")

    mended = project.rerun(run, only_failed=True)
    assert (mended.outputs, project.take_calls()) == ({"each": [6, 3, -3, 6]}, ["each[2]", "total"])

    assert project.rerun(mended).outputs == {"each": [-1, -2, -3, -4]}
    assert "each[2]" not in project.calls


def test_a_damaged_result_is_computed_again(project, dagy_home):
    project.steps("def big(): return 'x' * 1_000_000")
    run = project.run('nodes: {big: {call: "steps:big", cache: true}}')
    (blob,) = [file for file in (dagy_home / "blobs").rglob("*") if file.is_file() and len(file.name) == 64]
    blob.unlink()

    assert project.preview(run) == {"big": ("run", "its stored result is missing")}
    assert not project.rerun(run).nodes["big"].reused


def test_resume_names_changed_wiring_and_config(project, caplog):
    project.steps("def check(x): assert (dagy.context().folder / 'ok').exists()")
    run = project.run("""
        nodes:
          pause: {type: wait, config: {seconds: 0}}
          check: {call: "steps:check", inputs: {x: 1}, after: [pause]}
    """)
    project.resume(run)
    assert caplog.text == ""

    project.edit("flow.yaml", "seconds: 0", "seconds: 0.01")
    project.edit("flow.yaml", "x: 1", "x: 2")
    project.touch("ok")

    assert project.resume(run).changed == ["pause"]
    assert "The config of pause has changed" in caplog.text
    assert "The wiring of check has changed" in caplog.text
