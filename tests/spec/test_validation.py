import subprocess
import sys
from itertools import pairwise

import pytest

from dagy.nodes import (
    BlockingNode,
    ConnectorDef,
    NodeConfigField,
    NodeMetadata,
    inbound,
    node_registry,
    outbound,
)
from dagy.spec.files import subflows
from dagy.spec.files.flow_file import check_file, parse_flow, read_flow
from dagy.spec.graph import mermaid, stages
from dagy.spec.model import FlowSpec, NodeSpec
from dagy.spec.triggers import parse_triggers
from dagy.spec.validation.flow_rules import validate
from tests.spec.samples import ORDERS

GIVEN = """\
params: {limit: {type: integer, default: 1}}
nodes:
  n: {call: "steps:number"}
  w: {call: "steps:word"}
  ws: {call: "steps:words"}
  load: {type: file_read, config: {path: a.csv}}
  maybe: {call: "steps:number", when: "@( n > 1 )@"}
  fork: {type: branch, config: {cases: [{when: "@( n > 1 )@", port: big}]}}
"""
LINE = GIVEN.count("\n") + 1


@pytest.fixture
def check(write):
    """Validates GIVEN and more, in which @( )@ stands for an expression and its quotes."""

    def check(more):
        text = GIVEN + more.replace("@(", '"@(').replace(")@", ')@"') + "\n"
        return check_file(write("f.yaml", text.replace("@(", "${{").replace(")@", "}}")))

    return check


def test_the_sample_flow_is_sound(write):
    assert check_file(write("orders.yaml", ORDERS)) == []


@pytest.mark.parametrize(
    "node",
    [
        "{call: steps:total, inputs: {values: [1, @( n )@], scale: @( params.limit )@}}",
        "{call: steps:anything, inputs: {a: @( secrets.KEY )@, b: @( run.scheduled_at )@, c: @( n.error )@}}",
        "{call: steps:shout, for_each: @( ws )@, as: t, key: @( t )@, inputs: {text: @( t )@}}",
        "{call: steps:twice, for_each: [1], break_if: @( x.output > index )@, inputs: {x: @( item )@}}",
        "{type: loop, state: {k: @( n )@}, while: @( state.k < n )@, max_iterations: 9, next: {k: @( up )@},"
        " nodes: {up: {call: steps:twice, inputs: {x: @( state.k )@}}}}",
        "{type: loop, for_each: [1], state: {sum: 0}, next: {sum: @( state.sum + item )@}}",
        "{type: subflow, inputs: {p: @( n )@}, flow: {params: {p: number}, nodes: {}, outputs: {o: 1}}}",
        "{type: merge, inputs: {data_in: [@( fork.big )@, @( fork.else )@]}}",
        "{type: wait, config: {seconds: @( n )@}, after: [fork.big], after_any: [n, w.error]}",
        "{call: steps:either, inputs: {a: @( n )@, b: @( maybe )@}}",
        "{call: steps:pair, inputs: {a: @( n )@, b: @( maybe | default(0) )@}}",
        "{call: steps:pair, inputs: {a: @( n )@, b: @( maybe )@}, after: [maybe]}",
        "{call: steps:pair, inputs: {a: @( maybe )@, b: @( maybe )@}}",
        "{call: steps:pair, inputs: {a: @( n.error )@, b: @( w )@}}",
    ],
)
def test_a_sound_node_gets_no_complaint(check, node):
    assert check(f"  x: {node}") == []


