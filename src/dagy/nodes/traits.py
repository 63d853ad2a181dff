"""What the engine must know of the few built-in nodes that it treats apart. It knows none by name."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Traits:
    steers: bool = False  # it does no real work, and so stays in the owner's process
    waits: bool = False  # its timeout is a deadline, and its answer is about the item of each loop around it
    is_durable: bool = False  # its `execute` is a durable body, whose calls are nodes inside it
    joins_lists: bool = False  # a constant list on its many-port stands for several edges
    limits_requests: bool = False  # its `limit` is for each request that it makes in `recorder.place()`
    cases_setting: str = ""  # a list of {when, port}, of which none is evaluated after the first that holds
    function_setting: str = ""  # names a function, which counts as its code
    # The functions (module:name) and flow files that this config names, for checks and for deployments.
    named_code: Callable[[Mapping[str, Any]], Iterable[str]] | None = None
    has_python: Callable[[Mapping[str, Any]], bool] | None = None  # in its code settings, for this config
    # A version for only some configs, so that a corrected read is repeated and a write is not.
    revision: Callable[[Mapping[str, Any]], str | None] | None = None


NO_TRAITS = Traits()
