"""A flow in the form in which the server holds it: all that a run needs, and none of its code."""

from functools import cached_property
from typing import Any, Final, Literal

from pydantic import BaseModel, Field

from dagy.engine.plan.definitions import Definition
from dagy.server.models.nodes import NodeDefinition
from dagy.spec.document import restore
from dagy.spec.model import FlowSpec
from dagy.store.runs import RunRow
from dagy.values.redaction import redact
from dagy.values.secrecy import Masker

META_KEY: Final = "server"


class Origin(BaseModel):
    """Where a run's code comes from. It is kept in the run's `meta`."""

    format: Literal[1] = 1
    deployment: str | None = None
    version: str | None = None
    snapshot: str | None = None  # without one, the code is read from beside the flow's file
    node_types: dict[str, NodeDefinition] = Field(default_factory=dict)  # registered ones that it uses

    @classmethod
    def of(cls, run: RunRow) -> "Origin":
        return cls.model_validate(run.meta.get(META_KEY, {}))


class Program(BaseModel):
    record: str
    secrets: list[str]  # credentials written into the flow itself
    source: dict[str, Any]  # {file, flow}
    origin: Origin
    files: list[str] = Field(default_factory=list)  # in the snapshot
    has_python_params: bool = False  # their types are classes, so only an inspector can read their values

    @classmethod
    def of(cls, spec: FlowSpec) -> "Program":
        """For a flow that has no file, and only built-in nodes. It is not validated here."""
        definition = Definition.of(spec)
        return cls(
            record=definition.text, secrets=sorted(definition.secrets), source={"file": None}, origin=Origin()
        )

    @cached_property
    def spec(self) -> FlowSpec:
        return restore(self.record.encode())

    @cached_property
    def definition(self) -> Definition:
        return Definition(self.spec.name, self.record, frozenset(self.secrets))

    @cached_property
    def meta(self) -> dict[str, Any]:
        """What every run of it is stored with."""
        meta = {"source": self.source, META_KEY: self.origin.model_dump(mode="json", exclude_defaults=True)}
        meta[META_KEY]["format"] = self.origin.format
        return meta | {"environment": self.spec.environment, "limit": self.spec.max_concurrent_runs}


def masked(data: Any, secrets: list[str]) -> Any:
    masker = Masker()
    for secret in secrets:
        masker.add(secret)
    return redact(data, masker) if secrets else data
