"""Nodes that read and write the values which outlive a run."""

from __future__ import annotations

from typing import Any

from dagy.nodes import (
    BlockingNode,
    ConfigFieldType,
    ConnectorDef,
    ExecutionContext,
    NodeCategory,
    NodeConfigField,
    NodeMetadata,
    inbound,
    outbound,
)
from dagy.nodes.builtin import official
from dagy.nodes.traits import Traits

_KEY = NodeConfigField(
    "key", "Key", ConfigFieldType.STRING, required=True, description="The value's name in the flow's state."
)


class StateGet(BlockingNode):
    _traits = Traits(steers=True)

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Gives a value that an earlier run of the flow left, such as a watermark."
        return official(
            "state_get", "Get state", about, NodeCategory.CONTROL_FLOW, "database", "watermark", "cursor"
        )

    @classmethod
    def config_schema(cls) -> list[NodeConfigField]:
        about = "What it gives while the key has no value."
        return [_KEY, NodeConfigField("default", "Default", ConfigFieldType.JSON, description=about)]

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [outbound("output", "The value.")]

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        return {"output": context.recorder.get_state(self.config["key"], self.config.get("default"))}


class StateSet(BlockingNode):
    _traits = Traits(steers=True)

    @classmethod
    def metadata(cls) -> NodeMetadata:
        about = "Keeps a value for later runs of the flow, if this one completes."
        return official(
            "state_set", "Set state", about, NodeCategory.CONTROL_FLOW, "database-zap", "watermark", "cursor"
        )

    @classmethod
    def config_schema(cls) -> list[NodeConfigField]:
        return [_KEY]

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return [inbound("value", "The value to keep.", required=True), outbound("output", "The same value.")]

    def process(self, context: ExecutionContext) -> dict[str, Any]:
        context.recorder.set_state(self.config["key"], value := context.get_upstream_data("value"))
        return {"output": value}
