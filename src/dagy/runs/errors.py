"""Why something that was asked of the runs is not done. A server gives each class its status."""

from dagy.errors import DagyError


class Refused(DagyError):
    """`field` names the argument to change."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class NotFound(Refused):
    pass


class Conflict(Refused):
    """It does not agree with what is stored."""


class TooLarge(Refused):
    pass


class QueueFull(Refused):
    pass
