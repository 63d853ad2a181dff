import datetime as dt
import json
import os
import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import product
from pathlib import Path
from urllib.request import urlopen

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dagy
from dagy.nodes import ExecutionContext
from dagy.nodes.builtin._batches import batches
from dagy.nodes.builtin.vector.chroma import _filters as chroma_filters
from tests.support.http_mock import Reply
from tests.support.nodes import attempt, failure_of, outputs_of, run_in_flow
from tests.support.services import free_port, require_module, wait_until_serving
from tests.support.vector_stores import FakePinecone, FakeWeaviate

ROWS = [
    {"id": "east", "text": "to the east", "embedding": [1, 0], "side": "right", "year": 2026},
    {"id": "north-east", "text": "in between", "embedding": [1, 1], "side": "right", "year": 2027},
    {"id": "north", "text": "to the north", "embedding": [0, 1], "side": "top", "year": 2027},
]


class Store:
    def __init__(self, node_type, config, fake=None):
        self.node_type, self.config, self.fake = node_type, config, fake

    def __call__(self, operation, data=None, **config):
        config = self.config | {"operation": operation} | config
        return outputs_of(self.node_type, config, data_in=data)["data_out"]

    def fails(self, operation, data=None, **config):
        return failure_of(self.node_type, self.config | {"operation": operation} | config, data_in=data)

    def nearest(self, vector=(1, 0), **config):
        return [match["id"] for match in self("query", list(vector), **config)]


@pytest.fixture
def chroma(tmp_path):
    require_module("chromadb")
    return Store("chroma", {"path": str(tmp_path / "index"), "collection": "docs"})


@pytest.fixture
def pinecone(http_mock):
    require_module("pinecone")
    fake = FakePinecone(http_mock)
    return Store("pinecone", fake.config, fake)


@pytest.fixture
def weaviate(http_mock):
    require_module("weaviate")
    with FakeWeaviate(http_mock) as fake:
        yield Store("weaviate", fake.config, fake)


@pytest.fixture
def pgvector(pgvector_server):
    return Store("pgvector", {"url": pgvector_server.create_database(), "table": "docs"})


@pytest.fixture(params=["chroma", "pgvector", "pinecone", "weaviate"])
def store(request):
    return request.getfixturevalue(request.param)


def test_a_query_gives_the_nearest_records_first(store):
    assert store("upsert", pa.Table.from_pylist(ROWS)) == ["east", "north-east", "north"]

    first, second = store("query", [2, 0], top_k=2)

    assert first == {
        "query": 0,
        "id": "east",
        "score": pytest.approx(1),
        "text": "to the east",
        "metadata": {"side": "right", "year": 2026},
    }
    assert (second["id"], second["score"]) == ("north-east", pytest.approx(0.7071, abs=1e-3))
    several = store("query", [ROWS[2], ROWS[0]], top_k=1)
    assert [(match["query"], match["id"]) for match in several] == [(0, "north"), (1, "east")]


def test_a_filter_needs_every_field_and_any_of_its_values(store):
    store("upsert", ROWS)
    assert store.nearest(filter={"side": "right", "year": 2027}) == ["north-east"]
    assert store.nearest(filter={"side": ["top", "left"]}) == ["north"]
    assert store.nearest(filter={"side": "left"}) == []
    assert store.nearest(filter={"side": []}) == []


def test_a_filter_matches_whole_values_in_fields_that_came_later(store):
    sources = ["report.md", "old/report.md", "Report.md", " report.md", "md.report"]
    rows = [{"id": name, "embedding": [1, n], "source": name} for n, name in enumerate(sources)]
    store("upsert", [ROWS[2], *rows], batch_size=1)

    assert store.nearest([0, 1], filter={"source": "report.md"}, top_k=1) == ["report.md"]
    store("delete", filter={"source": "report.md"})

    assert store.nearest(top_k=9) == [*sources[1:], "north"]


def test_a_filter_looks_into_lists(store):
    tags = {"both": ["red", "dark blue"], "one": ["blue"], "other": ["dark red"]}
    store("upsert", [{"id": key, "embedding": [1, n], "tags": tags[key]} for n, key in enumerate(tags)])

    assert store.nearest(filter={"tags": ["blue", "red"]}) == ["both", "one"]
    store("upsert", {"id": "one", "embedding": [1, 1]})
    store("delete", filter={"tags": ["red", "blue"]})

    assert store.nearest() == ["one", "other"]


