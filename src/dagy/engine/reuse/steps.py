"""What a result rests on by way of the `context.step`s that an earlier attempt made."""

from __future__ import annotations

from collections.abc import Mapping

from dagy.engine.reuse.codes import NodeCode
from dagy.engine.reuse.keys import CODE
from dagy.engine.reuse.records import Record
from dagy.executors.context import READS_STEP
from dagy.executors.protocol import Call
from dagy.fingerprints.uses import UNKNOWN, Use, pack_uses
from dagy.values.codec import unpack

Steps = Mapping[str, tuple[bytes, bytes]]
"""By key: the identity of the call that made each, and its value."""

_OTHER_CODE = pack_uses([Use(UNKNOWN, "it was resumed with steps that other code had made", b"")])


def is_step_of(identity: bytes, call: Call) -> bool:
    """Whatever the code was. The release left the seat out."""
    return call.identity.startswith(identity[CODE.stop :])


def step_reads(steps: Steps) -> Record:
    return tuple(unpack(value) for key, (_, value) in steps.items() if key.startswith(READS_STEP))


def behind_steps(steps: Steps, code: NodeCode) -> Record:
    codes = {identity[CODE] for identity, _ in steps.values()} - {code.digest}
    return step_reads(steps) + (_OTHER_CODE,) * bool(codes and codes != {code.released})
