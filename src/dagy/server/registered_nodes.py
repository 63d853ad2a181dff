"""Make a node class from a definition that was registered over the API, so that the node runs.

It imports the definition's code, so only inspectors and runners use it.
"""

import asyncio
import inspect
import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar, Final

from dagy.flowgram.nodes.connections import fetch
from dagy.nodes.base import FlowNode
from dagy.nodes.connectors import ConnectorDef, ConnectorDirection
from dagy.nodes.exceptions import PermanentError
from dagy.nodes.execution import ExecutionContext, ExecutionResult
from dagy.nodes.metadata import ConfigFieldType, NodeConfigField, NodeMetadata
from dagy.server.models.nodes import NodeDefinition
from dagy.spec.importing.targets import import_target
from dagy.values.jsonform import to_json

_ANSWER_SECONDS: Final = 300
_HTTP_FIELDS: Final = (
    NodeConfigField("api_url", "API URL", description="Where the node's config and inputs are posted."),
    NodeConfigField("api_key", "API key", ConfigFieldType.SECRET, description="Sent as a bearer token."),
)


def node_class_for(definition: NodeDefinition, folder: Path) -> type[FlowNode]:
    """Raises InvalidFlow if the definition's `import_path` cannot be imported."""
    fields = {field.name: field.field() for field in definition.config_schema}
    members: dict[str, Any] = {
        "__module__": "registered_node",  # As one of dagy's own, its fingerprint would be its name alone.
        "about": NodeMetadata(definition.node_type, definition.label, version=definition.version),
        "ports": [connector.port() for connector in definition.connectors],
        "fields": list(fields.values()),
        "enabled": definition.enabled,
    }
    if definition.import_path is None:
        members["fields"] += [field for field in _HTTP_FIELDS if field.name not in fields]
        return type("HttpNode", (_HttpNode,), members)
    target = import_target(definition.import_path, folder)
    if isinstance(target, type) and issubclass(target, FlowNode):
        members["fields"] += [field for field in target.config_schema() if field.name not in fields]
        if members["ports"] == FlowNode.connectors():  # which a definition has if it declares none
            members["ports"] = target.connectors()
        return type(target.__name__, (_Registered, target), members)
    return type("FunctionNode", (_FunctionNode,), members | {"function": staticmethod(target)})


class _Registered(FlowNode):
    about: ClassVar[NodeMetadata]
    ports: ClassVar[list[ConnectorDef]]
    fields: ClassVar[list[NodeConfigField]]
    enabled: ClassVar[bool]

    def __init_subclass__(cls) -> None:
        """These stay out of the process's registry, which all organisations would share."""

    @classmethod
    def metadata(cls) -> NodeMetadata:
        return cls.about

    @classmethod
    def connectors(cls) -> list[ConnectorDef]:
        return cls.ports

    @classmethod
    def config_schema(cls) -> list[NodeConfigField]:
        return cls.fields

    @classmethod
    def check_config(cls, config: Mapping[str, Any], unknown: Collection[str] = ()) -> list[tuple[str, str]]:
        disabled = [] if cls.enabled else [("", f"the node type '{cls.about.node_type}' is disabled")]
        return disabled + super().check_config(config, unknown)


class _FunctionNode(_Registered):
    """Calls a function with those of the node's inputs and settings that it has parameters for."""

    function: ClassVar[Callable[..., Any]]

    async def execute(self, context: ExecutionContext) -> ExecutionResult:
        function = type(self).function
        arguments = _arguments(function, self.config, context.upstream_results)
        result = await asyncio.to_thread(function, **arguments)
        if inspect.isawaitable(result):
            result = await result
        outputs = [port.id for port in self.ports if port.direction is ConnectorDirection.OUTBOUND]
        if len(outputs) <= 1:
            return ExecutionResult.from_success(dict.fromkeys(outputs, result))
        if not isinstance(result, dict):
            raise PermanentError(
                f"The function returned {type(result).__name__}, but the node has several outputs. "
                f"Return a dict with any of the keys {', '.join(outputs)}."
            )
        return ExecutionResult.from_success(result)


def _arguments(
    function: Callable[..., Any], config: dict[str, Any], inputs: dict[str, Any]
) -> dict[str, Any]:
    """By name, except that a lone input fills a lone parameter of any name."""
    parameters = inspect.signature(function).parameters
    named = {name: p for name, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    offered = {"inputs": inputs, "config": config} | config | inputs
    arguments = {name: offered[name] for name in named if name in offered}
    unfilled = [name for name, p in named.items() if p.default is p.empty and name not in arguments]
    if len(unfilled) == len(inputs) == 1 and not inputs.keys() & named.keys():
        arguments[unfilled[0]] = next(iter(inputs.values()))
    elif unfilled:
        raise PermanentError(
            f"The function needs '{unfilled[0]}', and the node has no such input or setting. "
            f"Name its parameters after these: {', '.join(offered)}."
        )
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return config | inputs | arguments if takes_any else arguments


class _HttpNode(_Registered):
    """Posts the node's settings and inputs to its `api_url`, as docs/reference/server.md describes."""

    @classmethod
    def check_config(cls, config: Mapping[str, Any], unknown: Collection[str] = ()) -> list[tuple[str, str]]:
        problems = super().check_config(config, unknown)
        url = config.get("api_url") or next(field.default for field in cls.fields if field.name == "api_url")
        if "api_url" in unknown or str(url).lower().startswith(("http://", "https://")):
            return problems
        cause = (
            "'api_url' must start with http:// or https://"
            if url
            else f"'{cls.about.node_type}' has nothing to run: it needs an 'api_url' in its config, "
            "or an 'import_path' in its definition"
        )
        return [problem for problem in problems if problem[0] != "api_url"] + [("api_url", cause)]

    async def execute(self, context: ExecutionContext) -> ExecutionResult:
        config = dict(self.config)
        url, key = config.pop("api_url"), config.pop("api_key", None)
        headers = {"Idempotency-Key": context.idempotency_key}
        if key:
            headers["Authorization"] = f"Bearer {key}"
        request = {
            "node_type": self.about.node_type,
            "run_id": context.run_id,
            "node_path": context.node_instance_id,
            "attempt": context.attempt,
            "config": config,
            "inputs": context.upstream_results,
        }
        response = await fetch(
            "The node's server", "POST", url, _ANSWER_SECONDS, json=to_json(request), headers=headers
        )
        return ExecutionResult.from_success(_outputs_in(response.content))


def _outputs_in(body: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(body)["outputs"].items())
    except (ValueError, KeyError, TypeError, AttributeError):
        raise PermanentError(
            """The node's server must answer with JSON such as {"outputs": {"port": 1}}, """
            f"not {body[:200].decode(errors='replace')!r}."
        ) from None
