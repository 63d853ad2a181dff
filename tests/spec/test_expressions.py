import pickle
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from dagy.spec.expressions.templates import (
    DEAD,
    Constant,
    DictOf,
    Edge,
    ExpressionError,
    ListOf,
    Reference,
    parse,
    parse_config,
    references,
    substitute,
)
from dagy.spec.model import NodeSpec, Verbatim


@dataclass
class Point:
    x: int


class Order(BaseModel):
    total: Decimal


TABLE = pa.table({"id": [1, 2, 3], "name": ["a", "b", "c"]})


def evaluate(source, **values):
    template = parse(source, frozenset(values))
    if isinstance(template, Constant):
        return template.value
    return template.evaluate([values[reference.name] for reference in template.references])


def test_a_setting_is_a_constant_an_edge_or_a_container():
    edge = Edge(Reference("load", "data_out"))
    assert parse("${{ load.data_out }}") == parse("${{load.data_out}}") == edge
    assert parse("${{ load }}") == Edge(Reference("load"))
    assert parse(["${{ load.data_out }}", 1]) == ListOf((edge, Constant(1)))
    assert parse({"a": "${{ load.data_out }}"}) == DictOf({"a": edge})
    assert parse({"a": ["${{ 1 + 1 }}", Verbatim("${{ x }}")]}) == Constant({"a": [2, "${{ x }}"]})
    assert parse("{{ load.data_out }} {% raw %}") == Constant("{{ load.data_out }} {% raw %}")


def test_a_loop_variable_has_no_port():
    template = parse("${{ row.a }}", frozenset({"row"}))
    assert template.references == (Reference("row"),)
    assert template.evaluate([{"a": 5}]) == 5


@pytest.mark.parametrize(
    ("source", "value", "expected"),
    [
        ("${{ v + 1 }}", 2**70, 2**70 + 1),
        ("${{ v.k }}", {"k": "007"}, "007"),
        ("${{ v | trim }}", " [1] ", "[1]"),
        ("${{ v.items }}", {"items": [1]}, [1]),
        ("${{ v.keys | length }}", {"keys": [1, 2]}, 2),
        ("${{ v.items() }}", {"items": 1}, [("items", 1)]),
        ("${{ v.values | default(3) }}", {}, 3),
        ("${{ v.x }}", Point(4), 4),
        ("${{ v['x'] * 2 }}", Point(4), 8),
        ("${{ v.total }}", Order(total=Decimal("1.10")), Decimal("1.10")),
        ("${{ v[-1].name }}", TABLE, "c"),
        ("${{ v.name }}", TABLE, ["a", "b", "c"]),
        ("${{ v[1:2] }}", TABLE, [{"id": 2, "name": "b"}]),
        ("${{ v | length }}", TABLE, 3),
        ("${{ v | selectattr('id', 'gt', 1) | map(attribute='name') }}", TABLE, ["b", "c"]),
        ("${{ v.t | sum(attribute='id') }}", {"t": TABLE}, 6),
        ("${{ v | default([]) }}", TABLE, TABLE),
        ("${{ v | groupby('k') | first }}", [{"k": 1}], (1, [{"k": 1}])),
        ("${{ v.a.b.c | default(1) }}", {}, 1),
        ("${{ v.a | default(1) }}", {"a": 0}, 0),
        ("${{ v.a | default(1, true) }}", {"a": None}, 1),
        ("${{ [null, true, false, v is null] }}", None, [None, True, False, True]),
        ("${{ {'a': {'b': '}}'}}}}", None, {"a": {"b": "}}"}}),
        ("${{ 1 if v }}", False, None),
        ("${{ range(v) }}", 3, [0, 1, 2]),
        ("${{ v.stem }}", Path("a/b.csv"), "b"),
        ("${{ v.strftime('%Y') }}", date(2027, 1, 1), "2027"),
        ("${{ '{:.2f}'.format(v) }}", 1, "1.00"),
        ("${{ v | escape }}", "<", "&lt;"),
        ("${{ v | tojson }}", {"b": "<", "a": 1}, '{"b": "<", "a": 1}'),
        ("${{ v }}!", {"a": [None, True, "é"]}, '{"a": [null, true, "é"]}!'),
        ("${{ v }} ${{ v ~ '' }}", False, "false false"),
        ("on ${{ v }}\r\n", date(2027, 1, 1), "on 2027-01-01\r\n"),
        ("rows: ${{ v }}", TABLE.slice(0, 1), 'rows: [{"id": 1, "name": "a"}]'),
        ("${{ '${{' }} ${{ v }} }}", 1, "${{ 1 }}"),
    ],
)
def test_an_expression_gives_a_native_value(source, value, expected):
    result = evaluate(source, v=value)
    assert result == expected
    assert type(result) is type(expected)


