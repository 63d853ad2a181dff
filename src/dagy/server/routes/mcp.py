"""The MCP endpoint. The gate has checked the Host, the Origin, the token and the organisation."""

from importlib.util import find_spec

from fastapi import APIRouter
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from dagy.server.errors import Refusal
from dagy.server.routes.dependencies import Server, Viewer

router = APIRouter(include_in_schema=False)


class _Delegated(Response):
    def __init__(self, app: ASGIApp) -> None:
        super().__init__()
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


@router.post("/mcp")
def mcp(caller: Viewer, server: Server) -> Response:
    if find_spec("mcp") is None:
        raise Refusal(501, "This server lacks the mcp package. Install it with: pip install 'dagy[mcp]'")
    from dagy.server.mcp_tools import FlowTools

    return _Delegated(FlowTools(server, caller))
