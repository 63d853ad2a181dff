"""A user's project in a temporary folder: a flow file, its steps, and a record of what was called."""

import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager

import dagy
from dagy.sdk.launching import Rerun
from dagy.store.store import open_store

STEPS = """
import asyncio, os, time
import dagy
from dagy.sdk.launching import Rerun
from dagy.store.store import open_store


def note(text=None):
    context = dagy.context()
    with open(context.folder / "calls", "a") as file:
        file.write(f"{text or context.node_instance_id}\\n")


def wait_for(name):
    deadline = time.monotonic() + 60
    while not (dagy.context().folder / name).exists():
        assert time.monotonic() < deadline, f"{name} never appeared"
        time.sleep(0.005)


def touch(name):
    (dagy.context().folder / name).touch()


def echo(x=None):
    note()
    return x


def need(x):
    note()
    return x


def pair(a="no a", b="no b"):
    note()
    return [a, b]


def double(x):
    note()
    return 2 * x


def fail(x=None):
    note()
    raise ValueError("no good")


def fail_on(x, bad):
    note()
    if x in bad:
        raise ValueError(f"{x} is no good")
    return x


def held(x=None, until="go"):
    note()
    wait_for(until)
    return x
"""


class Project:
    def __init__(self, folder, store=None, executor=None):
        self.folder, self.store, self.executor = folder, store, executor
        self.file = folder / "flow.yaml"
        self.steps("")

    def steps(self, more):
        (self.folder / "steps.py").write_text(f"{STEPS}\n\n{textwrap.dedent(more)}")

    def flow(self, text, name="flow"):
        file = self.folder / f"{name}.yaml"
        file.write_text(f"dagy: 1\nname: {name}\n{textwrap.dedent(text)}")
        return file

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def run(self, text=None, params=None, **options):
        if text is not None:
            self.flow(text)
        return dagy.run(self.file, params, store=self.store, executor=self.executor, **options)

    def resume(self, run):
        return dagy.resume(run.id, store=self.store)

    def rerun(self, run, **options):
        return dagy.rerun(run.id, store=self.store, **options)

    def preview(self, run, **options):
        store = open_store(self.store)
        verdicts = Rerun(store, store.runs.get(run.id), **options).preview()
        return {verdict.path: (verdict.action, verdict.reason) for verdict in verdicts}

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def signal(self, run, path, value):
        return dagy.signal(run.id, path, value, store=self.store)

    def approve(self, run, path, approved=True):
        return self.signal(run, path, {"approved": approved})

    @property
    def calls(self):
        file = self.folder / "calls"
        return file.read_text().splitlines() if file.exists() else []

    def take_calls(self):
        """The calls since this was last asked, sorted."""
        calls = sorted(self.calls)
        (self.folder / "calls").unlink(missing_ok=True)
        return calls

    def touch(self, name):
        (self.folder / name).touch()

    @contextmanager
    def running_elsewhere(self, run_id="run"):
        """The flow in a process of its own, which is killed with SIGKILL if it outlasts the block."""
        code = f"import dagy; dagy.run('flow.yaml', run_id={run_id!r}, store={self.store!r}, executor={self.executor!r})"  # noqa: E501
        with subprocess.Popen([sys.executable, "-c", code], cwd=self.folder, stderr=subprocess.PIPE) as child:
            try:
                yield child
            finally:
                child.kill()


def states(run):
    return {path: str(node.state) for path, node in run.nodes.items()}


def waiting(run):
    return sorted(path for path, state in states(run).items() if state == "waiting")


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return found
