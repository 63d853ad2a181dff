import datetime as dt
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest

import dagy
from dagy.nodes import ExecutionContext
from tests.support.bigquery import FakeBigQuery, fault
from tests.support.http_mock import Reply
from tests.support.nodes import attempt, failure_of, outputs_of, run_in_flow
from tests.support.services import free_port, require_module

require_module("google.cloud.bigquery")


@pytest.fixture
def bigquery(http_mock):
    return FakeBigQuery(http_mock)


def test_rows_arrive_typed_and_exact_through_the_engine(tmp_path, bigquery):
    kinds = {
        "id": "INTEGER",
        "price": "NUMERIC",
        "at": "TIMESTAMP",
        "day": "DATE",
        "raw": "BYTES",
        "doc": "JSON",
    }
    bigquery.fields = [{"name": name, "type": kind} for name, kind in kinds.items()] + [
        {"name": "tags", "type": "STRING", "mode": "REPEATED"},
        {"name": "to", "type": "RECORD", "fields": [{"name": "zip", "type": "STRING"}]},
    ]
    cells = ["9007199254740993", "0.123456789", "1700000000000001", "2024-02-29", "AP8=", '{"a":1}']
    bigquery.pages = [[[*cells, [{"v": "a"}], {"f": [{"v": "007"}]}], [*[None] * 6, [], None]]]

    run = run_in_flow(tmp_path, "bigquery_ingest", bigquery.config)

    full, empty = run.outputs["result"].to_pylist()
    assert full == {
        "id": 2**53 + 1,
        "price": Decimal("0.123456789"),
        "at": dt.datetime(2023, 11, 14, 22, 13, 20, 1, dt.UTC),
        "day": dt.date(2024, 2, 29),
        "raw": b"\0\xff",
        "doc": '{"a":1}',
        "tags": ["a"],
        "to": {"zip": "007"},
    }
    assert not any(empty.values())
    details = run.nodes["it"].outputs["metadata_out"]
    assert (details["job_id"], details["bytes_billed"]) == (
        bigquery.jobs[0]["jobReference"]["jobId"],
        10 * 2**20,
    )


def test_values_travel_as_typed_parameters(bigquery):
    params = {"name": "x' OR 1=1", "ids": [1, 2], "on": True, "since": dt.datetime(2024, 1, 1, tzinfo=dt.UTC)}

    outputs_of("bigquery_ingest", bigquery.config | {"query": "SELECT @name", "params": params})

    sent = bigquery.jobs[0]["configuration"]["query"]
    assert (sent["query"], sent["useLegacySql"]) == ("SELECT @name", False)
    assert [(each["parameterType"], each["parameterValue"]) for each in sent["queryParameters"]] == [
        ({"type": "STRING"}, {"value": "x' OR 1=1"}),
        (
            {"type": "ARRAY", "arrayType": {"type": "INT64"}},
            {"arrayValues": [{"value": "1"}, {"value": "2"}]},
        ),
        ({"type": "BOOL"}, {"value": "true"}),
        ({"type": "TIMESTAMP"}, {"value": "2024-01-01 00:00:00+00:00"}),
    ]


def test_an_empty_result_keeps_its_columns(bigquery):
    bigquery.pages = [[]]

    assert outputs_of("bigquery_ingest", bigquery.config)["data_out"] == pa.table(
        {"n": pa.array([], pa.int64())}
    )


def test_a_slow_job_is_waited_for_and_its_pages_are_followed(bigquery):
    bigquery.polls_until_done, bigquery.pages = 4, [[["1"], ["2"]], [], [["3"]]]

    assert outputs_of("bigquery_ingest", bigquery.config)["data_out"]["n"].to_pylist() == [1, 2, 3]


def test_the_cost_cap_is_on_by_default(bigquery):
    bigquery.bytes_needed = 11 * 2**30

    error = failure_of("bigquery_ingest", bigquery.config)

    assert "raise 'maximum_bytes_billed'" in str(error) and not error.retryable
    assert outputs_of("bigquery_ingest", bigquery.config | {"maximum_bytes_billed": 2**40})


