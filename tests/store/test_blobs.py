"""Blobs are verified, repaired and shared between versions of a value, in a folder and on S3."""

import os
import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dagy.store import run_blobs
from dagy.store.blobs import DELTA, BlobLost, FolderBlobs
from dagy.store.run_blobs import RunBlobs, unused_blobs
from dagy.store.s3_blobs import S3Blobs, _client
from dagy.values.deltas import applied, delta_between
from tests.values.kit import new_codec


@pytest.fixture(params=["folder", "s3"])
def blobs(request, tmp_path, monkeypatch):
    if request.param == "folder":
        return FolderBlobs(tmp_path)
    monkeypatch.setenv("AWS_ENDPOINT_URL", request.getfixturevalue("s3_endpoint"))
    return S3Blobs(f"s3://{request.getfixturevalue('s3_bucket')}/blobs")


def new_run(blobs):
    return new_codec(blobs=RunBlobs(blobs))


def zero_a_page(blobs, name):
    data = bytearray(blobs.read(name))
    middle = len(data) // 2
    data[middle : middle + 4096] = bytes(len(data[middle : middle + 4096]))
    if isinstance(blobs, S3Blobs):
        _client().put_object(**blobs._place(name), Body=bytes(data))
    else:
        with blobs._file(name).open("r+b") as file:
            file.write(data)


def remove(blobs, name):
    assert blobs.delete(name, time.time() + 60)


def versions(count, seed=0):
    rng = random.Random(seed)
    messages = [{"role": "user", "content": rng.randbytes(500).hex()} for _ in range(40 + count)]
    return [{"turn": 250 + turn, "messages": messages[: 40 + turn], "done": False} for turn in range(count)]


@pytest.mark.parametrize("size", [100_000, 2 << 20])
@pytest.mark.parametrize(("harm", "word"), [(zero_a_page, "damaged"), (remove, "missing")])
def test_a_lost_blob_is_never_read_and_writing_the_value_repairs_it(blobs, size, harm, word):
    codec, value = new_run(blobs), [os.urandom(size)]
    data = codec.encode(value)
    assert codec.decode(data) == value and codec.loss([data]) is None

    harm(blobs, *codec.blob_digests(data))
    with pytest.raises(BlobLost, match=f"{word}.*dagy rerun"):
        codec.decode(data)
    assert new_run(blobs).loss([data]) == f"its stored result is {word}"

    assert codec.encode(value) == data
    assert new_run(blobs).decode(data) == value


def test_versions_share_space_and_are_encoded_as_if_they_did_not(blobs):
    codec, values = new_run(blobs), versions(20)
    encoded = [codec.encode(value) for value in values]

    assert encoded == [new_codec().encode(value) for value in values]
    assert sum(file.size for file in blobs.scan()) < 85_000
    assert [new_run(blobs).decode(data) for data in encoded[::-3]] == values[::-3]

    again = new_run(blobs)
    assert [again.encode(value) for value in values[:10]] == encoded[:10]
    assert len(list(blobs.scan())) == 20


@pytest.mark.parametrize("harm", [zero_a_page, remove])
@pytest.mark.parametrize("harmed", [0, 1, 3])
def test_the_loss_of_a_shared_part_is_seen_and_repaired(blobs, harm, harmed):
    codec, values = new_run(blobs), versions(4)
    encoded = [codec.encode(value) for value in values]
    [digest] = codec.blob_digests(encoded[harmed])
    harm(blobs, digest + DELTA * bool(harmed))

    assert new_run(blobs).loss(encoded[-1:])
    again = new_run(blobs)
    assert [again.encode(value) for value in values] == encoded
    assert [new_run(blobs).decode(data) for data in encoded] == values


def test_only_files_that_no_kept_version_needs_are_unused(blobs):
    codec, values = new_run(blobs), versions(12)
    last = [codec.encode(value) for value in values][-1]

    assert unused_blobs(blobs, [], time.time() - 60) == []
    for file in unused_blobs(blobs, codec.blob_digests(last), time.time() + 60):
        remove(blobs, file.digest)

    assert len(list(blobs.scan())) == 5  # the first, the ninth and the three after it
    assert new_run(blobs).decode(last) == values[-1]


def test_writing_an_old_version_again_keeps_prune_away_from_its_bases(tmp_path):
    blobs, values = FolderBlobs(tmp_path), versions(5)
    list(map(new_run(blobs).encode, values))
    for file in tmp_path.glob("*/*"):
        os.utime(file, (0, 0))

    list(map(new_run(blobs).encode, [versions(7)[-1], values[-1]]))
    assert min(file.written_at for file in blobs.scan()) > 0


def test_many_values_can_grow_side_by_side_with_nothing_at_hand(tmp_path, monkeypatch):
    monkeypatch.setattr(run_blobs, "_AT_HAND_BYTES", 0)
    blobs = FolderBlobs(tmp_path)
    codec = new_run(blobs)
    for turn in zip(*(versions(10, seed) for seed in range(20)), strict=True):
        assert [codec.decode(codec.encode(value)) for value in turn] == list(turn)
    assert sum(not file.digest.endswith(DELTA) for file in blobs.scan()) == 20


@given(
    st.integers(0, 99),
    st.lists(st.tuples(st.integers(0, 50_000), st.integers(0, 2_000), st.binary(max_size=200)), max_size=4),
)
def test_a_delta_is_exact_and_about_as_large_as_the_edits(seed, edits):
    base = random.Random(seed).randbytes(50_000)
    data = bytearray(base)
    for at, removed, added in edits:
        data[at : at + removed] = added
    delta = delta_between(base, bytes(data))
    assert applied(delta, base) == data
    assert sum(len(part) for part in delta) < 1_000 * (len(edits) + 1)
