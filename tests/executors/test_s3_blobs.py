"""Blobs in a real S3 server."""

import hashlib
import time

import pytest

from dagy.store import s3_blobs
from dagy.store.database import StoreError
from dagy.store.s3_blobs import S3Blobs
from tests.support.attempts import Bench
from tests.support.services import free_port


@pytest.fixture
def blobs(s3_endpoint, s3_bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    return S3Blobs(f"s3://{s3_bucket}/blobs/one")


@pytest.mark.parametrize("one_request_bytes", [1 << 30, 0])
def test_a_blob_is_kept_under_its_digest(blobs, monkeypatch, one_request_bytes):
    monkeypatch.setattr(s3_blobs, "_ONE_REQUEST_BYTES", one_request_bytes)
    data = bytes(range(256)) * 40_000

    digest = blobs.put(memoryview(data))

    assert digest == hashlib.sha256(data).hexdigest()
    assert blobs.get(digest) == data


def test_only_this_stores_old_blobs_are_deleted(blobs):
    digest = blobs.put(b"mine")
    S3Blobs(f"{blobs.url}-other").put(b"theirs")

    (found,) = blobs.scan()
    assert (found.digest, found.size) == (digest, 4)
    assert not blobs.delete(digest, written_before=time.time() - 60)
    assert blobs.delete(digest, written_before=time.time() + 60)
    assert not blobs.delete(digest, written_before=time.time() + 60)
    with pytest.raises(StoreError, match=f"{digest[:12]} cannot be read from s3://"):
        blobs.get(digest)


def test_wrong_credentials_are_explained(blobs, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")

    with pytest.raises(StoreError, match=r"cannot be written to s3://.*credentials"):
        blobs.put(b"data")


def test_an_endpoint_that_does_not_answer_is_explained(blobs, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")

    with pytest.raises(StoreError, match="Could not connect"):
        blobs.put(b"data")


def test_a_worker_process_writes_to_the_bucket(blobs, monkeypatch, tmp_path):
    monkeypatch.setenv("DAGY_BLOBS", blobs.url)
    bench = Bench("process", tmp_path)

    assert bench.start(lambda: b"x" * 100_000).output == b"x" * 100_000
    assert len(list(bench.run.codec.blobs.scan())) == 1


@pytest.mark.parametrize(("first", "signed"), [("eu-west-2", "eu-west-2"), ("", "eu-west-3")])
def test_the_region_is_chosen_as_aws_tools_choose_it(http_mock, monkeypatch, first, signed):
    monkeypatch.setenv("AWS_ENDPOINT_URL", http_mock.url)
    monkeypatch.setenv("AWS_REGION", first)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-3")

    assert S3Blobs("s3://shop/blobs").read("missing") is None
    assert f"/{signed}/s3/" in http_mock.requests[0].headers["Authorization"]
