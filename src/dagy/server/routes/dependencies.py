"""What routes ask for: a caller with at least some role, the server's parts, and paging."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.dependencies.models import Dependant

from dagy.server.access.gate import invalid_status
from dagy.server.access.tokens import Caller
from dagy.server.errors import Refusal
from dagy.server.limits import MAX_PAGE
from dagy.server.models.common import Role
from dagy.server.parts import ServerParts


def _at_least(role: Role) -> Callable[[Request], Awaitable[Caller]]:
    async def caller(request: Request) -> Caller:
        found: Caller = request.state.caller
        if not found.may(role):
            raise Refusal(403, f"This needs the role {role}, and the token has the role {found.role}.")
        if request.method != "GET":
            _check_query(request)
        return found

    return caller


def _check_query(request: Request) -> None:
    """A request that changes something must not go ahead without an option such as `?dry_run=true`."""
    known = ["org_id", *_query_names(request.scope["route"].dependant)]
    for name in request.query_params:
        if name not in known:
            message = (
                f"This route takes no ?{name[:100]}=, only {', '.join(known)}. /openapi.json gives its body."
            )
            raise Refusal(invalid_status(request), message, field=name)


def _query_names(dependant: Dependant) -> Iterator[str]:
    yield from (parameter.alias for parameter in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _query_names(inner)


async def _parts(request: Request) -> ServerParts:
    parts: ServerParts = request.app.state.parts
    return parts


Viewer = Annotated[Caller, Depends(_at_least("viewer"))]
Runner = Annotated[Caller, Depends(_at_least("runner"))]
Editor = Annotated[Caller, Depends(_at_least("editor"))]
Admin = Annotated[Caller, Depends(_at_least("admin"))]
Server = Annotated[ServerParts, Depends(_parts)]

Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]