@pytest.mark.parametrize(
    ("node", "code", "message"),
    [
        ("{type: file_raed}", "unknown-type", "Did you mean 'file_read'?"),
        ("{}", "bad-call", "neither `type` nor `call`"),
        ("{call: steps:twise}", "unknown-function", "Did you mean 'twice'?"),
        ("{type: wait, call: steps:number, config: {seconds: 1}}", "misplaced-key", "has both"),
        ("{call: steps:twice}", "missing-input", "port 'x'"),
        ("{call: steps:shout, inputs: {txet: a}}", "unknown-port", "Did you mean 'text'?"),
        ("{call: steps:number, config: {a: 1}}", "unknown-config", "under `inputs:`"),
        ("{call: steps:twice, inputs: {x: @( laod )@}}", "unknown-name", "Did you mean 'load'?"),
        ("{call: steps:twice, inputs: {x: @( load.data_uot )@}}", "unknown-port", "Did you mean 'data_out'?"),
        ("{call: steps:twice, inputs: {x: @( n.size )@}}", "unknown-port", "write n.output.size"),
        ("{call: steps:twice, inputs: {x: @( params.limt + 1 )@}}", "unknown-param", "Did you mean 'limit'?"),
        ("{call: steps:twice, inputs: {x: @( limit )@}}", "unknown-name", "Write params.limit"),
        ("{call: steps:twice, inputs: {x: @( run.ident )@}}", "unknown-name", "a run has no 'ident'"),
        ("{call: steps:twice, inputs: {x: @( item )@}}", "unknown-name", "only inside a loop"),
        ("{call: steps:twice, inputs: {x: @( n | asb )@}}", "bad-expression", "Did you mean 'abs'?"),
        (
            "{call: steps:shout, inputs: {text: @( n )@}}",
            "port-type-mismatch",
            "takes str, but 'n' gives int",
        ),
        ("{call: steps:twice, inputs: {x: @( load )@}}", "port-type-mismatch", "gives dataframe"),
        ("{call: steps:shout, inputs: {text: 1.10}}", "port-type-mismatch", "Quote this value"),
        ("{call: steps:shout, inputs: {text: a, mode: LOUD}}", "port-type-mismatch", "not 'LOUD'"),
        ("{call: steps:total, inputs: {values: [1, a]}}", "port-type-mismatch", "takes list[int]"),
        (
            "{call: steps:twice, for_each: @( ws )@, inputs: {x: @( item )@}}",
            "port-type-mismatch",
            "gives str",
        ),
        ("{call: steps:number, for_each: @( w )@}", "port-type-mismatch", "`for_each` takes a list"),
        ("{call: steps:number, for_each: ws.output}", "port-type-mismatch", "`for_each` takes a list"),
        ("{type: merge, inputs: {data_in: []}}", "cardinality", "one connection or more"),
        ("{type: file_read}", "missing-config", "'path'"),
        ("{type: file_read, config: {paht: a}}", "unknown-config", "Did you mean 'path'?"),
        ("{type: wait, config: {seconds: -1}}", "bad-config", "0 or more"),
        ("{call: steps:number, when: n > 1}", "bad-condition", "Write ${{ n > 1 }}"),
        ("{call: steps:number, when: '${{ n }} > 1'}", "bad-condition", "always hold"),
        ("{type: branch, config: {cases: [{when: n, port: a}]}}", "bad-condition", "Write ${{ n }}"),
        ("{call: steps:number, for_each: [1], when: @( item )@}", "unknown-name", "read before that"),
        ("{call: steps:number, after: [fork.bgi]}", "unknown-port", "Did you mean 'big'?"),
        ("{call: steps:number, after: [@( n )@]}", "bad-order", "without ${{ }}"),
        ("{call: steps:number, after: [x]}", "cycle", "x -> x"),
        ("{call: steps:number, concurrency: 2}", "misplaced-key", "concurrency_limit"),
        ("{call: steps:number, executor: proces}", "bad-value", "Did you mean 'process'?"),
        ("{call: steps:number, for_each: [1], as: n}", "bad-id", "cannot name the item"),
        ("{type: loop}", "missing-key", "neither `for_each` nor `while`"),
        ("{type: loop, while: true}", "missing-key", "max_iterations"),
        ("{type: loop, while: true, max_iterations: many}", "bad-value", "whole number"),
        ("{type: loop, for_each: [1], while: true}", "misplaced-key", "Keep one form"),
        (
            "{type: loop, while: true, max_iterations: 1, state: {sum: 0}, next: {sun: 1}}",
            "unknown-name",
            "'sum'",
        ),
        ("{type: task, config: {import_path: steps:twise}}", "unknown-function", "Did you mean 'twice'?"),
        ("{type: loop, for_each: [1], state: {a: 0}, concurrency: 2}", "misplaced-key", "one at a time"),
        ("{type: loop, for_each: [1], state: {a: 0}, outputs: {state: 1}}", "bad-id", "own port 'state'"),
        ("{call: steps:number, when: '${{ 1 > 2 }} '}", "bad-condition", "always hold"),
        ("{type: sql_transform, config: {query: @( w )@}}", "expression-in-code", "through `params`"),
        ("{type: subflow}", "missing-subflow", "config: {path: FILE}"),
        ("{type: subflow, config: {path: absent.yaml}}", "missing-file", "absent.yaml"),
        ("{type: subflow, flow: {nodes: {}, outputs: {o: @( n )@}}}", "unknown-name", "no 'n'"),
        ("{type: task, config: {code: 'def main(:'}}", "bad-code", "does not compile"),
    ],
)
def test_a_fault_is_reported_once_with_its_place(check, node, code, message):
    (problem,) = check(f"  x: {node}")
    assert (problem.code, problem.severity, problem.node, problem.line) == (code, "error", "x", LINE)
    assert message in str(problem) and problem.fix and problem.file.name == "f.yaml"


