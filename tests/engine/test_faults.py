"""Runs among awkward things: odd exceptions, a clock that is set, and flows that call flows."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import dagy
from dagy.engine.runtime import supervisor
from dagy.store.database import StoreError
from dagy.store.store import open_store
from tests.support.project import eventually

ODD = """
from dagy.nodes import BlockingNode, FlowNode, NodeMetadata, PermanentError

class StoreError(PermanentError): pass
class ExecutorError(PermanentError): pass

class Unspeakable(Exception):
    def __str__(self): raise RuntimeError("no words")
    __repr__ = __str__

class NoText(Exception):
    def __str__(self): return 5

class NoNotes(Exception):
    @property
    def __notes__(self): raise RuntimeError("no notes")

def throw(name):
    if name == "another store":
        dagy.get_run("x", store="ftp://127.0.0.1")
    raise globals()[name]("no good")

class Thrower(FlowNode):
    @classmethod
    def metadata(cls): return NodeMetadata("thrower", "Thrower", "Throws.")
    async def execute(self, context): throw(context.get_upstream_data("input"))
"""
NAMES = ["StoreError", "ExecutorError", "Unspeakable", "NoText", "NoNotes", "another store"]


@pytest.mark.parametrize("executor", ["local", "process"])
def test_whatever_a_node_raises_reaches_its_error_port(project, executor):
    project.executor = executor
    project.steps(ODD)
    run = project.run(
        f"""
        nodes:
          each:
            type: loop
            for_each: {NAMES}
            nodes:
              a: {{call: "steps:throw", inputs: {{name: "${{{{ item }}}}"}}}}
              b: {{type: thrower, call: "steps:Thrower", inputs: {{input: "${{{{ item }}}}"}}}}
            outputs: {{types: "${{{{ [a.error.type, b.error.type] }}}}"}}
        outputs: {{types: "${{{{ each.types }}}}"}}
        """
    )

    assert run.outputs == {"types": [[name] * 2 for name in [*NAMES[:-1], "StoreError"]]}
    assert run.nodes["each[2]/a"].error["message"] == "(its __str__ raised RuntimeError)"


@pytest.mark.parametrize("call", ["large", "large_step"])
def test_a_failure_of_the_runs_own_store_passes_the_error_port(project, monkeypatch, call):
    def full(*_):
        raise StoreError("The disk is full.")

    monkeypatch.setattr(type(open_store(None).blobs), "put", full)
    project.steps("def large(): return 'x' * 10**5\ndef large_step(): dagy.context().step('a', large)")

    with pytest.raises(StoreError, match=r"The disk is full.*dagy resume"):
        project.run(f"nodes: {{a: {{call: 'steps:{call}'}}}}\noutputs: {{e: '${{{{ a.error }}}}'}}")


@pytest.mark.parametrize("jump", [-3600, 3600])
def test_cancels_retries_and_timeouts_go_by_a_clock_that_is_never_set(project, monkeypatch, jump):
    project.steps("def flaky():\n note()\n wait_for('set')\n assert dagy.context().attempt > 1")
    flow = """
        nodes:
          flaky: {call: "steps:flaky", retries: 1, retry_delay_seconds: 0.01}
          nap: {type: wait, config: {seconds: 1}}
          bounded: {type: loop, for_each: [1], timeout_seconds: 600, nodes: {held: {call: "steps:held"}}}
        """
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(project.run, flow, run_id="run")
        eventually(lambda: len(project.calls) == 2 and dagy.get_run("run").nodes["nap"].attempts)
        real = time.time
        for module in ("time", supervisor.__name__, "dagy.engine.runtime.ledger"):
            monkeypatch.setattr(f"{module}.time", lambda: real() + jump)
        project.touch("set")
        eventually(lambda: all(dagy.get_run("run").nodes[n].state == "completed" for n in ("flaky", "nap")))
        dagy.cancel("run")
    project.touch("go")
    assert ended.result().nodes["bounded"].state == "cancelled"


@pytest.mark.parametrize("limit", [1, 2])
def test_a_task_lends_its_slot_to_the_flow_that_it_calls(limit):
    lock, working, most = threading.Lock(), [], []

    @dagy.task(concurrency_limit=limit)
    def count(depth):
        if depth:
            return sum(counting(depth - 1))
        with lock:
            working.append(1)
            most.append(len(working))
        time.sleep(0.005)
        working.pop()
        return 1

    @dagy.flow
    def counting(depth):
        return count.map([depth] * 3)

    assert counting(2) == [9, 9, 9]
    assert max(most) <= limit
