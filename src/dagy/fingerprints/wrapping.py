"""Stand in for a library's function, to see what it is given."""

import sys
from collections.abc import Callable
from functools import update_wrapper
from typing import Any


class Watched:
    """It counts in a fingerprint, and is pickled, as the function does. Like a built-in, it never binds."""

    __wrapped__: Callable[..., Any]
    __qualname__: str

    def __init__(self, function: Callable[..., Any], see: Callable[..., None]) -> None:
        """`see` is given the caller's frame, and then the arguments."""
        update_wrapper(self, function, updated=())
        self._see = see

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:  # noqa: SIM105 (`suppress` would double the cost)
            self._see(sys._getframe(1), *args, **kwargs)
        except Exception:
            pass
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__qualname__


def watch_function(module: Any, name: str, see: Callable[..., None], kind: type[Watched] = Watched) -> Any:
    watched = kind(getattr(module, name), see)
    watched.__module__, watched.__qualname__ = module.__name__, name
    setattr(module, name, watched)
    return watched
