"""The root of every error that dagy raises on purpose, and the two that any layer may fail a node with."""


class DagyError(Exception):
    """A failure whose message names the place, the cause and the fix, so it needs no traceback."""


class NodeError(DagyError):
    """A node failed. The engine tries again, if the node has retries left, while `retryable` is true."""

    retryable: bool = True
    retry_after: float | None = None


class PermanentError(NodeError):
    """A second try would fail the same way, so none is made."""

    retryable = False


# Stored fingerprints of code that uses these classes know them by this module.
NodeError.__module__ = PermanentError.__module__ = "dagy.nodes.exceptions"


def message_of(error: BaseException) -> str:
    """`str(error)`, which for a user's class may itself raise."""
    try:
        return str(error)
    except BaseException as problem:
        return f"(its __str__ raised {type(problem).__name__})"
