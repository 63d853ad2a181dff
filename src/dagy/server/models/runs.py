"""Shapes of runs, their nodes and their logs."""

from datetime import datetime
from typing import Any, Literal

from pydantic import AliasChoices, Field

from dagy.server.models.common import Answer, Body, Data, Document, Name, Text, VersionName

RunState = Literal["queued", "running", "waiting", "completed", "failed", "cancelled"]
NodeState = Literal[
    "pending",
    "queued",
    "running",
    "retrying",
    "waiting",
    "completed",
    "failed",
    "timed_out",
    "cancelled",
    "skipped",
]
Decision = Literal["approved", "rejected"]


class RunRequest(Body):
    params: dict[str, Data] = Field(default_factory=dict)
    environment: Name | None = Field(
        default=None, description="Run what is deployed there, not the saved file."
    )
    version: VersionName | None = Field(default=None, description="Run this deployed version.")
    logical_time: Text | None = Field(
        default=None, description="The time that the run is about, in ISO form."
    )
    run_id: Text | None = Field(
        default=None, description="Name the run. The same request again gives that run."
    )
    priority: int = Field(
        default=0, gt=-(2**31), lt=2**31, description="A higher one leaves the queue first."
    )
    delay_seconds: float = Field(default=0, ge=0, lt=2**31, description="Keep it queued for this long.")


class RerunRequest(Body):
    params: dict[str, Data] = Field(default_factory=dict, description="Only the ones to change.")
    from_node: str | None = Field(default=None, validation_alias=AliasChoices("from_node", "from"))
    only_failed: bool = Field(default=False, description="Keep finished results although their code changed.")


class Budget(Body):
    """What is left out stays as it was."""

    tokens: int | None = Field(None, ge=1, lt=2**63)
    usd: float | None = Field(None, gt=0, allow_inf_nan=False)


class ResumeRequest(Body):
    budget: Budget | None = None


class SignalRequest(Body):
    node_path: str
    value: Data = None


class MessageRequest(Body):
    topic: str
    value: Data = None


class RunReceipt(Answer):
    run_id: str
    state: RunState
    warnings: list[str] = Field(
        default_factory=list,
        exclude_if=lambda found: not found,
        description="From a resume: the edits that the run does not take up.",
    )


class Failure(Answer):
    type: str
    message: str
    node: str | None = None
    traceback: str | None = None


class Usage(Answer):
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = Field(
        None, exclude_if=lambda cost: cost is None, description="Of the tokens with a known price."
    )


class NodeOutcome(Answer):
    state: NodeState
    attempts: int
    reused: bool


class RunDocument(RunReceipt):
    """What `dagy run --json` prints."""

    outputs: dict[str, Any]
    error: Failure | None
    nodes: dict[str, NodeOutcome]


class RunSummary(Answer):
    run_id: str
    flow: str
    state: RunState
    trigger: str
    environment: str | None
    version: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    scheduled_at: datetime | None
    logical_time: datetime
    error: Failure | None
    rerun_of: str | None
    called_by: str | None = Field(None, description="The run whose task started this one.")
    started_by: str | None = Field(description="A token's name, or a local user. Null if a trigger did.")
    interrupted: bool = Field(description="Its state is `running`, but the process that ran it has died.")
    handled_failures: int = Field(description="Nodes and items that failed, and that it went on after.")


class Waiting(Answer):
    path: str
    kind: Literal["approval", "signal", "message", "timer", "budget"]
    message: str | None
    input: Any = Field(description="A preview of what the node was given to show.")
    since: datetime | None
    deadline: datetime | None


class Approval(Waiting):
    run_id: str
    flow: str
    environment: str | None
    started_by: str | None
    is_served: bool = Field(description="Whether this server has the code to carry the run on.")


class RunAction(Answer):
    at: datetime
    action: Literal["approved", "rejected", "answered", "cancelled", "resumed"]
    by: str
    path: str | None


class NodeTotals(Answer):
    """One node of the graph, over all its loop items."""

    state: NodeState
    counts: dict[str, int]
    decisions: dict[Decision, int]
    total: int = Field(description="The executions that have begun.")
    planned: int | None = Field(description="With those that are to come; null while that is not known.")
    reused: int
    started_at: datetime | None
    finished_at: datetime | None
    usage: Usage


class RunDetails(RunSummary):
    document: Document
    params: dict[str, Any]
    outputs: dict[str, Any]
    usage: Usage
    reruns: list[str]
    waiting: list[Waiting]
    nodes: dict[str, NodeTotals]
    last_event_id: int
    is_durable: bool = Field(description="Its flow is a durable one, and `document` has no graph.")
    has_calls: bool = Field(description="It is durable, or has reached a durable flow.")
    has_conversation: bool = Field(description="It has an agent or a chat.")
    deployed_by: str | None
    actions: list[RunAction] = Field(description="The latest 1,000, oldest first.")
    is_served: bool = Field(description="Whether this server has the code to carry it on.")
    is_due: bool = Field(description="It has work to do, and no process is doing it.")
    is_stopping: bool = Field(description="It has been cancelled, and has not ended yet.")
    still_running: list[str] = Field(description="Stopped nodes whose threads go on. It waits for them.")


class NodeRecord(NodeOutcome):
    path: str
    node: str = Field(description="The path without its indexes.")
    reason: str | None
    decision: Decision | None
    answered_by: str | None
    error: Failure | None
    started_at: datetime | None
    finished_at: datetime | None
    usage: Usage


class Call(NodeRecord):
    name: str = Field(description="Without its digest, and without the calls around it.")
    depth: int
    arguments: dict[str, str] = Field(description="Each as one short line of JSON.")


class Attempt(Answer):
    number: int
    state: NodeState | Literal["interrupted", "out_of_budget"]
    started_at: datetime | None
    finished_at: datetime | None
    error: Failure | None


class NodeDetails(NodeRecord):
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    history: list[Attempt]
    waiting: Waiting | None


class LogLine(Answer):
    id: int
    at: datetime
    path: str
    level: str
    message: str


class Logs(Answer):
    items: list[LogLine]
    next: int | None = Field(description="Pass it as `after` for the following page; null at the end.")


class Preview(Answer):
    preview: Any


class RerunStep(Answer):
    path: str
    action: Literal["reuse", "run", "maybe", "skip"]
    reason: str
