"""A flow that is exported to Python gives what its file gives."""

import json
import math
from dataclasses import fields
from itertools import count

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import dagy
from dagy.sdk.exporting.flows import python_source
from dagy.sdk.exporting.module import NotExportable
from dagy.sdk.options import TaskOptions
from dagy.spec.document import to_document
from dagy.spec.files.flow_file import check_file, read_document, read_flow
from dagy.spec.model import FlowSpec
from tests.support.examples import EXAMPLES

STEPS = """
import dagy

def pack(a=None, b="unset"):
    return {"a": a, "b": b}

@dagy.task(retries=1, retry_delay_seconds=0)
def picky(a=None, b=None):
    if a in (2, "two"):
        raise ValueError("not two")
    return [a, b]
"""
LITERALS = st.sampled_from(
    [
        None,
        True,
        2,
        0.5,
        "two",
        "it's \"so\"\\\n'''\nlong",
        [1, {"k": "é"}],
        "${{ '${{ x }}' }}",
        {"$dagy": "tuple", "value": [1]},
        {"$dagy": "date", "value": "2027-01-01"},
    ]
)
# Some are words of Python, or names that the exported code needs.
IDS = ["a", "b", "result", "class", "dagy", "steps", "n", "range", "größe"]
FORMS = [
    "${{ X }}",
    "${{ X }}",
    "${{ [X, Y] }}",
    "${{ X.a }}",
    'It\'s ${{ X }} and "${{ Y }}"\n',
    "${{ X | default('gone') }}",
    "${{ {'X': X, 'k': Y}['k'] }}",
]
CONDITIONS = ["${{ X }}", "${{ X == 2 }}", "${{ X is not defined or Y != 1 }}"]
_numbers = count()


@st.composite
def expressions(draw, names, forms=FORMS):
    form = draw(st.sampled_from(forms))
    return form.replace("X", draw(st.sampled_from(names))).replace("Y", draw(st.sampled_from(names)))


def values(names):
    return st.one_of(
        expressions(names), expressions(names), LITERALS, st.lists(expressions(names), max_size=2)
    )


@st.composite
def nodes(draw, outer, depth):
    """Some nodes, and the names that are in sight after them."""
    made, names, ports = {}, list(outer), []
    for node_id in draw(st.lists(st.sampled_from(IDS), min_size=1, max_size=3, unique=True)):
        if any(name.split(".")[0] == node_id for name in outer):
            continue
        node, outputs = draw(one_node(node_id, names, depth))
        if not draw(st.integers(0, 3)):
            node["when"] = draw(expressions(names, CONDITIONS))
        if ports and not draw(st.integers(0, 4)):
            node[draw(st.sampled_from(["after", "after_any"]))] = [draw(st.sampled_from(ports))]
        made[node_id] = node
        ports += [f"{node_id}.{port}" for port in outputs]
        names = [*(f"{node_id}.{port}" for port in outputs), node_id, *names]
    return dict(draw(st.permutations(list(made.items())))), names


@st.composite
def one_node(draw, node_id, names, depth):
    kind = draw(
        st.sampled_from(["pack", "picky", "branch", *(["each", "while", "subflow"] if depth else [])])
    )
    node, outputs = {}, []
    if kind == "each" or (kind != "while" and not draw(st.integers(0, 2))):
        item = draw(st.sampled_from(["item", f"row{depth}"]))
        node = {
            "for_each": draw(st.sampled_from([[1, 2, 3], "${{ [params.n, 2] }}"])),
            "as": item,
            "concurrency": 1,
        }
        names = [item, "index", *names]
        if draw(st.booleans()):
            node["keep_going"], outputs = True, ["failed"]
    if kind in ("each", "while"):
        if kind == "while" or draw(st.booleans()):
            node["state"], names = {"turn": 0, "last": None}, ["state.turn", "index", *names]
        body, inside = draw(nodes(names, depth - 1))
        node |= {"type": "loop", "nodes": body}
        if "state" in node:
            node["next"] = {"turn": "${{ state.turn + 1 }}", "last": draw(values(inside))}
        if draw(st.booleans()):
            node[draw(st.sampled_from(["break_if", "continue_if"]))] = draw(expressions(inside, CONDITIONS))
        if kind == "while":
            return node | {"while": "${{ state.turn < params.n }}", "max_iterations": 5}, ["output"]
        node["outputs"] = draw(st.dictionaries(st.sampled_from(["x", "y"]), values(inside), min_size=1))
        if "state" in node:
            del node["concurrency"]
        return node, [*node["outputs"], *outputs, *(["state"] if "state" in node else [])]
    if kind == "subflow":
        inner = draw(flows(depth - 1))
        return node | {"flow": inner, "inputs": {"who": draw(values(names))}}, [*inner["outputs"], *outputs]
    if kind == "branch":
        cases = [{"when": draw(expressions(names, CONDITIONS)), "port": "yes"}]
        node |= {"type": "branch", "config": {"cases": cases}, "inputs": {"data_in": draw(values(names))}}
        return node, ["yes", "else", *outputs]
    node |= {"call": f"steps:{kind}", "inputs": draw(st.dictionaries(st.sampled_from("ab"), values(names)))}
    if "for_each" in node and draw(st.booleans()):
        node["break_if"] = draw(expressions([node_id, *names], CONDITIONS))
    return node, ["output", *outputs, *(["error"] if kind == "picky" else [])]


@st.composite
def flows(draw, depth=2):
    made, names = draw(nodes(["params.n", "params.who"], depth))
    params = {"n": {"type": "number", "default": 2}, "who": {"type": "any"}}
    outputs = {f"out{number}": f"${{{{ {name} }}}}" for number, name in enumerate(names[:6])}
    return {"params": params, "nodes": made, "outputs": outputs}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("exported")
    (made / "steps.py").write_text(STEPS)
    return made


