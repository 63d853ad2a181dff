import json
import math
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from dagy.spec import limits
from dagy.spec.document import record, restore, to_document
from dagy.spec.expressions.templates import parse, parse_config
from dagy.spec.files.flow_file import check_file, check_flow, dump_flow, parse_flow, read_document, read_flow
from dagy.spec.files.params_file import read_params
from dagy.spec.files.schema import flow_schema
from dagy.spec.model import FlowSpec, NodeSpec, ParamSpec, Verbatim
from dagy.spec.params import bind_params
from dagy.spec.problems import InvalidFlow
from tests.spec.samples import DATA, ORDERS

FORMS = pytest.mark.parametrize("form", ["yaml", "json"])


@dataclass
class Point:
    x: int


def holding(value):
    return FlowSpec("f", {"a": NodeSpec(call="steps:anything", inputs={"v": value})})


@FORMS
def test_a_flow_reads_back_as_it_was_written(form):
    spec = parse_flow(ORDERS)
    assert parse_flow(dump_flow(spec, form)) == parse_flow(to_document(spec)) == restore(record(spec)) == spec
    assert spec.nodes["each"].nodes["twice"].inputs == {"x": "${{ item }}"}
    assert spec.lines["nodes", "load", "config", "path"] == 13


@FORMS
def test_text_that_looks_like_something_else_stays_text(form):
    words = [
        "10:30",
        "NO",
        "on",
        "007",
        "1.10",
        "2027-01-01",
        "null",
        "~",
        "",
        "1e3",
        "0x1F",
        "1_000",
        "<<",
        ".inf",
    ]
    text = dump_flow(holding(words), form)
    assert parse_flow(text).nodes["a"].inputs["v"] == words
    assert YAML(typ="safe").load(f"%YAML 1.1\n---\n{text}")["nodes"]["a"]["inputs"]["v"] == words


@FORMS
def test_numbers_keep_every_digit(form):
    numbers = [2**53 + 1, -(2**70), 10**5000, math.inf, -math.inf, 1e22, 5e-324, 1.0]
    text = dump_flow(holding([*numbers, math.nan]), form)
    *finite, nan = parse(parse_flow(text).nodes["a"].inputs["v"]).value
    assert finite == numbers and list(map(type, finite)) == list(map(type, numbers)) and math.isnan(nan)
    json.dumps(read_document(text), allow_nan=False)


@FORMS
def test_any_value_reads_back_exactly(form):
    values = [
        'say "${{ hi }}"\n\\',
        {"$dagy": "mine"},
        {1: "${{ x }}", (2, 3): None},
        [b"\0\xff", {1, "a"}, Decimal("1.10"), Path("a/b"), UUID(int=7), timedelta(-1, 5), Point(1)],
        (
            date(2027, 1, 1),
            datetime(2027, 1, 1, tzinfo=UTC),
            datetime(2027, 1, 1, tzinfo=ZoneInfo("Europe/Oslo")),
        ),
    ]
    spec = holding(Verbatim(values))
    spec.params["p"] = ParamSpec(default=values)
    for back in (parse_flow(dump_flow(spec, form)), restore(record(spec))):
        for result in (parse(back.nodes["a"].inputs["v"]).value, bind_params(back, {})["p"]):
            assert result == values
            assert result[4][2].tzinfo.key == "Europe/Oslo"
        assert to_document(back) == to_document(spec)


def test_verbatim_code_reads_back_exactly():
    spec = FlowSpec("f", {"a": NodeSpec("sql_transform", config={"query": Verbatim("select '${{'")})})
    assert parse_config(parse_flow(dump_flow(spec)).nodes["a"])["query"].value == "select '${{'"


@FORMS
@settings(max_examples=150)
@given(DATA)
def test_any_json_data_survives_a_file(form, data):
    text = dump_flow(holding(Verbatim(data)), form).encode().decode()
    assert json.dumps(parse(parse_flow(text).nodes["a"].inputs["v"]).value) == json.dumps(data)


def test_an_unquoted_value_for_a_text_field_keeps_its_spelling():
    text = """
    version: 1.10
    params: {agent: {type: string, default: 007}, n: {type: number, default: 1.10}}
    nodes:
      load: {type: file_read, config: {path: 007}}
      other: {call: "steps:anything", inputs: {a: NO, b: on, c: 10:30, d: 2027-01-01, e: !!str 1}}
    """
    spec = parse_flow(text)
    assert (spec.version, spec.params["agent"].default, spec.params["n"].default) == ("1.10", "007", 1.1)
    assert spec.nodes["load"].config == {"path": "007"}
    assert list(spec.nodes["other"].inputs.values()) == ["NO", "on", "10:30", "2027-01-01", "1"]
    assert parse_flow(read_document(text)) == spec


