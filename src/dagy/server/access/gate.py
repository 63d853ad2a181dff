"""What every request passes before any route sees it: Host, Origin, credentials and size.

Access is denied here by default, so a route that forgets to ask for a role is still not public.
"""

import ipaddress
from dataclasses import replace
from typing import Final
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dagy.errors import DagyError
from dagy.server.access.bodies import parse_json, read_body
from dagy.server.access.tokens import Caller, Credentials, check_org
from dagy.server.errors import Refusal, response_for
from dagy.server.settings import Settings
from dagy.store.runs import DEFAULT_ORG

_PUBLIC_PAGES: Final = frozenset({"/", "/health", "/info", "/signin", "/ui"})
_EDITOR_ROUTES: Final = "/api/task/"
_HEADERS: Final = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
}


def is_public(method: str, path: str) -> bool:
    """Whether a route needs no token. The two that take a POST check a token or a signature themselves."""
    if method == "POST":
        return path == "/session" or path.startswith("/hooks/")
    return method in ("GET", "HEAD") and (path in _PUBLIC_PAGES or path.startswith("/ui/"))


def cookie_name(request: Request) -> str:
    # Browsers share cookies between ports, and two servers on one host must not sign each other out.
    return f"dagy_session_{request.url.port or ''}".rstrip("_")


def is_loopback(host: str | None) -> bool:
    address = _address(host)
    return host == "localhost" or (address is not None and address.is_loopback)


def _address(host: str | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host or "")
    except ValueError:
        return None


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, credentials: Credentials) -> None:
        self._app = app
        self._credentials = credentials
        self._editor_origin = settings.editor_origin
        self._hosts = {"localhost", settings.host.lower(), *(host.lower() for host in settings.allowed_hosts)}
        self._takes_any_address = not is_loopback(settings.host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        from_editor = self._is_from_editor(request)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                if from_editor:
                    headers["Access-Control-Allow-Origin"] = request.headers["origin"]
                    headers["Vary"] = "Origin"
            await send(message)

        try:
            handler, replay = await self._admit(request, from_editor)
        except ClientDisconnect:
            return
        except DagyError as error:
            handler, replay = response_for(error), receive
        await handler(scope, replay, send_with_headers)

    async def _admit(self, request: Request, from_editor: bool) -> tuple[ASGIApp, Receive]:
        self._check_host(request)
        if from_editor and request.method == "OPTIONS":
            return _preflight(request), request.receive
        if not from_editor:
            _check_origin(request)
        if from_editor and "authorization" not in request.headers:
            request.state.caller = Caller(DEFAULT_ORG, "editor", "FlowGram editor")
        elif not is_public(request.method, request.scope["path"]):
            request.state.caller = _in_chosen_org(request, await self._identify(request))
        if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
            raise Refusal(400, "The address holds a NUL character. Remove it.", field="path")
        body = await read_body(request)
        if body and "json" in request.headers.get("content-type", "").lower():
            parse_json(body, invalid_status(request))
        pending: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return pending.pop() if pending else await request.receive()

        return self._app, replay

    def _check_host(self, request: Request) -> None:
        """Refuse names that we were not given, since anyone can point a name of theirs at this address."""
        header = request.headers.get("host", "")
        try:
            parts = urlsplit(f"//{header}")
            host, _ = parts.hostname, parts.port
        except ValueError:
            host = None
        if host in self._hosts or is_loopback(host) or (self._takes_any_address and _address(host)):
            return
        raise Refusal(
            403,
            f"This server does not answer to the Host {header[:200]!r}. Start it with --allow-host NAME.",
            field="Host",
        )

    def _is_from_editor(self, request: Request) -> bool:
        return (
            self._editor_origin is not None
            and request.headers.get("origin") == self._editor_origin
            and request.scope["path"].startswith(_EDITOR_ROUTES)
            and is_loopback(request.client.host if request.client else None)
        )

    async def _identify(self, request: Request) -> Caller:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        caller, token = None, token.strip()
        if scheme.lower() == "bearer":
            caller = self._credentials.root(token) or await run_in_threadpool(
                self._credentials.by_token, token
            )
        elif cookie := request.cookies.get(cookie_name(request)):
            # To a browser, another port of this host is the same site.
            if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
                raise Refusal(403, "The session cookie counts only on this server's own pages.")
            caller = await run_in_threadpool(self._credentials.by_cookie, cookie)
        if caller is None:
            cause = "The token is not known" if token else "This route needs a token"
            raise Refusal(
                401,
                f"{cause}. Send `Authorization: Bearer TOKEN`, or open the link that `dagy serve` printed.",
                headers={"WWW-Authenticate": "Bearer"},
            )
        return caller


def _check_origin(request: Request) -> None:
    origin, host = request.headers.get("origin"), request.headers["host"].lower()
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        raise Refusal(403, f"Pages from {origin[:200]!r} may not call this server.", field="Origin")


def _in_chosen_org(request: Request, caller: Caller) -> Caller:
    chosen = {*request.headers.getlist("x-org-id"), *request.query_params.getlist("org_id")}
    if chosen <= {caller.org}:
        return caller
    if len(chosen) > 1:
        raise Refusal(403, "X-Org-Id and org_id name different organisations.", field="org_id")
    if not caller.is_root:
        raise Refusal(403, f"This token belongs to the organisation '{caller.org}'.", field="org_id")
    try:
        return replace(caller, org=check_org(chosen.pop()))
    except DagyError as error:
        raise Refusal(422, str(error), field="org_id") from None


def _preflight(request: Request) -> Response:
    allowed = {
        "Access-Control-Allow-Methods": "GET,HEAD,PUT,PATCH,POST,DELETE",
        "Access-Control-Allow-Headers": request.headers.get("access-control-request-headers", "Content-Type"),
    }
    return Response(status_code=204, headers=allowed)


def invalid_status(request: Request) -> int:
    """FlowGram's API answers 400 where ours answers 422."""
    return 400 if request.scope["path"].startswith(_EDITOR_ROUTES) else 422
