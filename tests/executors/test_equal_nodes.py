"""Equal nodes of a run share what is sent to a worker process, and each still behaves as if it did not."""

import json
import os
import time

import dagy
from dagy.executors.dask import delivery, executor


def test_each_sees_what_an_earlier_step_changed_in_the_owner(monkeypatch, tmp_path):
    settings = {"word": "old"}
    monkeypatch.setenv("COLOUR", "red")

    @dagy.task(timeout_seconds=60)
    def look(seen):
        found = settings["word"], os.environ["COLOUR"], os.getcwd() == str(tmp_path / "inner")
        os.environ["COLOUR"] = "left behind"
        return [*seen, found]

    @dagy.task
    def change(seen, what):
        if what == "closure":
            settings["word"] = "new"
        elif what == "variable":
            monkeypatch.setenv("COLOUR", "blue")
        elif what == "folder":
            (tmp_path / "inner").mkdir()
            monkeypatch.chdir(tmp_path / "inner")
        return seen

    @dagy.flow
    def looks():
        seen = look([])
        for what in ("nothing", "closure", "variable", "folder"):
            seen = look(change(seen, what))
        return seen

    assert looks() == [
        ("old", "red", False),
        ("old", "red", False),
        ("new", "red", False),
        ("new", "blue", False),
        ("new", "blue", True),
    ]


def test_each_has_its_own_timeout():
    @dagy.task(timeout_seconds=60)
    def nap(seconds, then):
        time.sleep(seconds)
        return then

    short = nap.options(timeout_seconds=2)
    run = dagy.run(dagy.flow(lambda: short(short(nap(0, 0), 600), 0)))

    assert [node.state for node in run.nodes.values()] == ["completed", "completed", "timed_out"]


def test_each_inline_node_takes_the_modules_that_it_names_to_a_cluster(dask_address, tmp_path, monkeypatch):
    (tmp_path / "late_words.py").write_text("WORD = 'arrived'")
    codes = {"first": "def main(inputs): return 1", "second": "import late_words\ndef main(inputs): return 2"}
    nodes = {name: {"type": "task", "config": {"code": code}} for name, code in codes.items()}
    nodes["second"]["after"] = ["first"]
    (tmp_path / "flow.yaml").write_text(json.dumps({"dagy": 1, "name": "late", "nodes": nodes}))
    sent = set()

    def pack(*arguments):
        packed = delivery.pack(*arguments)
        sent.update(packed.sources or ())
        return packed

    monkeypatch.setattr(executor, "pack", pack)
    assert dagy.run(tmp_path / "flow.yaml", executor=dask_address).state == "completed"
    assert str(tmp_path / "late_words.py") in sent
