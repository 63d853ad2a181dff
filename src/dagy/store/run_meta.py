"""What is kept with a run so that any later owner can carry it on. It is stored as one JSON object."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, Final

from dagy.structs import dataclass

DEFAULT_ENVIRONMENT: Final = "default"
TRIAL: Final = "trial"
"""The trigger of a run that tries part of a flow. Nothing follows from its end."""


@dataclass
class FlowSource:
    """Where a flow can be loaded from again."""

    file: str | None = None
    module: str | None = None
    flow: str | None = None  # its variable, if it is written in Python


@dataclass
class ServedCode:
    """Where a server finds the code of a run that it accepted."""

    format: int = 1
    deployment: str | None = None
    version: str | None = None
    snapshot: str | None = None  # without one, the code is read from beside the flow's file
    node_types: dict[str, dict[str, Any]] = field(default_factory=dict)  # the registered ones that it uses


@dataclass(kw_only=True)
class RunMeta:
    """A field's name is its key. A new field needs a false default, which is left out when it is stored."""

    source: FlowSource = field(default_factory=FlowSource)
    project: str | None = None  # the folder around the store's, to tell when both have moved
    server: ServedCode | None = None

    # How it was started.
    environment: str | None = None
    trigger: str | None = None  # None: by hand
    started_by: str | None = None  # a token's name, or a local user
    scheduled_at: str | None = None
    defaulted: Sequence[str] = ()  # the parameters that nobody gave
    logical_time: str | None = None  # given by hand, or kept by a rerun
    chain: int = 0  # how many runs before it each started on the end of another
    followed: Sequence[str] = ()  # the flows of those runs
    request: str | None = None  # a digest of the request that had its idempotency key
    called_by: Sequence[str] = ()  # [run id, node path] of the task that started it
    inline: bool = False  # that task drives it, and calls the flow anew if their process dies
    problems: Sequence[str] = ()  # why a FlowGram task was refused

    # How it is to run.
    executor: str | None = None
    no_cache: bool = False
    limit: int | None = None  # its flow's `max_concurrent_runs`
    budget: dict[str, Any] | None = None  # given on a resume, in place of the flow's

    # How it ended.
    handled_failures: int = 0  # nodes and items that failed, and that it went on after

    # Of a rerun.
    origin: str | None = None  # the first run of its chain
    renewals: Sequence[Sequence[str]] = ()  # each `--from`, as [node path, run id]
    reuses: Sequence[str] = ()  # the runs whose results it takes
    only_failed: bool = False  # it keeps them although their code has changed

    # Of a SW4RM workflow: the format of its checkpoints, and the seconds between them.
    workflow_checkpoints: int | None = None
    interval: float = 0

    unknown: dict[str, Any] = field(default_factory=dict)  # keys that a newer dagy wrote

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> RunMeta:
        known = _fields_in(data, cls)
        unknown = {key: data[key] for key in data.keys() - known.keys()}
        known["source"] = FlowSource(**_fields_in(data.get("source") or {}, FlowSource))
        if "server" in data:
            known["server"] = ServedCode(**_fields_in(data["server"], ServedCode))
        return cls(**known, unknown=unknown)

    def changed(self, **fields: Any) -> RunMeta:
        """As `dataclasses.replace`, which is slow for this many fields."""
        return RunMeta(**vars(self) | fields)

    def to_json(self) -> dict[str, Any]:
        data = _set_fields(self)
        data["source"] = {"file": None} | _set_fields(self.source)
        if self.server:
            data["server"] = _set_fields(self.server)
        unknown: dict[str, Any] = data.pop("unknown", {})
        return unknown | data

    @property
    def deployment(self) -> str | None:
        return self.server.deployment if self.server else None

    @property
    def snapshot(self) -> str | None:
        return self.server.snapshot if self.server else None

    @property
    def needs_server(self) -> bool:
        """Whether only a server has the run's code: a deployment's, or that of a registered node."""
        return bool(self.server and (self.server.deployment or self.server.node_types))


def _fields_in(data: Mapping[str, Any], cls: Any) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key in cls.__dataclass_fields__}


def _set_fields(record: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if value}