def test_anchors_merges_and_short_forms_are_read():
    spec = parse_flow("""
    params:
      n: integer
      anything:
    nodes:
      a: &usual
        call: steps:number
        retries: 2
        config:
      b: {<<: *usual, retries: 3, after: a}
    """)
    assert spec.params == {"n": ParamSpec("integer"), "anything": ParamSpec()}
    assert spec.nodes["b"] == NodeSpec(call="steps:number", retries=3, after=("a",))


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "f.yaml").write_bytes(ORDERS.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "f.json").write_bytes(json.dumps(read_document(ORDERS), indent="\t").encode("utf-8-sig"))
    assert read_flow(tmp_path / "f.yaml") == read_flow(tmp_path / "f.json") == parse_flow(ORDERS)


def test_reading_imports_nothing_and_keeps_unknown_types(write):
    write("noisy.py", "raise RuntimeError")
    spec = read_flow(write("f.yaml", "nodes: {a: {call: 'noisy:f'}, b: {type: absent, config: {k: 1}}}"))
    assert "noisy" not in sys.modules
    assert (spec.name, spec.nodes["b"].config) == ("f", {"k": 1})


def test_a_record_needs_no_sub_flow_file(write):
    child = write("parts/child.yaml", "nodes: {a: {call: 'steps:number'}}")
    spec = read_flow(write("f.yaml", "nodes: {sub: {type: subflow, config: {path: parts/child.yaml}}}"))
    child.unlink()
    restored = restore(record(spec))
    assert restored == spec
    assert (restored.file, restored.nodes["sub"].flow.file) == (spec.file, child)
    assert "flow" not in to_document(spec)["nodes"]["sub"]


BOMB = "ui:\n  a0: &a0 [x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ("", None, "empty"),
        ("# only a comment\n", None, "empty"),
        ("- a\n", None, "a flow is a mapping"),
        ("name: f\n", None, "'nodes' is required"),
        ("dagy: 2\nnew: thing\n", 1, "Upgrade dagy"),
        ("name: é\n".encode("latin-1"), 1, "not UTF-8"),
        ("name: f\nnodes: \0\n", 2, "control character"),
        ("nodes:\n\ta: {}\n", 2, "tab"),
        ("nodes: {}\n---\nnodes: {}\n", 2, "second document"),
        ("nodes: {}\nname: 'open\nversion: 1\n", 2, "Close the quote"),
        ("nodes: {}\nname: a\nname: b\n", 3, "duplicate key 'name': it is also on line 2"),
        ("nodes: {}\noutputs:\n  a: [${{ x.y }}]\n", 3, "quote this value"),
        ("nodes: {}\noutputs: {a: ${{ x.y }}}\n", 2, "quote this value"),
        ("nodes: {}\noutputs:\n  a: ${{ {'k': 1} }}\n", 3, "quote this value"),
        ("nodes: {}\noutputs:\n  a: {{ x.y }}\n", 3, "dollar sign"),
        ("nodes: {}\noutputs:\n  a: *.csv\n", 3, "quote this value"),
        ("nodes: {}\nname: !!python/object:os.system x\n", 2, "no meaning"),
        ("nodes: {}\noutputs:\n  a: {$dagy: date, value: soon}\n", 3, "not a valid date"),
        ("nodes:\n  - a: {}\n", 1, "no dashes"),
        ("nodes:\n  a: 5\n", 2, "must be a mapping"),
        ("nodes:\n  a:\n    retires: 2\n", 3, "Did you mean 'retries'"),
        ("nodes:\n  a:\n    depends_on: [b]\n", 3, "Did you mean 'after'"),
        ("nodes:\n  a:\n    cache: yes\n", 3, "true or false"),
        ("nodes:\n  a:\n    nodes:\n      b:\n        retries: -1\n", 5, "'a/b'.*0 or more"),
        ("nodes: {}\nparams:\n  n: int\n", 3, "Did you mean 'integer'"),
        ("nodes: {}\nparams:\n  n: {defualt: 1}\n", 3, "Did you mean 'default'"),
        ("nodes: {}\nbudget: {token: 1}\n", 2, "Did you mean 'tokens'"),
        ("nodse: {}\n", 1, "Did you mean 'nodes'"),
        ("dagy: '1'\nnodes: {}\n", 1, "without quotes"),
        ("nodes:\n  a:\n", 2, "must be a mapping, and is empty"),
        ("nodes:\n  a:\n    type: task\n    code: x\n", 4, "move it under `config:`"),
        ("nodes:\n  a:\n    type: merge\n    data_in: 1\n", 4, "move it under `inputs:`"),
        ("```yaml\nnodes: {}\n```\n", 1, "Markdown code fence"),
        ("dagy:\xa01\nname:\xa0f\nnodes: {}\n", 1, "no-break space"),
        ("nodes:\n\xa0\xa0a: {}\n", 2, "no-break space"),
        ("ui: " + "[" * 150, 1, "nested deeper than the limit"),
        ('{"ui": ' + "[" * 5000 + "]" * 5000 + "}", None, "nested deeper than the limit"),
        ("ui: &a [*a]\n", 1, "holds it"),
        (BOMB, 8, "aliases expand past the limit"),
        ("ui: " + "9" * 5000, 1, "digits"),
        (b" " * (limits.MAX_FILE_BYTES + 1), None, "larger than the limit"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, content, line, message):
    file = tmp_path / "f.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InvalidFlow, match=message) as raised:
        read_flow(file)
    (problem,) = raised.value.problems
    assert (problem.file, problem.line) == (file, line)
    assert problem in check_file(file)


