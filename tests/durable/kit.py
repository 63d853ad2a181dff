import textwrap

import dagy
from tests.support.project import Project

TASKS = """
import asyncio, os, time, uuid
import dagy

HERE = os.path.dirname(__file__)


def note(text):
    descriptor = os.open(os.path.join(HERE, "calls"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{text}\\n".encode())
    os.close(descriptor)


def has(name):
    return os.system(f"test -e {HERE}/{name}") == 0  # unseen, as an outside system is


class Declined(Exception):
    def __init__(self, card, *, code):
        super().__init__(f"{card} was declined")
        self.code, self.connection = code, open


@dagy.task
def echo(x=None):
    note(x)
    return x


@dagy.task
def charge(card):
    note(f"charge {card}")
    if not has(f"paid-{card}"):
        raise Declined(card, code=402)
    return "paid"


@dagy.task
async def slowly(x, seconds=0):
    note(x)
    await asyncio.sleep(seconds)
    return x
"""


def program(project: Project, text):
    """Write `main` and what it needs, and make that the project's flow."""
    project.file = project.folder / "program.py"
    project.file.write_text(f"{TASKS}\n\n{textwrap.dedent(text)}")
    project.file = f"{project.file}:main"
    return project


def names(run):
    return [path.rpartition("[")[0] for path in run.nodes]


def result(run):
    assert run.state == "completed", (run.state, run.error)
    return run.outputs["result"]


def preview(project, run, **options):
    from dagy.sdk.launching import Rerun
    from dagy.store.store import open_store

    store = open_store(project.store)
    verdicts = Rerun(store, store.runs.get(run.id), dagy.load(project.file), **options).preview()
    return [(verdict.path.partition("[")[0], verdict.action) for verdict in verdicts]
