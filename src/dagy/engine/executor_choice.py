"""Which executor a job goes to."""

from __future__ import annotations

from dagy.engine.machine.scopes import Job
from dagy.engine.plan.model import Plan
from dagy.executors.arguments import parts
from dagy.store.runs import RunRow
from dagy.values.codec import has_blobs


def default_place(run: RunRow, plan: Plan) -> str:
    return run.meta.get("executor") or plan.spec.executor or "local"


def place_of(job: Job, default: str) -> str:
    step = job.step
    name = step.executor or default
    if name == "local":
        return "process" if step.needs_process else name
    if step.is_control:  # not worth a journey, unless that keeps a large value away from here
        pieces = (piece for given in job.inputs.values() for piece in parts(given))
        return name if any(type(piece) is bytes and has_blobs(piece) for piece in pieces) else "local"
    return name
