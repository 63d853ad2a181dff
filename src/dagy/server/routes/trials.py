"""Try one node of a flow: a run of that node and of what it needs, which reuses all that it can."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from dagy.engine.plan.definitions import recorded_flow
from dagy.server.models.common import Body, Data
from dagy.server.models.runs import RunReceipt
from dagy.server.routes.dependencies import Editor, Server
from dagy.spec.model import UNSET, FlowSpec
from dagy.store.run_meta import TRIAL
from dagy.store.runs import RunState

router = APIRouter(tags=["runs"])


class TrialRequest(Body):
    node: str = Field(max_length=2000, description="Its path without indexes.")
    including: bool = Field(default=True, description="False stops short of the node.")
    params: dict[str, Data] = Field(
        default_factory=dict, description="Those that differ from the last run's."
    )


@router.post("/flows/{name}/trials", status_code=202)
def start_trial(caller: Editor, server: Server, name: str, body: TrialRequest) -> RunReceipt:
    """The rest of the flow may have errors. A trial fires no trigger, and commits no offset and no state."""
    org, flow = caller.org, server.flows.get(caller.org, name)
    program = server.flows.up_to(org, flow, body.node, body.including)
    maker = server.requests.maker(org, program)
    latest = server.store.runs.latest(org=org, flow=name)
    if earlier := next(
        (run for run in latest if run.state is not RunState.QUEUED and not run.has_live_owner), None
    ):
        params = _changed_defaults(recorded_flow(server.store, earlier), program.spec) | body.params
        draft, _ = maker.rerun(earlier, params, listed=False, from_node=body.node if body.including else None)
    else:
        draft = maker.draft(body.params)
    draft.run.meta.trigger = TRIAL
    server.submitter.submit(draft)
    return RunReceipt(run_id=draft.run.id, state="queued")


def _changed_defaults(before: FlowSpec, now: FlowSpec) -> dict[str, Any]:
    """Whoever edits a default and tries a node means the new value, not the last run's."""
    return {
        name: now.folder / param.default if param.type == "path" and param.default else param.default
        for name, param in now.params.items()
        if name in before.params
        and param.default is not UNSET
        and param.default != before.params[name].default
    }
