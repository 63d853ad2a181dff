import base64
import gzip
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

import dagy
from dagy.nodes import node_registry
from dagy.nodes.traits import Traits
from dagy.spec.credentials import Credential
from tests.support.http_mock import HttpMock, Reply
from tests.support.nodes import everything_recorded, failure_of, outputs_of, run_in_flow, zipped
from tests.support.services import free_port


def ids(url, **config):
    return outputs_of("http_ingest", {"url": url, **config})["data_out"]["id"].to_pylist()


def refusal(url, **config):
    error = failure_of("http_ingest", {"url": url, **config})
    assert not error.retryable
    return str(error)


def page(id, following=None):
    return Reply(json=[{"id": id}], headers={"Link": f'<{following}>; rel="next"'} if following else {})


def test_a_request_carries_its_query_headers_body_and_token(http_mock):
    url = http_mock.on("/items", Reply(json=[{"id": 2**53 + 1}])) + "?fixed=1"
    config = {"method": "POST", "query": {"q": "a&b=c", "n": 2, "unset": None}, "headers": {"X-Version": 2}}

    outputs = outputs_of("http_ingest", {"url": url, "body": {"a": [1]}, "token": "t0ken\n", **config})

    (request,) = http_mock.requests
    assert (request.method, request.json()) == ("POST", {"a": [1]})
    assert request.query == {"fixed": "1", "q": "a&b=c", "n": "2"}
    assert (request.headers["Authorization"], request.headers["X-Version"]) == ("Bearer t0ken", "2")
    assert outputs["data_out"].to_pylist() == [{"id": 2**53 + 1}]
    assert outputs["metadata_out"] == {
        "rows": 1,
        "columns": ["id"],
        "pages": 1,
        "status": 200,
        "warnings": [],
    }


def test_the_other_ways_to_sign_in(http_mock):
    url = http_mock.on("/items", page(1))

    ids(url, username="ada", password="pä:ss")
    ids(url, token="t0ken", token_header="X-API-Key")

    basic, keyed = (request.headers for request in http_mock.requests)
    assert base64.b64decode(basic["Authorization"].removeprefix("Basic ")).decode() == "ada:pä:ss"
    assert (keyed["X-API-Key"], keyed["Authorization"]) == ("t0ken", None)


@pytest.mark.parametrize(
    ("text", "sent_as", "label"),
    [("chef\u2019s 5€", "cp1252", "ISO-8859-1"), ("①髙", "cp932", "Windows-31J"), ("é", "utf-16", "utf-8")],
)
def test_a_charset_means_what_it_does_in_a_browser(http_mock, text, sent_as, label):
    for kind, body in [("text/csv", f"id\n{text}\n"), ("application/json", f'{{"id": "{text}"}}')]:
        reply = Reply(body=body.encode(sent_as), headers={"Content-Type": f"{kind}; charset={label}"})

        assert ids(http_mock.on(f"/{kind}", reply)) == [text]


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("/export", "id;n\né;1\n".encode("cp1252"), {"Content-Type": "text/csv; charset=windows-1252"}),
        ("/export.csv", "id\né\n", {"Content-Type": "text/plain"}),
        ("/export", '{"id": "é"}\n', {"Content-Type": "application/x-ndjson"}),
        ("/export.json", gzip.compress('[{"id": "é"}]'.encode()), {"Content-Encoding": "gzip"}),
        ("/export.json.gz", gzip.compress('[{"id": "é"}]'.encode()), {}),
        ("/export.zip", zipped({"a.csv": "id\né\n"}), {}),
    ],
    ids=range(6),
)
def test_the_format_comes_from_the_content_type_or_the_name(http_mock, path, body, headers):
    assert ids(http_mock.on(path, Reply(body=body, headers=headers))) == ["é"]


@pytest.mark.parametrize("reply", [Reply(204), Reply(json=[])])
def test_an_empty_reply_is_an_empty_table_with_the_declared_columns(http_mock, reply):
    url = http_mock.on("/items", reply)

    assert outputs_of("http_ingest", {"url": url})["metadata_out"]["rows"] == 0
    assert ids(url, types={"id": "integer"}) == []


def test_link_headers_are_followed_to_the_end(http_mock):
    url = http_mock.on("/items", page(1, "/items?page=2"), page(2, "last"))
    http_mock.on("/last", page(3))

    assert ids(url, query={"page": 1}, token="t0ken") == [1, 2, 3]
    assert [request.query.get("page") for request in http_mock.requests] == ["1", "2", None]
    assert {request.headers["Authorization"] for request in http_mock.requests} == {"Bearer t0ken"}


