import os
from functools import partial

import dagy
from benchmarks import workloads

increment, add, total, items, wait, wait_for_total = (
    dagy.task(getattr(workloads, name))
    for name in ("increment", "add", "total", "items", "wait", "wait_for_total")
)


class Dagy:
    compiles = True

    def __init__(self, store, synchronous):
        os.environ.update(DAGY_STORE=store, DAGY_SYNC=synchronous.lower())

    def chain(self, size):
        return _flow(partial(workloads.chain, size, increment=increment))

    def fan(self, size):
        return _flow(partial(workloads.fan, size, increment=increment, add=add, total=total))

    def layers(self, rows):
        return _flow(partial(workloads.layers, rows, add=add, total=total))

    def list_chain(self, size):
        return _flow(partial(workloads.list_chain, size, total=total))

    def list_fan(self, size, each=total):
        return _flow(partial(workloads.list_fan, size, increment=increment, each=each, total=total))

    def list_waits(self, size):
        return self.list_fan(size, wait_for_total)

    def waits(self, size):
        return _flow(lambda seed: total(wait.map(range(size), right=seed)))

    def map(self, size):
        return _flow(lambda seed: total(add.map(items(size), right=seed)))


class Durable(Dagy):
    """The same calls from a body that really runs."""

    def chain(self, size):
        @dagy.durable
        def workload(seed: int):
            return workloads.chain(size, seed, increment)

        return workload

    def fan(self, size):
        import asyncio

        @dagy.task
        async def add_async(left, right):
            return workloads.add(left, right)

        @dagy.durable
        async def workload(seed: int):
            source = await add_async(seed, 1)
            return sum(await asyncio.gather(*(add_async(source, number) for number in range(size))))

        return lambda seed: dagy.run(workload, {"seed": seed}).outputs["result"]


def _flow(body):
    @dagy.flow
    def workload(seed: int):
        return body(seed)

    return workload
