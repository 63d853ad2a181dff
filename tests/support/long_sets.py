"""Mark the tests that `make test` leaves to `make test ALL=1`: those that start servers or many processes."""

import pytest

LONG = (
    "agents/test_node.py",
    "browser/",
    "cli/test_durable_flows.py",
    "cli/test_processes.py",
    "durable/test_programs.py",
    "engine/test_crashes.py",
    "engine/test_limits.py",
    "engine/test_random_flows.py",
    "engine/test_waits.py",
    "examples/",
    "executors/test_dask.py",
    "executors/test_flows.py",
    "executors/test_projects.py",
    "flowgram/test_api.py",
    "flowgram/test_files.py",
    "flowgram/test_malformed.py",
    "flowgram/test_scheduling.py",
    "node_store/",
    "nodes/test_bigquery_ingest.py",
    "nodes/test_http_ingest.py",
    "nodes/test_kafka_ingest.py",
    "nodes/test_llm_budget.py",
    "nodes/test_llm_flows.py",
    "nodes/test_llm_real_models.py",
    "nodes/test_llm_streaming.py",
    "nodes/test_podman.py",
    "nodes/test_s3.py",
    "nodes/test_vector_stores.py",
    "release/test_stored.py",
    "reuse/test_dependencies.py",
    "reuse/test_deployed.py",
    "reuse/test_mutations.py",
    "runs/test_killing.py",
    "runs/test_nightly.py",
    "server/",
    "test_docs.py",
    "workflow/test_against_sw4rm.py",
    "workflow/test_engine.py::test_a_chain_of_100_000",
    "workflow/test_to_flow.py",
)
SERVERS = {
    "dask_address",
    "mariadb_server",
    "own_server",
    "pgvector_server",
    "postgres_server",
    "s3_endpoint",
}
SLOW_PARAMETERS = {"dask", "mariadb", "mysql", "postgres", "postgresql", "process", "s3"}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.id.split("-") if hasattr(item, "callspec") else ()
        needs_server = SERVERS.intersection(item.fixturenames) or SLOW_PARAMETERS.intersection(parameters)
        if needs_server or item.nodeid.removeprefix("tests/").startswith(LONG):
            item.add_marker(pytest.mark.long)
