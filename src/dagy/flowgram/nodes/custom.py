"""Any other type of a document: the user's own FlowNode of that name, or a failure once it is reached."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from dagy.flowgram.nodes.base import Lowered, field, variables_of
from dagy.nodes import (
    ConfigError,
    ConfigFieldType,
    ConnectorDirection,
    ExecutionContext,
    ExecutionResult,
    FlowNode,
    RegistryError,
    node_registry,
)
from dagy.spec.importing.targets import CALL, import_target


class Custom(Lowered):
    """Runs your own node class. Inputs and data go to its ports and settings of the same names."""

    kind, icon = "custom", "box"
    fields = (field("type", "A node type, or module:Class.", ConfigFieldType.STRING),)
    inner: ClassVar[type[FlowNode] | None] = None

    async def execute(self, context: ExecutionContext) -> ExecutionResult:
        inputs = self.inputs(variables_of(self.config, context.upstream_results))
        node_type = self.config.get("type", "")
        cls = self.inner or await asyncio.to_thread(own_class, node_type, context.folder)
        offered, settings = self.data | inputs, [setting.name for setting in cls.config_schema()]
        config = {name: value for name, value in offered.items() if name in settings or not settings}
        for port in cls.connectors_for(config):
            if (
                port.direction is ConnectorDirection.INBOUND
                and port.needs_connection
                and port.id not in inputs
            ):
                raise ConfigError(f"Input '{port.id}' has no value. Give it one of its declared type.")
        inner = replace(context, node_type=node_type, upstream_results=inputs)
        inner.commit_actions = context.commit_actions
        result = await cls(config, self.instance_id).run(inner)
        return replace(result, outputs=self.publish(result.outputs)) if result.success else result


def own_class(node_type: str, folder: Path) -> type[FlowNode]:
    """Never one of dagy's own: a document's unknown `shell` or `task` must not come to life."""
    found = import_target(node_type, folder) if CALL.fullmatch(node_type) else node_registry.get(node_type)
    if isinstance(found, type) and issubclass(found, FlowNode) and not found.__module__.startswith("dagy."):
        return found
    raise RegistryError(
        f"There is no node type '{node_type}'. Define a FlowNode with that type, or name one as module:Class."
    )


def wrapping(cls: type[FlowNode]) -> type[Custom]:
    """The custom node with its class attached, which then reaches workers and counts as its code."""
    members = {"inner": cls, "isolated": cls.isolated, "__module__": cls.__module__}
    return type(cls.__name__, (Custom,), members)
