"""What one attempt of a node is given, and what it gives back."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from types import CoroutineType
from typing import Any, ParamSpec, TypeVar, overload

from dagy.errors import message_of
from dagy.nodes.exceptions import MissingSecret, PermanentError
from dagy.nodes.prices import Pricing, Tokens
from dagy.nodes.step_warnings import StepWarnings

P = ParamSpec("P")
R = TypeVar("R")


class NodeState(StrEnum):
    PENDING = "pending"
    QUEUED = "queued"
    RUNNING = "running"
    RETRYING = "retrying"
    WAITING = "waiting"
    COMPLETED = "completed"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


def check_state_key(key: str) -> str:
    if not (isinstance(key, str) and 0 < len(key) <= 400 and key.isprintable()):
        raise PermanentError(
            f"{key!r:.200} cannot be a key of the state. Use text of 1 to 400 printable characters."
        )
    return key


class Recorder:
    """Where a context's effects go. This one keeps them in memory; a run supplies one that journals."""

    @property
    def pricing(self) -> Pricing:
        return Pricing()

    def __init__(self) -> None:
        self.steps: dict[str, Any] = {}
        self.state: dict[str, Any] = {}

    def log(self, level: str, message: str) -> None:
        """The context keeps its own list of lines, so there is nothing more to do outside a run."""

    def recall(self, key: str) -> tuple[bool, Any]:
        """Whether a step has a result, and the result."""
        return key in self.steps, self.steps.get(key)

    def remember(self, key: str, value: Any) -> None:
        self.steps[key] = value

    def add_usage(self, input_tokens: int, output_tokens: int, *cost_usd: float) -> None:
        """The context keeps its own totals."""

    def get_state(self, key: str, default: Any) -> Any:
        return self.state.get(check_state_key(key), default)

    def set_state(self, key: str, value: Any) -> None:
        self.state[check_state_key(key)] = value

    def check_budget(self) -> None:
        """There is no budget outside a run."""

    def emit(self, value: Any) -> None:
        """Nobody listens outside a run."""

    def known_secrets(self) -> frozenset[str]:
        return frozenset()

    def is_cancelled(self) -> bool:
        return False

    def place(self) -> AbstractAsyncContextManager[None]:
        """Hold a place under the node's limits for one request. There are none outside a run."""
        return nullcontext()


