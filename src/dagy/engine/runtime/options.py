"""How one owner drives a run. What must outlast the owner is in the run's `meta` instead."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from dagy.structs import dataclass

if TYPE_CHECKING:
    import asyncio

    from dagy.engine.runtime.threads import Threads
    from dagy.store.journal import Entry


class Control:
    """Reaches a driver from another thread or a signal handler."""

    def __init__(self) -> None:
        self.wakeups: SimpleQueue[None] = SimpleQueue()
        self.cancelling = False
        self.grace_seconds: float | None = None

    def wake(self) -> None:
        self.wakeups.put(None)

    def cancel(self) -> None:
        self.cancelling = True
        self.wake()

    def let_go(self, grace_seconds: float) -> None:
        """Start nothing more, give what is running this long to finish, and put the run back in the queue."""
        self.grace_seconds = grace_seconds
        self.wake()


@dataclass(slots=True)
class Options:
    control: Control = field(default_factory=Control)
    loop: asyncio.AbstractEventLoop | None = None  # the caller's, for async work; otherwise a shared one
    loop_is_closing: Callable[[], object] = bool  # the caller's, whose tasks are then all cancelled
    threads: Threads | None = None
    longest_sleep: float = float("inf")  # with only later timers left, the run is released as waiting
    echo: bool = True  # show what tasks print, besides logging it
    on_start: Callable[[str], None] | None = None  # gets the run's id
    on_entries: Callable[[Sequence[Entry]], None] | None = None  # gets each commit, in order, on any thread
    skip_sleeps: bool = False  # for tests, as are the next two
    skip_commit_actions: bool = False
    signals: Mapping[str, Any] = field(default_factory=dict)  # by node path, with or without indexes
