"""The contract of the cache, secrets, blobs and pruning, on every kind of store."""

import hashlib
import os
import pickle
import time

import pytest

from dagy.errors import DagyError
from dagy.store.database import StoreError
from dagy.store.prune import prune
from dagy.store.run_meta import RunMeta
from dagy.store.runs import RunState
from dagy.values.codec import CODEC_VERSION
from dagy.values.secrecy import WrongKey
from tests.support.stores import finish, start

HOUR = 3600


def test_cached_results_belong_to_one_organisation_and_can_be_replaced(store):
    store.cache.put("acme", b"\x00key", {"output": b"1"})
    store.cache.put("acme", b"\x00key", {"output": b"2"})
    store.cache.put("acme", b"empty", {})

    assert store.cache.get("acme", b"\x00key") == {"output": b"2"}
    assert store.cache.get("acme", b"empty") == {}
    assert store.cache.get("other", b"\x00key") is None


def test_secrets_are_encrypted_and_belong_to_one_organisation(store):
    store.secrets.set("acme", "TOKEN", "old")
    store.secrets.set("acme", "TOKEN", "made-up-tökén")

    assert store.secrets.get("acme", "TOKEN") == "made-up-tökén"
    assert b"made-up" not in store.database.query("SELECT sealed FROM secrets")[0][0]
    assert list(store.secrets.names("acme")) == ["TOKEN"]
    assert (store.secrets.get("other", "TOKEN"), store.secrets.delete("other", "TOKEN")) == (None, False)
    assert store.secrets.delete("acme", "TOKEN")
    assert store.secrets.get("acme", "TOKEN") is None


def test_a_stored_secret_wins_over_the_environment(store, monkeypatch):
    monkeypatch.setenv("DAGY_SECRET_TOKEN", "from the environment")
    store.secrets.set("acme", "TOKEN", "stored")

    assert store.secrets.get("acme", "TOKEN") == "stored"
    assert store.secrets.get("other", "token") == "from the environment"


@pytest.mark.parametrize(("name", "value", "cause"), [("a b", "x", "cannot name"), ("A", "", "is empty")])
def test_a_bad_secret_is_refused(store, name, value, cause):
    with pytest.raises(DagyError, match=cause):
        store.secrets.set("acme", name, value)
    assert store.secrets.names("acme") == {}


def test_machines_share_secrets_only_through_the_same_key(shared_address, connect, monkeypatch):
    monkeypatch.setenv("DAGY_KEY", "a" * 32)
    connect(shared_address).secrets.set("acme", "TOKEN", "value")
    assert connect(shared_address).secrets.get("acme", "TOKEN") == "value"

    monkeypatch.setenv("DAGY_KEY", "b" * 32)
    with pytest.raises(WrongKey, match="DAGY_KEY"):
        connect(shared_address).secrets.get("acme", "TOKEN")
    monkeypatch.setenv("DAGY_KEY", "short")
    with pytest.raises(StoreError, match="at least 32"):
        connect(shared_address).secrets.get("acme", "TOKEN")


def test_blobs_are_kept_once_under_their_digest(store):
    contents = [b"", b"small", os.urandom(2 << 20)]

    digests = [store.blobs.put(data) for data in contents * 2]

    assert digests[:3] == digests[3:] == [hashlib.sha256(data).hexdigest() for data in contents]
    in_a_worker = pickle.loads(pickle.dumps(store.blobs))
    assert [bytes(in_a_worker.get(digest)) for digest in digests[:3]] == contents
    assert sorted(blob.size for blob in store.blobs.scan()) == [len(data) for data in contents]


def test_a_blob_is_deleted_only_if_it_was_not_put_again(store):
    digest = store.blobs.put(b"value")

    assert not store.blobs.delete(digest, time.time() - HOUR)
    assert store.blobs.get(digest) == b"value"
    assert store.blobs.delete(digest, time.time() + HOUR)
    with pytest.raises(StoreError, match="DAGY_BLOBS"):
        store.blobs.get(digest)


def test_a_store_with_values_of_a_newer_format_is_refused(shared_address, connect, monkeypatch):
    connect(shared_address)
    with monkeypatch.context() as upgraded:
        upgraded.setattr("dagy.store.store.CODEC_VERSION", CODEC_VERSION + 1)
        connect(shared_address)

    with pytest.raises(StoreError, match=f"values of format {CODEC_VERSION + 1}, .* Upgrade dagy"):
        connect(shared_address)


def large(store, label):
    """An encoded value that lives in a blob."""
    return store.codec().encode(label * 100_000)


def age_blobs(store):
    for file in store.blobs.root.glob("*/*"):
        os.utime(file, (time.time() - 2 * HOUR,) * 2)


