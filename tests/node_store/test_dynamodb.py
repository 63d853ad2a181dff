"""What is special to DynamoDB: its set-up, its pages, and indexes that lag, which moto's never do."""

import sys
from dataclasses import replace

import pytest

from dagy.server.node_store.opening import open_node_store
from dagy.server.node_store.records import CustomNode
from dagy.store.database import StoreError
from dagy.store.store import MEMORY, Store
from tests.support.services import free_port, require_module

Connection = require_module("pynamodb.connection").Connection


def node(node_type):
    return CustomNode(node_type=node_type, label="old")


@pytest.fixture
def alter(monkeypatch):
    """`alter(operation, handler)` answers an operation with `handler(request, send)`."""

    def install(operation, handler):
        original = Connection.dispatch

        def dispatch(self, name, request):
            if name != operation:
                return original(self, name, request)
            return handler(request, lambda changed: original(self, name, changed))

        monkeypatch.setattr(Connection, "dispatch", dispatch)

    return install


def test_a_lagging_index_shows_nothing_stale_and_hides_nothing_of_ours(dynamo_nodes, alter):
    other_server = open_node_store(Store(MEMORY))
    for node_type in ("changed", "deleted", "moved"):
        other_server.create("acme", node(node_type))
    frozen = {}

    def stale(request, send):
        index = request.get("IndexName")
        return frozen.setdefault(index, send(request)) if index else send(request)

    alter("Query", stale)
    assert len(dynamo_nodes.nodes("acme")) == len(dynamo_nodes.nodes("acme", "custom")) == 3

    other_server.update("acme", "changed", lambda old: replace(old, label="new"))
    other_server.update("acme", "moved", lambda old: replace(old, category="llm"))
    other_server.delete("acme", "deleted")
    dynamo_nodes.create("acme", node("ours"))

    assert [found.node_type for found in dynamo_nodes.nodes("acme")] == ["changed", "moved", "ours"]
    in_category = [(found.node_type, found.label) for found in dynamo_nodes.nodes("acme", "custom")]
    assert in_category == [("changed", "new"), ("ours", "old")]


def test_a_list_follows_pages_and_asks_again_for_what_a_batch_left_out(dynamo_nodes, alter):
    names = [f"n{n}" for n in range(7)]
    for name in names:
        dynamo_nodes.create("acme", node(name))

    def three_at_a_time(request, send):
        ((table, asked),) = request["RequestItems"].items()
        answer = send({"RequestItems": {table: asked | {"Keys": asked["Keys"][:3]}}})
        rest = asked["Keys"][3:]
        return answer | {"UnprocessedKeys": {table: asked | {"Keys": rest}} if rest else {}}

    alter("Query", lambda request, send: send(request | {"Limit": 2}))
    alter("BatchGetItem", three_at_a_time)

    assert [found.node_type for found in open_node_store(Store(MEMORY)).nodes("acme")] == names


def test_a_missing_table_is_reported_on_opening(aws, monkeypatch):
    monkeypatch.setenv("DAGY_NODE_DEFINITIONS_TABLE", "absent")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")

    with pytest.raises(StoreError, match=r"absent and DAGY_NODE_VERSIONS in eu-west-1.*dagy_stack\.py"):
        open_node_store(Store(MEMORY))


def test_the_region_is_chosen_as_by_the_aws_command_line(aws, monkeypatch, tmp_path):
    (tmp_path / "config").write_text("[default]\nregion = eu-north-1\n")
    sources = {
        "AWS_REGION": ("eu-west-1", "eu-west-1"),
        "AWS_DEFAULT_REGION": ("eu-west-2", "eu-west-2"),
        "AWS_CONFIG_FILE": (str(tmp_path / "config"), "eu-north-1"),
    }
    for name, (value, _) in sources.items():
        monkeypatch.setenv(name, value)

    for name, (_, region) in sources.items():
        with pytest.raises(StoreError, match=f"in {region} cannot be used"):
            open_node_store(Store(MEMORY))
        monkeypatch.delenv(name)


def test_an_unreachable_service_is_reported_on_opening(aws, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")

    with pytest.raises(StoreError, match=r"Could not connect.*127\.0\.0\.1"):
        open_node_store(Store(MEMORY))


def test_a_missing_extra_comes_with_its_install_command(aws, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynamodb", None)

    with pytest.raises(StoreError, match=r"pip install 'dagy\[aws\]'"):
        open_node_store(Store(MEMORY))


def test_a_misspelt_choice_is_refused(monkeypatch):
    monkeypatch.setenv("DAGY_NODE_STORE", "dynamo")

    with pytest.raises(StoreError, match=r"'dynamo'\. Use `dynamodb`"):
        open_node_store(Store(MEMORY))
