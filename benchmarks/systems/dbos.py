"""A workflow calls its steps in turn. A fan is also gathered, where synced commits can overlap."""

import asyncio
from functools import partial

import sqlalchemy
from dbos import DBOS

from benchmarks import workloads

increment, add, total, wait, wait_for_total = (
    DBOS.step()(getattr(workloads, name)) for name in ("increment", "add", "total", "wait", "wait_for_total")
)
_wirings = {}  # by their length, so that they are not stored as arguments


@DBOS.workflow()
def chain(size, seed):
    return workloads.chain(size, seed, increment)


@DBOS.workflow()
def fan(size, seed):
    return workloads.fan(size, seed, increment, add, total)


@DBOS.workflow()
def layers(depth, seed):
    return workloads.layers(_wirings[depth], seed, add, total)


@DBOS.workflow()
async def waits(size, seed):
    return sum(await asyncio.gather(*(wait(number, seed) for number in range(size))))


@DBOS.step()
async def add_async(left, right):
    return workloads.add(left, right)


@DBOS.workflow()
def list_chain(size, seed):
    return workloads.list_chain(size, seed, total)


@DBOS.workflow()
def list_fan(size, seed):
    return workloads.list_fan(size, seed, increment, total, total)


@DBOS.workflow()
async def list_waits(size, seed):
    source = await add_async(seed, 1)
    return sum(await asyncio.gather(*(wait_for_total([source, number]) for number in range(size))))


@DBOS.workflow()
async def gathered_fan(size, seed):
    source = await add_async(seed, 1)
    return sum(await asyncio.gather(*(add_async(source, number) for number in range(size))))


class InTurn:
    compiles = False

    def __init__(self, store, synchronous, **settings):
        if "://" not in store:
            store = f"sqlite:///{store}"

            @sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
            def set_pragmas(connection, _):
                connection.execute("PRAGMA journal_mode=WAL")
                connection.execute(f"PRAGMA synchronous={synchronous}")

        DBOS(
            config={
                "name": "bench",
                "system_database_url": store,
                "enable_otlp": False,
                "log_level": "ERROR",
                **settings,
            }
        )
        DBOS.launch()
        self._runner = asyncio.Runner()

    def chain(self, size):
        return partial(chain, size)

    def fan(self, size):
        return partial(fan, size)

    def layers(self, rows):
        _wirings[len(rows)] = rows
        return partial(layers, len(rows))

    def waits(self, size):
        return lambda seed: self._runner.run(waits(size, seed))

    def list_chain(self, size):
        return partial(list_chain, size)

    def list_fan(self, size):
        return partial(list_fan, size)

    def list_waits(self, size):
        return lambda seed: self._runner.run(list_waits(size, seed))


class Gathered(InTurn):
    def fan(self, size):
        return lambda seed: self._runner.run(gathered_fan(size, seed))
