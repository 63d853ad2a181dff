"""The flow that a run records when it starts, and reading it back."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from dagy.spec.credentials import written_credentials
from dagy.spec.document import record, restore
from dagy.spec.model import FlowSpec
from dagy.store.runs import RunRow
from dagy.store.store import Store
from dagy.structs import dataclass


@dataclass(frozen=True, slots=True)
class Definition:
    """Making one imports none of the user's code."""

    name: str
    text: str
    secrets: frozenset[str]  # credentials written into the flow itself, to be treated like any other secret
    nested_secrets: frozenset[str] = frozenset()  # those inside a setting, such as a header

    @classmethod
    def of(cls, spec: FlowSpec) -> Definition:
        written = written_credentials(spec)
        whole = frozenset(found.value for found in written if len(found.keys) == 1)
        nested = frozenset(text for found in written if len(found.keys) > 1 for text in found.giveaways)
        return cls(spec.name, record(spec).decode(), whole, nested)


def recorded_flow(store: Store, run: RunRow, *, masked: bool = False) -> FlowSpec:
    """The flow as it was when the run started; `masked` for showing it."""
    codec, data = store.codec(), store.runs.definition(run)
    spec = restore((codec.view(data) if masked else codec.decode(data)).encode())
    if move := _Move.of(store, run):
        for flow in (spec, *(node.flow for _, node, _ in spec.walk() if node.flow)):
            flow.file = flow.file and move(flow.file)
    return spec


def as_found_today(store: Store, run: RunRow) -> RunRow:
    """The run, with its flow's file and its path parameters where they are now."""
    if (move := _Move.of(store, run)) is None:
        return run
    codec, params = store.codec(), dict(run.params)
    for name, param in recorded_flow(store, run).params.items():
        if param.type == "path" and name in params and isinstance(path := codec.decode(params[name]), Path):
            params[name] = params[name] if move(path) == path else codec.encode(move(path))
    source = replace(run.meta.source, file=str(move(Path(run.meta.source.file or ""))))
    return replace(run, params=params, meta=replace(run.meta, source=source))


@dataclass(frozen=True, slots=True)
class _Move:
    """A project that has been moved or copied together with its store."""

    old: Path
    new: Path

    @classmethod
    def of(cls, store: Store, run: RunRow) -> _Move | None:
        file, project = run.meta.source.file, run.meta.project
        if not file or not project or project == str(store.folder.parent):
            return None
        move, old = cls(Path(project), store.folder.parent), Path(file)
        return move if move(old) != old and move(old).is_file() else None

    def __call__(self, path: Path) -> Path:
        return self.new / path.relative_to(self.old) if path.is_relative_to(self.old) else path