@pytest.mark.parametrize("last", [{"next": None}, {"next": ""}, {}, {"next": "b"}])
@pytest.mark.parametrize("in_body", [False, True])
def test_a_cursor_is_followed_past_an_empty_page_to_the_end(http_mock, last, in_body):
    pages = [([{"id": 1}], {"next": 0}), ([], {"next": "a&"}), ([{"id": 2}], {"next": "b"}), ([], last)]
    url = http_mock.on("/items", *(Reply(json={"data": rows, "meta": meta}) for rows, meta in pages))
    paging = {
        "records": "data",
        "cursor_path": "meta.next",
        "cursor_param": "after",
        "cursor_in_body": in_body,
    }

    assert ids(url, method="POST", **paging) == [1, 2]
    sent = [(request.json() if in_body else request.query).get("after") for request in http_mock.requests]
    assert sent == [None, 0 if in_body else "0", "a&", "b"]


def test_a_cursor_may_be_a_url_or_the_last_rows_id(http_mock):
    by_url = http_mock.on("/a", Reply(json={"id": 1, "next": "/a?page=2"}), Reply(json={"id": 2}))
    by_id = http_mock.on("/b", Reply(json=[{"id": 1}, {"id": 2}]), Reply(json=[]))

    assert ids(by_url, cursor_path="next") == [1, 2]
    assert ids(by_id, cursor_path="-1.id", cursor_param="starting_after") == [1, 2]
    assert http_mock.requests[-1].query == {"starting_after": "2"}


def test_pages_that_wrap_their_rows_get_a_hint(http_mock):
    url = http_mock.on("/a", Reply(json={"data": [{"id": 1}], "next": "/a?p=2"}), Reply(json={"data": []}))

    (warning,) = outputs_of("http_ingest", {"url": url, "cursor_path": "next"})["metadata_out"]["warnings"]

    assert "set 'records' to data" in warning


@pytest.mark.parametrize(
    ("replies", "config", "named"),
    [
        ([page(1, "/items?p=2")], {}, "a page already read"),
        ([page(1, "?p=2"), page(2, "?p=3")], {"max_pages": 2}, "Raise 'max_pages'"),
        ([Reply(json={"next": "abc"})], {"cursor_path": "next"}, "Set 'cursor_param'"),
        ([Reply(json={"items": []})], {"records": "data"}, "the keys are items"),
        ([page(1, "?p=2"), Reply(404)], {}, "answered 404"),
        ([page(1, "?p=2"), Reply(body="<html>")], {"format": "json"}, "not valid JSON"),
        ([Reply(body="x")], {}, "Set 'format'"),
        (
            [Reply(body=gzip.compress(bytes(2**21)), headers={"Content-Encoding": "gzip"})],
            {"max_megabytes": 1},
            "raise 'max_megabytes'",
        ),
        (
            [Reply(json=["x" * 600_000], headers={"Link": "<?p=2>; rel=next"})],
            {"max_megabytes": 1},
            "raise 'max_megabytes'",
        ),
    ],
)
def test_a_read_that_cannot_be_whole_fails_and_says_why(http_mock, replies, config, named):
    message = refusal(http_mock.on("/items", *replies), **config)

    assert named in message
    assert http_mock.url.removeprefix("http://") in message


def test_credentials_go_to_no_other_server(http_mock):
    with HttpMock() as other:
        elsewhere = other.on("/file", page(1))
        redirecting = http_mock.on("/moved", Reply(302, headers={"Location": elsewhere}))
        linking = http_mock.on("/items", page(1, elsewhere))

        assert ids(redirecting, token="t0ken", token_header="X-API-Key", headers={"X-Team": "7"}) == [1]
        assert "another server" in refusal(linking, token="t0ken")

    (request,) = other.requests
    assert (request.headers["X-API-Key"], request.headers["X-Team"]) == (None, None)


def test_a_throttled_read_waits_as_asked_and_goes_on_from_the_page_that_failed(tmp_path, http_mock):
    times = []

    def timed(reply):
        return lambda _: times.append(time.time()) or reply

    throttled = timed(Reply(429, headers={"Retry-After": "1"}))
    url = http_mock.on("/items", page(1, "?p=2"), throttled, timed(page(2, "?p=3")), Reply(503), page(3))

    run = run_in_flow(tmp_path, "http_ingest", {"url": url}, retries=2, retry_delay_seconds=0)

    assert run.outputs["result"]["id"].to_pylist() == [1, 2, 3]
    assert [request.query.get("p") for request in http_mock.requests] == [None, "2", "2", "3", "3"]
    assert times[1] - times[0] >= 1


