"""What runs share: limits, and state."""

from dataclasses import asdict

from fastapi import APIRouter

from dagy.server.models.common import Page, page_of
from dagy.server.models.shared import SharedLimit
from dagy.server.routes.dependencies import Server, Viewer

router = APIRouter(tags=["limits and state"])


@router.get("/limits")
def list_limits(caller: Viewer, server: Server) -> Page[SharedLimit]:
    """Each limit as it was used last, with its holders, and its waiters in their order."""
    return page_of(SharedLimit(**asdict(report)) for report in server.store.limits.report(caller.org))
