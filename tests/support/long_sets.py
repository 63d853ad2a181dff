"""Mark the tests that `make test` leaves to `make test ALL=1`: those that start servers or many processes."""

import pytest

LONG = (
    "agents/test_node.py",
    "browser/",
    "cli/test_processes.py",
    "durable/test_programs.py",
    "engine/test_crashes.py::test_random",
    "examples/",
    "executors/test_flows.py",
    "executors/test_projects.py",
    "flowgram/test_api.py",
    "flowgram/test_scheduling.py",
    "node_store/",
    "nodes/test_kafka_ingest.py",
    "nodes/test_llm_budget.py",
    "nodes/test_llm_real_models.py",
    "nodes/test_llm_streaming.py",
    "nodes/test_podman.py",
    "nodes/test_vector_stores.py",
    "reuse/test_mutations.py",
    "runs/test_killing.py",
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
PLACES = {"dask", "mariadb", "mysql", "postgres", "postgresql", "s3"}  # as parts of a parameter's id


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.id.split("-") if hasattr(item, "callspec") else ()
        needs_server = SERVERS.intersection(item.fixturenames) or PLACES.intersection(parameters)
        if needs_server or item.nodeid.removeprefix("tests/").startswith(LONG):
            item.add_marker(pytest.mark.long)