@pytest.mark.parametrize(
    ("reply", "retryable", "named"),
    [
        (fault(403, "rateLimitExceeded"), True, "rateLimitExceeded"),
        (fault(503, "backendError"), True, "backendError"),
        (Reply(502, body="<html>Bad gateway</html>"), True, "502"),
        (fault(403, "quotaExceeded"), False, "quotaExceeded"),
        (fault(403, "accessDenied"), False, "Check the credential"),
        (fault(401, "authError"), False, "credential"),
        (fault(400, "invalidQuery", "Unrecognized name: nme at [1:8]"), False, "nme at [1:8]"),
    ],
)
def test_the_reason_decides_what_is_retried_and_the_client_itself_retries_nothing(
    bigquery, http_mock, reply, retryable, named
):
    http_mock.on("/bigquery/v2/projects/shop/jobs", reply)

    error = failure_of("bigquery_ingest", bigquery.config)

    assert str(error).startswith("BigQuery") and named in str(error)
    assert (error.retryable, len(http_mock.requests)) == (retryable, 1)


@pytest.mark.parametrize(("reason", "retryable"), [("jobBackendError", True), ("resourcesExceeded", False)])
def test_a_job_that_fails_later_is_judged_by_its_reason(bigquery, reason, retryable):
    bigquery.job_error = reason

    error = failure_of("bigquery_ingest", bigquery.config)

    assert (str(error), error.retryable) == (f"BigQuery: {reason}: The job says no.", retryable)
    assert len(bigquery.jobs) == 1


def test_throttling_is_retried_by_the_engine_until_the_table_is_whole(tmp_path, bigquery):
    bigquery.pages = [[["1"]], [["2"]]]
    bigquery.faults = {"insert": fault(403, "rateLimitExceeded", **{"Retry-After": "9"})}
    assert failure_of("bigquery_ingest", bigquery.config).retry_after == 9
    bigquery.faults = {"insert": fault(403, "rateLimitExceeded"), 1: fault(503, "backendError")}

    run = run_in_flow(tmp_path, "bigquery_ingest", bigquery.config, retries=2, retry_delay_seconds=0)

    assert (run.nodes["it"].attempts, run.outputs["result"]["n"].to_pylist()) == (3, [1, 2])


def test_a_result_that_ends_early_is_no_result(bigquery):
    bigquery.rows_withheld = 1

    error = failure_of("bigquery_ingest", bigquery.config)

    assert error.retryable and "1 of 2 rows" in str(error)


def unavailable():
    return fault(503, "backendError", **{"Retry-After": "0"})


def test_a_failed_poll_leaves_the_job_alone(bigquery):
    bigquery.faults = {"poll": unavailable()}

    assert outputs_of("bigquery_ingest", bigquery.config)["metadata_out"]["rows"] == 1
    assert (len(bigquery.jobs), bigquery.cancelled.is_set()) == (1, False)


@pytest.mark.parametrize(("place", "times"), [("inserted", 1), ("poll", 4), (1, 1)])
def test_a_resumed_run_takes_up_its_job_and_submits_no_other(tmp_path, bigquery, place, times):
    bigquery.pages, bigquery.faults = [[["1"]], [["2"]]], {place: [unavailable()] * times}

    failed = run_in_flow(tmp_path, "bigquery_ingest", bigquery.config)

    assert "backendError" in failed.error["message"]
    assert dagy.resume(failed.id).outputs["result"]["n"].to_pylist() == [1, 2]
    assert (len(bigquery.jobs), bigquery.cancelled.is_set()) == (1, False)


@pytest.mark.parametrize("again", [dagy.resume, dagy.rerun])
def test_an_edited_query_never_takes_up_the_old_job(tmp_path, bigquery, again):
    bigquery.faults = {0: unavailable()}
    failed = run_in_flow(tmp_path, "bigquery_ingest", bigquery.config)
    flow = tmp_path / "flow.json"
    flow.write_text(flow.read_text().replace("SELECT 1", "SELECT 2"))

    assert again(failed.id).state == "completed"
    assert [job["configuration"]["query"]["query"] for job in bigquery.jobs] == ["SELECT 1", "SELECT 2"]


def test_a_job_that_failed_is_submitted_anew_and_so_is_a_query_that_is_not_to_be_reused(tmp_path, bigquery):
    bigquery.job_error = "jobBackendError"

    run = run_in_flow(
        tmp_path, "bigquery_ingest", bigquery.config, retries=1, retry_delay_seconds=0, reuse=False
    )

    assert (run.state, len(bigquery.jobs)) == ("completed", 2)
    assert (dagy.rerun(run.id).state, len(bigquery.jobs)) == ("completed", 3)


