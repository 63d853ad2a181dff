"""What a body calls, and how one call is known by what it is rather than by its place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from hashlib import blake2b, sha256
from typing import Any, NamedTuple

from dagy.engine.plan.bindings import Outputs
from dagy.engine.plan.model import Block, Code
from dagy.executors.work import placed
from dagy.spec.model import FlowSpec
from dagy.store.journal import Error
from dagy.values.codec import Codec, UnstorableValue, is_plain
from dagy.values.secrecy import Masker

_DIGEST_BYTES = 6  # calls that collide are told apart by their numbers, as equal ones are


@dataclass(slots=True, eq=False)
class Callee:
    """A task, flow or node type, with its options and the names of the arguments that it is given."""

    name: str
    identity: bytes  # outlasts an edit of its code
    ports: tuple[str, ...]  # sorted
    describe: Callable[[], FlowSpec]  # as a flow of one node, whose parameter `pN` is the Nth port
    read: Callable[[Outputs, Codec], Any]
    pickle: bool = False
    code: Code | None = None  # what counts as its code, for an approval or a coroutine on the body's loop
    waits: bool = False
    takes_message: bool = False  # one that is withdrawn leaves its number, and its message, to the next
    # If it has defaults: the other ways to write a call, which spell out more of them or fewer.
    respell: Callable[[Any, Mapping[str, Any]], Iterable[tuple[Callee, Mapping[str, Any]]]] | None = None
    block: Block | None = None  # compiled when a call first has to be made


class Result(NamedTuple):
    """With neither outputs nor an error, the call was cancelled."""

    order: int
    outputs: Outputs | None = None
    error: Error | None = None


class CallFailed(Exception):
    """The `__cause__` of a call's failure where it is raised in a body. It shows the task's own traceback."""

    def __init__(self, error: Error, path: str, calls_made: int) -> None:
        super().__init__(f"in {error['node']}\n{error['traceback']}".rstrip())
        self.error, self.paths, self.calls_made = error, [path], calls_made


def failures_behind(error: BaseException | None) -> list[CallFailed]:
    """The calls whose failure this exception is, holds, or was explicitly raised from."""
    found, pending, seen = [], [error], set()
    for each in pending:
        if each is not None and id(each) not in seen:
            seen.add(id(each))
            if isinstance(each.__cause__, CallFailed):
                found.append(each.__cause__)
            else:
                pending += [
                    each.__cause__,
                    *(each.exceptions if isinstance(each, BaseExceptionGroup) else ()),
                ]
    return found


class _OnlyDigests:
    def put(self, data: bytes | memoryview) -> str:
        return sha256(data).hexdigest()

    def put_pieces(self, pieces: Callable[[], Iterable[bytes]]) -> str:
        digest = sha256()
        for piece in pieces():
            digest.update(piece)
        return digest.hexdigest()


def encode_arguments(
    callee: Callee, inputs: Mapping[str, Any], codec: Codec
) -> tuple[dict[str, bytes], bytes]:
    """The variables of the call's scope, and the digest that it shares with equal calls."""
    variables, digest = {}, blake2b(callee.identity, digest_size=_DIGEST_BYTES)
    for number, port in enumerate(callee.ports):
        try:
            data = variables[f"p{number}"] = codec.encode(inputs[port], pickle=callee.pickle)
        except UnstorableValue as error:
            raise placed(error, f"{callee.name}(), argument '{port}'") from None
        if codec.masker.secrets and not is_plain(data):  # a replay may not know which text is a secret
            blobs: Any = _OnlyDigests()
            data = Codec(blobs, codec.cipher, Masker()).encode(inputs[port], pickle=callee.pickle)
        digest.update(data)
    return variables, digest.digest()


def name_of(callee: Callee, digest: bytes, number: int) -> str:
    if number:
        digest = blake2b(digest + number.to_bytes(8), digest_size=_DIGEST_BYTES).digest()
    return f"{callee.name}[{digest.hex()}]"