@given(st.text() | st.sampled_from(["${{ 7 * 7 }}", "{{ 7 * 7 }}", "{% if %}", "1", "None"]))
def test_data_is_never_evaluated(text):
    assert evaluate("${{ v.k }}", v={"k": text}) == text
    assert evaluate("${{ v | default(0) }}", v=text) == text
    assert evaluate("<${{ v }}>", v=text) == f"<{text}>"


@pytest.mark.parametrize(
    ("source", "guarded", "when_dead"),
    [
        ("a.b | default(1)", True, 1),
        ("a.b.c[0] | default(1)", True, 1),
        ("(a.b + 1) | int | default(1)", True, 1),
        ("a.b is defined", True, False),
        ("a.b.c is not defined", True, True),
        ("a.b is defined and a.b > 3", True, False),
        ("a.b if a.b is defined else 2", True, 2),
        ("2 if a.b is defined else a.b", False, None),
        ("(a.b | default(1)) + a.b", False, None),
        ("a.b.c", False, None),
    ],
)
def test_a_dead_reference_needs_a_guard(source, guarded, when_dead):
    template = parse("${{ " + source + " }}")
    assert template.references == (Reference("a", "b", guarded),)
    if guarded:
        assert template.evaluate([DEAD]) == when_dead
    else:
        with pytest.raises(ExpressionError, match=r"'a\.b' has no value"):
            template.evaluate([DEAD])


def test_chained_defaults_give_the_first_live_value():
    template = parse("${{ a.x | default(b.x) | default(null) }}")
    assert all(reference.guarded for reference in references(template))
    assert [template.evaluate(v) for v in ([0, DEAD], [DEAD, 2], [DEAD, DEAD])] == [0, 2, None]


