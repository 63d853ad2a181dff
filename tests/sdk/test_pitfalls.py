"""A graph flow that misleads gets a warning at the line, and no other flow does."""

import runpy
import textwrap
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

import dagy
from dagy.spec.validation.flow_rules import validate

HEAD = """
import contextlib, json, os, tempfile, threading
from pathlib import Path
import dagy

LOCK = threading.Lock()

@dagy.task
def work(x=None, y=None):
    return isinstance(x, str) or x is None

def stage(x, after=None):
    return work(x) if after is None else work.options(after=after)(x)

@contextlib.contextmanager
def only_if(condition):
    with dagy.when(condition):
        yield

@contextlib.contextmanager
def workspace():
    yield Path("here")
"""
MISLEADING = [
    "if since is None:  # <-\n    since = 1\nwork(since)",
    "work(1 if since is not None else 2)  # <-",
    "found = work.options(retries=1)()\nif found.row is None:  # <-\n    work()",
    "if work.map([1])[0] is True:  # <-\n    pass",
    "if isinstance(work(), list):  # <-\n    pass",
    "if hasattr(since, 'year'):  # <-\n    pass",
    "match work():  # <-\n    case str():\n        pass",
    "def body(item):\n    return work(since is None)  # <-\ndagy.loop(body, for_each=[1])",
    "try:\n    work()\nexcept ValueError:  # <-\n    pass",
    "try:\n    print(1)\n    stage(1)\nexcept Exception:  # <-\n    pass",
    "try:\n    work()\nfinally:\n    print(1)  # <-",
    "with tempfile.TemporaryDirectory() as folder:  # <-\n    work(os.path.join(folder, 'a'))",
    "with workspace() as folder:  # <-\n    file = folder / 'a'\n    work(file)",
    "with LOCK:  # <-\n    work()",
    "with contextlib.suppress(ValueError):  # <-\n    dagy.node('merge')(data_in=[1])",
]
SOUND = [
    "last = None\nfor n in range(3):\n    last = work(n) if last is None else work(n, last)",
    "last = work() if os.environ.get('X') else None\nif last is not None:\n    work(last)",
    "stage(1, after=stage(2))",
    "since = os.environ.get('SINCE')\nif since is None:\n    work()",
    "[work(since) for since in (1, None) if since is not None]",
    "parts = [work(), work()]\nif isinstance(parts, list):\n    work(parts)",
    "with dagy.when(since), dagy.unless(work()):\n    work()",
    "with only_if(since):\n    work()",
    "with open(__file__) as file:\n    work(file.read(3))",
    "try:\n    limit = int('x')\nexcept ValueError:\n    limit = 1\nwork(limit)",
    "try:\n    work(json.loads(Path('none.json').read_text()))\nexcept FileNotFoundError:\n    work()",
    "@dagy.task\ndef inner(x):\n    return since is None\nwork()",
]


def defined(tmp_path, body):
    source = f"{HEAD}\n@dagy.flow\ndef job(since=None):\n{textwrap.indent(body, '    ')}\n"
    (tmp_path / "job.py").write_text(source)
    marked = [number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# <-")]
    return runpy.run_path(str(tmp_path / "job.py"))["job"], marked


@pytest.mark.parametrize("body", MISLEADING + SOUND)
def test_only_what_misleads_is_warned_of(tmp_path, body):
    flow, marked = defined(tmp_path, body)
    warnings = [problem for problem in validate(flow.spec) if "@dagy.durable" in problem.fix]
    assert [(problem.severity, problem.line) for problem in warnings] == [("warning", n) for n in marked]


def test_a_run_warns_once_even_from_a_sub_flow_and_goes_on(tmp_path, caplog):
    inner, [line] = defined(tmp_path, MISLEADING[0])
    outer = dagy.flow(lambda: inner())
    assert dagy.testing.run(outer).state == dagy.run(outer).state == dagy.run(inner).state == "completed"
    [message] = caplog.messages
    assert f"job.py:{line}: warning: `since is None`" in message


@dataclass
class Box:
    content: int


class Model(BaseModel):
    content: int


@dagy.task
def echo(value):
    return value


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: bool(echo(1)),
        lambda: echo.submit(1),
        lambda: echo(1).result(),
        lambda: echo(Box(echo(1))),
        lambda: [Box(echo(1))],
        lambda: echo(Model(content=echo(1))),
    ],
)
def test_what_only_a_durable_flow_can_do_points_there(misuse):
    with pytest.raises(dagy.DagyError, match=r"@dagy\.durable"):
        dagy.flow(misuse)()
