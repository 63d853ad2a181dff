import os
from pathlib import Path

import models
import pyarrow as pa

import dagy

SETTINGS = {"currency": "EUR", "digits": 2}
SCHEMA = pa.schema([("item", pa.string()), pa.field("cents", pa.int64(), nullable=False)])
DISCOUNTS = {"ann": 0.1, "bob": 0.25}


def rounded(amount, digits=2):
    return round(amount + 0.004, digits)


@dagy.task
def order(net: float):
    return models.Order(net=net * 2, band="reduced", note="fragile", lines=[models.Line("tea", 3)])


@dagy.task
def bill(order):
    return rounded(order.gross() - 1) + sum(line.cost() for line in order.lines)


@dagy.task(cache=True)
def dump(order):
    return [order.model_dump(), type(order).model_json_schema()]


@dagy.task
def parse():
    return models.Address.model_validate({"zip": " 123 ", "postcode": "9", "city": " york "}).model_dump()


@dagy.task
def label(amount):
    SETTINGS.setdefault("unit", "each")
    return f"{amount:.{SETTINGS['digits']}f} {SETTINGS['currency']} {SETTINGS['unit']}"


@dagy.task
def discount():
    return DISCOUNTS.get(dagy.context().parameters["customer"], 0.5)


@dagy.task
def ship(weight):
    from shipping import cost

    return cost(weight, os.environ.get("SAMPLE_ZONE", "home"))


@dagy.task
def table():
    return str(pa.table({"item": ["tea"], "cents": [250]}, schema=SCHEMA).schema)


@dagy.task
def invoice(text):
    path = dagy.context().folder / "invoice.out"
    path.write_text(f"Total: {text}")
    return path


@dagy.task
def archive(path: Path):
    return path.read_text().upper()


@dagy.flow
def billing(customer: str = "ann"):
    placed = order(10.0)
    filed = invoice(label(bill(placed)))
    return {
        "archive": archive(filed),
        "invoice": filed,
        "dump": dump(placed),
        "address": parse(),
        "discount": discount(),
        "shipping": [ship(weight) for weight in (1, 7, 7)],
        "table": table(),
    }
