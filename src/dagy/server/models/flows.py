"""Shapes of flows, their validation and their deployments."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from dagy.server.models.common import Answer, Body, Document, Name, Problem, VersionName
from dagy.server.models.runs import RunSummary

Source = Literal["yaml", "json", "python", "flowgram"]
ExportFormat = Literal["yaml", "json", "python"]


class Param(Answer):
    type: str
    default: Any
    required: bool
    description: str
    choices: list[Any] = Field(description="All that it takes; empty if it takes any value of its type.")


class Port(Answer):
    id: str
    types: list[str]
    required: bool
    many: bool
    choices: list[Any]


class NodePorts(Answer):
    inputs: list[Port]
    outputs: list[Port]
    first_output: str | None
    open_inputs: bool


class Validation(Answer):
    valid: bool
    problems: list[Problem]
    ports: dict[str, NodePorts] = Field(description="By node path without indexes.")


class FlowSummary(Answer):
    name: str
    file: str | None = Field(description="Within the served folder; null if the flow is only deployed.")
    source: Source
    read_only: bool
    description: str
    version: str
    node_count: int
    params: dict[str, Param]
    triggers: list[Document]
    valid: bool
    problems: list[Problem]
    modified_at: datetime
    environments: list[str]
    webhooks: list[str] = Field(description="The paths on which its deployments take webhooks.")
    last_run: RunSummary | None


class FlowDetails(FlowSummary):
    etag: str
    latest_run_id: str | None = Field(description="Unlike `last_run`, it may be a trial.")
    document: Document | None = Field(description="Null if the file cannot be parsed.")
    text: str
    ports: dict[str, NodePorts]


class ImportRequest(Body):
    text: str
    filename: str | None = Field(None, max_length=255)


class Imported(Validation):
    document: Document
    format: Literal["yaml", "json", "flowgram"]
    text: str = Field(description="As a flow file, with the comments that it had.")


class Draft(Body):
    document: Document
    text: str = Field("", description="What it was read from, whose comments, order and quotes are kept.")
    moves: list[tuple[list[str], list[str]]] | None = Field(
        default=None,
        max_length=10_000,
        description="The keys of each entry before and after it was renamed or moved, in turn.",
    )


class TextRequest(Draft):
    to: Literal["yaml", "json"] = "yaml"


class ExportRequest(Draft):
    to: ExportFormat = "yaml"
    flow: str | None = Field(None, description="The stored flow whose comments to keep.")


class Exported(Answer):
    text: str
    notes: list[str] = Field(description="What the text leaves out.")


class DeployRequest(Body):
    name: str | None = Field(default=None, description="If it is given, it must be the flow's.")
    environment: Name | None = None
    version: VersionName | None = None


class Deployment(Answer):
    id: str
    flow: str
    version: str
    environment: str
    digest: str
    active: bool
    created_at: datetime
    created_by: str
    files: list[str]
    live_files: list[str]
    triggers: list[Document]


class DeploymentDetails(Deployment):
    document: Document
