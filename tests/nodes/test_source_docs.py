"""Run the flows in docs/reference/sources.md, on the servers that the nodes' own tests use."""

import re
from pathlib import Path

import pytest

import dagy
from tests.support.bigquery import FakeBigQuery
from tests.support.http_mock import Reply
from tests.support.kafka import Topic
from tests.support.services import require_module, s3_client

PAGE = (Path(__file__).parents[2] / "docs" / "reference" / "sources.md").read_text()
FLOWS = {name: text for text, name in re.findall(r"```yaml test\n(dagy: 1\nname: (\w+)\n.*?)```", PAGE, re.S)}


@pytest.fixture
def rows_read(tmp_path):
    def rows_read(flow, **params):
        (tmp_path / "flow.yaml").write_text(flow)
        run = dagy.run(tmp_path / "flow.yaml", params)
        assert run.state == "completed", run.error
        return run.outputs["rows"]

    return rows_read


def test_s3(rows_read, s3_endpoint, s3_bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    s3_client(s3_endpoint).put_object(Bucket=s3_bucket, Key="exports/a.csv", Body=b"id\n1\n2\n")

    assert rows_read(FLOWS["s3"], bucket=s3_bucket) == 2


def test_http(rows_read, http_mock, monkeypatch):
    monkeypatch.setenv("DAGY_SECRET_API_TOKEN", "made-up")
    pages = [Reply(json={"data": [{"id": 1}], "meta": {"next": cursor}}) for cursor in ("a", None)]

    assert rows_read(FLOWS["http"], url=http_mock.on("/orders", *pages)) == 2


def test_kafka(rows_read):
    topic = Topic()
    topic.send_numbers(range(3))
    where = {"brokers": topic.config["bootstrap_servers"], "topic": topic.name}

    assert [rows_read(FLOWS["kafka"], **where) for _ in range(2)] == [3, 0]


def test_bigquery(rows_read, http_mock):
    require_module("google.cloud.bigquery")
    FakeBigQuery(http_mock)
    unsigned = f"anonymous: true\n      endpoint_url: {http_mock.url}"
    flow, replaced = re.subn("credentials: .*", unsigned, FLOWS["bigquery"])
    assert replaced == 1

    assert rows_read(flow) == 1
