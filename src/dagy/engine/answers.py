"""What a waiting node takes for an answer."""

from collections.abc import Mapping
from typing import Any

from dagy.errors import DagyError


class SignalRefused(DagyError):
    """The node is not waiting, already has its answer, or cannot take this value."""


class BadAnswer(SignalRefused):
    """The value is not one that the wait takes."""


def check_answer(kind: str, path: str, value: Any) -> None:
    if kind == "approval" and not (isinstance(value, Mapping) and isinstance(value.get("approved"), bool)):
        raise BadAnswer(f'\'{path}\' is an approval. Send {{"approved": true}} or {{"approved": false}}.')
