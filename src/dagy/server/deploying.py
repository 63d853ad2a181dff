"""Deploy a flow from its file straight into a store, with no server running, and describe a version."""

import re
from pathlib import Path

from dagy.errors import DagyError
from dagy.runs.deployments.programs import masked
from dagy.runs.deployments.project_code import find_code
from dagy.runs.deployments.versions import Deployments
from dagy.sdk.flows import load
from dagy.server.access.tokens import check_org
from dagy.server.flows.catalogue import describe
from dagy.server.inspector.flow_reports import report_on_file
from dagy.server.models.common import NAME_PATTERN
from dagy.server.models.flows import Deployment
from dagy.server.node_store.opening import open_node_store
from dagy.spec.document import to_document
from dagy.spec.problems import InvalidFlow
from dagy.store.actions import local_user
from dagy.store.store import Store
from dagy.store.tables.deployments import DeploymentRow


def describe_version(deployments: Deployments, deployed: DeploymentRow) -> Deployment:
    program = deployments.program(deployed.id)
    triggers = masked(to_document(program.spec).get("triggers", []), program.secrets)
    more = {"files": program.files, "live_files": program.live_files, "triggers": triggers}
    return Deployment.model_validate(deployed._asdict() | more)


def deploy_file(
    store: Store, org: str, flow: str, environment: str | None, version: str | None
) -> tuple[Deployment, bool]:
    """`flow` is as `dagy run` takes it. Gives the active deployment, and whether it is new."""
    for option, name in (("--environment", environment), ("--version", version)):
        if name is not None and not re.fullmatch(NAME_PATTERN, name):
            raise DagyError(f"{option} cannot be {name!r}. Use letters, digits, _ . + and -.")
    registered = {node.node_type: describe(node) for node in open_node_store(store).nodes(check_org(org))}
    spec, file = load(flow).spec, Path(re.sub(r"(?<=\.py):\w+$", "", flow)).resolve()
    name, file = spec.name, file if file.is_file() else spec.file or file  # It may be named by its module.
    report = report_on_file(file, registered)
    chosen = next((found for found in report.flows if found.name == name), None)
    if chosen is not None and chosen.program is None:
        raise InvalidFlow(problem.plain() for problem in chosen.problems)
    if chosen is None or chosen.program is None:
        raise DagyError(
            f"{file.name} cannot be deployed as it is. `dagy export {flow} --to yaml` gives a flow file."
        )
    deployments = Deployments(store)
    code = find_code(chosen.program)
    deployed, is_new = deployments.deploy(org, chosen.program, code, environment, version, local_user())
    return describe_version(deployments, deployed), is_new