def test_a_filter_tells_types_apart_and_knows_no_absent_field(store):
    store("upsert", [ROWS[0] | {"n": 1, "on": True, "code": "1"}, ROWS[1] | {"n": 1.5, "on": False}])

    assert (
        store.nearest(filter={"n": [1.0, 1.5]})
        == store.nearest(filter={"on": [True, False]})
        == store.nearest()
    )
    assert store.nearest(filter={"n": [1, "1.5", False], "code": [1, "1"]}) == ["east"]
    for nothing in ({"n": "1"}, {"n": True}, {"on": 1}, {"code": 1}, {"absent": "x"}):
        assert store.nearest(filter=nothing) == []
        store("delete", filter=nothing)
    assert len(store.nearest()) == 2


def test_a_filter_may_have_many_values(store):
    store("upsert", ROWS)
    sides = ["top", *map(str, range(1200)), "right"]

    assert store.nearest(filter={"side": sides, "year": [2027]}) == ["north-east", "north"]
    store("delete", filter={"side": sides, "year": 2027})

    assert store.nearest() == ["east"]


def test_a_field_may_have_a_name_that_the_store_uses(store):
    fields = {
        "id": "7",
        "vector": "v",
        "record_id": "r",
        "text": "a caption",
        "unit price_€": 2.5,
        "2024": "x",
    }
    row = {"key": "a", "body": "the body", "embedding": [1, 0], **fields}
    store("upsert", [row, row | {"key": "b", "id": "8"}], id_column="key", text_column="body")

    [match] = store("query", [1, 0], filter={"id": "7", "record_id": "r", "unit price_€": 2.5})

    assert (match["id"], match["text"], match["metadata"]) == ("a", "the body", fields)


def test_an_upsert_replaces_the_whole_record(store):
    store("upsert", ROWS)
    store("upsert", {"id": "east", "embedding": [-1, 0], "side": "left"})

    [match] = store("query", [-1, 0], top_k=1)

    assert (match["id"], match["text"], match["metadata"]) == ("east", None, {"side": "left"})
    assert len(store.nearest()) == 3


def test_records_are_deleted_by_id_or_by_filter(store):
    store("upsert", [*ROWS, {**ROWS[0], "id": "again"}, {**ROWS[2], "id": "kept"}])

    assert store("delete", ["north", "never stored"]) == ["north", "never stored"]
    store("delete", filter={"side": []})
    assert len(store.nearest()) == 4
    store("delete", filter={"side": "right"})

    assert store.nearest() == ["kept"]


def test_nothing_to_store_and_nothing_to_delete_are_no_errors(store):
    assert store("upsert", []) == store("query", []) == store("delete", []) == []
    assert store("delete", "east") == ["east"]
    assert store("delete", filter={"side": "right"}) == []


def test_awkward_metadata_is_stored_without_losing_digits(store):
    cells = {"big": 2**53 + 1, "price": Decimal("1.10"), "day": dt.date(2027, 1, 2), "nested": {"a": 1}}
    absent = {"gap": None, "nan": float("nan"), "none": []}
    store("upsert", [{"id": 7, "embedding": [1, 0], "metadata": {"tags": ["a", "b"]}, **cells, **absent}])

    [match] = store("query", [1, 0])

    texts = {"big": "9007199254740993", "price": "1.10", "day": "2027-01-02", "nested": '{"a": 1}'}
    assert (match["id"], match["metadata"]) == ("7", {"tags": ["a", "b"], **texts})
    assert store.nearest(filter={"big": 2**53 + 1}) == ["7"]


def test_many_records_go_in_batches(store):
    rows = [{"ID": f"r{n}", "Embedding": [1, n]} for n in range(1100)]

    assert len(store("upsert", rows, batch_size=500)) == 1100

    assert not store.fake or store.fake.batches == [500, 500, 100]
    assert store.nearest([1, 0], top_k=1) == ["r0"]


def test_rows_without_ids_are_stored_once_however_often_they_are_sent(chroma):
    rows = [{"text": "same", "embedding": [1, 0], "source": name} for name in ("a.md", "b.md", "b.md")]
    assert chroma("upsert", rows) == chroma("upsert", rows)
    assert len(chroma.nearest()) == 2


