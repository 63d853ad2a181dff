"""A 5-step flow with a pydantic model, helpers and a table of constants, beside one of trivial steps."""

import time
from collections.abc import Iterator

from pydantic import BaseModel, Field

import dagy
from benchmarks.launching import scratch

RATES = {f"country {number}": {"vat": number / 200, "digits": 2} for number in range(50)}
BANDS = [(100, 0.0), (1000, 0.05), (10_000, 0.1)]


class Order(BaseModel):
    net: float = Field(ge=0)
    country: str = "country 40"

    def vat(self) -> float:
        return self.net * RATES[self.country]["vat"]


def rebate(net: float) -> float:
    return next((share for most, share in BANDS if net <= most), 0.15)


def money(amount: float, country: str) -> float:
    return round(amount, RATES[country]["digits"])


@dagy.task
def place(net: int) -> Order:
    return Order(net=net)


@dagy.task
def discount(order: Order) -> Order:
    return Order(net=money(order.net * (1 - rebate(order.net)), order.country))


@dagy.task
def tax(order: Order) -> float:
    return money(order.net + order.vat(), order.country)


@dagy.task
def convert(gross: float) -> float:
    return money(gross * 1.5, "country 1")


@dagy.task
def label(amount: float) -> str:
    return f"{money(amount, 'country 1')} EUR"


@dagy.flow
def realistic(net: int):
    return label(convert(tax(discount(place(net)))))


@dagy.task
def increment(value: int) -> int:
    return value + 1


@dagy.flow
def trivial(net: int):
    return increment(increment(increment(increment(increment(net)))))


def measure(quick: bool) -> Iterator[dict]:
    """The two take turns, and the best round of each counts."""
    rounds, count = (2, 10) if quick else (10, 300)
    answers = {trivial: 205, realistic: "342.0 EUR"}
    best = dict.fromkeys(answers, 0.0)
    with scratch() as folder:
        for flow in [*answers] * rounds:
            began = time.perf_counter()
            for _ in range(count):
                assert (
                    dagy.run(flow, {"net": 200}, store=folder / "dagy.db").outputs["result"] == answers[flow]
                )
            best[flow] = max(best[flow], count / (time.perf_counter() - began))
    for flow, system in (realistic, "dagy"), (trivial, "dagy, trivial steps"):
        yield {"workload": "realistic 5-step flow", "system": system, "value": best[flow], "unit": "runs/s"}
