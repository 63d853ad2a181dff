"""The journal's format: what happened in a run, as entries in the order in which it happened.

A commit is a msgpack array of entries, and an entry the array `[kind, path, attempt, time, detail]`. Each
class here is that very array with names for its parts, so that writing one converts nothing. A detail may
gain parts at its end, and never loses or reorders one.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, ClassVar, Self

import msgpack

Error = dict[str, str]
"""`type`, `message`, `node` and `traceback`."""

_new = tuple.__new__


def _part(index: int) -> Any:
    return property(itemgetter(index))


def _detail(index: int, absent: Any = None) -> Any:
    return property(lambda entry: entry[4][index] if index < len(entry[4]) else absent)


class Entry(tuple[Any, ...]):
    __slots__ = ()
    classes: ClassVar[dict[str, type[Entry]]] = {}

    kind: str = _part(0)
    path: str = _part(1)
    attempt: int = _part(2)
    at: float = _part(3)

    def __init_subclass__(cls, kinds: str = "") -> None:
        Entry.classes.update(dict.fromkeys(kinds.split(), cls))

    def values(self) -> Iterable[bytes]:
        """Every encoded value that it holds."""
        return ()


class RunChanged(Entry, kinds="run"):
    __slots__ = ()
    state: str = _part(4)  # the run's new one, or `resumed`

    def __new__(cls, at: float, state: str) -> Self:
        return _new(cls, ("run", "", 0, at, str(state)))


class NodeChanged(Entry):
    """Its kind is the node's new state."""

    __slots__ = ()


class NodeQueued(NodeChanged, kinds="queued"):
    """It is ready, and waits for a slot."""

    __slots__ = ()

    def __new__(cls, path: str, attempt: int, at: float) -> Self:
        return _new(cls, ("queued", path, attempt, at, None))


class NodeBegan(NodeChanged, kinds="running"):
    """An input is its encoded value. A long one is [digest, value] where it first appears, then [digest]."""

    __slots__ = ()
    inputs: Mapping[str, Any] | None = _part(4)  # None for a loop or a sub-flow

    def __new__(
        cls, path: str, attempt: int, at: float, inputs: Mapping[str, Any] | None, key: bytes = b""
    ) -> Self:
        return _new(cls, ("running", path, attempt, at, inputs, key))

    @property
    def key(self) -> bytes:
        """The fingerprint that decides reuse. It follows the detail, which has no room for it."""
        return self[5] if len(self) > 5 else b""

    def values(self) -> Iterable[bytes]:
        for given in (self.inputs or {}).values():
            yield from [given] if isinstance(given, bytes) else given[1:]


class NodeRetrying(NodeChanged, kinds="retrying"):
    __slots__ = ()
    error: Error = _detail(0)
    due: float = _detail(1)

    def __new__(cls, path: str, attempt: int, at: float, error: Error, due: float) -> Self:
        return _new(cls, ("retrying", path, attempt, at, (error, due)))


class NodeWaiting(NodeChanged, kinds="waiting"):
    __slots__ = ()
    wait_kind: Any = _detail(0)
    until: float | None = _detail(1)
    details: bytes = _detail(2)
    key: bytes = _detail(3)

    def __new__(
        cls, path: str, attempt: int, at: float, kind: str, until: float | None, details: bytes, key: bytes
    ) -> Self:
        return _new(cls, ("waiting", path, attempt, at, (kind, until, details, key)))

    def values(self) -> Iterable[bytes]:
        return (self.details,)


class NodeCompleted(NodeChanged, kinds="completed"):
    __slots__ = ()
    outputs: Mapping[str, bytes] = _detail(0)
    key: bytes = _detail(1)  # nothing if it is the one that it began with
    reused: bool = _detail(2)
    uses: bytes = _detail(3, b"")  # what the attempt was seen to depend on

    def __new__(
        cls,
        path: str,
        attempt: int,
        at: float,
        outputs: Mapping[str, bytes],
        key: bytes,
        reused: bool,
        uses: bytes,
    ) -> Self:
        return _new(cls, ("completed", path, attempt, at, (outputs, key, reused, uses)))

    def values(self) -> Iterable[bytes]:
        return self.outputs.values()


class NodeFailed(NodeChanged, kinds="failed timed_out"):
    __slots__ = ()
    error: Error = _detail(0)
    handled: bool = _detail(1)  # by an error port, `keep_going` or a durable body
    # Inside a durable flow, where a failure may be raised again, or reused:
    raised: bytes = _detail(2, b"")  # the encoded exception
    uses: bytes = _detail(3, b"")
    reused_key: bytes = _detail(4, b"")

    def __new__(
        cls, path: str, attempt: int, at: float, error: Error, handled: bool, timed_out: bool, *more: bytes
    ) -> Self:
        return _new(cls, ("timed_out" if timed_out else "failed", path, attempt, at, (error, handled, *more)))

    def values(self) -> Iterable[bytes]:
        return (self.raised,) if self.raised else ()


class NodeSkipped(NodeChanged, kinds="skipped"):
    __slots__ = ()
    reason: str = _part(4)

    def __new__(cls, path: str, attempt: int, at: float, reason: str) -> Self:
        return _new(cls, ("skipped", path, attempt, at, reason))


class NodeCancelled(NodeChanged, kinds="cancelled"):
    __slots__ = ()

    def __new__(cls, path: str, attempt: int, at: float) -> Self:
        return _new(cls, ("cancelled", path, attempt, at, None))


