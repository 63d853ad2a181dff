"""The ASGI application: the routes behind the gate, and the one shape of its errors."""

import time
from typing import Any, Final

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import dagy
from dagy.errors import DagyError
from dagy.server.access.gate import Gate, invalid_status, is_public
from dagy.server.errors import Refusal, response_for
from dagy.server.models.common import ApiError, Issue
from dagy.server.monitoring.metrics import Metrics
from dagy.server.parts import ServerParts
from dagy.server.routes import (
    access,
    deployments,
    flowgram,
    flows,
    mcp,
    registry,
    run_data,
    runs,
    shared,
    system,
    trials,
    triggers,
)

# The busiest first, since a request is matched against each route in turn.
_ROUTERS: Final[tuple[APIRouter, ...]] = tuple(
    module.router
    for module in (
        system,
        runs,
        run_data,
        flowgram,
        triggers,
        flows,
        trials,
        deployments,
        registry,
        shared,
        access,
        mcp,
    )
)
_ERRORS: Final[dict[int | str, dict[str, Any]]] = {
    "4XX": {"model": ApiError, "description": "The request is refused, and nothing has changed."},
    503: {"model": ApiError, "description": "The store cannot be reached."},
}
_MOST_ISSUES: Final = 50


class Api(FastAPI):
    def __init__(self) -> None:
        super().__init__(
            title="dagy",
            version=dagy.__version__,
            docs_url=None,  # These pages load scripts from another host.
            redoc_url=None,
            redirect_slashes=False,
            responses=_ERRORS,
            generate_unique_id_function=lambda route: route.name,
            exception_handlers={
                DagyError: _refused,
                RequestValidationError: _invalid,
                HTTPException: _unrouted,
                Exception: _crashed,
            },
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        )
        for router in _ROUTERS:
            self.include_router(router)

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for method, operation in operations.items():
                operation["security"] = [] if is_public(method.upper(), path) else [{"token": []}]
        return document


def create_app(parts: ServerParts) -> ASGIApp:
    api = Api()
    api.state.parts = parts
    return Gate(_Timed(api, parts.metrics), parts.settings, parts.credentials)


class _Timed:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._seconds = metrics.request_seconds

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start" and scope["method"] in getattr(
                scope.get("route"), "methods", ()
            ):
                labels = scope["method"], scope["route"].path, message["status"]
                self._seconds.labels(*labels).observe(time.perf_counter() - began)
            await send(message)

        await self._app(scope, receive, timed)


async def _refused(request: Request, error: DagyError) -> Response:
    caller = getattr(request.state, "caller", None)
    return response_for(
        error.for_editors if isinstance(error, Refusal) and caller and caller.may("editor") else error
    )


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    issues = [_issue(fault) for fault in error.errors()[:_MOST_ISSUES]]
    message = " ".join(f"{issue.field}: {issue.message.rstrip('.')}." for issue in issues[:3])
    refusal = Refusal(invalid_status(request), message)
    refusal.body.issues = issues
    return response_for(refusal)


def _issue(fault: dict[str, Any]) -> Issue:
    place, *inner = fault["loc"]
    if isinstance(fault.get("input"), bytes):
        return Issue(
            field="Content-Type", message="Send JSON, with the header `Content-Type: application/json`"
        )
    message = "There is no such field" if fault["type"] == "extra_forbidden" else fault["msg"]
    return Issue(field=".".join(map(str, inner)) or place, message=message.removeprefix("Value error, "))


async def _unrouted(request: Request, error: HTTPException) -> Response:
    message = (
        f"{error.detail}: {request.method} {request.scope['path'][:200]}. /openapi.json lists the routes."
    )
    return response_for(Refusal(error.status_code, message, headers=error.headers))


async def _crashed(request: Request, error: Exception) -> Response:
    return response_for(Refusal(500, "The server failed on this request. Its log has the cause."))
