"""A rerun takes the edited default of a parameter that nobody gave."""

import pytest

from tests.durable.kit import program, result

FLOW = """
params: {a: {type: integer, default: 1}, b: {type: integer, default: 1}}
nodes: {both: {call: "steps:pair", inputs: {a: "${{ params.a }}", b: "${{ params.b }}"}}}
outputs: {result: "${{ both }}"}
"""


def test_what_was_given_is_kept_through_a_chain_of_reruns(project):
    run = project.run(FLOW, {"b": 1})
    for old, new in (1, 2), (2, 3):
        project.edit("flow.yaml", f"default: {old}", f"default: {new}")
        run = project.rerun(run)
        assert result(run) == [new, 1]

    run = project.rerun(run, params={"a": 3})
    project.edit("flow.yaml", ", default: 3", ", default: 4")
    assert result(project.rerun(run)) == [3, 1]


def test_a_default_that_is_taken_away_leaves_its_value(project):
    run = project.run(FLOW)
    project.edit("flow.yaml", ", default: 1", "")
    assert result(project.rerun(run)) == [1, 1]


@pytest.mark.parametrize("kind", ["flow", "durable"])
def test_a_default_from_the_clock_or_by_chance_is_kept(project, kind):
    text = f"""
        RATE, TAG = 1, uuid.uuid4().hex

        @dagy.{kind}
        def main(rate=RATE, tag=TAG, *, at=time.time()):
            return echo([rate, tag, at])
        """
    run = program(project, text).run()
    project.edit("program.py", "RATE, TAG = 1, ", "RATE = 2\nTAG = ")

    assert result(project.rerun(run)) == [2, *result(run)[1:]]
