import datetime as dt
import json
import sys
import types
from decimal import Decimal
from pathlib import PurePosixPath
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from dagy.values.jsonform import preview, to_json
from tests.values.test_arrays import COLUMNS
from tests.values.test_codec import VALUES
from tests.values.test_records import Colour, Pair, Point, Tags, Ticket


def test_the_documented_encoding():
    pairs = [
        ([9007199254740993, 2**70, 0.1], [9007199254740993, 2**70, 0.1]),
        ([float("nan"), float("inf"), np.float32("-inf")], ["NaN", "Infinity", "-Infinity"]),
        (10**5000, "1" + "0" * 5000),
        ((Decimal("1.10"), b"\xff", PurePosixPath("a/b")), ["1.10", "/w==", "a/b"]),
        (UUID(int=0), "00000000-0000-0000-0000-000000000000"),
        (dt.datetime(2027, 1, 2, 3, tzinfo=dt.UTC), "2027-01-02T03:00:00+00:00"),
        ([dt.timedelta(seconds=-90.5), dt.timedelta(minutes=10)], ["-PT90.5S", "PT600S"]),
        ({10, 9}, [9, 10]),
        ({1: "a", "1": "b", (1, None): "c"}, {"1": "a", "1_2": "b", "[1, null]": "c"}),
        ([Colour.RED, Pair(1), Tags(["a"])], ["red", {"left": 1, "right": None}, ["a"]]),
        ([Point(1), Ticket(number=1, x=2)], [{"x": 1, "colour": "red"}, Ticket(number=1, x=2).model_dump()]),
        ([np.eye(2, dtype=int), pd.Series({"a": 1}), pd.NA], [[[1, 0], [0, 1]], {"a": 1}, None]),
        (pa.table({"a": [1, None]}), [{"a": 1}, {"a": None}]),
        (object(), "<object>"),
    ]
    assert [to_json(value) for value, _ in pairs] == [expected for _, expected in pairs]


def test_anything_gives_strict_json():
    looped = []
    looped.append(looped)
    frame = pd.DataFrame(COLUMNS)
    values = [value for value in VALUES if not isinstance(value, range)]

    for value in [*values, looped, frame, *(frame[name] for name in frame)]:
        for shown in (to_json(value), preview(value)):
            assert json.loads(json.dumps(shown, allow_nan=False, ensure_ascii=False).encode()) == shown


@pytest.mark.parametrize("form", [pa.table, pd.DataFrame, pl.DataFrame])
def test_a_table_previews_as_its_first_rows(form):
    shown = preview({"out": form({"n": list(range(1000))})}, rows=2)

    assert shown == {
        "out": {"columns": ["n"], "types": ["int64"], "rows": [{"n": 0}, {"n": 1}], "total": 1000}
    }


def test_a_preview_says_what_it_cut():
    assert preview(["abcdef", 2, 3], rows=2, chars=3) == ["abc… (6 characters)", 2, "… (3 items)"]


def test_a_preview_is_small_whatever_the_value():
    wide = "x" * 10_000
    for _ in range(8):
        wide = [wide] * 50
    huge = [wide, bytes(10**7), range(10**30), np.zeros((3000, 3000)), dict.fromkeys(range(10**4))]

    for value in huge:
        assert len(json.dumps(preview(value))) < 200_000


def test_a_half_imported_pandas_does_no_harm(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", types.ModuleType("pandas"))

    assert to_json(dt.date(2024, 1, 31)) == "2024-01-31"