@dataclass
class ExecutionContext:
    """Everything has a default, so a test builds one with only what its node reads."""

    run_id: str = ""
    task_run_id: str = ""
    flow_name: str = ""
    flow_version: str = ""
    node_type: str = ""
    node_instance_id: str = ""  # the node's path in the run, such as `each[3]/embed`
    attempt: int = 1
    max_retries: int = 0
    parameters: Mapping[str, Any] = field(default_factory=dict, repr=False)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    upstream_results: dict[str, Any] = field(default_factory=dict, repr=False)
    environment: str = "default"
    correlation_id: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    idempotency_key: str = ""
    folder: Path = field(default_factory=Path.cwd)  # of the flow's file
    fan_in: frozenset[str] = frozenset()  # ports with several declared edges, whose value is a list
    recorder: Recorder = field(default_factory=Recorder, repr=False)
    logical_time: datetime = field(default_factory=lambda: datetime.now(UTC), repr=False)
    logs: list[dict[str, str]] = field(default_factory=list, init=False, repr=False)
    usage: dict[str, int] = field(default_factory=lambda: {"input_tokens": 0, "output_tokens": 0}, init=False)
    commit_actions: list[Callable[[], object]] = field(default_factory=list, init=False, repr=False)

    def get_upstream_data(self, connector_id: str, default: Any = None) -> Any:
        """What arrived on an input port: the value of one edge, or a list when several are declared."""
        return self.upstream_results.get(connector_id, default)

    def get_upstream_list(self, connector_id: str) -> list[Any]:
        """One value for each live edge into a port, however many are declared."""
        if connector_id not in self.upstream_results:
            return []
        value = self.upstream_results[connector_id]
        return list(value) if connector_id in self.fan_in else [value]

    def get_secret(self, name: str) -> str:
        try:
            return self.secrets[name]
        except KeyError:
            raise MissingSecret.named(name) from None

    def resolve_path(self, path: str | os.PathLike[str]) -> Path:
        """A path from the node's settings, which is relative to the flow's file."""
        return self.folder / Path(path).expanduser()

    def log_info(self, message: object) -> None:
        self._log("info", message)

    def log_warning(self, message: object) -> None:
        self._log("warning", message)

    def log_error(self, message: object) -> None:
        self._log("error", message)

    def _log(self, level: str, message: object) -> None:
        self.logs.append({"level": level, "message": str(message)})
        self.recorder.log(level, str(message))

    def step(self, key: str, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call `fn` once for this key. A retry or a resumed run gets the recorded result instead."""
        found, result = self.recorder.recall(str(key))
        if not found:
            result = fn(*args, **kwargs)
            if isinstance(result, CoroutineType):
                result.close()
                raise PermanentError(f"Step '{key}' is async. Call it with `await context.astep(...)`.")
            self.recorder.remember(str(key), result)
        self._step_warnings.check(str(key), fn, args, kwargs)
        return result  # type: ignore[no-any-return]

    @cached_property
    def _step_warnings(self) -> StepWarnings:
        return StepWarnings()

    @overload
    async def astep(
        self, key: str, fn: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...

    @overload
    async def astep(self, key: str, fn: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    async def astep(self, key: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`step` for async code. `fn` is called on the event loop, and its result awaited if it can be."""
        import asyncio

        found, result = await asyncio.to_thread(self.recorder.recall, str(key))
        if not found:
            result = fn(*args, **kwargs)
            if isinstance(result, Awaitable):
                result = await result
            await asyncio.to_thread(self.recorder.remember, str(key), result)
        self._step_warnings.check(str(key), fn, args, kwargs)
        return result

    def record_usage(
        self, input_tokens: int = 0, output_tokens: int = 0, *, model: str = "", cost_usd: float | None = None
    ) -> None:
        """Count tokens toward the run's totals and its budget, at `cost_usd` or else at `model`'s price."""
        pricing = self.recorder.pricing
        if cost_usd is None and model:
            cost_usd = pricing.cost(model, Tokens(input_tokens, output_tokens))
        elif cost_usd is not None and not 0 <= cost_usd < float("inf"):
            raise PermanentError(f"A cost cannot be {cost_usd!r}. Give the dollars, as 0 or more.")
        self.usage["input_tokens"] += input_tokens
        self.usage["output_tokens"] += output_tokens
        self.recorder.add_usage(input_tokens, output_tokens, *([] if cost_usd is None else [float(cost_usd)]))
        if cost_usd is None and pricing.is_required:
            if model:
                pricing.check(model)
            raise PermanentError(
                "The flow's budget is in dollars. Give record_usage a `model` or `cost_usd`."
            )

    def check_budget(self, model: str = "") -> None:
        """Call before spending tokens. If the budget is spent, the node stops here and waits for more.

        Under a budget in dollars, it fails if `model` has no price.
        """
        if model:
            self.recorder.pricing.check(model)
        self.recorder.check_budget()

    def on_commit(self, action: Callable[[], object]) -> None:
        """Run `action` once this attempt's result is committed, and never if the attempt fails.

        From a worker process the action is pickled, and runs in the process that owns the run.
        """
        self.commit_actions.append(action)

    @property
    def cancelled(self) -> bool:
        """True once the result is no longer wanted. A thread cannot be killed, so long work should look."""
        return self.recorder.is_cancelled()


@dataclass
class ExecutionResult:
    success: bool
    outputs: dict[str, Any] = field(default_factory=dict)  # by connector id; a port left out is dead
    error: str | None = None
    error_type: str | None = None
    state: NodeState | None = None
    elapsed_seconds: float = 0.0
    logs: list[dict[str, str]] = field(default_factory=list)
    metrics: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    exception: BaseException | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.outputs, Mapping):
            raise PermanentError(
                f"A result's outputs must be a dict of {{port: value}}, not {type(self.outputs).__name__}."
            )
        if self.state is None:
            self.state = NodeState.COMPLETED if self.success else NodeState.FAILED

    @classmethod
    def from_success(cls, outputs: dict[str, Any] | None = None, **details: Any) -> ExecutionResult:
        return cls(success=True, outputs={} if outputs is None else outputs, **details)

    @classmethod
    def from_error(
        cls, error: str | BaseException, error_type: str = "ExecutionError", **details: Any
    ) -> ExecutionResult:
        exception = error if isinstance(error, BaseException) else None
        return cls(
            success=False,
            error=message_of(exception) if exception is not None else str(error),
            error_type=error_type,
            exception=exception,
            **details,
        )
