"""Describe a run of bytes by what it shares with an earlier one, its base."""

from typing import Final

Delta = list[bytes | list[int]]
"""The parts in order: new bytes, or the start and end of a stretch of the base."""

_PROBE: Final = 48  # bytes that must match for a shared stretch to be noticed
_DRIFT: Final = 16 << 10  # how far a stretch may have moved, beyond the change in size
_SEARCH_PASSES: Final = 4  # over the base, in all; it keeps the time linear


def delta_between(base: bytes, data: bytes) -> Delta:
    """Made for a few edits, such as items added or dropped. What it does not find stays as new bytes."""
    parts: Delta = []
    reach = abs(len(data) - len(base)) + _DRIFT
    budget = _SEARCH_PASSES * len(base) + 64 * reach
    done = base_done = at = 0
    step = _PROBE
    while at + _PROBE <= len(data) and budget > 0:
        probe, found = data[at : at + _PROBE], base_done + at - done
        if not base.startswith(probe, found):
            budget -= 2 * reach
            found = base.find(probe, base_done, found + reach)
            if found < 0:
                found = base.find(probe, max(base_done - reach, 0), base_done + _PROBE)
        if found < 0:
            at, step = at + step, step * 2
            continue
        before = _shared(base, found, data, at, -1, min(at - done, found))
        after = _shared(base, found, data, at, 1, min(len(data) - at, len(base) - found))
        parts += data[done : at - before], [found - before, found + after]
        done = at = at + after
        base_done, step, budget = found + after, _PROBE, budget - _DRIFT // 16
    return [*parts, data[done:]]


def _shared(base: bytes, base_at: int, data: bytes, at: int, direction: int, most: int) -> int:
    """How many bytes are equal from these two places on, forwards or backwards."""
    view, length, step = memoryview(data), 0, _PROBE
    while step := min(step, most - length):
        offset = length if direction > 0 else -length - step
        if base.startswith(view[at + offset : at + offset + step], base_at + offset):
            length, step = length + step, step * 2
        else:
            most, step = length + step - 1, step // 2
    return length


def applied(delta: Delta, base: bytes | memoryview) -> bytes:
    view = memoryview(base)
    return b"".join([part if isinstance(part, bytes) else view[part[0] : part[1]] for part in delta])
