"""Describe the settings that hold lists, mappings and schemas, so that each can be given a form."""

from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, Final, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from dagy.nodes.base import FlowNode
from dagy.nodes.metadata import ConfigFieldType, NodeConfigField
from dagy.nodes.typed import bare_annotation, form_field

_DEEPEST: Final = 4
_SCHEMAS: Final = ("schema", "parameters")
# Built-in nodes that declare their settings without a model.
_UNTYPED: Final[dict[str, Any]] = {"args": list[str], "volumes": list[str], "env": dict[str, str]}


def shapes_of(cls: type[FlowNode] | None) -> dict[str, Any]:
    declared = _annotations(getattr(cls, "config_model", BaseModel))
    return {
        field.name: _shape(field, declared.get(field.name) or _UNTYPED.get(field.name, type(field.default)))
        for field in (cls.config_schema() if cls else ())
        if field.field_type is ConfigFieldType.JSON
    }


def _annotations(model: type[BaseModel]) -> dict[str, Any]:
    return {info.alias or name: info.annotation for name, info in _fields(model).items()}


def _fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {} if model is BaseModel else model.model_fields


def _shape(field: NodeConfigField, annotation: Any, depth: int = 0) -> dict[str, Any]:
    shape = field.to_dict()
    if field.field_type is not ConfigFieldType.JSON or depth == _DEEPEST:
        return shape
    annotation = bare_annotation(annotation)
    if get_origin(annotation) in (Union, UnionType):
        annotation = bare_annotation(get_args(annotation)[0])
    kind = get_origin(annotation) or annotation
    if field.name in _SCHEMAS:
        return shape | {"holds": "schema"}
    if not isinstance(kind, type) or kind is str:
        return shape
    if issubclass(kind, BaseModel):
        parts = [
            _shape(form_field(info.alias or name, info), info.annotation, depth + 1)
            for name, info in _fields(kind).items()
        ]
        return shape | {"holds": "members", "parts": parts}
    if issubclass(kind, Mapping | Sequence):
        item = (get_args(annotation) or (Any,))[-1]
        part = _shape(form_field("item", FieldInfo.from_annotation(item)), item, depth + 1)
        return shape | {"holds": "entries" if issubclass(kind, Mapping) else "list", "parts": [part]}
    return shape
