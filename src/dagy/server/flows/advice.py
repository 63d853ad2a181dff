"""Warnings that depend on the server's state, and so are worked out anew for each answer."""

from dagy.server.inspector.answers import FlowReport
from dagy.server.models.common import Problem
from dagy.server.parts import ServerParts
from dagy.spec import problems


def with_advice(server: ServerParts, org: str, report: FlowReport) -> list[Problem]:
    advice = []
    missing = {
        name
        for name in {use.name for use in report.secret_uses}
        if server.store.secrets.get(org, name) is None
    }
    for use in report.secret_uses:
        if use.name in missing:
            cause = f"there is no secret '{use.name}'"
            advice.append(
                problems.Problem(
                    "missing-secret",
                    cause,
                    "Store it before the flow runs.",
                    use.node,
                    use.name,
                    severity="warning",
                )
            )
    for followed in report.followed_flows:
        if not (
            server.flows.find(org, followed) or server.store.runs.latest(org=org, flow=followed, limit=1)
        ):
            cause = f"a trigger follows the flow '{followed}', which does not exist, so it never fires"
            fix = problems.suggest(followed, server.flows.all(org), "Choose another flow.")
            advice.append(problems.Problem("unknown-flow", cause, fix, severity="warning"))
    return [*report.problems, *map(Problem.of, advice)]