@pytest.mark.parametrize(
    ("node", "code"),
    [
        ("{call: steps:pair, inputs: {a: @( n )@, b: @( maybe )@}}", "conditional-join"),
        ("{call: steps:pair, inputs: {a: @( fork.big )@, b: [@( fork.else )@]}}", "conditional-join"),
        ("{call: steps:either, inputs: {a: n.output}}", "bare-reference"),
        ("{call: steps:either, inputs: {a: 007}}", "lost-zeros"),
        ("\n    call: steps:either\n    inputs:\n      a: ticket #${{ n }}", "expression-in-comment"),
        ("\n    call: steps:either\n    inputs:\n      a: #${{ n }}", "expression-in-comment"),
        ("{type: task, config: {code: 'def main(i): return \"${{ n.output }}\"'}}", "expression-in-code"),
    ],
)
def test_a_likely_slip_is_a_warning(check, node, code):
    assert {(problem.code, problem.severity) for problem in check(f"  x: {node}")} == {(code, "warning")}


@pytest.mark.parametrize("node_id", ["params", "state", "load-data", "2nd", "null"])
def test_an_id_must_be_usable_in_an_expression(check, node_id):
    assert [problem.code for problem in check(f"  {node_id}: {{call: steps:number}}")] == ["bad-id"]


def test_all_problems_come_in_one_pass_in_the_order_of_the_file(write, tmp_path):
    file = write(
        "f.yaml",
        f"""
        nmae: f
        nodes:
          a:
            call: steps:pair
            inptus:
              a: ${{{{ b.output }}}}
              b:
                - ${{{{ nobody }}}}
                - ${{{{ 1 + }}}}
          b:
            type: loop
            for_each: [1]
            nodes:
              inner:
                call: steps:twice
                inputs:
                  x: ${{{{ a.output }}}}
            outputs:
              output: ${{{{ inner }}}}
          c:
            type: task
            retries: many
            config:
              code: |
                open({str(tmp_path / "ran")!r}, "w")
                def main(inputs)
        outputs:
          o: ${{{{ inner.output }}}}
        """,
    )
    problems = check_file(file)
    assert [(problem.line, problem.code, problem.node, problem.port) for problem in problems] == [
        (1, "unknown-key", None, None),
        (5, "unknown-key", "a", None),
        (6, "cycle", "a", "a"),
        (8, "unknown-name", "a", "b"),
        (9, "bad-expression", "a", "b"),
        (22, "bad-value", "c", None),
        (26, "bad-code", "c", None),
        (28, "unknown-name", None, None),
    ]
    assert "a -> b/inner -> b -> a" in problems[2].cause
    assert "inside the loop 'b'" in problems[-1].fix
    assert not (tmp_path / "ran").exists()


def test_each_separate_cycle_is_shown_in_the_direction_of_the_data():
    after = {"a": "c", "b": "a", "c": "b", "d": "e", "e": "d"}
    spec = FlowSpec("f", {name: NodeSpec(target=dict, after=(source,)) for name, source in after.items()})
    assert [problem.cause.split(": ")[1] for problem in validate(spec)] == ["a -> b -> c -> a", "d -> e -> d"]


def test_a_map_gives_lists(check):
    more = "  m: {call: steps:number, for_each: [1]}\n  x: {call: steps:%s, inputs: {%s: @( m )@}}"
    assert check(more % ("total", "values")) == []
    assert "gives list[int]" in check(more % ("twice", "x"))[0].cause


def test_a_problem_in_a_sub_flow_names_that_file(write):
    child = write("child.yaml", "params: {p: string}\nnodes:\n  a: {call: 'steps:twice'}")
    problems = check_file(write("f.yaml", "nodes:\n  sub: {type: subflow, config: {path: child.yaml}}"))
    assert [(p.file.name, p.line, p.node, p.port) for p in problems] == [
        ("f.yaml", 2, "sub", "p"),
        (child.name, 3, "sub/a", "x"),
    ]


def test_a_flow_cannot_include_itself(write):
    for name, other in ("ab", "ba"):
        file = write(f"{name}.yaml", f"nodes: {{sub: {{type: subflow, config: {{path: {other}.yaml}}}}}}")
    (problem,) = validate(read_flow(file))
    assert "b.yaml -> a.yaml -> b.yaml" in problem.cause


def test_sub_flows_that_multiply_or_nest_too_deeply_are_refused_at_once(write):
    write("40.yaml", "nodes: {}")
    for level in range(40):
        node = f"{{type: subflow, config: {{path: {level + 1}.yaml}}}}"
        file = write(f"{level}.yaml", f"nodes: {{a: {node}, b: {node}}}")
    assert "more nodes than the limit" in check_file(file.with_stem("15"))[0].cause
    assert "deeper than the limit" in check_file(file.with_stem("0"))[0].cause


