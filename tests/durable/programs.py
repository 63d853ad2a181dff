"""Seeded random programs in ordinary Python, and what plain Python makes of them.

Each statement has a salt of its own, so that its calls can be told from all others.
"""

import asyncio
import random
import zlib
from functools import partial, wraps
from types import SimpleNamespace

TASKS = """
import asyncio, os, zlib
import dagy

CALLS = os.path.join(os.path.dirname(__file__), "calls")


class Odd(Exception):
    def __init__(self, number):
        super().__init__(f"odd {number}")
        self.number = number


def mix(x, salt):
    if context := dagy.context():
        with open(CALLS, "a") as file:
            file.write(f"{context.node_instance_id} {context.idempotency_key}\\n")
    return zlib.crc32(repr((x, salt)).encode()) % 1000


@dagy.task
def work(x, salt):
    return mix(x, salt)


@dagy.task
def picky(x, salt):
    if (number := mix(x, salt)) % 2:
        raise Odd(number)
    return number


@dagy.task
async def awork(x, salt):
    return mix(x, salt)
"""


def is_approved(message):
    return zlib.crc32(message.encode()) % 3 != 0


def message(number):
    return 100 + number


class Program:
    """`main` calls `helper`, which calls itself. With `extra`, it is the same program after an edit."""

    def __init__(self, seed):
        self.random, self.salt = random.Random(seed), 0
        self.is_async = self.random.random() < 0.5
        self.helper, self.main = self.block(1, False), self.block(0, True)

    def text(self, edit=0):
        """An edit adds calls between the statements, removes others, and swaps those of a pair."""
        chance, kind, wait = random.Random(edit), "async " * self.is_async, "await " * self.is_async

        def lines(block):
            for line in block:
                if line.endswith("# pair") and edit % 2:
                    line = line.replace("(0, 1)", "(1, 0)")
                if line.lstrip().startswith("x = ") and chance.random() < 0.3:
                    yield f"    {line[: line.index('x = ')]}work('extra', {chance.randrange(4)})"
                yield f"    {line}"

        return "\n".join(
            [
                TASKS,
                f"@dagy.durable\n{kind}def helper(x, depth):",
                *lines(self.helper),
                f"    return x + {wait}helper(x, depth - 1) if depth else x",
                f"@dagy.durable\n{kind}def main():\n    x = 1",
                *lines(self.main),
                "    return x\n",
            ]
        )

    def block(self, depth, is_main):
        kinds = ["call", "call", "caught", "map", "submit", "pair", "sleep"]
        kinds += ["race", "gather", "timeout"] * self.is_async + ["branch", "loop"] * (depth < 2)
        kinds += ["recursion", "confirm", "receive", "uncaught"][: 3 + (self.random.random() < 0.2)] * is_main
        count = self.random.randint(1, 3) if depth else self.random.randint(5, 10)
        return [
            line for _ in range(count) for line in self.statement(self.random.choice(kinds), depth, is_main)
        ]

    def statement(self, kind, depth, is_main):
        self.salt += 1
        salt, wait, a = self.salt, "await " * self.is_async, "a" * self.is_async

        def inner():
            return [f"    {line}" for line in self.block(depth + 1, is_main)]

        match kind:
            case "call":
                return [f"x = {wait}{a}work(x, {salt})"]
            case "uncaught":
                return [f"x = picky(x, {salt})"]
            case "caught":
                return [
                    "try:",
                    f"    x = picky(x, {salt})",
                    "except Odd as odd:",
                    f"    x = work(odd.number, {salt})",
                ]
            case "map":
                return [f"x = sum(work.map([x, x, 3], salt={salt}))"]
            case "submit":
                return [f"first = work.submit(x, {salt})", f"x = work(x + 1, {salt}) + first.result()"]
            case "pair":
                return [f"x = sum([work(x + side, {salt}) for side in (0, 1)])  # pair"]
            case "sleep":
                return [f"{wait}dagy.{a}sleep(0.002)"]
            case "gather":
                return [
                    f"x = sum(await asyncio.gather(awork(x, {salt}), awork(x, {salt}), awork(2, {salt})))"
                ]
            case "timeout":
                return [
                    "try:",
                    "    await asyncio.wait_for(dagy.areceive('never'), 0.003)",
                    "except TimeoutError:",
                    f"    x = await awork(x, {salt})",
                ]
            case (
                "race"
            ):  # either may win, but a replay with another winner would be stopped as not repeatable
                return [
                    f"racers = [asyncio.create_task(awork(x + side, {salt})) for side in range(2)]",
                    "done, _ = await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)",
                    f"await awork(['won', min(map(racers.index, done))], {salt})",
                    "x = sum(await asyncio.gather(*racers))",
                ]
            case "branch":
                return ["if x % 2:", *inner(), "else:", *inner()]
            case "loop":
                return ["for _ in range(x % 3):", *inner()]
            case "recursion":
                return [f"x = {wait}helper(x, {self.random.randint(0, 2)})"]
            case "confirm":
                return [f"x = x + bool({wait}dagy.{a}confirm(f'{{x}} {salt}'))"]
            case "receive":
                return [f"x = x + {wait}dagy.{a}receive('topic')"]


def in_plain_python(text):
    """The result, or the message of the failure. This shares no code with dagy."""
    read = iter(range(10**6))

    def task(function):
        function.map = lambda items, **fixed: [function(item, **fixed) for item in items]
        function.submit = lambda *args: SimpleNamespace(result=partial(function, *args))
        return function

    def later(function):
        @wraps(function)
        async def run(argument):
            return await asyncio.Future() if argument == "never" else function(argument)

        return run

    waits = {"sleep": lambda _: None, "confirm": is_approved, "receive": lambda _: message(next(read))}
    waits |= {f"a{name}": later(function) for name, function in waits.items()}
    names = {
        "__file__": "",
        "dagy": SimpleNamespace(task=task, durable=lambda f: f, context=lambda: None, **waits),
    }
    exec(text.replace("import dagy\n", ""), names)
    try:
        return asyncio.run(outcome) if asyncio.iscoroutine(outcome := names["main"]()) else outcome
    except names["Odd"] as odd:
        return str(odd)
