"""What every system is asked to compute, and the right answers. It needs only the standard library.

chain    each step adds 1 to the result of the one before
fan      one step, then `size` steps that each read it, then one that sums them
layers   rows of 100 steps, each of which reads two random steps of the row before; then their sum
list_chain, list_fan   the same two, where each step takes a `list[int]` that holds the earlier result
list_waits             one step, then `size` async steps that each take such a list and sleep for 50 ms
waits    `size` async steps that each sleep for 50 ms, then their sum
map      one step lists `size` items, one task is mapped over them, and one step sums the results
"""

WIDTH = 100
WAIT_SECONDS = 0.05


def increment(value: int) -> int:
    return value + 1


def add(left: int, right: int) -> int:
    return (left + right) % 1_000_003


def total(values: list[int]) -> int:
    return sum(values)


def items(count: int) -> list[int]:
    return list(range(count))


async def wait(left: int, right: int) -> int:
    import asyncio  # here, so that a process that runs no async step does not pay for the import

    await asyncio.sleep(WAIT_SECONDS)
    return add(left, right)


async def wait_for_total(values: list[int]) -> int:
    return await wait(*values)


def wiring(size: int) -> list[list[tuple[int, int]]]:
    """For each row of `layers` after the first, the two columns that each of its steps reads."""
    import random

    chance = random.Random(size)
    # Each step is read by some other, so that no system can leave any out.
    return [
        [(left, (left + chance.randrange(1, WIDTH)) % WIDTH) for left in chance.sample(range(WIDTH), WIDTH)]
        for _ in range(size // WIDTH - 1)
    ]


def shape(workload: str, size: int):
    """What a system builds the workload from."""
    return wiring(size) if workload == "layers" else size


def chain(size, seed, increment=increment):
    """These take the steps as arguments, for the systems whose flows are plain calls."""
    for _ in range(size):
        seed = increment(seed)
    return seed


def fan(size, seed, increment=increment, add=add, total=total):
    source = increment(seed)
    return total([add(source, number) for number in range(size)])


def list_chain(size, seed, total=total):
    for _ in range(size):
        seed = total([seed, 1])
    return seed


def list_fan(size, seed, increment=increment, each=total, total=total):
    source = increment(seed)
    return total([each([source, number]) for number in range(size)])


def layers(rows, seed, add=add, total=total):
    row = [add(seed, column) for column in range(WIDTH)]
    for reads in rows:
        row = [add(row[left], row[right]) for left, right in reads]
    return total(row)


def answer(workload: str, shape, seed: int) -> int:
    if workload in ("waits", "map"):
        return total([add(number, seed) for number in range(shape)])
    graphs = {"chain": chain, "fan": fan, "layers": layers, "list_chain": list_chain}
    return graphs.get(workload, list_fan)(shape, seed)