def exported(folder, document):
    file = folder / f"flow{next(_numbers)}.json"
    file.write_text(json.dumps(document))
    if any(problem.severity == "error" for problem in check_file(file)):
        return file, None
    file.with_suffix(".py").write_text(python_source(document, file), encoding="utf-8")
    return file, file.with_suffix(".py")


def without_node_paths(value):
    """An id that two loops share gets a number in Python, and an expression is quoted as it is written."""
    if isinstance(value, dict):
        return (
            value["type"]
            if "node" in value
            else {key: without_node_paths(item) for key, item in value.items()}
        )
    return list(map(without_node_paths, value)) if isinstance(value, list) else value


@settings(max_examples=30)
@given(flows())
def test_a_random_flow_gives_the_same_results(folder, document):
    file, code = exported(folder, document)
    assume(code)
    ours, theirs = (dagy.testing.run(flow, {"who": "Ada"}) for flow in (file, code))
    assert theirs.state == ours.state, code.read_text()
    if ours.state == "completed":
        assert repr(without_node_paths(theirs.outputs)) == repr(without_node_paths(ours.outputs)), (
            code.read_text()
        )


def test_it_reads_as_a_person_would_write_it(folder):
    document = {
        "name": "daily-report",
        "description": "Packs things.",
        "triggers": [{"type": "schedule", "cron": "@daily"}],
        "params": {"limit": {"type": "integer", "default": 3}},
        "nodes": {
            "say": {
                "type": "task",
                "when": "${{ picky.output | length > params.limit }}",
                "inputs": {"input": "Got ${{ picky }}"},
                "config": {"code": "def main(inputs):\n    return inputs\n"},
            },
            "picky": {
                "call": "steps:picky",
                "for_each": [1, 3],
                "inputs": {"a": "${{ item }}"},
                "retries": 0,
            },
        },
        "outputs": {"said": "${{ say.output }}"},
    }
    assert exported(folder, document)[1].read_text() == READABLE


READABLE = '''\
import dagy

import steps


SAY_CODE = """\\
def main(inputs):
    return inputs
"""


@dagy.flow(name="daily-report", triggers=[{"type": "schedule", "cron": "@daily"}])
def daily_report(limit: int = 3):
    """Packs things."""
    picky = steps.picky.options(retries=0).map([1, 3])
    with dagy.when(dagy.expr("picky | length > limit", picky=picky, limit=limit)):
        say = dagy.node("task", id="say", code=SAY_CODE)(
            input=dagy.expr("'Got ' ~ picky", picky=picky),
        )
    return {"said": say}
'''


def test_values_that_json_lacks_come_through(folder):
    tagged = {
        "decimal": "1.10",
        "float": "inf",
        "bytes": "AA==",
        "path": "a/b",
        "set": [1],
        "timedelta": [1, 0, 0],
    }
    outputs = {kind: {"$dagy": kind, "value": value} for kind, value in tagged.items()}
    file, code = exported(folder, {"nodes": {}, "outputs": outputs})
    assert dagy.testing.run(code).outputs == dagy.testing.run(file).outputs
    assert dagy.testing.run(code).outputs["float"] == math.inf


def test_every_option_of_a_flow_and_of_a_node_comes_through(folder):
    """One that is added to the model fails here until the export carries it."""
    limits = {"warehouse": {"concurrency": 2}, "model": {"rate": "60/minute"}}
    own = {
        "description": "Two\nlines",
        "version": "1.10",
        "executor": "process",
        "environment": "staging",
        "triggers": [{"type": "manual"}],
        "fail_fast": True,
        "budget": {"tokens": 5},
        "max_concurrent_runs": 2,
        "timeout_seconds": 60,
        "limits": limits,
        "limit": ["model"],
        "limit_key": "${{ params.who }}",
    }
    options = {
        "description": "One",
        "retries": 2,
        "retry_delay_seconds": 3,
        "timeout_seconds": 4,
        "concurrency_limit": 5,
        "cache": True,
        "reuse": False,
        "executor": "dask",
        "resources": {"GPU": 1},
        "pickle": True,
        "limit": ["warehouse", "model"],
        "limit_key": "tenant",
    }
    assert {field.name for field in fields(FlowSpec) if field.compare} == {
        *own,
        "name",
        "nodes",
        "params",
        "outputs",
        "ui",
    }
    assert TaskOptions.__annotations__.keys() <= options.keys()

    file, code = exported(
        folder, own | {"params": {"who": "string"}, "nodes": {"pack": {"call": "steps:pack"} | options}}
    )
    assert to_document(dagy.load(code).spec) == to_document(read_flow(file))


def test_a_parameter_that_python_cannot_name_is_refused(folder):
    with pytest.raises(NotExportable, match="'from' cannot name"):
        exported(folder, {"params": {"from": "string"}, "nodes": {}, "outputs": {"a": 1}})


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*/*.yaml")), ids=lambda file: file.parent.name)
def test_every_example_keeps_its_nodes_and_its_settings(file, tmp_path):
    spec = read_flow(file)
    for source in (*file.parent.glob("*.py"), *file.parent.glob("*.yaml")):
        (tmp_path / source.name).write_bytes(source.read_bytes())
    (tmp_path / "exported.py").write_text(python_source(read_document(file.read_text()), file))
    traced = dagy.load(tmp_path / "exported.py").spec

    def outline(flow):
        return {
            path: (node.type, node.retries, node.config.keys() - {"path"}) for path, node, _ in flow.walk()
        }

    assert outline(traced) == outline(spec)
    assert (traced.name, traced.triggers, traced.budget) == (spec.name, spec.triggers, spec.budget)