@pytest.mark.parametrize(
    ("operation", "data", "config", "cause"),
    [
        ("upsert", [ROWS[0], ROWS[0]], {}, "Row 2 repeats the id 'east'"),
        ("upsert", [ROWS[0], {**ROWS[1], "id": None}], {}, "Row 2 has no id"),
        ("upsert", [ROWS[0], {**ROWS[1], "embedding": None}], {}, "Row 2 has no vector"),
        ("upsert", [{**ROWS[0], "embedding": [float("nan")]}], {}, "Row 1 has no vector"),
        ("upsert", [ROWS[0], {**ROWS[1], "embedding": [1]}], {}, "Row 2 has a vector of 1 numbers"),
        ("upsert", ROWS, {"vector_column": "embeding"}, "Did you mean 'embedding'"),
        ("upsert", ["text"], {}, "Upsert takes rows"),
        ("upsert", None, {}, "Connect data_in"),
        ("query", "a question", {}, "through llm_embed first"),
        ("query", [1, 0], {"filter": {"year": {"$gt": 1}}}, "a value or a list of values"),
        ("delete", None, {"filter": {"year": float("nan")}}, "a value or a list of values"),
        ("delete", None, {}, "either ids"),
        ("delete", ["east"], {"filter": {"side": "top"}}, "either ids"),
    ],
)
def test_bad_input_is_refused_before_any_request(pinecone, http_mock, operation, data, config, cause):
    error = pinecone.fails(operation, data, **config)
    assert cause in str(error)
    assert not error.retryable
    assert not http_mock.requests


@given(st.lists(st.integers(0, 30)), st.integers(1, 5), st.integers(1, 40))
def test_batches_keep_every_item_in_order_within_both_limits(sizes, most, most_bytes):
    made = list(batches(sizes, most, most_bytes, int))
    assert [size for batch in made for size in batch] == sizes
    assert all(0 < len(batch) <= most and (sum(batch) <= most_bytes or len(batch) == 1) for batch in made)


def test_pinecone_requests_stay_under_two_megabytes(pinecone):
    pinecone("upsert", [{"id": n, "embedding": [-1 / 3e5] * 1536} for n in range(150)])
    assert len(pinecone.fake.records) == 150
    assert len(pinecone.fake.batches) > 1


def test_throttling_that_outlasts_pinecones_client_is_left_to_the_nodes_retries(pinecone, http_mock):
    throttled = Reply(429, json={"message": "slow down"}, headers={"Retry-After": "0"})
    http_mock.on("/vectors/upsert", throttled, pinecone.fake.upsert)
    assert len(pinecone("upsert", ROWS)) == 3

    http_mock.on("/vectors/upsert", throttled)
    error = pinecone.fails("upsert", ROWS)
    assert "Pinecone answered 429" in str(error)
    assert (error.retryable, error.retry_after) == (True, 0)
    assert len(http_mock.requests) == 2 + 4

    spent = {"code": "RESOURCE_EXHAUSTED", "message": "no write units", "reason": "MONTHLY_LIMIT_EXCEEDED"}
    http_mock.on("/vectors/upsert", Reply(429, json={"error": spent}))
    error = pinecone.fails("upsert", ROWS)
    assert "monthly quota" in str(error) and not error.retryable


def test_a_failed_batch_fails_the_node_and_the_next_attempt_starts_there(pinecone, http_mock):
    http_mock.on("/vectors/upsert", pinecone.fake.upsert, Reply(400, body="too big"), pinecone.fake.upsert)
    context = ExecutionContext(upstream_results={"data_in": ROWS})
    config = pinecone.config | {"batch_size": 2}

    assert "first 2 of 3 records were done" in attempt("pinecone", config, context).error
    assert attempt("pinecone", config, context).success
    assert pinecone.fake.batches == [2, 1]


def test_a_resume_into_another_table_stores_every_record_there(pgvector, tmp_path):
    pgvector("upsert", ROWS[0])
    with require_module("psycopg").connect(pgvector.config["url"]) as database:
        database.execute("ALTER TABLE docs ADD CHECK (id <> 'north')")
    failed = run_in_flow(tmp_path, "pgvector", pgvector.config | {"batch_size": 2}, {"data_in": ROWS})
    assert "first 2 of 3 records were done" in failed.error["message"]
    flow = tmp_path / "flow.json"
    flow.write_text(flow.read_text().replace('"docs"', '"other"'))

    assert dagy.resume(failed.id).state == "completed"
    assert len(pgvector.nearest(table="other")) == 3


