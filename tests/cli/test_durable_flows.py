"""The commands take a durable flow, which has no graph to show before it runs."""

import pytest

GREET = """
    import dagy

    @dagy.task
    def tidy(name: str) -> str:
        return name.strip()

    @dagy.task
    def shout(name: str) -> str:
        return name.upper()

    @dagy.durable
    def greet(word: str = "hi") -> str:
        return f"{word} {shout(tidy(dagy.receive('name')))}"
"""


@pytest.fixture(autouse=True)
def greet(project):
    project.write("greet.py", GREET)


def test_a_message_continues_it_and_a_dry_run_stops_at_the_edit(project, spawn):
    assert spawn("run", "greet.py").result().code == 3
    sent = spawn("send", "last", "name", "--value", '" ann "', "--json").result()
    assert sent.json["outputs"] == {"result": "hi ANN"}

    project.edit("greet.py", "upper()", "title()")
    verdicts = spawn("rerun", "--dry-run", "--json").result().json["nodes"]
    assert [(path.partition("[")[0], verdict["action"]) for path, verdict in verdicts.items()] == [
        ("receive", "reuse"),
        ("tidy", "reuse"),
        ("shout", "run"),
    ]
    assert "its code changed" in spawn("rerun", "--dry-run").result().out


def test_plan_and_graph_name_the_flow(dagy):
    planned = dagy("plan", "greet.py")
    assert "known only as it runs" in planned.out and 'word string = "hi"' in planned.lines
    assert 'n0["greet<br/>' in dagy("graph", "greet.py").out
