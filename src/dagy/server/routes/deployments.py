"""Deploy a flow, list its versions, roll back, and withdraw it from an environment."""

from fastapi import APIRouter
from starlette.responses import Response

from dagy.runs.deployments.programs import masked
from dagy.server.deploying import describe_version
from dagy.server.errors import Refusal
from dagy.server.models.common import Page, page_of
from dagy.server.models.flows import Deployment, DeploymentDetails, DeployRequest
from dagy.server.routes.dependencies import Editor, Server, Viewer
from dagy.spec.credentials import masked_document
from dagy.spec.importing.frozen import Index

router = APIRouter(prefix="/flows/{name}", tags=["deployments"])


@router.post("/deploy", responses={201: {"model": Deployment}})
def deploy_flow(
    caller: Editor, server: Server, name: str, response: Response, body: DeployRequest | None = None
) -> Deployment:
    """Freeze the saved flow and its code, and start its triggers. The same content again gives 200."""
    program, body = server.flows.get(caller.org, name).runnable(), body or DeployRequest()
    if body.name not in (None, name):
        message = f"The flow is named '{name}', and is deployed as that. Save it under the new name first."
        raise Refusal(422, message, field="name")
    code = Index(**server.inspectors.ask(caller.org, "code_of", program=program.model_dump(mode="json")))
    deployed, is_new = server.deployments.deploy(
        caller.org, program, code, body.environment, body.version, caller.name
    )
    response.status_code = 201 if is_new else 200
    return describe_version(server.deployments, deployed)


@router.get("/versions")
def list_versions(
    caller: Viewer, server: Server, name: str, environment: str | None = None
) -> Page[Deployment]:
    """Newest first."""
    found = server.store.deployments.find(org=caller.org, flow=name)
    if not found:
        server.flows.get(caller.org, name)
    return page_of(
        describe_version(server.deployments, each)
        for each in found
        if environment in (None, each.environment)
    )


@router.get("/versions/{deployment_id}")
def get_version(caller: Viewer, server: Server, name: str, deployment_id: str) -> DeploymentDetails:
    deployed = server.deployments.get(caller.org, name, deployment_id)
    program = server.deployments.program(deployed.id)
    document = masked(masked_document(program.spec), program.secrets)
    return DeploymentDetails(**dict(describe_version(server.deployments, deployed)), document=document)


@router.post("/versions/{deployment_id}/activate")
def activate_version(caller: Editor, server: Server, name: str, deployment_id: str) -> Deployment:
    deployments = server.deployments
    return describe_version(
        deployments, deployments.activate(deployments.get(caller.org, name, deployment_id))
    )


@router.delete("/environments/{environment}", status_code=204)
def withdraw_flow(caller: Editor, server: Server, name: str, environment: str) -> None:
    """Stop the flow's triggers there. Its versions stay."""
    server.deployments.withdraw(caller.org, name, environment)
