"""The contract of runs, their owners, journals and signals, on every kind of store."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagy.store.database import StoreError
from dagy.store.run_meta import RunMeta
from dagy.store.runs import LeaseLost, RunBusy, RunNotFound, RunState
from tests.support.stores import expire_leases, finish, log, start


def together(*calls):
    """Call them at the same moment, each on its own thread."""
    barrier = threading.Barrier(len(calls))

    def released(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(released, calls))


def test_a_run_reads_back_as_it_was_created(store):
    meta = RunMeta.from_json({"big": 2**70, "trigger": "webhook", "server": {"format": 1, "version": "2"}})
    assert meta.to_json()["big"] == 2**70
    fields = {"params": {"n": b"\x00\xff"}, "meta": meta, "org": "acme", "parent": "before"}
    start(store, "it's 100% {ü}?", own=False, definition=b"\x00flow", **fields)

    run = store.runs.get("it's 100% {ü}?")

    assert {name: getattr(run, name) for name in fields} == fields
    assert (run.flow, run.state, run.owner, run.started_at) == ("orders", "queued", None, None)
    assert store.runs.definition(run) == b"\x00flow"


def test_an_unknown_run_is_named(store):
    assert store.runs.find("nope") is None
    for action in (store.runs.get, store.runs.claim):
        with pytest.raises(RunNotFound, match="'nope'"):
            action("nope")


def test_only_one_of_many_creates_a_run_with_the_same_id(store):
    claims = together(*[lambda n=n: start(store, flow=f"flow{n}") for n in range(6)])

    (winner,) = filter(None, claims)
    assert store.runs.get("run").flow == winner.run.flow


def test_latest_pages_and_filters_within_one_organisation(store):
    for n in range(5):
        start(store, f"r{n}", own=n == 3, flow="even" if n % 2 == 0 else "odd")
    start(store, "theirs", org="other")

    def ids(**filters):
        return [run.id for run in store.runs.latest(**filters)]

    assert ids(limit=2) == ["r4", "r3"]
    assert ids(before=store.runs.get("r3").num) == ["r2", "r1", "r0"]
    assert ids(flow="odd") == ["r3", "r1"]
    assert ids(state=RunState.RUNNING) == ["r3"]
    assert ids(org="other") == ["theirs"]


def test_a_run_created_in_a_failed_transaction_is_not_there(store):
    with pytest.raises(ZeroDivisionError), store.database.transaction(sync=True):
        start(store, own=False)
        raise ZeroDivisionError

    assert store.runs.find("run") is None


def test_only_one_of_many_claims_a_run(store):
    start(store, own=False)

    def claim():
        try:
            return store.runs.claim("run")
        except RunBusy as busy:
            assert "dagy cancel run" in str(busy)

    (winner,) = filter(None, together(*[claim] * 6))
    run = store.runs.get("run")
    assert (run.state, run.token, run.crashes, run.has_live_owner) == ("running", winner.run.token, 0, True)


def test_an_owner_past_its_lease_is_replaced_and_can_write_nothing(store):
    stale = start(store)
    store.runs.append(stale, [log("before")])
    expire_leases(store)

    fresh = store.runs.claim("run")

    for write in (
        lambda: store.runs.append(stale, [log("late")]),
        lambda: store.runs.renew(stale),
        lambda: store.runs.requests(stale),
        lambda: finish(store, stale, entries=[log("late")]),
        lambda: finish(store, stale, RunState.WAITING),
    ):
        with pytest.raises(LeaseLost):
            write()
    store.runs.append(fresh, [log("after")])
    run = store.runs.get("run")
    assert (run.state, run.crashes) == ("running", 1)
    assert list(store.runs.read(run)) == [log("before"), log("after")]


def test_a_takeover_sees_every_entry_that_the_old_owner_was_told_is_committed(store):
    for n in range(10):
        stale = start(store, f"r{n}")
        expire_leases(store)

        def write(stale=stale):
            try:
                for _ in range(200):
                    store.runs.append(stale, [log("old")])
            except LeaseLost:
                return

        _, fresh = together(write, lambda stale=stale: store.runs.claim(stale.run.id))

        assert fresh.entries == stale.entries == len(list(store.runs.read(fresh.run)))


def test_an_append_may_be_sent_again_but_never_replaces_another(store):
    claim = start(store)
    for _ in range(2):
        store.runs.append(claim, [log("committed")])
        claim.entries = 0  # as if the reply had been lost

    with pytest.raises(LeaseLost):
        finish(store, claim, RunState.FAILED, [log("giving up")])

    assert list(store.runs.read(claim.run)) == [log("committed")]


def test_renewing_keeps_a_lease(store, monkeypatch):
    claim = start(store)
    expire_leases(store)
    monkeypatch.setenv("DAGY_LEASE_SECONDS", "1000")

    store.runs.renew(claim)

    assert 900 < store.runs.get("run").lease_left <= 1000.01
    with pytest.raises(RunBusy):
        store.runs.claim("run")


@pytest.mark.parametrize("seconds", ["30s", "0", "nan"])
def test_a_lease_that_is_no_length_of_time_is_refused(store, monkeypatch, seconds):
    monkeypatch.setenv("DAGY_LEASE_SECONDS", seconds)

    with pytest.raises(StoreError, match=f"DAGY_LEASE_SECONDS is '{seconds}'"):
        start(store)


def test_an_abandoned_claim_is_free_at_once(store):
    store.runs.abandon(start(store))

    assert store.runs.claim("run").run.token == 2


def test_an_owner_on_another_machine_is_trusted_until_its_lease_ends(store):
    start(store)
    store.database.execute("UPDATE runs SET owner = '7 1.0 elsewhere:1'")

    with pytest.raises(RunBusy, match="process 7 on elsewhere"):
        store.runs.claim("run")
    expire_leases(store)
    assert store.runs.claim("run").run.crashes == 1


def test_a_completed_run_keeps_its_outputs_and_is_never_claimed_again(store):
    claim = start(store)
    claim.run.outputs = {"total": b"\x2a"}

    assert finish(store, claim, entries=[log("end")])

    run = store.runs.get("run")
    assert (run.state, run.outputs, run.owner) == ("completed", {"total": b"\x2a"}, None)
    assert run.created_at <= run.started_at <= run.ended_at
    assert list(store.runs.read(run)) == [log("end")]
    assert store.runs.claim("run", restart=True) is None


@pytest.mark.parametrize("state", [RunState.FAILED, RunState.CANCELLED])
def test_a_stopped_run_is_claimed_only_to_restart_it(store, state):
    claim = start(store)
    store.runs.request_cancel(claim.run)
    claim.run.error = {"message": "nul \x00 and \ud800"}
    finish(store, claim, state, [log(1), log(2)])

    assert store.runs.get("run").error == {"message": "nul \x00 and \ud800"}
    assert store.runs.claim("run") is None
    assert store.runs.claim("run", restart=True).entries == 2
    run = store.runs.get("run")
    assert (run.state, run.error, run.ended_at, run.cancel_requested) == ("running", None, None, False)


def test_a_journal_reads_from_any_offset_whatever_its_commits(store):
    other = start(store, "neighbour")
    store.runs.append(other, [log("not ours")])

    @settings(max_examples=20)
    @given(st.lists(st.integers(0, 4), max_size=6))
    def check(sizes):
        claim = start(store)
        written = []
        for size in sizes:
            batch = [log(len(written) + n) for n in range(size)]
            store.runs.append(claim, batch)
            written += batch
        for offset in [*range(len(written) + 2), 2**40]:
            assert list(store.runs.read(claim.run, offset)) == written[offset:]
        store.runs.abandon(claim)
        again = store.runs.claim("run")
        assert again.entries == len(written)
        assert store.runs.delete(again.run)

    check()


def test_a_long_journal_is_read_whole(store):
    claim = start(store)
    for n in range(1001):
        store.runs.append(claim, [log(n)])

    assert list(store.runs.read(claim.run, 1)) == [log(n) for n in range(1, 1001)]


def test_the_first_answer_wins(store):
    claim = start(store)
    values = [bytes([n]) for n in range(6)]

    won = together(*[lambda value=value: store.runs.answer(claim.run, "gate", 1, value) for value in values])

    assert won.count(True) == 1
    winner = values[won.index(True)]
    assert not store.runs.answer(claim.run, "gate", 1, winner)
    assert store.runs.answer(claim.run, "gate", 2, b"again")
    assert store.runs.answers(claim.run) == {("gate", 1): winner, ("gate", 2): b"again"}
    assert store.runs.requests(claim) == (False, 2)


def test_a_closed_wait_takes_no_answer_and_is_no_news(store):
    claim = start(store)

    assert store.runs.answer(claim.run, "gate", 1, None)

    assert not store.runs.answer(claim.run, "gate", 1, b"late")
    assert store.runs.requests(claim) == (False, 0)


def test_a_waiting_run_is_kept_until_its_owner_has_seen_the_signal(store):
    claim = start(store)
    store.runs.answer(claim.run, "gate", 1, b"yes")

    assert not finish(store, claim, RunState.WAITING, [log("waiting")])
    assert store.runs.get("run").has_live_owner
    assert (claim.entries, list(store.runs.read(claim.run))) == (0, [])
    assert finish(store, claim, RunState.WAITING, signals_seen=1)
    assert store.runs.get("run").wake_at is None


@pytest.mark.parametrize("news", ["signal", "cancel"])
def test_news_that_races_a_release_is_never_missed(store, news):
    for n in range(15):
        claim = start(store, f"r{n}")

        def send(run=claim.run):
            if news == "signal":
                store.runs.answer(run, "gate", 1, b"yes")
            else:
                store.runs.request_cancel(run)
            return store.runs.get(run.id).has_live_owner

        released, left_to_owner = together(lambda claim=claim: finish(store, claim, RunState.WAITING), send)

        assert released != left_to_owner
        assert store.runs.get(claim.run.id).wake_at is not None


def test_a_cancel_reaches_the_owner_and_the_next_one(store):
    claim = start(store)

    store.runs.request_cancel(claim.run)

    assert store.runs.requests(claim) == (True, 0)
    store.runs.abandon(claim)
    assert store.runs.claim("run").run.cancel_requested


def test_a_cancel_leaves_an_ended_run_alone(store):
    claim = start(store)
    finish(store, claim)

    store.runs.request_cancel(claim.run)

    assert not store.runs.get("run").cancel_requested


def test_a_deleted_run_leaves_nothing_to_the_next(store):
    old = start(store, "old")
    store.runs.answer(old.run, "gate", 1, b"yes")
    finish(store, old, entries=[log("old")])

    assert store.runs.delete(old.run)
    new = start(store, "new")

    with pytest.raises(LeaseLost):
        store.runs.append(old, [log("late")])
    store.runs.answer(old.run, "gate", 2, b"late")
    assert (list(store.runs.read(new.run)), store.runs.answers(new.run)) == ([], {})
    store.runs.append(new, [log("new")])
    assert list(store.runs.read(old.run)) == []


def test_a_run_that_was_claimed_since_it_was_read_is_not_deleted(store):
    finish(store, start(store), RunState.FAILED, [log(1)])
    seen = store.runs.get("run")
    store.runs.claim("run", restart=True)

    assert not store.runs.delete(seen)
    assert list(store.runs.read(seen)) == [log(1)]


def test_runs_that_append_together_each_get_their_own_outcome(store):
    claims = [start(store, f"run{n}") for n in range(6)]
    expire_leases(store)
    heir = store.runs.claim("run0")

    def append(claim):
        try:
            for n in range(10):
                store.runs.append(claim, [log((claim.run.id, claim.run.token, n))])
        except LeaseLost:
            return "lost"
        return finish(store, claim)

    outcomes = together(*[lambda claim=claim: append(claim) for claim in [*claims, heir]])

    assert outcomes == ["lost", *[True] * 6]
    for run in (claim.run for claim in [*claims[1:], heir]):
        assert list(store.runs.read(run)) == [log((run.id, run.token, n)) for n in range(10)]