def test_pinecone_storing_part_of_a_batch_is_a_failure(pinecone, http_mock):
    http_mock.on("/vectors/upsert", Reply(json={"upsertedCount": 2}))
    assert "only 2 of a batch of 3" in str(pinecone.fails("upsert", ROWS))


@pytest.mark.parametrize("name", ["pinecone", "weaviate"])
def test_a_refused_key_is_final_and_not_shown(name, request):
    error = request.getfixturevalue(name).fails("upsert", ROWS, api_key="wrong-key")
    assert f"{name.title()} answered 401" in str(error)
    assert "wrong-key" not in str(error)
    assert not error.retryable


def test_weaviate_refusing_one_record_is_a_failure(weaviate):
    weaviate.fake.refused_ids = {"north"}
    assert "refused 1 of a batch of 3 records. The first is 'north'" in str(weaviate.fails("upsert", ROWS))


def test_what_weaviates_client_gives_up_on_is_left_to_the_nodes_retries(weaviate, monkeypatch):
    from grpc import StatusCode

    weaviate.fake.aborts = [StatusCode.RESOURCE_EXHAUSTED]
    assert weaviate.fails("upsert", ROWS).retryable

    monkeypatch.setattr("weaviate.retry.time", type("Clock", (), {"sleep": staticmethod(lambda _: None)}))
    weaviate.fake.aborts = [StatusCode.UNAVAILABLE] * 20
    error = weaviate.fails("upsert", ROWS)
    assert "Weaviate answered 503" in str(error)
    assert len(weaviate.fake.aborts) < 19
    assert error.retryable


def test_weaviate_filters_on_whole_values_in_a_collection_that_it_makes(weaviate):
    assert "no collection 'Docs'" in str(weaviate.fails("query", [1, 0]))
    weaviate("upsert", ROWS)
    weaviate("upsert", ROWS[0] | {"source": "a.md", "tags": ["x"]})
    tokenization = {name: field["tokenization"] for name, field in weaviate.fake.properties.items()}
    whole = dict.fromkeys(["record_id", "side", "source", "tags"], "field")
    assert tokenization == whole | {"text": "word", "year": None}


def test_weaviate_filters_on_whole_values_in_a_collection_that_splits_them(weaviate, monkeypatch):
    monkeypatch.setattr("dagy.nodes.builtin.vector._weaviate_collection._PAGE", 3)
    weaviate("upsert", ROWS[0])
    for name, kind in {"source": "text", "owner": "uuid", "page": "int"}.items():
        weaviate.fake.add_property({"name": name, "dataType": [kind]})
    sources = [*["old/report.md"] * 20, *["report.md"] * 7, "it"]
    more = {"owner": str(uuid.UUID(int=7)), "page": 2}
    weaviate("upsert", [{"id": n, "embedding": [1, n], "Source": s, **more} for n, s in enumerate(sources)])

    assert weaviate.nearest(filter={"Source": "report.md", **more}, top_k=2) == ["20", "21"]
    assert weaviate.nearest(filter={"source": "it"}) == ["27"]
    weaviate("delete", filter={"source": "report.md"})
    weaviate("delete", filter={"source": "it"})
    assert set(weaviate.nearest(top_k=99)) == {"east", *map(str, range(20))}

    monkeypatch.setattr("dagy.nodes.builtin.vector._weaviate_collection._MOST_RESULTS", 10)
    assert "word by word" in str(weaviate.fails("query", [1, 0], filter={"source": "report.md"}))


def test_weaviate_refuses_two_fields_that_it_would_merge(weaviate):
    assert "'side' and 'Side'" in str(weaviate.fails("upsert", ROWS[0] | {"Side": "left"}))


def test_pgvector_gives_every_match_that_its_index_would_miss(pgvector):
    rows = [{"id": n, "embedding": [1, n / 500], "far": n >= 1197} for n in range(1200)]
    pgvector("upsert", [*rows, {"id": "nowhere", "embedding": [0, 0]}])
    pgvector.config["url"] += "?options=-cenable_sort%3Doff"  # as the planner chooses on a large table

    assert pgvector.nearest(filter={"far": True}) == ["1197", "1198", "1199"]
    *found, last = pgvector("query", [1, 0], top_k=2000)
    assert (len(found), last["id"], last["score"]) == (1200, "nowhere", 0)