def test_a_missing_file_a_folder_and_broken_json_are_refused(write, tmp_path):
    write("flow.yaml", "")
    assert "Did you mean 'flow.yaml'?" in str(check_file(tmp_path / "flow.yml")[0])
    assert "this is a folder" in str(check_file(tmp_path)[0])
    assert "f.json:3: this is not valid JSON" in str(
        check_file(write("f.json", '{\n"name": "f"\n"nodes": {}}'))[0]
    )


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ('{"nodes": {},\n}', "Remove the comma"),
        ('{"nodes": {}, "triggers": [1, ]}', "Remove the comma"),
        ('// mine\n{"nodes": {}}', "Remove the comment"),
        ('{"nodes": {}', "missing or extra"),
    ],
)
def test_json_as_people_type_it_is_refused_with_the_cause(write, text, fix):
    assert fix in check_file(write("f.json", text))[0].fix


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_flow_or_its_parameters_may_be_saved_with_a_byte_order_mark(tmp_path, encoding):
    (tmp_path / "f.yaml").write_text("\ufeffname: é\nparams: {a: string}\nnodes: {}", encoding)
    (tmp_path / "p.json").write_text('\ufeff{"a": "€"}', encoding)

    spec = read_flow(tmp_path / "f.yaml")

    assert (spec.name, read_params(spec, tmp_path / "p.json")) == ("é", {"a": "€"})


def test_an_integers_default_may_be_written_with_a_point():
    flow = """
    params: {n: {type: integer, default: 1500.0}}
    triggers: [{type: schedule, cron: "0 0 * * *", params: {n: 2.0}}]
    nodes: {a: {type: wait, config: {seconds: 1}}}
    """
    assert check_flow(flow) == []
    assert repr(parse_flow(flow).params["n"].default) == "1500"
    assert "a whole number" in str(check_flow(flow.replace("1500.0", "1500.5"))[0])


def test_a_count_may_be_written_with_a_point():
    spec = parse_flow('{"budget": {"tokens": 1e3}, "nodes": {"a": {"type": "wait", "retries": 2.0}}}')
    assert repr((spec.budget, spec.nodes["a"].retries)) == "({'tokens': 1000}, 2)"


@settings(max_examples=150)
@given(st.data())
def test_a_document_of_any_shape_gives_problems_and_no_crash(data):
    document = read_document(ORDERS)
    holder = document
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not (isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 3))):
            break
        holder = holder[key]
    holder[key] = data.draw(DATA)
    assert all(problem.cause for problem in check_flow(document))


def test_the_published_schema_is_current_and_tells_good_from_bad():
    schema = json.loads((Path(__file__).parents[2] / "docs" / "flow.schema.json").read_text())
    assert schema == flow_schema(), "Run: python -m tests.generated_docs"
    validator = jsonschema.Draft202012Validator(schema)
    validator.validate(read_document(ORDERS))
    assert not validator.is_valid({"nodes": {"a": {"retires": 1}}})
    assert not validator.is_valid({"nodes": {}, "triggers": [{"type": "schedule"}]})
