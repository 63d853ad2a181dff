"""Values that outlive a run, such as a watermark. They belong to the flow, in the run's environment."""

from __future__ import annotations

from typing import Any

from dagy.errors import DagyError
from dagy.executors.context import current_attempt
from dagy.nodes.execution import Recorder
from dagy.nodes.traits import Traits
from dagy.sdk.in_body import current_body
from dagy.sdk.tasks import Task, context_for_test

__all__ = ["get", "set"]


def get(key: str, default: Any = None) -> Any:
    """What this run has set, or else what the last run to set it left."""
    if (body := current_body()) is None:
        return _recorder("get").get_state(key, default)
    return next(iter(_GET._make(body, (), {"key": key}).result()), default)


def set(key: str, value: Any) -> None:
    """Other runs see it once this one has completed, together with all else that it set."""
    if (body := current_body()) is None:
        _recorder("set").set_state(key, value)
    else:
        _SET._make(body, (), {"key": key, "value": value}).result()


# In a durable flow each is a call, so that a replay finds what was there at that point of the run.


def state_get(key: str) -> list[Any]:
    absent = object()
    return [value for value in [get(key, absent)] if value is not absent]


def state_set(key: str, value: Any) -> None:
    set(key, value)


def _call(function: Any) -> Task[..., Any]:
    function._traits = Traits(steers=True)
    return Task(function, {})


_GET, _SET = _call(state_get), _call(state_set)


def _recorder(verb: str) -> Recorder:
    if (attempt := current_attempt.get()) is not None:
        return attempt
    if (given := context_for_test.get()) is not None:
        return given.recorder
    raise DagyError(
        f"dagy.state.{verb}() works only inside a task or a durable flow that is being run. In a graph, "
        f'use dagy.node("state_{verb}", key=...); outside a run, the command `dagy state`.'
    )
