"""Tell which call of an earlier run a job stands for: by function, arguments and number among equal calls.

A call keeps its seat, the path at which it was first made, however it moves or is renamed later. Its
idempotency key is made from that.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

from dagy.engine.history import BodyHistory, History, NodeHistory
from dagy.engine.paths import address_of
from dagy.engine.plan.model import PlanNode
from dagy.engine.reuse.codes import Codes, NodeCode
from dagy.engine.reuse.keys import (
    ARGUMENTS,
    CODE,
    CONFIG,
    FUNCTION,
    INPUTS,
    NAMELESS,
    ORDER,
    seat_of,
    widened,
)
from dagy.engine.reuse.records import Record, RecordReader
from dagy.structs import dataclass

_NO_STEPS: Mapping[str, tuple[bytes, bytes]] = {}


@dataclass(slots=True, eq=False)
class EarlierCall:
    path: str
    key: bytes
    past: NodeHistory
    reader: RecordReader
    steps: Mapping[str, tuple[bytes, bytes]]
    renewals: int  # how many `--from` there had been by its run
    is_inherited: bool  # from a run before the one that is rerun
    is_taken: bool = False

    @property
    def record(self) -> Record:
        return self.reader.read(self.past.uses)

    @property
    def identity(self) -> tuple[bytes, str]:
        return _arguments(self.key), seat_of(self.key, self.path)


class Pairing:
    def __init__(self, runs: Iterable[tuple[History, int]], own: History, codes: Codes) -> None:
        """`runs` are the latest first, each with its number of renewals. `own` is this run's so far."""
        self._codes = codes
        self.steps: dict[str, dict[str, tuple[bytes, bytes]]] = {}
        self.bodies: dict[str, BodyHistory] = {}
        self._calls: list[EarlierCall] = []
        self.at: dict[str, EarlierCall] = {}
        self._left: set[str] = set()  # paths at which another call is made now
        self._lock = threading.Lock()
        self.nodes: dict[str, NodeHistory] = {}  # what each path came to when it was last reached
        for number, (history, renewals) in enumerate(runs):
            self._add(history, renewals, bool(number))
        self._moved = {call.identity for call in self._calls if seat_of(call.key, "")}
        self._has_released = any(not any(call.key[FUNCTION]) for call in self._calls)
        # Before any node runs, as the release worked them out.
        self._released = {code.released for code in list(codes.by_node.values()) if self._has_released}
        taken = {(_arguments(widened(p.key)), seat_of(p.key, path)) for path, p in own.nodes.items() if p.key}
        for call in self._calls if taken else ():
            call.is_taken = call.identity in taken

    def _add(self, history: History, renewals: int, is_older: bool) -> None:
        """An older run's word is taken for the calls that no later one made or replaced."""
        reader = RecordReader(past.uses for past in history.nodes.values())
        self.steps = self.steps if is_older else history.steps
        self.bodies = history.bodies | self.bodies
        calls = [
            EarlierCall(
                path, widened(past.key), past, reader, history.steps.get(path, _NO_STEPS), renewals, is_older
            )
            for path, past in history.nodes.items()
            if past.key
        ]
        if is_older:
            known = {call.identity for call in self._calls}
            counts = Counter(call.key[CODE] for call in calls)  # one of many may just have moved
            calls = [
                call
                for call in calls
                if call.identity not in known
                and (counts[call.key[CODE]] > 1 or not _is_reached(self.nodes.get(call.path)))
            ]
        self._calls += calls
        self.at = {call.path: call for call in calls} | self.at
        self.nodes |= {
            path: past
            for path, past in history.nodes.items()
            if not is_older or (_is_reached(past) and not _is_reached(self.nodes.get(path)))
        }

    def records(self) -> Iterable[Record]:
        return (call.record for call in self._calls)

    def with_identity(self, key: bytes, path: str) -> EarlierCall | None:
        return self._by_identity.get((_arguments(key), seat_of(key, path)))

    @cached_property
    def _by_identity(self) -> dict[tuple[bytes, str], EarlierCall]:
        return {call.identity: call for call in self._calls}

    def take(self, path: str, key: bytes, code: NodeCode, may_have_moved: bool) -> EarlierCall | None:
        """One earlier side effect cannot stand for two, so each call is given out once."""
        with self._lock:
            own = self.at.get(path)
            if own is not None and (own.is_taken or _arguments(own.key) not in _spellings(key)):
                own = None
            if not (is_same := own is not None and _is_call_of(own, code)):
                self._left.add(path)
            first = self._first(path, key, code) if self._left and may_have_moved else None
            if first is not None and (not is_same or first.path in self._left):
                own = first
            elif own is not None and not self.may_be_of(own, code):
                own = None
            if own is not None:
                own.is_taken = True
            return own

    def _first(self, path: str, key: bytes, code: NodeCode) -> EarlierCall | None:
        """Among equal calls. One that comes after other functions than before is not the same call."""
        wanted = [(key[FUNCTION], key[ORDER])] * (code.name is not None) + [(key[CODE], key[ORDER])]
        if self._has_released:
            wanted += [(code.released, key[ORDER]), (code.released, address_of(path).encode())]
        for callee, context in wanted:
            for arguments in _spellings(key):
                equal = self._equal.get(arguments + callee + context, [])
                while equal and equal[-1].is_taken:
                    equal.pop()
                if equal:
                    return equal[-1]
        return None

    def may_be_of(self, call: EarlierCall, code: NodeCode) -> bool:
        """Also if what it called is gone from the flow, since that may have been renamed and edited."""
        return _is_call_of(call, code) or self._in_use.isdisjoint((call.key[CODE], call.key[FUNCTION]))

    @cached_property
    def _in_use(self) -> set[bytes]:
        codes = set(self._codes.by_node.values())
        return {part for code in codes for part in (code.digest, code.function)} - {NAMELESS} | self._released

    def has_results_elsewhere(self, node: PlanNode) -> bool:
        """Whether the node may turn out to be an earlier one that has moved."""
        addresses = self._with_results.get(self._codes.of(node).digest, ())
        return any(address != node.address for address in addresses)

    @cached_property
    def _with_results(self) -> dict[bytes, set[str]]:
        """The addresses at which each code gave a result."""
        found: dict[bytes, set[str]] = {}
        for call in self._calls:
            if call.past.outputs is not None:
                found.setdefault(call.key[CODE], set()).add(address_of(call.path))
        return found

    @cached_property
    def _equal(self) -> dict[bytes, list[EarlierCall]]:
        """The first call is last."""
        equal: dict[bytes, list[EarlierCall]] = {}
        for call in sorted(self._calls, key=_position, reverse=True):
            key = call.key
            other = (
                key[FUNCTION] + key[ORDER]
                if any(key[FUNCTION])
                else key[CODE] + address_of(call.path).encode()
            )
            for name in (key[CODE] + key[ORDER], other):
                equal.setdefault(_arguments(key) + name, []).append(call)
        return equal

    def has_seat(self, key: bytes, path: str) -> bool:
        """Whether an earlier call with these arguments has its idempotency key from this path."""
        here = self.at.get(path)
        identities = [(arguments, path) for arguments in _spellings(key)]
        return (here is not None and here.identity in identities) or not self._moved.isdisjoint(identities)


def _is_call_of(call: EarlierCall, code: NodeCode) -> bool:
    return code.made(call.key) or (code.name is not None and call.key[FUNCTION] == code.function)


def _arguments(key: bytes) -> bytes:
    return key[CONFIG] + key[ARGUMENTS]


def _spellings(key: bytes) -> tuple[bytes, bytes]:
    """Release 0.1 recorded the arguments only together with the files behind them."""
    return _arguments(key), key[CONFIG] + key[INPUTS][:8]


def _position(call: EarlierCall) -> tuple[bool, int, str]:
    """`send_9` is before `send_10`, whichever began first."""
    return call.is_inherited, len(call.path), call.path


def _is_reached(past: NodeHistory | None) -> bool:
    return past is not None and bool(past.attempts or past.reused)
