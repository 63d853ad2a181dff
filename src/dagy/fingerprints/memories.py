"""Keep what a function has read if it may remember that, as a cache or a lazy global does.

Only the first attempt to call such a function is seen to read. The later ones rest on the same things.
"""

from collections.abc import Collection, Iterator
from dataclasses import field
from functools import cached_property, lru_cache
from types import CodeType, FrameType

from dagy.fingerprints.bytecode import Effect, VariableKind, analyse
from dagy.fingerprints.loads import Load, loads
from dagy.fingerprints.mutation import CONSTRUCTORS, UNSET, attribute
from dagy.fingerprints.uses import REMEMBERED, Use, digest_of
from dagy.structs import dataclass

_MOST_READS = 64  # for one function. One that reads more has a file for each item, which reads it itself.


@dataclass(eq=False)
class Memory:
    load: Load
    is_cache: bool  # as opposed to a function that merely stores something
    reads: dict[tuple[str, str], bytes] = field(default_factory=dict)

    def note(self, kind: str, name: str, digest: bytes | None) -> None:
        if len(self.reads) < _MOST_READS or (kind, name) in self.reads:
            self.reads[kind, name] = digest_of(kind, name) if digest is None else digest


memories: dict[tuple[str, str], Memory] = {}
"""By the function's file and qualified name."""


def memory_of(frame: FrameType) -> Memory | None:
    code = frame.f_code
    if (load := loads.get(code.co_filename)) is None:
        return None
    key = code.co_filename, code.co_qualname
    if (known := memories.get(key)) is not None and known.load is load:
        return known
    first, *rest = code.co_qualname.split(".")
    bound = frame.f_globals.get(first)
    for name in rest:
        bound = attribute(bound, name)
    is_cache = type(bound) is cached_property or attribute(bound, "cache_clear") is not UNSET
    if not is_cache and not _stores(code):
        return None
    memory = memories[key] = Memory(load, is_cache)
    return memory


@lru_cache(maxsize=4096)
def _stores(code: CodeType) -> bool:
    """Whether it assigns to something that outlasts the call."""
    if code.co_name in CONSTRUCTORS:
        return False
    return any(
        use.effect is not Effect.CALLS_MUTATOR or use.path[-1:] in (("setdefault",), ("update",))
        for use in analyse(code).changes
        if use.scope is not VariableKind.PARAMETER or use.name in ("self", "cls")
    )


def remembered(filled: Collection[object]) -> Iterator[Use]:
    """Each with its function's file and top-level name, for the owner to keep those of the node's code."""
    for (file, function), memory in list(memories.items()):
        if memory.load is not loads.get(file):
            memories.pop((file, function), None)
        elif memory.is_cache or memory not in filled:
            for (kind, name), digest in list(memory.reads.items()):
                yield Use(REMEMBERED, "\0".join([file, function.partition(".")[0], kind, name]), digest)


def forget(path: str, kind: str | None = None) -> None:
    """A file that an attempt writes is no source of what is remembered."""
    for memory in list(memories.values()):
        reads = list(memory.reads.items())
        memory.reads = {read: digest for read, digest in reads if read != (kind or read[0], path)}