class LoopSized(Entry, kinds="size"):
    """How many items a loop or a map was given."""

    __slots__ = ()
    size: int = _detail(0)

    def __new__(cls, path: str, attempt: int, at: float, size: int) -> Self:
        return _new(cls, ("size", path, attempt, at, (size,)))


class Logged(Entry, kinds="log"):
    __slots__ = ()
    level: str = _detail(0)
    message: str = _detail(1)

    def __new__(cls, path: str, attempt: int, at: float, level: str, message: str) -> Self:
        return _new(cls, ("log", path, attempt, at, (level, message)))


class TokensUsed(Entry, kinds="usage"):
    __slots__ = ()
    input_tokens: int = _detail(0)
    output_tokens: int = _detail(1)
    cost_usd: float | None = _detail(2)  # absent if the model has no known price

    def __new__(cls, path: str, attempt: int, at: float, *used: float) -> Self:
        return _new(cls, ("usage", path, attempt, at, used))


class Emitted(Entry, kinds="emit"):
    """A value given to `dagy.emit`."""

    __slots__ = ()
    value: bytes = _detail(0)

    def __new__(cls, path: str, attempt: int, at: float, value: bytes) -> Self:
        return _new(cls, ("emit", path, attempt, at, (value,)))

    def values(self) -> Iterable[bytes]:
        return (self.value,)


class StepRecorded(Entry, kinds="step"):
    """The result of a `context.step`."""

    __slots__ = ()
    identity: bytes = _detail(0)  # of the node's code and arguments
    key: str = _detail(1)
    value: bytes = _detail(2)

    def __new__(cls, path: str, attempt: int, at: float, identity: bytes, key: str, value: bytes) -> Self:
        return _new(cls, ("step", path, attempt, at, (identity, key, value)))

    def values(self) -> Iterable[bytes]:
        return (self.value,)


class BodyEntry(Entry):
    """What a replay of a durable flow needs besides its calls' results. The path is that of the flow."""

    __slots__ = ()


class BodyBegan(BodyEntry, kinds="body"):
    """With this code. The calls that follow are what a replay of it must make."""

    __slots__ = ()
    code: bytes = _detail(0)

    def __new__(cls, path: str, attempt: int, at: float, code: bytes) -> Self:
        return _new(cls, ("body", path, attempt, at, (code,)))


class BodyMarked(BodyEntry, kinds="mark"):
    """One of its own timers fired or is due at a time, or it emitted something."""

    __slots__ = ()
    mark: str = _detail(0)
    due: float | None = _detail(1)

    def __new__(cls, path: str, attempt: int, at: float, mark: str, due: float | None) -> Self:
        return _new(cls, ("mark", path, attempt, at, (mark, due)))


class BodyCalled(BodyEntry, kinds="called"):
    """For showing a flow or a reused call, which have no inputs, or calls that begin out of turn.

    A long argument is None.
    """

    __slots__ = ()
    call: str = _detail(0)
    arguments: Mapping[str, bytes | None] = _detail(1)

    def __new__(
        cls, path: str, attempt: int, at: float, call: str, arguments: Mapping[str, bytes | None]
    ) -> Self:
        return _new(cls, ("called", path, attempt, at, (call, arguments)))


class BodyUnwound(BodyEntry, kinds="unwound"):
    """It ended by a failure or a cancel."""

    __slots__ = ()
    uncaught: Sequence[str] = _detail(0)  # the failed calls that a resume tries again
    off_course: Sequence[str] = _detail(1)  # the calls that it made on its way out

    def __new__(
        cls, path: str, attempt: int, at: float, uncaught: Sequence[str], off_course: Sequence[str]
    ) -> Self:
        return _new(cls, ("unwound", path, attempt, at, (uncaught, off_course)))


class StateRead(Entry, kinds="state_read"):
    """What the run found when it first read a key of its flow's state."""

    __slots__ = ()
    key: str = _detail(0)
    value: bytes | None = _detail(1)

    def __new__(cls, at: float, key: str, value: bytes | None) -> Self:
        return _new(cls, ("state_read", "", 0, at, (key, value)))

    def values(self) -> Iterable[bytes]:
        return () if self.value is None else (self.value,)


class StateWritten(Entry, kinds="state_write"):
    """What a finished node has set. It is applied if the run completes."""

    __slots__ = ()
    key: str = _detail(0)
    value: bytes = _detail(1)

    def __new__(cls, path: str, attempt: int, at: float, key: str, value: bytes) -> Self:
        return _new(cls, ("state_write", path, attempt, at, (key, value)))

    def values(self) -> Iterable[bytes]:
        return (self.value,)


def pack_entries(entries: Sequence[Entry]) -> bytes:
    # Paths, logs and errors are users' text, which may hold lone surrogates.
    return msgpack.Packer(unicode_errors="backslashreplace", buf_size=1024).pack(entries)  # type: ignore[no-any-return]


def unpack_entries(data: bytes) -> Sequence[Entry]:
    classes = Entry.classes
    return [_new(classes[parts[0]], parts) for parts in msgpack.unpackb(data, use_list=False)]


def pack_values(values: dict[str, bytes]) -> bytes:
    """Encoded values by name, as one column."""
    return msgpack.packb(values)  # type: ignore[no-any-return]


def unpack_values(data: bytes) -> dict[str, bytes]:
    return msgpack.unpackb(data)  # type: ignore[no-any-return]
