import csv
import enum
import re
import subprocess
from collections import Counter, defaultdict
from datetime import date, timedelta
from functools import partial

import dagy

CODE = re.compile("[a-z]{3}")
GRACE = timedelta(days=14)
TOTALS = defaultdict(lambda: 100)
calls = Counter(start=5)


class Size(enum.Enum):
    SMALL = 1
    LARGE = 4


class Tax:
    def __init__(self, rate):
        self.rate = rate
        self.used = 0

    def on(self, amount):
        self.used += 1
        return amount * self.rate


VAT = Tax(1.2)
money = partial(round, ndigits=1)


def rows():
    with open(dagy.context().folder / "stock.csv") as file:
        return [{**row, "count": int(row["count"]) + 1} for row in csv.DictReader(file)]


def count(rows):
    calls["count"] += 1
    return [sum(row["count"] for row in rows if CODE.fullmatch(row["item"])), calls["start"]]


def price(row):
    from warehouse import prices

    size = Size.LARGE if row["count"] > 4 else Size.SMALL
    return money(VAT.on(prices.of(row["item"]) * size.value))


def report(prices):
    done = subprocess.run(
        ["sh", "report.sh", *map(str, prices)],
        cwd=dagy.context().folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    return done.stdout.decode()


def due():
    return [str(date(2026, 1, 10) + GRACE), TOTALS.default_factory()]
