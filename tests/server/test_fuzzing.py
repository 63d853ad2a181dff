"""Requests made from the OpenAPI document, sound and unsound, never get a server error."""

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from dagy.server.app import Api
from tests.server.kit import DOUBLE, STEPS
from tests.support.server import TOKEN, Server
from tests.support.stores import new_schema

EXAMPLES = 8
DOCUMENT = Api().openapi()
SCHEMA = schemathesis.openapi.from_dict(DOCUMENT)
OPERATIONS = [(method, path) for path, methods in DOCUMENT["paths"].items() for method in methods]


@pytest.fixture(scope="module")
def fuzzed(tmp_path_factory, postgres_server):
    """On PostgreSQL, which is the stricter about what it stores."""
    with Server(tmp_path_factory.mktemp("fuzzed"), env={"DAGY_STORE": new_schema(postgres_server)}) as server:
        server.write("steps.py", STEPS)
        yield server


def existing(api):
    """Names that are there, so that requests get past the first look-up."""
    api.save("known", DOUBLE + "triggers: [{type: schedule, cron: '0 0 1 1 *'}]")
    api.post("/nodes/registry", json={"node_type": "known", "label": "Known"})
    return {
        "name": "known",
        "node_type": "known",
        "deployment_id": api.ok("POST", "/flows/known/deploy")["id"],
        "schedule_id": api.ok("GET", "/schedules?flow=known")["items"][0]["id"],
        "run_id": api.run("known")["run_id"],
    }


@pytest.mark.parametrize(("method", "path"), OPERATIONS)
def test_no_request_gets_a_server_error(fuzzed, method, path):
    names, operation = existing(fuzzed.api), SCHEMA[path][method]
    cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

    @settings(max_examples=EXAMPLES, phases=[Phase.generate])
    @given(cases, st.sampled_from([True, True, False]))
    def send(case, names_what_exists):
        if names_what_exists and case.path_parameters:
            case.path_parameters = {key: names.get(key, value) for key, value in case.path_parameters.items()}
        response = case.call(fuzzed.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=120)
        case.validate_response(response, checks=[not_a_server_error, response_schema_conformance])

    send()
