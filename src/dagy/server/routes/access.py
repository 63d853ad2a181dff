"""Browser sessions, tokens and secrets."""

from typing import Annotated

from fastapi import APIRouter, Path, Request
from starlette.responses import RedirectResponse, Response

import dagy
from dagy.server.access.gate import cookie_name
from dagy.server.access.tokens import SESSION_SECONDS, Caller
from dagy.server.errors import Refusal
from dagy.server.inspector.needs import secret_uses
from dagy.server.models.common import Page, page_of
from dagy.server.models.system import (
    Identity,
    NewToken,
    Secret,
    SecretUser,
    SecretValue,
    SignIn,
    Token,
    TokenRequest,
)
from dagy.server.routes.dependencies import Admin, Editor, Server, Viewer

router = APIRouter(tags=["access"])

SecretName = Annotated[str, Path(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,127}$")]


@router.get("/session")
async def get_session(caller: Viewer, server: Server) -> Identity:
    return _identity(caller, server)


@router.post("/session")
def sign_in(request: Request, response: Response, server: Server, body: SignIn) -> Identity:
    """Trade a token for a cookie."""
    if (caller := server.credentials.by_token(body.token)) is None:
        raise Refusal(
            401, "The token is not known, or has expired. `dagy token create` makes one.", field="token"
        )
    _set_cookie(request, response, server.credentials.open_session(body.token))
    return _identity(caller, server)


@router.get("/signin", include_in_schema=False)
def follow_link(request: Request, server: Server, code: str = "") -> Response:
    """The link that `dagy serve` prints. An outdated one leads to the form that asks for a token."""
    response = RedirectResponse("ui/", 303)
    if cookie := server.credentials.open_session_by_link(code):
        _set_cookie(request, response, cookie)
    return response


@router.delete("/session", status_code=204)
def sign_out(request: Request, response: Response, caller: Viewer, server: Server) -> None:
    server.credentials.close_session(request.cookies.get(cookie_name(request), ""))
    response.delete_cookie(cookie_name(request))


@router.get("/tokens")
def list_tokens(caller: Admin, server: Server) -> Page[Token]:
    return page_of(server.tokens.all(caller.org))


@router.post("/tokens", status_code=201)
def create_token(caller: Admin, server: Server, body: TokenRequest) -> NewToken:
    return server.tokens.create(caller.org, body.role, body.name, body.expires_in_seconds)


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(caller: Admin, server: Server, token_id: str) -> None:
    if not server.tokens.revoke(token_id, caller.org):
        raise Refusal(404, f"There is no token '{token_id}'. GET /tokens lists them.", field="token_id")


@router.get("/secrets")
def list_secrets(caller: Viewer, server: Server) -> Page[Secret]:
    """Names only: no route gives a value back."""
    names = server.store.secrets.names(caller.org)
    return page_of(Secret.model_validate({"name": name, "updated_at": at}) for name, at in names.items())


@router.get("/secret-uses")
def list_secret_uses(caller: Viewer, server: Server) -> Page[SecretUser]:
    """Where flow files and active deployments name a secret. What code reads by itself is not seen."""
    org = caller.org
    users = [(name, None, flow.report.secret_uses) for name, flow in server.flows.all(org).items()]
    deployed = [
        (version.flow, version.environment, secret_uses(server.deployments.program(version.id).spec))
        for version in server.store.deployments.find(org=org, active=1)
    ]
    return page_of(
        SecretUser(secret=use.name, flow=flow, node=use.node, environment=environment)
        for flow, environment, uses in (*users, *deployed)
        for use in uses
    )


@router.put("/secrets/{name}", status_code=204)
def set_secret(caller: Editor, server: Server, name: SecretName, body: SecretValue) -> None:
    server.store.secrets.set(caller.org, name, body.value)


@router.delete("/secrets/{name}", status_code=204)
def delete_secret(caller: Editor, server: Server, name: SecretName) -> None:
    if not server.store.secrets.delete(caller.org, name):
        raise Refusal(404, f"There is no secret '{name}'. GET /secrets lists them.", field="name")


def _identity(caller: Caller, server: Server) -> Identity:
    folder = str(server.settings.folder_of(caller.org))
    return Identity(
        org=caller.org, role=caller.role, name=caller.name, folder=folder, version=dagy.__version__
    )


def _set_cookie(request: Request, response: Response, cookie: str) -> None:
    secure = request.url.scheme == "https"
    response.set_cookie(
        cookie_name(request), cookie, SESSION_SECONDS, secure=secure, httponly=True, samesite="strict"
    )
