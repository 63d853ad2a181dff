import gzip
import random
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from dagy.nodes import node_registry
from tests.support.http_mock import Reply
from tests.support.nodes import everything_recorded, failure_of, outputs_of, run_in_flow
from tests.support.services import free_port, require_module, s3_client

require_module("boto3")

ROWS = [{"zip": "00123", "id": 2**53 + 1, "amount": 1.5}, {"zip": "99999", "id": 2, "amount": None}]


@pytest.fixture
def place(s3_endpoint, s3_bucket):
    return {"endpoint_url": s3_endpoint, "bucket": s3_bucket}


@pytest.fixture
def put(s3_endpoint, s3_bucket):
    client = s3_client(s3_endpoint)
    return lambda key, body: client.put_object(Bucket=s3_bucket, Key=key, Body=body)


@pytest.fixture
def get(s3_endpoint, s3_bucket):
    return lambda key: s3_client(s3_endpoint).get_object(Bucket=s3_bucket, Key=key)


@pytest.fixture
def scripted(http_mock):
    """A bucket whose replies are scripted, for the faults that a healthy server does not show."""
    return {"endpoint_url": http_mock.url, "bucket": "shop"}


def fault(status, code, **headers):
    return Reply(
        status, body=f"<Error><Code>{code}</Code><Message>Scripted.</Message></Error>", headers=headers
    )


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.gz", "a.parquet", "ä b+c.xlsx"])
def test_what_is_written_reads_back_the_same(place, get, name):
    written = outputs_of("s3_write", {**place, "key": f"out/{name}"}, data_in=ROWS)["data_out"]

    read = outputs_of("s3_ingest", {**place, "key": f"out/{name}"})

    assert read["data_out"].to_pylist() == ROWS
    size = get(f"out/{name}")["ContentLength"]
    assert written == {"url": f"s3://{place['bucket']}/out/{name}", "rows": 2, "bytes": size}


def test_a_prefix_reads_files_as_people_save_them(place, put):
    put("day/1.csv", "\ufeffExport\r\n\r\nzip;amount\r\n00123;1,5\r\n;\r\n".encode())
    put("day/late/2.csv.gz", gzip.compress(b"Zip;Amount\n99999;1.234,25\n"))
    for other in ("day/_SUCCESS", "day/.1.csv.crc", "day/notes.md", "night/3.csv"):
        put(other, b"not data")

    outputs = outputs_of(
        "s3_ingest", {**place, "prefix": "day/", "pattern": "*.csv*", "source_column": "file"}
    )

    assert outputs["data_out"].to_pylist() == [
        {"zip": "00123", "amount": 1.5, "file": f"s3://{place['bucket']}/day/1.csv"},
        {"zip": "99999", "amount": 1234.25, "file": f"s3://{place['bucket']}/day/late/2.csv.gz"},
    ]


def test_a_listing_of_more_than_one_page_is_followed_to_its_end(place, put):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: put(f"n/{n:04}.json", f'{{"n": {n}}}'.encode()), range(1020)))

    table = outputs_of("s3_ingest", {**place, "prefix": "n/", "pattern": "*0.json"})["data_out"]

    assert table["n"].to_pylist() == list(range(0, 1020, 10))


def test_nothing_there_is_an_error_unless_allowed(place):
    for where, named in [({"prefix": "no/"}, "allow_empty"), ({"key": "no.csv"}, "NoSuchKey")]:
        error = failure_of("s3_ingest", place | where)
        assert named in str(error) and f"s3://{place['bucket']}/no" in str(error)
        assert not error.retryable

    config = {**place, "prefix": "no/", "allow_empty": True, "types": {"id": "integer"}}
    assert outputs_of("s3_ingest", config)["data_out"] == pa.table({"id": pa.array([], pa.int64())})


def test_one_bad_object_fails_the_whole_read_by_name(place, put):
    put("1.csv", b"a,b\n1,2\n")
    put("2.csv", b"a,b\n1,2\n3,4\n5,6,7\n")

    assert "/2.csv: row 4" in str(failure_of("s3_ingest", {**place, "prefix": ""}))


def test_a_large_object_goes_up_in_parts_and_streams_down(place, get):
    table = pa.table({"noise": [random.Random(n).randbytes(2**20) for n in range(10)]})
    config = {**place, "key": "large.parquet"}

    outputs_of("s3_write", config, data_in=table)

    assert get("large.parquet")["ETag"].endswith('-2"')
    assert outputs_of("s3_ingest", config)["data_out"] == table
    assert "max_megabytes" in str(failure_of("s3_ingest", {**config, "max_megabytes": 1}))


