"""Which executor a job goes to."""

from __future__ import annotations

from dagy.engine.machine.scopes import Job
from dagy.engine.plan.model import Plan
from dagy.executors.arguments import parts
from dagy.store.runs import RunRow
from dagy.values.codec import has_blobs


def default_executor(run: RunRow, plan: Plan) -> str:
    return run.meta.executor or plan.spec.executor or "local"


def executor_of(job: Job, default: str) -> str:
    node = job.node
    name = node.executor or default
    if name == "local":
        return "process" if node.needs_process else name
    if node.traits.steers:  # not worth a journey, unless that keeps a large value away from here
        pieces = (piece for given in job.inputs.values() for piece in parts(given))
        return name if any(type(piece) is bytes and has_blobs(piece) for piece in pieces) else "local"
    return name
