"""A flow as a server or a deployment holds it: all that a run needs, and none of its code."""

from functools import cached_property
from typing import Any

from pydantic import BaseModel, Field

from dagy.engine.plan.definitions import Definition
from dagy.spec.document import restore
from dagy.spec.model import FlowSpec
from dagy.store.run_meta import FlowSource, RunMeta, ServedCode
from dagy.values.redaction import redact
from dagy.values.secrecy import Masker


class Program(BaseModel):
    record: str
    secrets: list[str]  # credentials written into the flow itself
    source: FlowSource
    origin: ServedCode
    files: list[str] = Field(default_factory=list)  # in the snapshot
    live_files: list[str] = Field(default_factory=list)  # its packages' data that the snapshot lacks
    has_python_params: bool = False  # their types are classes, so only an inspector can read their values

    @classmethod
    def of(cls, spec: FlowSpec) -> "Program":
        """For a flow that has no file, and only built-in nodes. It is not validated here."""
        definition = Definition.of(spec)
        return cls(
            record=definition.text,
            secrets=sorted(definition.secrets),
            source=FlowSource(),
            origin=ServedCode(),
        )

    @cached_property
    def spec(self) -> FlowSpec:
        return restore(self.record.encode())

    @cached_property
    def definition(self) -> Definition:
        return Definition(self.spec.name, self.record, frozenset(self.secrets))

    @property
    def meta(self) -> RunMeta:
        """What a run of it is stored with."""
        return RunMeta(source=self.source, server=self.origin, limit=self.spec.max_concurrent_runs)


def masked(data: Any, secrets: list[str]) -> Any:
    masker = Masker()
    for secret in secrets:
        masker.add(secret)
    return redact(data, masker) if secrets else data
