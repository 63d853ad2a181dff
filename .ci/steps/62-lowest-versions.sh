#!/usr/bin/env bash
# The lowest version that pyproject.toml allows of each dependency must work. A quick set of tests uses them all.
# After changing a bound, run this from the checkout. Arguments go to pytest, in place of that set.
set -euo pipefail
uv=.venv/bin/uv
venv=.venv/lowest

[ -x $venv/bin/python ] || $uv venv --quiet --python .venv/bin/python $venv
$uv pip compile --quiet --resolution lowest-direct --extra all pyproject.toml >$venv/pins.txt
$uv pip install --quiet --python $venv/bin/python --requirement $venv/pins.txt --editable . \
    aiosmtpd hypothesis polars pytest pytest-timeout standardwebhooks trustme

quick=(
    tests/release/lowest_versions.py
    tests/cli/test_authoring.py
    tests/executors/test_contract.py::test_a_closure_runs_in_another_process
    tests/nodes/test_{data_normalizer,deduplicate,file_read,file_write,pandas_transform}.py
    tests/nodes/test_{schema_validator,sql_transform}.py
    tests/nodes/test_bigquery_ingest.py::test_rows_arrive_typed_and_exact_through_the_engine
    tests/nodes/test_bigquery_ingest.py::test_a_null_and_an_empty_list_get_the_types_that_the_query_needs
    'tests/nodes/test_databases.py::test_a_new_table_holds_each_type_exactly[sqlite]'
    tests/nodes/test_llm_chat.py::test_tool_calls_are_checked_and_their_results_go_back
    tests/nodes/test_notifications.py::TestEmail
    tests/nodes/test_source_docs.py::test_kafka
    tests/nodes/test_s3.py::test_throttling_is_retried_by_the_engine_alone
    tests/nodes/test_task.py::test_values_come_back_from_javascript_as_they_went_in
    tests/nodes/test_vector_stores.py::test_a_filter_looks_into_lists
    tests/server/test_otlp.py
    tests/server/test_observing.py::test_metrics_count_runs_and_requests
    tests/values/test_{secrecy,tables,types}.py
)
(($#)) || set -- "${quick[@]}"
PATH="$PWD/$venv/bin:$PATH" $venv/bin/python -m pytest -q "$@"
