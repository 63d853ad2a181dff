"""Documents as nobody should write them: each is refused with its problems, or runs to a readable report."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagy.flowgram.inputs import input_faults
from dagy.flowgram.lowering import lower
from dagy.flowgram.validation import MAX_NODES, MOST_PROBLEMS, document_faults, start_of
from dagy.spec.files.flow_file import dump_flow, parse_flow
from dagy.spec.validation.flow_rules import validate
from tests.flowgram.damage import INPUTS, SOUND, damaged
from tests.flowgram.documents import (
    array,
    condition,
    const,
    declare,
    document,
    edges,
    end,
    errors,
    loop,
    node,
    outputs,
    ref,
    run,
    start,
    step,
    variable,
    when,
)


def problems(written):
    return [str(problem) for _, problem in document_faults(written)]


def test_the_document_that_is_damaged_works():
    assert outputs(SOUND, **INPUTS) == {"seen": ["1", "12"], "log": "123!"}


@settings(max_examples=200)
@given(damaged())
def test_a_damaged_document_is_refused_or_runs(written):
    if problems(written) or input_faults(start_of(written)["data"].get("outputs"), INPUTS):
        return
    assert validate(lower(written, "task")) == []

    report = run(written, **INPUTS)

    assert (report["workflowStatus"]["status"] == "failed") == bool(errors(report))
    assert not [text for _, text in errors(report) if "object" in text and "attribute" in text]
    assert all(entry["terminated"] for entry in report["reports"].values())
    json.dumps(report, allow_nan=False)


BREAKAGES = {
    "nodes[0].meta is missing": lambda d: d["nodes"][0].pop("meta"),
    "nodes[1].data.title is 7": lambda d: d["nodes"][1]["data"].update(title=7),
    "nodes[1].data.inputs is null": lambda d: d["nodes"][1]["data"].update(inputs=None),
    "nodes[2].type is blank": lambda d: d["nodes"][2].update(type=" "),
    "is 'text'": lambda d: d["nodes"].append("text"),
    "2 end nodes": lambda d: d["nodes"].append(node("end2", "end")),
    "edges[0].sourcePortID is 1": lambda d: d["edges"][0].update(sourcePortID=1),
    "is 'ghost'": lambda d: d["edges"].extend(edges("start ghost")),
    "is 'each_in'": lambda d: d["edges"].extend(edges("each_in end")),
    "cycle: v -> v": lambda d: d["edges"].extend(edges("v v")),
    "cycle: note -> pick -> note": lambda d: d["nodes"][2]["edges"].extend(edges("pick note")),
    "has no block-end": lambda d: d["nodes"][2]["blocks"][1].update(type="other"),
}


@given(st.sets(st.sampled_from(list(BREAKAGES))))
def test_every_problem_is_listed_once(chosen):
    written = copy.deepcopy(SOUND)
    for text in sorted(chosen):
        BREAKAGES[text](written)

    found = problems(written)

    assert {text for text in BREAKAGES if any(text in problem for problem in found)} == chosen
    assert len(found) == len(chosen)


def test_every_wrong_input_is_listed():
    point = declare(x="integer") | {"required": ["x"], "additionalProperties": {"type": "boolean"}}
    schema = declare(
        need={"type": "string", "default": "no excuse"},
        size={"type": "integer", "enum": [1, 2]},
        points=array(point),
        anything={"$ref": "#/somewhere"},
        whole="integer",
    )
    inputs = {"size": 3, "points": [{"x": True}, {"y": None}], "anything": None, "whole": 2.0, "extra": 1}

    assert input_faults(schema | {"required": ["need"]}, inputs) == [
        "Input 'need' is required. Give it a value.",
        "Input 'size' must be one of [1,2], not 3.",
        "Input 'points[0].x' must be a whole number, not True.",
        "Input 'points[1].x' is required. Give it a value.",
        "Input 'points[1].y' must be true or false, not null.",
    ]


def nested(depth):
    inner = step("core")
    for level in range(depth):
        inner = loop(f"l{level}", "start.items", f"l{level}_in {inner['id']} l{level}_out", inner)
    return document(f"start {inner['id']} end", start(items=array("integer")), inner)


def test_limits():
    assert run(nested(32), items=[1])["reports"]["core"]["status"] == "succeeded"
    assert "deeper than the limit of 32" in problems(nested(33))[0]
    assert "more nodes than the limit" in problems({"nodes": [0] * (MAX_NODES + 1), "edges": []})[0]
    assert problems(document("start end") | {"edges": [0] * 5000})[MOST_PROBLEMS:] == [
        "there are more problems. Mend these first."
    ]


def test_a_long_chain_needs_no_recursion():
    names = [f"n{number}" for number in range(1500)]

    assert outputs(document(f"start {' '.join(names)} end", *map(step, reversed(names)))) == {}


ODD = [
    "a.b",
    "a_b",
    "a-b",
    "0",
    "é",
    "params",
    "item",
    "state",
    "if",
    "self",
    "loop",
    "output",
    "error",
    "else",
]
ODD += ["${{x}}", "a/b[0]", "global", "'\"", "end_missed", "taken", "row", "range", "__class__"]


@pytest.mark.parametrize("name", ODD)
def test_ids_names_and_ports_may_hold_any_characters(name):
    other = ODD[ODD.index(name) - 1]
    pick = condition("pick", **{name: when("no.such", "is_empty")})
    body = pick, node(other, "break"), node("stop", "break")
    each = loop("each", "start.items", f"each_in pick:{name} each_out; pick:x {other}; pick:y stop", *body)
    each["data"]["loopOutputs"] = {name: ref(name, name)}
    last = end(**{name: ("array", ref("each", name))})
    nodes = start(items=array("integer")), variable(name, (name, const(1))), each, last
    written = document(f"start {name} each end", *nodes)

    report = run(written, items=[0])

    assert report["outputs"] == {name: [1]}
    assert report["reports"][name]["snapshots"][0]["nodeID"] == name
    exported = dump_flow(lower(written, "task"))
    assert dump_flow(parse_flow(exported)) == exported
