"""What people did to runs, and who they were."""

from __future__ import annotations

import getpass
from functools import cache
from typing import Literal, NamedTuple

Verb = Literal["approved", "rejected", "answered", "cancelled", "resumed"]


class Action(NamedTuple):
    at: float
    action: Verb
    by: str
    path: str | None  # of the node that was answered


@cache
def local_user() -> str:
    """Who acts without a token. The mark keeps a login name from passing for a token's."""
    try:
        return f"{getpass.getuser()} (local)"
    except (KeyError, OSError):  # as in a container whose user has no name
        return "a local user"