@pytest.fixture
def picky(monkeypatch):
    node_registry.list_all()
    monkeypatch.setattr(node_registry, "_classes", dict(node_registry._classes))

    class Picky(BlockingNode):
        @classmethod
        def metadata(cls):
            return NodeMetadata("picky", "Picky")

        @classmethod
        def connectors(cls):
            once = ConnectorDef("once", "Once", "", "outbound", ["any"], "zero_or_one")
            return [inbound("rows", "", "dataframe"), once, outbound("often", "")]

        @classmethod
        def config_schema(cls):
            return [NodeConfigField("cloud", "Cloud", "boolean")]

        @classmethod
        def requires(cls, config):
            return {"absent_client.api": "aws"} if config.get("cloud") else {}

        def process(self, context):
            return {}


def test_a_node_class_sets_cardinality_and_extras(check, picky):
    problems = check(
        "  p: {type: picky, config: {cloud: true}, inputs: {rows: [@( load )@, @( load )@]}}\n"
        "  x: {call: steps:pair, inputs: {a: @( p.once )@, b: @( p.once )@}}"
    )
    assert [problem.code for problem in problems] == ["cardinality", "extra-not-installed", "cardinality"]
    assert problems[1].fix == "Run: pip install 'dagy[aws]'"


@pytest.mark.parametrize(
    ("trigger", "message"),
    [
        ("{type: shedule}", "Did you mean 'schedule'?"),
        ("manual", "Write a mapping"),
        ("{type: schedule}", "'cron' is required"),
        ("{type: schedule, cron: '61 * * * *'}", "bad minute"),
        ("{type: schedule, cron: '@daily', timezone: Europe/Olso}", "Did you mean 'Europe/Oslo'?"),
        ("{type: schedule, cron: '@daily', overlap: skipp}", "Did you mean 'skip'?"),
        ("{type: schedule, cron: '@daily', params: {limt: 1}}", "Did you mean 'limit'?"),
        ("{type: schedule, cron: '@daily', params: {limit: a}}", "whole number"),
        ("{type: event}", "exactly one source"),
        ("{type: event, webhook: {secert: KEY}}", "Did you mean 'secret'?"),
        ("{type: event, flow: f, states: [done]}", "completed"),
    ],
)
def test_a_bad_trigger_is_reported(check, trigger, message):
    (problem,) = check(f"triggers:\n  - {trigger}")
    assert message in str(problem) and problem.line == LINE + 1


def test_triggers_are_read_with_their_defaults():
    written = [{"type": "schedule", "cron": "@daily", "catch_up": False}, {"type": "event", "flow": "load"}]
    schedule, event = parse_triggers(FlowSpec("f", triggers=written))
    assert (schedule.cron, schedule.timezone, schedule.catch_up) == ("0 0 * * *", "UTC", "none")
    assert event.states == ["completed"]


def test_a_long_chain_needs_no_recursion_and_is_held_to_the_node_limit(monkeypatch):
    ids = [f"n{index}" for index in range(5000)]
    nodes = {a: NodeSpec(target=dict, inputs={"x": f"${{{{ {b} }}}}"}) for a, b in pairwise(ids)}
    spec = FlowSpec("chain", {**nodes, ids[-1]: NodeSpec(target=dict)})
    assert validate(spec) == []
    assert stages(spec) == [[node_id] for node_id in reversed(ids)]
    monkeypatch.setattr(subflows, "MAX_NODES", 4999)
    assert [problem.code for problem in validate(spec)] == ["limit"]


def test_a_flow_of_plain_functions_loads_no_heavy_library():
    script = """
import sys
from dagy.spec.document import record
from dagy.spec.model import FlowSpec, NodeSpec
from dagy.spec.validation.flow_rules import validate
def f(x: int = 0) -> int: ...
spec = FlowSpec("f", {"a": NodeSpec(target=f), "b": NodeSpec(target=f, inputs={"x": "${{ a.output[0] }}"})})
print(validate(spec), bool(record(spec)), {"pydantic", "jinja2", "ruamel.yaml"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[] True set()\n"


def test_stages_and_the_picture_follow_references_out_of_loop_bodies():
    spec = parse_flow(ORDERS.replace("x: ${{ item }}", "x: ${{ total.output + item }}"))
    assert stages(spec) == [["load"], ["total"], ["query", "each"]]
    spec.nodes["load"].type = 'a"]; b'
    lines = mermaid(spec).splitlines()
    assert lines[:2] == ["flowchart TD", '  n0["load<br/>a#34;#93;#59; b"]']
    assert {'  subgraph n3["each<br/>loop, for each"]', "  n1 --> n3_0", '  n1 -.->|"when"| n2'} <= set(lines)
