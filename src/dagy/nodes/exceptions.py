"""What a node may raise, and what each kind of failure means for retries."""

from __future__ import annotations

from typing import Any, Literal

from dagy.errors import DagyError
from dagy.errors import NodeError as NodeError
from dagy.errors import PermanentError as PermanentError


class RetryableError(NodeError):
    """A second try may succeed. It starts no sooner than `retry_after` seconds from now."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class ConfigError(PermanentError):
    """A node's settings are wrong."""


class MissingSecret(PermanentError):
    """A secret is neither in the store nor in the environment."""

    @classmethod
    def named(cls, name: str) -> MissingSecret:
        return cls(f"Secret '{name}' is not set. Run `dagy secret set {name}`, or set DAGY_SECRET_{name}.")


class RegistryError(DagyError):
    """A node type is unknown, or its class cannot be used."""


WaitKind = Literal["timer", "signal", "approval", "message", "budget"]


class Suspended(BaseException):
    """Ends an attempt without a result and leaves its node waiting.

    Like a cancellation it is no `Exception`, so that `except Exception` in a task lets it through.
    """

    def __init__(self, kind: WaitKind, until: float | None = None, details: Any = None) -> None:
        super().__init__(kind, until, details)
        self.kind = kind
        self.until = until
        self.details = details
