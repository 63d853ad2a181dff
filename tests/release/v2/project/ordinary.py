"""Every entry that a durable flow writes, in one run."""

import asyncio
import uuid

import dagy


class Declined(Exception):
    pass


@dagy.task
def charge(card: str):
    raise Declined(card)


@dagy.task
def answer(talk: list[str]) -> list[str]:
    return [*talk, uuid.uuid4().hex * 1200]


@dagy.durable
async def inner(talk: list[str]) -> int:
    await asyncio.sleep(0.01)
    return len(answer(talk))


@dagy.durable
def ordinary() -> list:
    dagy.state.set("turns", dagy.state.get("turns", 0) + 1)
    try:
        charge("visa")
    except Declined as declined:
        dagy.emit(card := str(declined))
    length = inner.submit(answer(answer([]))).result()
    return [card, length, dagy.receive("name"), bool(dagy.confirm("Go on?"))]
