"""What a waiting node takes for an answer."""

from collections.abc import Mapping
from typing import Any

from dagy.errors import DagyError

MESSAGES = "@"
"""Before a topic, it makes the path under which that topic's messages are kept among a run's answers."""

NO_WAIT = 0.001  # the timeout, in seconds, of a wait that only takes what is there already


class SignalRefused(DagyError):
    """The node is not waiting, already has its answer, or cannot take this value."""


class BadAnswer(SignalRefused):
    """The value is not one that the wait takes."""


def check_answer(kind: str, path: str, value: Any) -> None:
    if kind == "approval" and not (isinstance(value, Mapping) and isinstance(value.get("approved"), bool)):
        raise BadAnswer(f'\'{path}\' is an approval. Send {{"approved": true}} or {{"approved": false}}.')


def check_topic(topic: Any) -> str:
    if not (isinstance(topic, str) and 0 < len(topic) <= 200 and topic.isprintable()):
        raise BadAnswer(f"{topic!r:.80} cannot be a topic. Use text of 1 to 200 characters.")
    return topic
