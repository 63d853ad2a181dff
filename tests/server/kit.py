"""Flows and steps that the server's tests share."""

import uuid
from pathlib import Path

STEPS = '''
import os
import time
from pathlib import Path

import dagy


def double(x):
    print("doubling", x)
    return x * 2


def mark(log: str, name: str, n: int = 0, gate: str = "") -> int:
    """Note the call, then stay until the gate's file is there."""
    with open(log, "a") as file:
        file.write(f"{dagy.context().run_id} {name} {os.getpid()}\\n")
    while gate and not Path(gate).exists():
        time.sleep(0.02)
    return n + 1


def spin(log: str):
    mark(log, "spin")
    while True:
        pass


def hog(log: str):
    mark(log, "hog")
    sum(range(10**18))  # never lets go of the interpreter


def say():
    dagy.emit({"text": "hi"})


def hold(log: str):
    mark(log, "hold")
    __import__("ctypes").PyDLL(None).sleep(12)  # with the interpreter held


def crash(log: str):
    mark(log, "crash")
    os._exit(3)
'''

DOUBLE = """
params:
  x: {type: integer, default: 1}
nodes:
  double:
    call: steps:double
    inputs:
      x: ${{ params.x }}
outputs:
  y: ${{ double }}
"""

GATED = """
params: {log: string, gate: string}
nodes:
  first: {call: "steps:mark", inputs: {log: "${{ params.log }}", name: first}}
  held:
    call: steps:mark
    inputs: {log: "${{ params.log }}", name: held, n: "${{ first }}", gate: "${{ params.gate }}"}
  last: {call: "steps:mark", inputs: {log: "${{ params.log }}", name: last, n: "${{ held }}"}}
outputs:
  n: ${{ last }}
"""

APPROVAL = """
nodes:
  gate: {type: approval, config: {message: "Ship it?"}, inputs: {input: {order: 7}}}
  ship: {call: "steps:double", inputs: {x: 21}, after: [gate]}
outputs:
  shipped: ${{ ship }}
"""


def unique(stem="flow"):
    return f"{stem}_{uuid.uuid4().hex[:8]}"


def saved(api, text):
    """Save a flow under a new name, and give the name."""
    name = unique()
    details = api.save(name, text)
    assert details["valid"], details["problems"]
    return name


def calling(step):
    return f"""
params: {{log: string}}
nodes:
  only: {{call: "steps:{step}", inputs: {{log: "${{{{ params.log }}}}"}}}}
"""


def fields(response):
    return [issue["field"] for issue in response.json()["issues"]]


class Marks:
    """The calls of `mark`, and the gate that holds some of them."""

    def __init__(self, folder):
        self._log, self._gate = Path(folder, "marks"), Path(folder, "gate")
        self._log.touch()
        self.log = {"log": str(self._log)}
        self.params = self.log | {"gate": str(self._gate)}

    def open_gate(self):
        self._gate.touch()

    def _lines(self):
        return [line.split() for line in self._log.read_text().split("\n")[:-1]]

    def runs(self, name):
        return [run_id for run_id, step, _ in self._lines() if step == name]

    def names(self, run_id):
        return [step for run, step, _ in self._lines() if run == run_id]

    def pids(self, name):
        return [int(pid) for _, step, pid in self._lines() if step == name]
