"""The commands take a durable flow, which has no graph to show before it runs."""

import re

import pytest

from dagy.engine.history import History
from dagy.store.journal import NodeBegan, RunChanged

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


def test_a_message_that_nothing_waits_for_is_pointed_out(dagy):
    assert dagy("run", "greet.py", "--run-id", "one").offered("dagy").startswith("dagy send one name ")
    assert "message on 'name': use `send`" in dagy("signal", "one", "name", "--value", '"ann"').err
    astray = dagy("send", "one", "nmae", "--value", '"ann"')
    assert astray.code == 3 and "The run waits on 'name'" in astray.err
    assert "waits on" not in dagy("send", "one", "name", "--value", '"ann"').err
    assert "it is completed" in dagy("signal", "one", "receive", "--value", "1").err


def test_a_failed_run_is_shown_by_its_own_calls_and_lines(dagy, project):
    project.write(
        "site-packages/deep.py",
        """
        def call(function, depth):
            return call_again(function, depth - 1) if depth else function()

        def call_again(function, depth):
            return call(function, depth)
        """,
    )
    project.write(
        "bad.py",
        """
        import runpy
        import dagy

        @dagy.task
        def invert(n):
            return runpy.run_path("./site-packages/deep.py")["call"](lambda: 1 / n, 3)

        @dagy.durable
        def bad():
            return invert(1) + invert(0)
        """,
    )
    assert [dagy("run", "bad.py").code, dagy("rerun").code] == [1, 1]
    shown = dagy("show").out
    assert "calls inside libraries" in shown and "call_again" not in shown and "1 / n" in shown
    assert "result:" not in shown
    assert [line.split()[-1] for line in dagy("show", "last", "invert").lines] == ["n=1", "n=0"]


@pytest.mark.parametrize(
    ("changes", "down"),
    [
        ([(60, "running")], 50),
        ([(60, "resumed"), (61, "running")], 51),
        ([(20, "queued"), (60, "running")], 40),
        ([(20, "waiting"), (60, "running")], 0),
    ],
)
def test_the_time_with_no_process_is_kept_apart(changes, down):
    entries = [RunChanged(9, "running"), NodeBegan("a", 1, 10, {}, b"")]
    entries += [RunChanged(*change) for change in changes]
    assert History().add(entries).nodes["a"].seconds_down == down


def test_a_module_without_its_flow_is_told_apart_from_a_missing_file(dagy, project):
    project.write("shop/flows.py", GREET)
    assert "as in shop.flows:my_flow" in dagy("run", "shop.flows").err
    assert "Did you mean 'flow.yaml'?" in dagy("run", "flow.yam").err


def test_a_deployed_flow_names_its_environment_its_ticks_and_who_runs_it(dagy, project):
    project.write("night.yaml", "name: night\ntriggers: [{type: schedule, cron: '@daily'}]\nnodes: {}")
    project.write("alert.yaml", "name: alert\ntriggers: [{type: event, flow: '*'}]\nnodes: {}")
    dagy("deploy", "night.yaml", "--env", "prod")
    assert "Deploy this flow with --env prod" in dagy("deploy", "alert.yaml").err
    assert not dagy("deploy", "alert.yaml", "--env", "prod").err

    dagy("backfill", "night", "--start", "2025-05-01", "--end", "2025-05-01")
    assert dagy("runs").lines[1].endswith("night in prod for 2025-05-01T00:00:00+00:00")
    resumed = dagy("resume")
    assert resumed.offered("dagy").startswith("dagy worker") and "another process" not in resumed.err


def test_calls_are_shown_as_they_were_made_whichever_begins_first(dagy, project):
    project.write(
        "turns.py",
        """
        import threading
        import dagy

        has_begun = threading.Event()

        @dagy.task(concurrency_limit=1)
        def single(n):
            has_begun.wait()

        @dagy.task
        def release():
            has_begun.set()

        @dagy.durable
        def turns():
            for call in [single.submit(1), single.submit(2), release.submit()]:
                call.result()
        """,
    )
    assert dagy("run", "turns.py").code == 0
    assert re.findall(r"\w+\(.*?\)", dagy("show").out) == ["single(n=1)", "single(n=2)", "release()"]
