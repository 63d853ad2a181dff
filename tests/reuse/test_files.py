"""A result rests on the files that a task only asks about, and on those that native code opens for it."""

import os
import pickle
import sqlite3
from contextlib import closing

import pytest

FLOW = 'nodes: {step: {call: "steps:step"}}\noutputs: {result: "${{ step }}"}'
IMPORTS = "import glob, sqlite3\nfrom pathlib import Path\n"


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)


def check(project, steps, change, reason):
    project.steps(IMPORTS + steps)
    first = project.run(FLOW)
    assert first.state == "completed", first.error
    project.touch("unrelated.txt")
    assert project.preview(first)["step"] == ("reuse", "nothing changed")
    change()
    assert project.preview(first)["step"] == ("run", reason)
    assert project.rerun(first).outputs != first.outputs


@pytest.mark.parametrize(
    ("question", "reason"),
    [
        ("Path('in/.a').exists()", "in/.a has appeared"),
        ("asyncio.run(asyncio.to_thread(os.path.exists, 'in/.a'))", "in/.a has appeared"),
        ("os.path.isdir('in')", "in has appeared"),
        ("os.access('in/.a', os.R_OK)", "in/.a has appeared"),
        ("dict(__import__('dotenv').dotenv_values('in/.a'))", "in/.a has appeared"),
        ("glob.glob('in/.*')", "the list of files that match in/.* changed"),
        ("len([*Path('in').glob('*')])", "the list of files that match in/* changed"),
    ],
)
def test_a_file_that_appears(project, question, reason):
    check(project, f"def step(): return {question}", lambda: project.write("in/.a", "A=1"), reason)


@pytest.mark.parametrize(
    "question",
    [
        "os.path.getsize('in/a')",
        "Path('in/a').stat().st_size",
        "[e.stat().st_size for e in os.scandir('in')]",
    ],
)
def test_a_file_that_grows(project, question):
    project.write("in/a", "1")
    check(project, f"def step(): return {question}", lambda: project.write("in/a", "12"), "in/a changed")


def test_a_file_that_goes(project):
    project.touch("a")
    check(project, "def step(): return os.path.isfile('a')", (project.folder / "a").unlink, "a is gone")


@pytest.mark.parametrize(
    ("read", "reason"),
    [
        ("from pyarrow import csv\ndef step(): return csv.read_csv('in/a.csv').to_pylist()", "in/a.csv"),
        (
            "from pyarrow.dataset import dataset\n"
            "def step(): return dataset(Path('in'), format='csv').to_table().to_pylist()",
            "a file of in/**",
        ),
        (
            "import polars\ndef step(): return polars.scan_csv('in/*.csv').collect().rows()",
            "a file of in/*.csv",
        ),
        ("from duckdb import read_csv\ndef step(): return read_csv('in/a.csv').fetchall()", "in/a.csv"),
        ("import duckdb\ndef step(): return duckdb.sql(\"from 'in/a.csv'\").fetchall()", "in/a.csv"),
        (
            "import duckdb, pyarrow\ndef step():\n variable = pyarrow.table({'m': [1]})\n"
            " return duckdb.connect().execute('from variable, read_csv(?)', ['in/a.csv']).fetchall()",
            "in/a.csv",
        ),
    ],
)
def test_a_file_that_native_code_reads(project, read, reason):
    project.write("in/a.csv", "n\n1\n")
    check(project, read, lambda: project.write("in/a.csv", "n\n2\n"), f"{reason} changed")


def test_what_a_task_makes_or_waits_for_does_not_count(project):
    project.steps(f"""{IMPORTS}
import duckdb, pyarrow.csv, pyarrow.parquet, threading
def step():
    if not os.path.exists("out"):
        os.mkdir("out")
    threading.Timer(0.01, touch_go).start()
    wait_for("go")
    pyarrow.csv.write_csv(pyarrow.table({{"n": [1]}}), "out/a.csv")
    pyarrow.parquet.write_table(pyarrow.table({{"n": [1]}}), "out/a.parquet")
    duckdb.sql("copy (select 1) to 'out/b.csv'")
def touch_go(): os.system("touch g" + "''o")
""")
    run = project.run(FLOW)
    for name in ("a.csv", "b.csv", "a.parquet"):
        project.write(f"out/{name}", "other")
    assert project.preview(run)["step"] == ("reuse", "nothing changed")


def test_a_database_counts_for_its_readers_from_where_the_run_left_it(project):
    def execute(statement):
        with closing(sqlite3.connect("a.db")) as connection, connection:
            connection.execute(statement)

    execute("create table t as select 1")
    project.steps(f"""{IMPORTS}
def read(): return sqlite3.connect("a.db").execute("select count(*) from t").fetchone()[0]
def write():
    with sqlite3.connect("file:a.db?mode=rw", uri=True) as connection:
        connection.execute("insert into t values (2)")
""")
    run = project.run('nodes: {read: {call: "steps:read"}, write: {call: "steps:write", after: [read]}}')
    assert {action for action, _ in project.preview(run).values()} == {"reuse"}

    execute("create table other as select 1")
    assert project.preview(run)["read"] == ("run", "a.db changed")
    project.edit("flow.yaml", ", after: [read]", "")
    assert project.preview(run)["write"] == ("reuse", "nothing changed")


def test_the_functions_that_are_watched_still_pass_for_themselves():
    assert pickle.loads(pickle.dumps([os.stat, os.path.expanduser])) == [os.stat, os.path.expanduser]
    assert os.stat in os.supports_follow_symlinks
