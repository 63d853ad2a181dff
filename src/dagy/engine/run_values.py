"""What settings can read in a run besides nodes and variables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Any, NoReturn

from dagy.executors.arguments import Argument, Secrets, encoded, realize
from dagy.structs import dataclass
from dagy.values.codec import Codec
from dagy.values.secrecy import Masker


class NeedsStore(BaseException):
    """Inline values came to a blob, a secret or a sealed value. No `except Exception` may swallow this."""


class _OutOfReach:
    def _refuse(self, *_: object) -> NoReturn:
        raise NeedsStore

    __getattr__ = __call__ = _refuse


_OUT_OF_REACH: Any = _OutOfReach()


@dataclass(slots=True)
class RunValues:
    """Each read gives the same answer again."""

    codec: Codec
    secrets: Secrets
    facts: Mapping[str, Any]  # the `run` of expressions
    # Secrets that do not seal a constant: that would change its digest, and so repeat work that is stored.
    left_in_constants: frozenset[str] = frozenset()
    constants: dict[object, bytes | None] = field(default_factory=dict)  # None: too large to encode inline

    def inline(self) -> RunValues:
        """The same values for the machine, which may touch no store: where one is needed, it raises."""
        codec = Codec(_OUT_OF_REACH, _OUT_OF_REACH, self.codec.masker)
        return RunValues(codec, _OUT_OF_REACH, self.facts, self.left_in_constants, self.constants)

    def constant(self, key: object, value: Any) -> bytes:
        if (data := self.constants.get(key)) is None:
            if key in self.constants and self.secrets is _OUT_OF_REACH:
                raise NeedsStore
            self.constants.setdefault(key, None)
            data = self.constants[key] = self._codec_for_constants().encode(value)
        return data

    def _codec_for_constants(self) -> Codec:
        if not self.left_in_constants:
            return self.codec
        masker = Masker()
        for secret in self.codec.masker.secrets - self.left_in_constants:
            masker.add(secret)
        return Codec(self.codec.blobs, self.codec.cipher, masker)

    def decoded(self, argument: Argument | None) -> Any:
        return None if argument is None else realize(argument, self.codec, self.secrets)

    def encoded(self, argument: Argument) -> bytes:
        return argument if type(argument) is bytes else encoded(argument, self.codec, self.secrets)