@pytest.mark.parametrize(
    ("statement", "state", "jobs"), [("SELECT", "completed", 2), ("SCRIPT", "failed", 1)]
)
def test_only_a_select_is_repeated_once_its_rows_have_expired(tmp_path, bigquery, statement, state, jobs):
    bigquery.statement_type, bigquery.faults = statement, {0: unavailable()}
    failed = run_in_flow(tmp_path, "bigquery_ingest", bigquery.config)
    bigquery.expired = {bigquery.jobs[0]["jobReference"]["jobId"]}

    assert (dagy.resume(failed.id).state, len(bigquery.jobs)) == (state, jobs)


def test_a_null_and_an_empty_list_get_the_types_that_the_query_needs(bigquery):
    bigquery.needed_types = {
        "ids": {"type": "ARRAY", "arrayType": {"type": "INT64"}},
        "least": {"type": "FLOAT64"},
        "price": {"type": "NUMERIC"},
        "tiny": {"type": "BIGNUMERIC"},
    }
    params = {"ids": [], "least": None, "price": Decimal("1.10"), "tiny": Decimal("1e-10")}
    config = bigquery.config | {"params": params}
    assert outputs_of("bigquery_ingest", config)

    bigquery.can_infer = False
    assert "ids, least went as STRING: set 'param_types'" in str(failure_of("bigquery_ingest", config))
    assert outputs_of(
        "bigquery_ingest", config | {"param_types": {"ids": "array<int64>", "least": "FLOAT64"}}
    )


def test_bignumeric_keeps_every_digit_in_a_form_that_sql_takes(bigquery):
    wide = "9" * 38 + ".5"
    bigquery.fields = [{"name": name, "type": "BIGNUMERIC"} for name in ("price", "fine", "big", "wide")]
    bigquery.fields += [{"name": "all", "type": "BIGNUMERIC", "mode": "REPEATED"}]
    bigquery.fields += [{"name": "in", "type": "RECORD", "fields": bigquery.fields[:1]}]
    numbers = ["1.25", "0." + "3" * 30, "7" * 35]
    bigquery.pages = [[[*numbers, wide, [{"v": "2.5"}], {"f": [{"v": "3.5"}]}], [*[None] * 4, [], None]]]

    result = attempt("bigquery_ingest", bigquery.config, ExecutionContext())
    query = {"query": "SELECT * FROM data_in"}
    row, _ = outputs_of("sql_transform", query, data_in=result.outputs["data_out"])["data_out"].to_pylist()

    assert Decimal(row.pop("wide")) == Decimal(wide)
    assert list(row.values()) == [*map(Decimal, numbers), [Decimal("2.5")], {"price": Decimal("3.5")}]
    assert ["'wide'" in line["message"] for line in result.logs] == [True]
    stored_earlier = pa.table({"n": pa.array([Decimal("1.25")] * 2, pa.decimal256(76, 38))})
    total = outputs_of("sql_transform", {"query": "SELECT sum(n) AS n FROM data_in"}, data_in=stored_earlier)
    assert total["data_out"].to_pylist() == [{"n": Decimal("2.5")}]


def test_cancelling_the_run_cancels_the_job(tmp_path, bigquery):
    bigquery.polls_until_done = 10**6
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_in_flow, tmp_path, "bigquery_ingest", bigquery.config, run_id="slow")
        assert bigquery.started.wait(60)

        dagy.cancel("slow")

        assert running.result().state == "cancelled"
    assert bigquery.cancelled.wait(60)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"credentials": "made-up-key"}, "service account's JSON key"),
        ({"credentials": '{"private_key": "made-up-key"}'}, "service account's JSON key"),
        ({"params": {"mixed": [1, "a"]}}, "parameter 'mixed'"),
        ({"param_types": {"ids": "WHOLE"}}, "'WHOLE' is not one of"),
    ],
)
def test_wrong_settings_send_nothing(bigquery, http_mock, config, named):
    error = failure_of("bigquery_ingest", bigquery.config | config)

    assert named in str(error) and "made-up-key" not in str(error)
    assert (error.retryable, http_mock.requests) == (False, [])


def test_a_server_that_is_down_is_worth_retrying(bigquery):
    config = bigquery.config | {"endpoint_url": f"http://127.0.0.1:{free_port()}"}

    assert failure_of("bigquery_ingest", config).retryable