@pytest.mark.parametrize(
    ("source", "value", "message"),
    [
        ("${{ v.nmae }}", {"name": 1}, "Did you mean 'name'"),
        ("${{ [v.nmae] }}", {"name": 1}, "Did you mean 'name'"),
        ("${{ v | map(attribute='z') }}", [{}], "no key 'z'"),
        ("x${{ v[3] }}", [1], "no item 3 among 1"),
        ("${{ v.nam }}", TABLE, "no column 'nam'. Did you mean 'name'"),
        ("${{ v / 0 }}", 1, "division by zero"),
        ("${{ v | lenght }}", 1, "Did you mean 'length'"),
        ("${{ v is defnied }}", 1, "Did you mean 'defined'"),
        ("${{ len(v) }}", 1, r"value \| length"),
        ("${{ v && v }}", 1, "Write `and`"),
        ("${{ v = 1 }}", 1, "Write `==`"),
        ("${{ v", 1, "never closed"),
        ("${{ 'v }}", 1, "never closed"),
        ("${{ }}", 1, "empty"),
        ("${{ v.append(1) }}", [], "not allowed"),
        ("${{ v.__class__ }}", "", "no field"),
        ("${{ v.read_text() }}", Path("x"), "cannot touch files"),
        ("${{ v | random }}", [1], "no filter"),
        ("${{ range(10 ** 9) }}", 1, "limit"),
        ("${{ 9 ** (9 ** 9) }}", 1, "limit"),
        ("${{ 'a' * 10 ** 10 }}", 1, "limit"),
        ("${{ [[0] * 10000] * 10000 }}", 1, "limit"),
        ("${{ '%999999999d' % v }}", 1, "limit"),
        ("${{ '{:>999999999}'.format(v) }}", 1, "limit"),
        ("${{ v | center(10 ** 10) }}", "a", "limit"),
        ("${{ v.replace('a', v) }}", "a" * 5000, "limit"),
        ("${{ range(5000) | join(v) }}", "a" * 5000, "limit"),
        ("${{ " + "(" * 500 + "v" + ")" * 500 + " }}", 1, "nested"),
        ("${{ " + "v + " * 30000 + "v }}", 1, "limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_expression_says_why(source, value, message):
    with pytest.raises(ExpressionError, match=message):
        evaluate(source, v=value)


BIG = "('a' * 9000000)"


@pytest.mark.parametrize(
    "source",
    [
        "range(1000000) | map('center', 9000000) | length",
        " ~ ".join([BIG] * 100),
        " + ".join([BIG] * 100),
        f"[{', '.join(['range(1000000)'] * 100)}]",
        f"('a' * 100000).translate({{97: {BIG} }})",
        f"range(100000) | map(attribute='x', default={BIG})",
        f"dict().fromkeys(range(100000), {BIG})",
        f"[1] | batch(100000, {BIG})",
        "range(1000000) | batch(1) | sum(start=[])",
        "([10**3999] * 1000000) | join",
        f"{BIG} | sort",
        f"('{{0}}' * 100000).format({BIG})",
        "'{:{}}'.format(1, '9999999999')",
        f"('%(a)s' * 100000) % {{'a': {BIG} }}",
        "'%((a))9999999999d' % {'(a)': 1}",
        f"range(100000) | replace(',', {BIG})",
        f"('a' * 100000).encode().replace('a'.encode(), {BIG}.encode())",
        f"('a ' * 100000) | wordwrap(1, wrapstring={BIG})",
        f"{BIG} | wordwrap(1)",
        "('<a>' * 3000000) | striptags",
        f"('a.org ' * 100000) | urlize(target={BIG})",
        "range(100000) | tojson(9000000)",
        f"{{ {BIG}: range(100000) }} | pprint",
        "('a\\r' * 100000) | indent(9000000)",
        "range(1000000) | select('in', range(1000000))",
        "range(10 ** 3999, 10 ** 3999 + 1000000)",
        f"{BIG}.strip('b' * 9000000 ~ 'a')",
        f"{BIG} | int(base=16)",
    ],
    ids=lambda source: source[:50],
)
def test_an_expression_cannot_get_past_the_limits_in_many_small_steps(source):
    with pytest.raises(ExpressionError, match=r"would pass the limit of .* in a task"):
        parse(f"${{{{ {source} }}}}")


def test_the_limits_leave_room_for_large_inputs():
    assert evaluate("${{ (v ~ v) | upper | length }}", v="a" * 60_000_000) == 120_000_000
    assert evaluate("${{ v | batch(1) | sum(start=[]) }}", v=range(200_000)) == list(range(200_000))
    assert evaluate("${{ v | select('in', w) | length }}", v=[0] * 100_000, w=list(range(1000))) == 100_000


def test_an_expression_can_be_sent_to_a_worker():
    template = pickle.loads(pickle.dumps(parse("${{ item.n + a.b }}", frozenset({"item"}))))
    assert template.evaluate([{"n": 1}, 2]) == 3


def test_code_is_never_a_template():
    node = NodeSpec("sql_transform", config={"query": "select '${{ a.b }}'", "params": "${{ a.b }}"})
    assert parse_config(node) == {
        "query": Constant("select '${{ a.b }}'"),
        "params": Edge(Reference("a", "b")),
    }


def test_substitute_replaces_only_free_names():
    names = {"n": "total.output", "first": "a.x or 1"}
    source = "n == 1 and x.n | first is not n and 'n' ~ f(n=first) ~ nn"
    assert (
        substitute(source, names)
        == "total.output == 1 and x.n | first is not n and 'n' ~ f(n=(a.x or 1)) ~ nn"
    )