def test_a_resume_keeps_no_page_of_a_request_that_was_edited(tmp_path, http_mock):
    url = http_mock.on("/old", page(1, "?p=2"), Reply(503))
    http_mock.on("/new", page(7))
    failed = run_in_flow(tmp_path, "http_ingest", {"url": url})
    flow = tmp_path / "flow.json"
    flow.write_text(flow.read_text().replace("/old", "/new"))

    assert dagy.resume(failed.id).outputs["result"]["id"].to_pylist() == [7]


def test_a_refused_token_is_not_retried_and_not_recorded(tmp_path, http_mock, monkeypatch, dagy_home):
    monkeypatch.setenv("DAGY_SECRET_API", "made-up/t0ken")
    echo = Reply(401, body="made-up/t0ken has expired")
    url = http_mock.on("/items", page(1, "?p=2&key=made-up%2Ft0ken"), echo)

    run = run_in_flow(
        tmp_path, "http_ingest", {"url": url, "query": {"key": "${{ secrets.API }}"}}, retries=3
    )

    assert "answered 401" in run.error["message"] and "has expired" in run.error["message"]
    assert len(http_mock.requests) == 2
    assert "t0ken" not in everything_recorded(run, dagy_home)


@pytest.mark.parametrize("executor", [None, "process"])
def test_a_credential_typed_into_a_header_is_masked_where_it_comes_back(tmp_path, http_mock, executor):
    url = http_mock.on("/items", Reply(401, body="made-up-t0ken has expired"), page("Bearer made-up-t0ken"))
    config = {"url": url, "headers": {"Authorization": "Bearer made-up-t0ken", "X-Csrf-Token": "has"}}

    refused = run_in_flow(tmp_path, "http_ingest", config, executor=executor)
    assert "*** has expired" in refused.error["message"]
    echoed = dagy.resume(refused.id)

    assert echoed.outputs["result"]["id"].to_pylist() == ["Bearer made-up-t0ken"]
    assert "t0ken" not in repr([echoed.to_json(), echoed.logs])


def test_masking_a_header_repeats_no_request_that_was_stored_without(tmp_path, http_mock, monkeypatch):
    config = {"url": http_mock.on("/items", page(1)), "headers": {"X-Api-Key": "made-up-t0ken"}}
    with monkeypatch.context() as earlier:
        earlier.setattr(Credential, "giveaways", [])
        run = run_in_flow(tmp_path, "http_ingest", config)

    assert (dagy.rerun(run.id).state, len(http_mock.requests)) == ("completed", 1)


def test_a_server_that_is_down_or_breaks_off_is_worth_retrying(http_mock):
    cut = http_mock.on("/a.csv", Reply(body="id\n1\n", headers={"Content-Length": 100}))

    for url in (cut, f"http://127.0.0.1:{free_port()}/a.csv"):
        assert failure_of("http_ingest", {"url": url}).retryable


def test_a_cursor_path_that_finds_nothing_is_among_the_warnings(http_mock):
    http_mock.on("/", Reply(json={"items": [{"id": 1}], "next": "b"}))
    config = {"url": http_mock.url, "method": "get", "records": "items", "cursor_path": "nxt"}

    (warning,) = outputs_of("http_ingest", config)["metadata_out"]["warnings"]

    assert "there is no 'nxt' (the keys are items, next)" in warning


@pytest.mark.parametrize(
    ("status", "headers", "wait"),
    [
        (403, {"Retry-After": "60"}, 60),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1700000090"}, 90),
        (429, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "30"}, 30),
        (403, {"X-RateLimit-Remaining": "4999", "X-RateLimit-Reset": "1700000090"}, None),
        (401, {"Retry-After": "60"}, None),
    ],
)
def test_a_refusal_that_says_when_to_come_back_is_throttling(http_mock, monkeypatch, status, headers, wait):
    monkeypatch.setattr("dagy.nodes.builtin._http.time", SimpleNamespace(time=lambda: 1_700_000_000))

    error = failure_of("http_ingest", {"url": http_mock.on("/repos", Reply(status, headers=headers))})

    assert (error.retryable, error.retry_after) == (wait is not None, wait)
    assert ("rate limit" if wait else "Check the credential") in str(error)


@pytest.mark.parametrize(("method", "requests"), [("get", 2), ("POST", 1)])
def test_a_corrected_reader_repeats_only_a_get(tmp_path, http_mock, monkeypatch, method, requests):
    config = {"url": http_mock.on("/items", page(1)), "method": method}
    with monkeypatch.context() as before:
        before.setattr(node_registry.get("http_ingest"), "_traits", Traits())
        first = run_in_flow(tmp_path, "http_ingest", config)

    code = f"import dagy; assert dagy.rerun({first.id!r}).state == 'completed'"
    subprocess.run([sys.executable, "-c", code], check=True)

    assert len(http_mock.requests) == requests