def test_pgvector_makes_one_table_for_many_writers_whatever_its_name(pgvector):
    pgvector.config["table"] = 'public.100% "Docs"; --'
    rows = [{"id": n, "embedding": [1] * 3072} for n in range(4)]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: pgvector("upsert", row), rows))

    assert sorted(pgvector.nearest([1] * 3072)) == list("0123")


def test_pgvector_names_what_is_wrong(pgvector):
    assert "no table 'docs'. Upsert into it first" in str(pgvector.fails("query", [1, 0]))
    pgvector("upsert", ROWS)
    errors = {
        "expected 2 dimensions, not 3": pgvector.fails("upsert", {"id": "a", "embedding": [1, 2, 3]}),
        "'east' holds a NUL": pgvector.fails("upsert", ROWS[0] | {"tags": ["a\0"]}),
        "needs the columns id": pgvector.fails("query", [1, 0], table="pg_am"),
    }
    assert all(cause in str(error) and not error.retryable for cause, error in errors.items()), errors
    assert pgvector.fails("upsert", ROWS, url=f"postgresql://127.0.0.1:{free_port()}/db").retryable


def test_chroma_clouds_filters_keep_within_its_quota():
    where = {"side": list("abcdefg"), "year": [2026, 2027, 2028]}
    parts = list(map(json.dumps, chroma_filters(where, 8)))
    assert max(part.count("$eq") + part.count("$contains") for part in parts) <= 8
    assert all(
        any(f'"{a}"' in part and str(b) in part for part in parts) for a, b in product(*where.values())
    )


def test_a_pinecone_that_is_down_is_worth_a_retry(pinecone, monkeypatch):
    monkeypatch.setattr("pinecone._internal.http_client._retry_sleep", lambda _: None)
    assert pinecone.fails("upsert", ROWS, host=f"http://127.0.0.1:{free_port()}").retryable


@pytest.mark.parametrize("name", ["chroma", "weaviate"])
def test_a_server_that_is_down_is_worth_a_retry(name):
    require_module({"chroma": "chromadb"}.get(name, name))
    error = Store(name, {"url": f"http://127.0.0.1:{free_port()}", "collection": "docs"}).fails(
        "upsert", ROWS
    )
    assert "could not be reached" in str(error)
    assert error.retryable


def test_chroma_names_a_missing_database_and_a_changed_dimension(chroma):
    assert "Upsert into it first" in str(chroma.fails("query", [1, 0]))
    chroma("upsert", ROWS)
    assert "other" in str(chroma.fails("query", [1, 0], collection="other"))
    error = chroma.fails("upsert", [{"id": "a", "embedding": [1, 2, 3]}])
    assert "dimension" in str(error)
    assert not error.retryable


@pytest.mark.parametrize(("status", "retry_after"), [(401, None), (429, 7)])
def test_a_chroma_server_that_refuses(http_mock, status, retry_after):
    require_module("chromadb")
    http_mock.on("/api/v2/auth/identity", Reply(status, body="no", headers={"Retry-After": "7"}))
    store = Store("chroma", {"url": http_mock.url, "collection": "docs", "api_key": "made-up"})

    error = store.fails("upsert", ROWS)

    assert f"Chroma answered {status}" in str(error)
    assert (error.retryable, error.retry_after) == (status == 429, retry_after)
    assert http_mock.requests[0].headers["x-chroma-token"] == "made-up"


def test_a_real_chroma_server(tmp_path):
    require_module("chromadb")
    program = shutil.which("chroma", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    port, log = free_port(), tmp_path / "log"
    command = [program, "run", "--path", tmp_path / "data", "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output:
        server = subprocess.Popen(command, cwd=tmp_path, stdout=output, stderr=output)
    try:
        url = f"http://127.0.0.1:{port}"
        wait_until_serving(server, lambda: urlopen(f"{url}/api/v2/heartbeat", timeout=5).close(), log)
        store = Store("chroma", {"url": url, "collection": "docs"})

        store("upsert", ROWS)
        store("delete", "east")

        assert store.nearest() == ["north-east", "north"]

        context = ExecutionContext(upstream_results={"data_in": list(range(700))})
        assert attempt("chroma", store.config | {"operation": "delete"}, context).success
        batch_sizes = [int(step.rpartition(":")[2]) for step in context.recorder.steps]
        assert batch_sizes == [300, 300, 100]  # all that Chroma Cloud takes
    finally:
        server.kill()
        server.wait()
