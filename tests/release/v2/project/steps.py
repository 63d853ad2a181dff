import dataclasses
import datetime
import decimal
import enum
import pathlib
import uuid
import zoneinfo


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Order:
    number: int
    colour: Colour


def plain():
    moment = datetime.datetime(2027, 11, 7, 1, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("America/New_York"))
    numbers = [2**70, float("nan"), -0.0, decimal.Decimal("1.10"), 1j]
    others = [uuid.UUID(int=7), pathlib.PurePosixPath("a/b"), b"\xff", (1, {2}), {3: None}]
    return [*numbers, *others, moment, Order(1, Colour.RED), "long " * 7000]


def tables():
    import numpy
    import pandas
    import polars
    import pyarrow

    columns = {"id": [1, 2], "name": ["a", None]}
    frame = pandas.DataFrame(columns).set_index("id")
    return [pyarrow.table(columns), frame, polars.DataFrame(columns), numpy.eye(2, dtype="float32")]


def double(x):
    return 2 * x
