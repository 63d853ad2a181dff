"""How node types come to be known: by subclassing, by discovery and through entry points."""

import json
import os
import subprocess
import sys
from datetime import date

import pytest

from dagy.nodes import (
    FlowNode,
    NodeCategory,
    NodeConfigField,
    NodeMetadata,
    RegistryError,
    inbound,
    node_registry,
)
from tests.support.custom_nodes import define, own_registry  # noqa: F401

CATALOGUE = {
    "ingestion": "file_read s3_ingest postgres_ingest bigquery_ingest http_ingest kafka_ingest database_read",
    "transform": "schema_validator data_normalizer sql_transform pandas_transform deduplicate text_splitter",
    "llm": "llm_chat llm_classify llm_summarize llm_embed llm_router",
    "vector_db": "pinecone weaviate chroma pgvector",
    "notification": "slack_alert email webhook s3_write file_write database_write",
    "custom_code": "task python_function shell_command docker_container",
    "control_flow": "branch merge wait approval loop subflow state_get state_set",
}


def source(node_type):
    return f"""
from dagy.nodes import BlockingNode, NodeMetadata

class Node(BlockingNode):
    @classmethod
    def metadata(cls):
        return NodeMetadata("{node_type}", __name__)

    def process(self, context):
        return {{"output": __name__}}
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def types(definitions):
    return [definition["node_type"] for definition in definitions]


def fail(*_):
    raise ValueError("boom")


def test_subclassing_registers_the_node_and_calls_only_metadata():
    calls = []
    spy = classmethod(lambda cls: calls.append(cls) or [])
    node = define("mine", connectors=spy, config_schema=spy, __init__=lambda *_: calls.append("init"))

    assert (node_registry.get("mine"), calls) == (node, [])


def test_an_instance_is_made_by_type():
    define("greeter")
    made = node_registry.create_instance("greeter", {"name": "Ada"}, "first")

    assert (made.config, made.instance_id) == ({"name": "Ada"}, "first")
    assert node_registry.get("greter") is None
    with pytest.raises(RegistryError, match="Did you mean 'greeter'"):
        node_registry.create_instance("greter")


def test_a_definition_is_json_whatever_its_author_put_in():
    described = NodeMetadata("odd", "Odd", None, "llm", tags="rare", version=2)
    since = NodeConfigField("since", "Since", "json", default=date(2027, 1, 1))
    define("odd", ports=[inbound("rows", "")], fields=[since], metadata=classmethod(lambda cls: described))

    [found] = json.loads(json.dumps(node_registry.search("rare")))

    assert (found["category"], found["version"], found["description"]) == ("llm", "2", "")
    assert (found["connectors"][0]["id"], found["config_schema"][0]["default"]) == ("rows", "2027-01-01")
    assert not found["builtin"]


@pytest.mark.parametrize("query", ["ZEBRA_C", "okapi", "Quagga herds", "equid"])
def test_search_looks_at_type_label_description_and_tags(query):
    described = NodeMetadata("zebra_count", "Okapi", "Counts herds of quagga.", tags=["equids"])
    define("zebra", metadata=classmethod(lambda cls: described))
    assert types(node_registry.search(query)) == ["zebra_count"]


@pytest.mark.parametrize("category", CATALOGUE)
def test_the_catalogue_is_whole_and_has_usable_forms(category):
    listed = node_registry.list_by_category(NodeCategory(category))
    listed = [entry for entry in listed if entry["import_path"].startswith("dagy.nodes.builtin.")]

    assert set(types(listed)) == set(CATALOGUE[category].split())
    for entry in listed:
        parts = [entry, *entry["connectors"], *entry["config_schema"]]
        assert [part for part in parts if not part["description"]] == []


def test_discovering_again_gives_the_same_count():
    count = sum(len(names.split()) for names in CATALOGUE.values())
    assert node_registry.discover_builtin() == node_registry.discover_builtin() == count


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ({"metadata": classmethod(fail)}, "boom"),
        ({"metadata": classmethod(lambda cls: {"node_type": "broken"})}, "returns a NodeMetadata"),
        ({"metadata": lambda self: NodeMetadata("broken", "Broken")}, "must be a class method"),
        ({"metadata": classmethod(lambda cls: NodeMetadata("merge", "Mine"))}, "the engine's own"),
        ({"connectors": classmethod(fail)}, "boom"),
        ({"config_schema": classmethod(lambda cls: ["url"])}, "to_dict"),
        ({"execute": FlowNode.execute}, "must define execute"),
    ],
)
def test_a_broken_node_is_reported_once_by_name_and_harms_no_other(members, reason, caplog):
    before = node_registry.list_all()

    define("broken", **members)

    assert node_registry.list_all() == node_registry.list_all() == before
    [message] = caplog.messages
    assert "custom_nodes.Broken" in message
    assert reason in message

    define("broken")
    assert ("broken" in types(node_registry.list_all()), node_registry.broken) == (True, {})


def test_registering_a_broken_class_by_hand_raises():
    with pytest.raises(RegistryError, match=r"dict\.metadata"):
        node_registry.register(dict)


def test_a_redefinition_replaces_the_class_but_a_variant_does_not(caplog):
    define("mine")
    newer = define("mine")

    class Variant(newer): ...

    assert (node_registry.get("mine"), caplog.messages) == (newer, [])
    assert node_registry.register(Variant) is node_registry.get("mine") is Variant


def test_a_base_may_leave_its_type_or_its_work_to_subclasses(caplog):
    class Family(FlowNode):
        @classmethod
        def metadata(cls):
            return NodeMetadata(cls.kind, cls.kind)

    class Described(Family):
        kind = "described"

    class Finished(Described):
        async def execute(self, context): ...

    assert (node_registry.get("described"), caplog.messages) == (Finished, [])


def test_syncing_adds_what_is_missing_and_replaces_nothing():
    node_registry.sync_from_subclasses()
    later = {}
    late = define("late", metadata=classmethod(lambda cls: later["metadata"]))
    _old, new = define("twice"), define("twice")
    later["metadata"] = NodeMetadata("late", "Late")

    assert [node_registry.sync_from_subclasses() for _ in range(2)] == [1, 0]
    assert (node_registry.get("late"), node_registry.get("twice")) == (late, new)


def test_a_package_is_discovered_past_its_broken_modules(tmp_path, monkeypatch):
    files = {
        "__init__.py": source("shop_top"),
        "__main__.py": "1 / 0",
        "a_broken.py": "import not_installed",
        "a_script.py": "raise SystemExit(2)",
        "deep/__init__.py": "",
        "deep/till.py": source("shop_till"),
    }
    write(tmp_path / "shop_nodes", files)
    monkeypatch.syspath_prepend(tmp_path)

    assert node_registry.discover_package("shop_nodes") == 2
    assert types(node_registry.search("shop_")) == ["shop_till", "shop_top"]
    assert list(node_registry.broken) == ["shop_nodes.a_broken", "shop_nodes.a_script"]


def test_installed_packages_add_nodes_and_the_programs_own_win(tmp_path):
    entries = "[dagy.nodes]\na = gone\nb = acme\nc = single:Node\n"
    program = (
        source("acme_mine")
        + source("email")
        + """
