"""Setting the wall clock takes no run from a live owner, and hides nothing that is due."""

import time

import psutil
import pytest

from dagy.runs import worker as workers
from dagy.store import owners
from dagy.store.runs import RunState
from dagy.store.store import MEMORY, Store
from tests.support.stores import finish, start


class Collecting:
    """Runners that only note what they are offered."""

    flows = None

    def __init__(self):
        self.offered = []

    def take(self, run):
        self.offered.append(run.id)
        return True

    has_code_of = staticmethod(lambda run: True)
    is_full = tend = staticmethod(lambda: False)


@pytest.fixture
def step(monkeypatch):
    real = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: real() + seconds)


@pytest.mark.parametrize("seconds", [3600, -3600])
def test_an_owner_elsewhere_gets_one_whole_lease_and_no_more(step, seconds):
    store, runners = Store(MEMORY), Collecting()
    worker = workers.Worker(store, runners)
    start(store)
    store.database.execute(
        "UPDATE runs SET owner = '7 1 elsewhere:1', lease_until = lease_until - ?", (seconds,)
    )
    step(seconds)

    worker._hand_out()

    assert runners.offered == [] and 0 < store.runs.get("run").lease_left <= 30.01


def test_an_answer_from_before_the_clock_went_back_is_due(step):
    store = Store(MEMORY)
    finish(store, claim := start(store), RunState.WAITING)
    store.runs.answer(claim.run, "gate", 1, b"yes")
    step(-3600)

    assert [run.id for run in store.queue.woken(None)] == ["run"]


def test_a_live_process_is_not_taken_for_a_later_one_with_its_id(monkeypatch):
    name = owners._name_of(psutil.Process().ppid())
    created, booted = psutil.Process.create_time, psutil.boot_time()
    monkeypatch.setattr(psutil.Process, "create_time", lambda process: created(process) + 10**6)
    assert owners.is_gone(name, "run", 1)

    monkeypatch.setattr(psutil, "boot_time", lambda: booted + 10**6)  # Both move with the clock.
    assert not owners.is_gone(name, "run", 1)
