"""Nodes whose settings are spelt once, as a pydantic model that gives the form, the checks and the values."""

from __future__ import annotations

import os
import types
from collections.abc import Collection, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar, Union, cast, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined, to_jsonable_python

from dagy.nodes.base import FlowNode, Messages
from dagy.nodes.metadata import ConfigFieldType, NodeConfigField, SelectOption
from dagy.nodes.registry import check_complete


class NodeConfig(BaseModel):
    model_config = ConfigDict(
        extra="forbid", defer_build=True, protected_namespaces=(), hide_input_in_errors=True
    )


def setting(
    default: Any = PydanticUndefined,
    *,
    description: str = "",
    label: str | None = None,
    kind: ConfigFieldType | None = None,
    **constraints: Any,
) -> Any:
    """A field of a NodeConfig; required without a default. `constraints` go to `pydantic.Field`."""
    extra: dict[str, Any] | None = {"kind": kind.value} if kind else None
    return Field(default, title=label, description=description, json_schema_extra=extra, **constraints)


Config = TypeVar("Config", bound=BaseModel)


class TypedNode(FlowNode, Generic[Config]):
    config_model: ClassVar[type[BaseModel]] = NodeConfig

    def __init_subclass__(cls, **kwargs: Any) -> None:
        for base in cls.__dict__.get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type) and issubclass(argument, BaseModel):
                    cls.config_model = argument
        super().__init_subclass__(**kwargs)

    def __init__(self, config: Mapping[str, Any] | None = None, instance_id: str | None = None) -> None:
        super().__init__(config, instance_id)
        self._given = dict(config or {})

    @cached_property
    def settings(self) -> Config:
        return cast(Config, self._parse(self._given))

    @classmethod
    def _parse(cls, config: Mapping[str, Any]) -> BaseModel:
        # A `path` parameter arrives as a Path, and fits a text field.
        plain = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in config.items()}
        return cls.config_model.model_validate(plain)

    @classmethod
    def config_schema(cls) -> list[NodeConfigField]:
        return [form_field(info.alias or name, info) for name, info in cls.config_model.model_fields.items()]

    @classmethod
    def check_config(cls, config: Mapping[str, Any], unknown: Collection[str] = ()) -> list[tuple[str, str]]:
        check_complete(cls)
        try:
            cls._parse({name: value for name, value in config.items() if name not in unknown})
        except ValidationError as invalid:
            problems = [_problem(error) for error in invalid.errors()]
            # A rule across fields (no field named) cannot be judged while some of them are unknown.
            return [(name, text) for name, text in problems if (name not in unknown if name else not unknown)]
        return []

    def validate_config(self) -> list[str]:
        try:
            self.settings  # noqa: B018
        except ValidationError as invalid:
            return Messages(_problem(error)[1] for error in invalid.errors())
        return Messages()


def _problem(error: Mapping[str, Any]) -> tuple[str, str]:
    message = error["msg"].removeprefix("Value error, ")
    if not error["loc"]:
        return "", message
    place = ".".join(map(str, error["loc"]))
    wording = {"missing": f"'{place}' is required", "extra_forbidden": f"'{place}' is not a setting"}
    return str(error["loc"][0]), wording.get(error["type"], f"'{place}': {message}")


_KINDS: dict[Any, ConfigFieldType] = {
    **dict.fromkeys([str, Path, date, datetime, time], ConfigFieldType.STRING),
    SecretStr: ConfigFieldType.SECRET,
    Decimal: ConfigFieldType.NUMBER,
    int: ConfigFieldType.INTEGER,
    float: ConfigFieldType.NUMBER,
    bool: ConfigFieldType.BOOLEAN,
}


def form_field(name: str, info: FieldInfo) -> NodeConfigField:
    annotation = bare_annotation(info.annotation)
    choices = choices_of(annotation)
    inferred = ConfigFieldType.SELECT if choices else _KINDS.get(annotation, ConfigFieldType.JSON)
    extra = info.json_schema_extra if isinstance(info.json_schema_extra, dict) else {}
    default = None if info.is_required() else info.get_default(call_default_factory=True)
    return NodeConfigField(
        name=name,
        label=info.title or name.replace("_", " ").capitalize(),
        field_type=ConfigFieldType(str(extra.get("kind", inferred))),
        required=info.is_required(),
        default=None if isinstance(default, SecretStr) else to_jsonable_python(default),
        options=[SelectOption(str(choice), choice) for choice in choices],
        description=info.description or "",
    )


def choices_of(annotation: Any) -> tuple[Any, ...]:
    annotation = bare_annotation(annotation)
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return tuple(member.value for member in annotation)
    return get_args(annotation) if get_origin(annotation) is Literal else ()


def bare_annotation(annotation: Any) -> Any:
    """The annotation without `| None` and `Annotated`."""
    if get_origin(annotation) is Annotated:
        return bare_annotation(get_args(annotation)[0])
    if get_origin(annotation) in (Union, types.UnionType):
        members = [member for member in get_args(annotation) if member is not type(None)]
        if len(members) == 1:
            return bare_annotation(members[0])
    return annotation
