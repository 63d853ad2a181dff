"""Wake the requests that wait on a run when this process hears of it. Other owners are polled for."""

from collections.abc import Iterator
from contextlib import contextmanager

from dagy.runs.listeners import LoopListener, listening


class RunListeners:
    def __init__(self) -> None:
        self.closing = False  # the server is stopping, and no request should wait any more

    @contextmanager
    def about(self, run_id: str) -> Iterator[LoopListener]:
        listener = LoopListener()
        with listening(run_id, listener.wake):
            yield listener