def test_if_exists_fail_accepts_only_a_repeat_of_the_same_write(place, get):
    config = {**place, "key": "once.csv", "if_exists": "fail"}
    for _ in range(2):
        outputs_of("s3_write", config, data_in=[{"a": "=1+1"}])

    error = failure_of("s3_write", config, data_in=[{"a": "other"}])

    assert "exists" in str(error) and not error.retryable
    stored = get("once.csv")
    assert (stored["Body"].read(), stored["ContentType"]) == (b"a\n'=1+1\n", "text/csv")


@pytest.mark.parametrize("node", ["s3_ingest", "s3_write"])
def test_a_refused_key_is_not_retried_and_not_recorded(tmp_path, place, monkeypatch, dagy_home, node):
    monkeypatch.setenv("DAGY_SECRET_S3", "made-up/wrong+key")
    config = {**place, "key": "a.csv", "access_key_id": "testing", "secret_access_key": "${{ secrets.S3 }}"}

    run = run_in_flow(tmp_path, node, config, {"data_in": ROWS} if node == "s3_write" else {}, retries=3)

    assert "answered 403: SignatureDoesNotMatch" in run.error["message"]
    assert run.nodes["it"].attempts == 1
    assert "wrong+key" not in everything_recorded(run, dagy_home)


def test_throttling_is_retried_by_the_engine_alone(tmp_path, scripted, http_mock):
    slow_down = fault(503, "SlowDown", **{"Retry-After": "7"})
    http_mock.on("/shop/a.csv", slow_down, fault(500, "InternalError"), Reply(body="a\n1\n"))
    config = {**scripted, "key": "a.csv"}

    error = failure_of("s3_ingest", config)
    run = run_in_flow(tmp_path, "s3_ingest", config, retries=1, retry_delay_seconds=0)

    assert (error.retryable, error.retry_after) == (True, 7)
    assert run.outputs["result"].to_pylist() == [{"a": 1}]
    assert (run.nodes["it"].attempts, len(http_mock.requests)) == (2, 3)


@pytest.mark.parametrize("promised", [100, 20 << 20])
def test_a_download_that_breaks_off_gives_no_short_table(scripted, http_mock, promised):
    http_mock.on("/shop/a.csv", Reply(body="a\n1\n", headers={"Content-Length": promised}))

    assert failure_of("s3_ingest", {**scripted, "key": "a.csv"}).retryable


def test_an_upload_whose_part_fails_is_aborted(scripted, http_mock):
    def bucket(request):
        if request.method == "POST":
            return Reply(
                body="<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>"
            )
        return (
            fault(503, "SlowDown") if request.query.get("partNumber") == "2" else Reply(headers={"ETag": "e"})
        )

    http_mock.on("/shop/large.bin", bucket)

    error = failure_of("s3_write", {**scripted, "key": "large.bin"}, data_in=bytes(9 << 20))

    assert error.retryable and "SlowDown" in str(error)
    assert [request.method for request in http_mock.requests if request.method != "PUT"] == ["POST", "DELETE"]


def test_a_server_that_is_down_is_worth_retrying():
    config = {"endpoint_url": f"http://127.0.0.1:{free_port()}", "bucket": "shop", "key": "a.csv"}

    assert failure_of("s3_ingest", config).retryable


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"bucket": "s3://shop/day", "key": "a.csv"}, "only the bucket's name"),
        ({"bucket": "shop"}, "either 'key' or 'prefix'"),
    ],
)
def test_a_wrong_place_is_found_before_the_run(config, named):
    ((_, message),) = node_registry.get("s3_ingest").check_config(config)

    assert named in message


def test_an_anonymous_read_is_not_signed_and_needs_no_credentials(scripted, http_mock, place, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    http_mock.on("/shop/a.csv", Reply(body="n\n1\n"))
    config = {"key": "a.csv", "anonymous": True}

    assert outputs_of("s3_ingest", scripted | config)["data_out"].to_pylist() == [{"n": 1}]
    assert http_mock.requests[0].headers["Authorization"] is None
    assert "AccessDenied" in str(failure_of("s3_ingest", place | config))
    assert "'anonymous'" in str(failure_of("s3_ingest", scripted | {"key": "a.csv"}))


@pytest.mark.parametrize(
    ("setting", "first", "signed"),
    [
        ({"region": "eu-west-1"}, "eu-west-2", "eu-west-1"),
        ({}, "eu-west-2", "eu-west-2"),
        ({}, "", "eu-west-3"),
    ],
)
def test_the_region_is_chosen_as_aws_tools_choose_it(
    scripted, http_mock, monkeypatch, setting, first, signed
):
    monkeypatch.setenv("AWS_REGION", first)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-3")
    http_mock.on("/shop/a.csv", Reply())

    outputs_of("s3_write", {**scripted, **setting, "key": "a.csv"}, data_in=ROWS)

    assert f"/{signed}/s3/" in http_mock.requests[0].headers["Authorization"]