def test_prune_removes_old_completed_runs_with_all_that_only_they_use(store):
    shared = ("completed", "a", 1, 0.0, [{"output": large(store, "shared")}, b"", False])
    own = ("completed", "b", 1, 0.0, [{"output": large(store, "own")}, b"", False])
    finish(store, start(store, "old", definition=store.codec().encode("old")), entries=[shared, own])
    store.database.execute("UPDATE runs SET ended_at = ended_at - ?", (2 * HOUR,))
    finish(store, start(store, "recent", definition=store.codec().encode("recent")), entries=[shared])

    age_blobs(store)

    promised = prune(store, HOUR, dry_run=True)
    assert store.runs.find("old") and len(list(store.blobs.scan())) == 2
    pruned = prune(store, HOUR)

    assert pruned == promised
    assert (pruned.runs, pruned.blobs) == (1, 1)
    assert [run.id for run in store.runs.latest()] == ["recent"]
    assert store.database.query("SELECT COUNT(*) FROM definitions") == [(1,)]
    assert store.codec().decode(shared[4][0]["output"]) == "shared" * 100_000


def test_prune_keeps_every_value_that_a_waiting_run_may_need(store):
    labels = ["definition", "param", "input", "step", "wait", "signal"]
    values = {label: large(store, label) for label in labels}
    claim = start(store, definition=values["definition"], params={"p": values["param"]})
    store.runs.answer(claim.run, "gate", 1, values["signal"])
    entries = [
        ("running", "a", 1, 0.0, {"x": [b"digest", values["input"]]}),
        ("step", "a", 1, 0.0, [b"identity", "key", values["step"]]),
        ("waiting", "gate", 1, 0.0, ["signal", None, values["wait"], b""]),
    ]
    finish(store, claim, RunState.WAITING, entries, signals_seen=1)
    large(store, "orphan")
    age_blobs(store)

    pruned = prune(store, 0, failed=True)

    assert (pruned.runs, pruned.blobs) == (0, 1)
    assert [store.codec().decode(values[label]) for label in labels] == [label * 100_000 for label in labels]


def test_prune_spares_a_blob_that_a_running_run_has_not_journalled_yet(store):
    start(store)
    value = large(store, "fresh")

    assert prune(store, 0).blobs == 0
    assert store.codec().decode(value) == "fresh" * 100_000


def test_prune_spares_a_cached_result_that_a_running_run_has_not_journalled_yet(store):
    store.cache.put("acme", b"key", {"output": large(store, "cached")})
    age_blobs(store)
    start(store)
    taken = store.cache.get("acme", b"key")["output"]

    prune(store, 0)

    assert store.codec().decode(taken) == "cached" * 100_000


def test_prune_spares_the_parameters_of_a_run_that_is_about_to_be_created(store):
    finish(store, start(store, params={"p": large(store, "finished")}))
    time.sleep(0.05)  # File times come from a coarse clock.
    value = large(store, "parameter")

    assert prune(store, 0).blobs == 1
    assert store.codec().decode(value) == "parameter" * 100_000


def test_a_run_whose_owner_died_does_not_hold_up_prune(store):
    store.runs.abandon(start(store, "crashed", definition=store.codec().encode("flow")))
    finish(store, start(store, "later", params={"p": large(store, "later")}))

    pruned = prune(store, 0)

    assert (pruned.runs, pruned.blobs) == (1, 1)
    assert store.runs.find("crashed")


def test_a_run_is_not_deleted_under_a_rerun_that_started_meanwhile(store):
    finish(store, start(store, "first"))
    listed = store.runs.get("first")
    rerun = start(store, "rerun", parent="first")

    assert not store.runs.delete(listed)
    finish(store, rerun)
    assert store.runs.delete(listed)


def test_prune_keeps_failed_runs_and_what_they_reuse_unless_asked(store):
    finish(store, start(store, "first"))
    finish(store, start(store, "second", parent="first"))
    rerun = start(store, "rerun", parent="second", meta=RunMeta(reuses=["second", "first"]))
    finish(store, rerun, RunState.FAILED)

    assert prune(store, 0).runs == 0
    assert prune(store, 0, failed=True).runs == 3


def test_prune_keeps_cached_results_that_are_in_use(store):
    for key in ("used", "idle"):
        store.cache.put("acme", key.encode(), {"output": large(store, key)})
    store.database.execute("UPDATE cache SET used_at = used_at - ?", (2 * HOUR,))
    age_blobs(store)
    store.cache.get("acme", b"used")

    pruned = prune(store, HOUR)

    assert (pruned.cached_results, pruned.blobs) == (1, 1)
    assert store.codec().decode(store.cache.get("acme", b"used")["output"]) == "used" * 100_000


def test_pruning_one_store_spares_another_in_the_same_blob_folder(tmp_path, connect, monkeypatch):
    monkeypatch.setenv("DAGY_BLOBS", str(tmp_path / "blobs"))
    ours, theirs = connect(str(tmp_path / "ours.db")), connect(str(tmp_path / "theirs.db"))
    digest = theirs.blobs.put(b"value")

    prune(ours, 0)

    assert theirs.blobs.get(digest) == b"value"
