from pathlib import Path

import pytest

from dagy.nodes import BlockingNode, NodeMetadata, node_registry
from tests.generated_docs import all_commands

PYTHON = """
import dagy
print("noise")

@dagy.task
def label(code: str, n: int) -> str: return f"{code}:{n}"

@dagy.flow
def labels(code: str = "007"):
    return {"all": label.map(["NO", "10:30", "1.10"], n=2), "one": label(code, 1)}
"""


def test_init_writes_a_valid_project_and_never_overwrites(dagy):
    assert dagy("init", "new/shop").offered("cd").startswith("cd new/shop")
    assert dagy("validate", "new/shop/flow.yaml", "--json").json == {"valid": True, "problems": []}
    before = Path("flow.yaml").read_text()
    refused = dagy("init")
    assert refused.code == 2 and "flow.yaml, steps.py" in refused.err
    assert Path("flow.yaml").read_text() == before and not Path("orders.csv").exists()
    assert "Cannot write to flow.yaml" in dagy("init", "flow.yaml").err


@pytest.mark.parametrize("command", ["validate", "run", "plan"])
def test_every_problem_is_reported_with_its_place(dagy, project, command):
    project.edit("flow.yaml", "call: steps:a", "call: steps:a\n    retires: 1")
    project.edit("flow.yaml", "${{ a }}", "${{ c }}")
    project.edit("flow.yaml", "x: ${{ b }}", "x: ${{ b }}\n      y: 1")
    refused = dagy(command, "flow.yaml")
    assert refused.code == 2 and project.calls() == ""
    assert "flow.yaml:7: node 'a': unknown key 'retires'.\n  Did you mean 'retries'?" in refused.err
    assert "b -> c -> b" in refused.err
    problems = dagy(command, "flow.yaml", "--json").json["problems"]
    assert [(p["code"], p["line"], p["node"], p["port"]) for p in problems] == [
        ("unknown-key", 7, "a", None),
        ("cycle", 13, "b", "x"),
        ("unknown-port", 18, "c", "y"),
    ]


def test_several_flows_are_validated_and_a_warning_is_no_failure(dagy, project):
    project.write("zeros.yaml", "nodes: {}\noutputs: {a: 007}\n")
    checked = dagy("validate", "flow.yaml", "zeros.yaml")
    assert (checked.code, checked.lines) == (
        0,
        ["flow.yaml is valid.", "zeros.yaml is valid, with 1 warning."],
    )
    assert dagy("validate", "absent.yaml", "flow.yaml").code == 2


def test_plan_and_graph_show_what_can_run_together(dagy, project):
    project.edit("flow.yaml", "${{ b }}", "${{ item }}\n    for_each: ${{ [a] }}")
    assert dagy("plan", "flow.yaml", "--json").json == {"flow": "chain", "stages": [["a"], ["b", "c"]]}
    lines = dagy("plan", "flow.yaml").lines
    assert "n integer = 2" in lines and lines[-3:] == [
        "1 a steps:a",
        "2 b steps:b",
        "c steps:c, for each of [a]",
    ]
    picture = dagy("graph", "flow.yaml").lines
    assert picture[0] == "flowchart TD" and picture[-2:] == ["n0 --> n1", "n0 --> n2"]
    assert project.calls() == "" and not Path(".dagy").exists()


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_an_exported_python_flow_gives_the_same_result(dagy, project, form):
    project.write("labels.py", PYTHON)
    project.write(f"labels.{form}", dagy("export", "labels.py:labels", "--to", form).out)
    assert dagy("run", f"labels.{form}", "--json").json["outputs"] == {
        "all": ["NO:2", "10:30:2", "1.10:2"],
        "one": "007:1",
    }


def test_an_export_warns_of_a_function_that_no_file_can_name(dagy, project):
    project.write("f.py", "import dagy\n@dagy.flow\ndef f():\n    @dagy.task\n    def t(): pass\n    t()\n")
    assert "cannot import" in dagy("export", "f.py").err


def test_a_flow_can_be_shown_without_the_libraries_that_it_needs(dagy, project, monkeypatch):
    node_registry.list_all()
    monkeypatch.setattr(node_registry, "_classes", dict(node_registry._classes))

    class Needy(BlockingNode):
        metadata = classmethod(lambda cls: NodeMetadata("needy", "Needy"))
        requires = classmethod(lambda cls, config: {"not_installed_here": "needy"})

        def process(self, context):
            return {}

    project.write("f.yaml", "nodes: {a: {type: needy}}")
    assert "pip install 'dagy[needy]'" in dagy("validate", "f.yaml").err
    assert [dagy(command, "f.yaml").code for command in ("run", "plan", "graph", "export")] == [2, 0, 0, 0]


def test_node_types_are_listed_searched_and_shown(dagy):
    everything = dagy("nodes").out
    assert "  file_read " in everything and "flowgram." not in everything
    assert "sql_transform" in [entry["node_type"] for entry in dagy("nodes", "DuckDB", "join", "--json").json]
    lines = dagy("nodes", "merge").lines
    assert any(line.startswith("data_in any, required, many") for line in lines)
    assert any(line.endswith('One of: first, all, concat. Default: "first".') for line in lines)
    assert "Did you mean 'merge'?" in dagy("nodes", "mrege").err


def test_every_command_has_help(dagy):
    for name, command in all_commands():
        assert dagy(*name.split()[1:], "--help").code == 0 and command.help


def test_an_option_that_is_turned_off_for_one_use_stays_off_in_the_export(dagy, project):
    project.write(
        "charging.py",
        """
        import dagy

        @dagy.task(retries=2, retry_delay_seconds=0, timeout_seconds=60, executor="process")
        def charge():
            raise ValueError("declined")

        @dagy.flow
        def once():
            charge.options(retries=0, timeout_seconds=None, executor=None)()
        """,
    )
    project.write("exported.yaml", dagy("export", "charging.py").out)
    assert "timeout_seconds:" in Path("exported.yaml").read_text()
    assert dagy("run", "exported.yaml", "--json").json["nodes"]["charge"]["attempts"] == 1
