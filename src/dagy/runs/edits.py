"""Say what has been edited since a run began that resuming it does not take up."""

from __future__ import annotations

from typing import Any, NamedTuple

from dagy.engine.history import History
from dagy.engine.paths import address_of
from dagy.engine.plan.definitions import recorded_flow
from dagy.engine.plan.model import Plan
from dagy.engine.reuse.codes import Codes
from dagy.engine.reuse.evidence import Evidence
from dagy.engine.reuse.keys import widened
from dagy.engine.reuse.records import RecordReader
from dagy.fingerprints.uses import CLASS, MODULE
from dagy.runs.resuming import config_reads, wiring_of
from dagy.spec.expressions.templates import code_fields
from dagy.spec.literals import write_setting
from dagy.spec.model import FlowSpec, NodeSpec
from dagy.store.runs import RunRow
from dagy.store.store import Store
from dagy.values.text import first_few


class Edits(NamedTuple):
    """Nodes, without their indexes."""

    code: list[str]  # of finished ones
    config: list[str]  # likewise
    wiring: list[str]  # also those added or removed, and "the outputs"

    def warnings(self, rerun: str) -> list[str]:
        """`rerun` is the reader's way to say it."""
        since = "has changed since, but"
        kept = f"{since} its finished results are kept. {rerun} computes them again."
        rewired = (
            f"{since} the run keeps the wiring that it started with. {rerun} takes the flow as it is now."
        )
        sentences = ("code", self.code, kept), ("config", self.config, kept), ("wiring", self.wiring, rewired)
        return [f"The {what} of {first_few(names, 8)} {ending}" for what, names, ending in sentences if names]


def edits_since(store: Store, run: RunRow, plan: Plan, today: FlowSpec | None) -> Edits:
    """`plan` is the one that continues the run."""
    codes, nodes = Codes.today(plan), History().add(store.runs.read(run)).nodes
    evidence, reader = Evidence(codes, run.params), RecordReader(past.uses for past in nodes.values())
    finished: dict[str, bool] = {}  # whether its code has changed
    for path, past in nodes.items():
        node = plan.nodes.get(address_of(path)) if past.outputs is not None and past.key else None
        if node is not None and node.work is not None and not finished.get(node.address):
            code, key = codes.of(node), widened(past.key)
            changes = evidence.changes(code, reader.read(past.uses), frozenset({CLASS, MODULE}))
            finished[node.address] = not code.made(key) or any(changes)
    edits = Edits([address for address, has_changed in finished.items() if has_changed], [], [])
    if today is not None:
        _compare(recorded_flow(store, run), today, finished, edits)
    return edits


def _compare(recorded: FlowSpec, today: FlowSpec, finished: dict[str, bool], edits: Edits) -> None:
    before, now = ({address: node for address, node, _ in spec.walk()} for spec in (recorded, today))
    for address in before | now:
        old, new = before.get(address), now.get(address)
        if (
            old is None
            or new is None
            or (wiring_of(old), config_reads(old)) != (wiring_of(new), config_reads(new))
        ):
            edits.wiring.append(address)
        elif finished.get(address) is False and _settings(old) != _settings(new):
            edits.config.append(address)
    if write_setting(recorded.outputs) != write_setting(today.outputs):
        edits.wiring.append("the outputs")


def _settings(node: NodeSpec) -> Any:
    return {
        name: write_setting(value) for name, value in node.config.items() if name not in code_fields(node)
    }
