from datetime import date
from decimal import Decimal
from typing import Literal

import pytest

from dagy.spec.files.params_file import read_params
from dagy.spec.model import FlowSpec, ParamSpec
from dagy.spec.params import bind_params, parse_param
from dagy.spec.problems import InvalidFlow


def test_a_given_path_starts_at_the_caller_and_a_default_at_the_flow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    params = {
        "source": ParamSpec("path"),
        "report": ParamSpec("path", "out.csv"),
        "n": ParamSpec("integer", None),
    }
    spec = FlowSpec("f", params=params, file=tmp_path / "flows" / "f.yaml")
    assert bind_params(spec, {"source": "in.csv"}) == {
        "source": tmp_path / "in.csv",
        "report": tmp_path / "flows" / "out.csv",
        "n": None,
    }


def test_every_wrong_parameter_is_reported():
    spec = FlowSpec("f", params={"limit": ParamSpec("integer"), "name": ParamSpec("string")})
    with pytest.raises(InvalidFlow) as raised:
        bind_params(spec, {"limit": True, "nmae": "x"})
    assert [problem.code for problem in raised.value.problems] == [
        "unknown-param",
        "bad-param",
        "missing-param",
    ]
    assert "Did you mean 'name'?" in str(raised.value)


@pytest.mark.parametrize(
    ("param", "text", "expected"),
    [
        (ParamSpec("string"), "007", "007"),
        (ParamSpec("integer"), "9007199254740993", 2**53 + 1),
        (ParamSpec("number"), "9007199254740993", 2**53 + 1),
        (ParamSpec("number"), "0.5", 0.5),
        (ParamSpec("number", None), "null", None),
        (ParamSpec("boolean"), "False", False),
        (ParamSpec("list"), '[1, "a"]', [1, "a"]),
        (ParamSpec(), "12", 12),
        (ParamSpec(), "1.10", "1.10"),
        (ParamSpec(), "007", "007"),
        (ParamSpec(annotation=date | None), "2027-01-02", date(2027, 1, 2)),
        (ParamSpec("number", annotation=Decimal), "1.10", Decimal("1.10")),
        (ParamSpec("number", annotation=Literal[1, 2]), "2", 2),
    ],
)
def test_command_line_text_is_read_by_the_declared_type(param, text, expected):
    spec = FlowSpec("f", params={"p": param})
    value = bind_params(spec, {"p": parse_param(spec, "p", text)})["p"]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("kind", "text"), [("integer", "1.5"), ("number", "1,5"), ("boolean", "?"), ("list", "a")]
)
def test_text_of_the_wrong_type_is_refused(kind, text):
    with pytest.raises(InvalidFlow, match="parameter 'p' takes"):
        parse_param(FlowSpec("f", params={"p": ParamSpec(kind)}), "p", text)


TYPED = FlowSpec(
    "f",
    params={
        "zip": ParamSpec("string"),
        "count": ParamSpec("integer"),
        "loud": ParamSpec("boolean"),
        "day": ParamSpec("any", annotation=date),
        "price": ParamSpec("number", annotation=Decimal),
        "free": ParamSpec("any"),
    },
)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.yaml", f"zip: 00501\ncount: {2**70}\nloud: no\nday: 2027-01-01\nprice: 1.10\nfree: [NO, '5']\n"),
        (
            "p.json",
            f'\ufeff{{"zip": "00501", "count": "{2**70}", "loud": false,\r\n'
            '"day": "2027-01-01", "price": 1.10, "free": ["NO", "5"]}',
        ),
    ],
)
def test_a_file_of_parameters_is_read_by_the_declared_types(write, name, text):
    values = read_params(TYPED, write(name, text))
    assert list(values.values()) == ["00501", 2**70, False, date(2027, 1, 1), Decimal("1.1"), ["NO", "5"]]
    assert str(values["price"]) == "1.10"


def test_every_fault_in_a_file_of_parameters_has_its_line(write):
    file = write("p.yaml", "zpi: 1\ncount: n/a\nloud:\nday: 01/02/2027\nfree: 1\nfree: 2\n")
    with pytest.raises(InvalidFlow, match="Did you mean 'zip'") as raised:
        read_params(TYPED, file)
    assert [(problem.file, problem.line) for problem in raised.value.problems] == [
        (file, line) for line in (1, 2, 3, 4, 6)
    ]


@pytest.mark.parametrize(("text", "message"), [("zip=1\n", "a mapping of names"), ("", "empty")])
def test_a_file_that_holds_no_parameters_is_refused(write, text, message):
    with pytest.raises(InvalidFlow, match=message):
        read_params(TYPED, write("p.yaml", text))
