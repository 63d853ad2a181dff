"""Run by release 0.1 to write the store beside this folder. An edit here needs that store written again."""

import os
import string
from dataclasses import dataclass

import pydantic

import dagy
from dagy import RunFailed, context
from dagy.nodes import BlockingNode, NodeMetadata, PermanentError

RATES = {"standard": 0.2, "reduced": 0.05}
GREETING = string.Template("Dear $name")
SEEN = {}


class Order(pydantic.BaseModel):
    net: float = pydantic.Field(gt=0)
    band: str = "standard"

    def gross(self):
        return self.net * (1 + RATES[self.band])


@dataclass
class Letter:
    text: str


class Stamp(BlockingNode):
    @classmethod
    def metadata(cls):
        return NodeMetadata("stamp", "Stamp")

    def process(self, context):
        note("stamp")
        return {"output": "stamped"}


def note(what):
    with open(context().folder / "calls", "a") as file:
        file.write(f"{what} {context().idempotency_key}\n")


@dagy.task
def order() -> Order:
    note("order")
    return Order(net=10)


@dagy.task(cache=True)
def bill(order: Order):
    note("bill")
    SEEN.setdefault("bill", (RunFailed, dagy.RunBusy))
    return order.gross()


@dagy.task
def send(name):
    note(f"send:{name}")
    if name == "cat" and os.path.exists(context().folder / "outage"):
        raise PermanentError("The mail server is down.")
    return Letter(GREETING.substitute(name=name))


@dagy.flow
def shop():
    rows = dagy.node("file_read", path="rows.csv")()
    unique = dagy.node("deduplicate")(rows)
    return {
        "total": dagy.node("sql_transform", query="select sum(n) as n from data_in")(unique),
        "inline": dagy.node("task", code="def main(inputs):\n    return 1")(),
        "shell": dagy.node("shell_command", command="echo hi")(),
        "stamp": dagy.node(Stamp)(),
        "bill": bill(order()),
        "mapped": send.map(["dan", "eve"]),
        "letters": [send(name) for name in ["bob", "bob", "cat"]],
    }
