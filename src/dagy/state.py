"""Values that outlive a run, such as a watermark. They belong to the flow, in the run's environment."""

from __future__ import annotations

from typing import Any

from dagy.errors import DagyError
from dagy.executors.context import current_attempt
from dagy.nodes.execution import Recorder
from dagy.sdk.tasks import context_for_test

__all__ = ["get", "set"]


def get(key: str, default: Any = None) -> Any:
    """What this run has set, or else what the last run to set it left."""
    return _recorder("get").get_state(key, default)


def set(key: str, value: Any) -> None:
    """Other runs see it once this one has completed, together with all else that it set."""
    _recorder("set").set_state(key, value)


def _recorder(verb: str) -> Recorder:
    if (attempt := current_attempt.get()) is not None:
        return attempt
    if (given := context_for_test.get()) is not None:
        return given.recorder
    raise DagyError(
        f"dagy.state.{verb}() works only inside a task or a durable flow that is being run. In a graph, "
        f'use dagy.node("state_{verb}", key=...); outside a run, the command `dagy state`.'
    )
