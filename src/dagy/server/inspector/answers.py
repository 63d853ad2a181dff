"""What an inspector says of a file."""

from pathlib import PurePath
from typing import Any

from pydantic import BaseModel, Field

from dagy.runs.deployments.programs import Program
from dagy.server.file_stamps import Stamps
from dagy.server.models.common import Document, Problem
from dagy.server.models.flows import NodePorts, Source
from dagy.server.models.nodes import NodeDefinition


class SecretUse(BaseModel):
    name: str
    node: str | None


class FlowReport(BaseModel):
    name: str
    problems: list[Problem]
    document: Document | None = None  # as written
    outline: Document = Field(default_factory=dict)  # what is sound of its top-level keys, but for the nodes
    choices: dict[str, list[Any]] = Field(default_factory=dict)  # by parameter
    params_schema: Document = Field(default_factory=dict)
    node_count: int = 0
    ports: dict[str, NodePorts] = Field(default_factory=dict)
    secrets: list[str] = Field(default_factory=list)  # credentials written into its file
    is_understood: bool = False  # well enough to know that those are all
    secret_uses: list[SecretUse] = Field(default_factory=list)
    followed_flows: list[str] = Field(default_factory=list)
    program: Program | None = None  # only if it is valid


class FileReport(BaseModel):
    text: str
    source: Source
    flows: list[FlowReport]
    stamps: Stamps  # of every file that was read for it
    other_types: list[str] = Field(default_factory=list)  # node types in it that are not installed
    registered: dict[str, NodeDefinition] = Field(default_factory=dict)  # those of them that were found


def source_by_suffix(file: str | PurePath) -> Source:
    suffix = PurePath(file).suffix.lower()
    return "python" if suffix == ".py" else "json" if suffix == ".json" else "yaml"
