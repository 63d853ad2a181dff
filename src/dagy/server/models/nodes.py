"""Shapes of the node registry."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AliasChoices, ConfigDict, Field, StringConstraints, model_validator

from dagy.nodes.connectors import ERROR_PORT, ConnectionCardinality, ConnectorDef, ConnectorDirection
from dagy.nodes.metadata import ConfigFieldType, NodeCategory, NodeConfigField, SelectOption
from dagy.server.models.common import Answer, AnyCase, Body, Page, Text
from dagy.spec.importing.targets import CALL
from dagy.values.types import DataType

Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]
NodeType = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_.-]{0,127}$")]
Label = Annotated[str, StringConstraints(min_length=1, max_length=200)]


class Part(Body):
    """A piece of a definition, the same on its way in and out."""

    model_config = ConfigDict(json_schema_serialization_defaults_required=True)


class Connector(Part):
    id: Identifier
    name: str = ""
    description: str = ""
    direction: Annotated[ConnectorDirection, AnyCase]
    data_types: list[Annotated[DataType, AnyCase]] = Field([DataType.ANY], min_length=1)
    cardinality: Annotated[ConnectionCardinality, AnyCase] | None = None
    required: bool = False
    position_hint: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        self.name = self.name or self.id
        self.cardinality = self.port().cardinality
        return self

    def port(self) -> ConnectorDef:
        return ConnectorDef(**dict(self))


class Option(Part):
    label: str
    value: Any

    @model_validator(mode="before")
    @classmethod
    def _from_bare_value(cls, data: Any) -> Any:
        return {"label": str(data), "value": data} if isinstance(data, str | int | float) else data


class ConfigField(Part):
    # A definition that was read can be sent back, and that spells the type both ways.
    model_config = ConfigDict(extra="ignore")

    name: Identifier
    label: str = ""
    type: Annotated[ConfigFieldType, AnyCase] = Field(
        ConfigFieldType.STRING, validation_alias=AliasChoices("type", "field_type")
    )
    required: bool = False
    default: Any = None
    options: list[Option] = Field(default_factory=list)
    description: str = ""

    def field(self) -> NodeConfigField:
        options = [SelectOption(option.label, option.value) for option in self.options]
        label = self.label or self.name
        return NodeConfigField(
            self.name, label, self.type, self.required, self.default, options, self.description
        )


class Shape(ConfigField):
    """A setting that holds others, so that a form can be made for it."""

    holds: Literal["list", "entries", "members", "schema"] | None = None
    parts: list["Shape"] = Field(default_factory=list, description="Its members, or what each item is.")


def _distinct(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(f"'{name}' appears twice")
        seen.add(name)


def _check_connectors(connectors: list[Connector]) -> list[Connector]:
    if any(connector.id == ERROR_PORT.id for connector in connectors):
        raise ValueError(f"every node already has the port '{ERROR_PORT.id}'; choose another id")
    _distinct(connector.id for connector in connectors)
    return connectors


def _check_fields(fields: list[ConfigField]) -> list[ConfigField]:
    _distinct(field.name for field in fields)
    for field in fields:
        if field.default is not None and (objection := field.field().objection(field.default)):
            raise ValueError(f"the default of '{field.name}' {objection}")
    return fields


def _import_path(path: str) -> str:
    spelt = path if ":" in path else ":".join(path.rsplit(".", 1))
    if not CALL.fullmatch(spelt):
        raise ValueError("write module:name, as in my_nodes:Sentiment")
    return spelt


class _Settable(Body):
    description: str = ""
    category: Annotated[NodeCategory, AnyCase] = NodeCategory.CUSTOM
    icon: str = Field("box", max_length=200)
    color: str = Field("#64748b", pattern=r"^(#[0-9A-Fa-f]{3,8}|[A-Za-z]{1,30})$")
    author: str = ""
    tags: list[str] = Field(default_factory=list)
    connectors: Annotated[list[Connector], AfterValidator(_check_connectors)] = Field(default_factory=list)
    config_schema: Annotated[list[ConfigField], AfterValidator(_check_fields)] = Field(default_factory=list)
    import_path: Annotated[str, Field(max_length=500), AfterValidator(_import_path)] | None = None
    enabled: bool = True
    deprecated: bool = False

    @model_validator(mode="before")
    @classmethod
    def _drop_what_the_server_sets(cls, data: Any) -> Any:
        derived = NodeDefinition.model_fields.keys() - cls.model_fields.keys()
        return {key: data[key] for key in data if key not in derived} if isinstance(data, dict) else data


class NodeRequest(_Settable):
    node_type: NodeType
    label: Label


class NodeChange(_Settable):
    """Only the fields that are sent change."""

    node_type: NodeType | None = None
    label: Label = ""
    change_summary: Text = Field("", max_length=2000)


class NodeDefinition(Answer):
    node_type: str
    label: str
    description: str
    category: NodeCategory
    icon: str
    color: str
    version: str
    author: str
    official: bool
    tags: list[str]
    deprecated: bool
    enabled: bool = True
    builtin: bool
    import_path: str | None
    open_inputs: bool = False
    connectors: list[Connector]
    config_schema: list[ConfigField]
    shapes: dict[str, Shape] = Field(default_factory=dict, description="By setting.")
    created_at: datetime | None = None
    updated_at: datetime | None = None


class Registry(Page[NodeDefinition]):
    builtin_count: int
    custom_count: int


class Category(Answer):
    category: NodeCategory
    label: str
    count: int


class NodeRevision(Answer):
    version: str
    definition: NodeDefinition
    change_summary: str
    created_by: str
    created_at: datetime | None


class ConnectionRequest(Body):
    source_node_type: str
    source_connector_id: str
    target_node_type: str
    target_connector_id: str
    existing_source_connections: int = Field(0, ge=0)
    existing_target_connections: int = Field(0, ge=0)


class ConnectionVerdict(Answer):
    valid: bool
    errors: list[str]