import json, sys, dagy
from dagy.nodes import node_registry

heavy = {"pydantic", "pyarrow", "httpx"} & set(sys.modules)
outputs = dagy.run("flow.yaml").outputs
clients = {"openai", "anthropic", "chromadb", "boto3", "pandas", "fastembed"} & set(sys.modules)
print(json.dumps([outputs, [*heavy, *clients], node_registry.get("email").__module__]))
"""
    )
    names = ["acme_pay", "acme_mine", "single"]
    flow = {
        "dagy": 1,
        "name": "plugged",
        "nodes": {name: {"type": name} for name in names},
        "outputs": {name: f"${{{{ {name}.output }}}}" for name in names},
    }
    files = {
        "site/acme-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1\n",
        "site/acme-1.dist-info/entry_points.txt": entries,
        "site/acme/__init__.py": "",
        "site/acme/pay.py": source("acme_pay"),
        "site/acme/mine.py": source("acme_mine"),
        "site/single.py": source("single"),
        "flow.yaml": json.dumps(flow),
        "program.py": program,
    }
    write(tmp_path, files)

    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    ended = subprocess.run(
        [sys.executable, "program.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert "Node gone is left out: ModuleNotFoundError" in ended.stderr
    outputs = {"acme_pay": "acme.pay", "acme_mine": "__main__", "single": "single"}
    assert json.loads(ended.stdout) == [outputs, [], "__main__"]
