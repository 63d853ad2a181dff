"""The class that every node extends, and the lifecycle of one attempt."""

from __future__ import annotations

import copy
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterable, Mapping
from functools import lru_cache
from inspect import isawaitable
from pathlib import Path
from typing import Any, ClassVar

from dagy.nodes.connectors import ConnectorDef, inbound, outbound
from dagy.nodes.exceptions import ConfigError, PermanentError
from dagy.nodes.execution import ExecutionContext, ExecutionResult
from dagy.nodes.metadata import NodeConfigField, NodeMetadata
from dagy.nodes.registry import check_complete, node_registry
from dagy.nodes.traits import NO_TRAITS, Traits
from dagy.values.jsonform import to_text


class Messages(list[str]):
    """What `validate_config` gives. An override may be sync or async, and so may its call to `super()`."""

    def __await__(self) -> Generator[None, None, list[str]]:
        yield from ()
        return self


class FlowNode(ABC):
    """Defining a subclass with its own `metadata()` registers it."""

    open_inputs: ClassVar[bool] = False
    """Whether inputs that are not declared are accepted too, under any name."""

    isolated: ClassVar[bool] = False
    """Whether the node always runs in a worker process, as inline code does."""

    _traits: ClassVar[Traits] = NO_TRAITS

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        node_registry.notice(cls)

    def __init__(self, config: Mapping[str, Any] | None = None, instance_id: str | None = None) -> None:
        self.config: dict[str, Any] = _with_defaults(type(self), config or {})
        self.instance_id = instance_id or self.metadata().node_type

    @classmethod
    @abstractmethod
    def metadata(cls) -> NodeMetadata: ...

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [inbound("input", "Any value.", many=True), outbound("output", "The result.")]

    @classmethod
    def config_schema(cls) -> list[NodeConfigField]:
        return []

    @classmethod
    def get_connector(cls, connector_id: str) -> ConnectorDef | None:
        return next((port for port in cls.connectors_for({}) if port.id == connector_id), None)

    @classmethod
    def connectors_for(cls, config: Mapping[str, Any]) -> list[ConnectorDef]:
        """The ports of one use of the node. `config` is as written: unchecked, expressions unevaluated."""
        return cls.connectors() or FlowNode.connectors()

    @classmethod
    def requires(cls, config: Mapping[str, Any]) -> Mapping[str, str]:
        """The optional modules that this use needs, each with the extra that installs it."""
        return {}

    @classmethod
    def source_files(cls, config: Mapping[str, Any], folder: Path) -> Iterable[Path]:
        """The files that the node reads. A result is reused only while their content is the same."""
        return ()

    @classmethod
    def check_config(cls, config: Mapping[str, Any], unknown: Collection[str] = ()) -> list[tuple[str, str]]:
        """(field, message) for each wrong setting. Fields in `unknown` get their value only in a run."""
        check_complete(cls)
        problems, config = [], _with_defaults(cls, config)
        for field in _fields(cls):
            if field.name in unknown:
                continue
            value = config.get(field.name)
            if field.is_unset(value):
                if field.required:
                    problems.append((field.name, f"'{field.name}' ({field.label}) is required"))
            elif objection := field.objection(value):
                problems.append((field.name, f"'{field.name}' {objection}"))
        return problems

    def validate_config(self) -> list[str]:
        return Messages(message for _, message in self.check_config(self.config))

    async def pre_execute(self, context: ExecutionContext) -> None:
        return None

    @abstractmethod
    async def execute(self, context: ExecutionContext) -> ExecutionResult: ...

    async def post_execute(
        self, context: ExecutionContext, result: ExecutionResult
    ) -> ExecutionResult | None:
        """May change `result`, or return another in its place."""
        return result

    async def on_error(self, context: ExecutionContext, error: Exception) -> ExecutionResult | None:
        """Return a result to recover from `error`, or None to let the failure stand."""
        return None

    async def run(self, context: ExecutionContext) -> ExecutionResult:
        """Validate, then pre_execute, execute and post_execute. A failure is returned, not raised."""
        started = time.perf_counter()
        try:
            _refuse(await _settled(self.validate_config()))
            result = await self._attempt(context)
        except Exception as error:
            result = ExecutionResult.from_error(error, type(error).__name__)
        result.elapsed_seconds = time.perf_counter() - started
        for name, details in (("Metrics", result.metrics), ("Metadata", result.metadata)):
            if details:  # a run keeps a result's outputs only
                context.recorder.log("info", f"{name}: {to_text(details)}")
        result.logs = result.logs or context.logs
        return result

    async def _attempt(self, context: ExecutionContext) -> ExecutionResult:
        try:
            await _settled(self.pre_execute(context))
            if not isawaitable(work := self.execute(context)):
                raise PermanentError(
                    f"{type(self).__name__}.execute is not async. Write `async def execute`, "
                    "or for blocking code extend BlockingNode and write `def process`."
                )
            result = self._checked("execute", await work)
            changed = await _settled(self.post_execute(context, result))
            return result if changed is None else self._checked("post_execute", changed)
        except Exception as error:
            recovered = await _settled(self.on_error(context, error))
            if recovered is None:
                raise
            return self._checked("on_error", recovered)

    def _checked(self, method: str, result: object) -> ExecutionResult:
        if not isinstance(result, ExecutionResult):
            raise PermanentError(
                f"{type(self).__name__}.{method} returned {type(result).__name__}. "
                "Return ExecutionResult.from_success({port: value})."
            )
        return result


async def _settled(value: Any) -> Any:
    """A hook may be written with `def` or `async def`."""
    return await value if isawaitable(value) else value


def _refuse(problems: list[str] | str | None) -> None:
    if problems:
        raise ConfigError(problems if isinstance(problems, str) else "; ".join(problems))


@lru_cache(maxsize=1024)
def _fields(node: type[FlowNode]) -> tuple[NodeConfigField, ...]:
    return tuple(node.config_schema())


def _with_defaults(node: type[FlowNode], given: Mapping[str, Any]) -> dict[str, Any]:
    config = dict(given)
    for field in _fields(node):
        value = config.get(field.name)
        if field.default is not None and field.is_unset(value):
            config[field.name] = copy.deepcopy(field.default)
        elif field.takes_text and isinstance(value, os.PathLike):  # as a `path` parameter is
            config[field.name] = os.fspath(value)
    return config


class BlockingNode(FlowNode):
    """A node whose work is blocking code. It runs on a thread, or in a process if it has a timeout."""

    @abstractmethod
    def process(self, context: ExecutionContext) -> dict[str, Any]:
        """Do the work, and return the outputs by port."""

    async def execute(self, context: ExecutionContext) -> ExecutionResult:
        import asyncio

        return ExecutionResult.from_success(await asyncio.to_thread(self._outputs, context))

    def run_blocking(self, context: ExecutionContext) -> dict[str, Any]:
        """The lifecycle without an event loop, for a class that overrides no async hook."""
        _refuse(self.validate_config())
        return self._outputs(context)

    def _outputs(self, context: ExecutionContext) -> dict[str, Any]:
        outputs: object = self.process(context)
        if not isinstance(outputs, dict):
            raise PermanentError(
                f"{type(self).__name__}.process returned {type(outputs).__name__}. "
                "Return a dict of {port: value}, which may be empty."
            )
        return outputs
