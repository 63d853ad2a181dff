"""Wake the requests that wait on a run when this process hears of it. Other owners are polled for."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dagy.runs.listeners import listening


class Listener:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._heard = asyncio.Event()

    def wake(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._heard.set)

    async def wait(self, seconds: float) -> bool:
        """Whether there was news before the time was up."""
        try:
            async with asyncio.timeout(seconds):
                await self._heard.wait()
        except TimeoutError:
            return False
        self._heard.clear()
        return True


class RunListeners:
    def __init__(self) -> None:
        self.closing = False  # the server is stopping, and no request should wait any more

    @contextmanager
    def about(self, run_id: str) -> Iterator[Listener]:
        listener = Listener()
        with listening(run_id, listener.wake):
            yield listener
