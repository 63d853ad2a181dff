"""The options that `@dagy.task`, `.options(...)` and `@dagy.flow` take."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypedDict

from dagy.sdk.refs import FlowDefinitionError
from dagy.spec.problems import suggest
from dagy.spec.shared_limits import GivenLimits


class TaskOptions(TypedDict, total=False):
    """How a node runs."""

    description: str
    retries: int
    retry_delay_seconds: float
    timeout_seconds: float | None
    concurrency_limit: int
    cache: bool
    reuse: bool
    executor: str | None
    resources: dict[str, float]
    pickle: bool
    limit: GivenLimits


class NodeOptions(TaskOptions, total=False):
    """Also where one use of it sits. The last six are for maps and loops."""

    id: str
    after: Any
    after_any: Any
    limit_key: Any
    for_each: Any
    concurrency: int | None
    keep_going: bool
    key: Any
    break_if: Any
    continue_if: Any


class FlowOptions(TypedDict, total=False):
    name: str
    description: str
    version: str
    executor: str | None
    environment: str | None
    triggers: list[dict[str, Any]]
    fail_fast: bool
    budget: dict[str, Any]
    max_concurrent_runs: int
    timeout_seconds: float | None
    limit: GivenLimits
    limit_key: str


def check_options(given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    for name in given.keys() - known.keys():
        is_for_tasks = name in TaskOptions.__annotations__ and known is FlowOptions.__annotations__
        fix = "A flow does not take it: give it to @dagy.task." if is_for_tasks else suggest(name, known)
        raise FlowDefinitionError(f"There is no option '{name}'. {fix}")
