"""Wake the requests that wait on a run when this server lets go of it. Other owners are polled for."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress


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
        self._listeners: dict[str, set[Listener]] = {}
        self.closing = False  # the server is stopping, and no request should wait any more

    @contextmanager
    def about(self, run_id: str) -> Iterator[Listener]:
        listener = Listener()
        listeners = self._listeners.setdefault(run_id, set())
        listeners.add(listener)
        try:
            yield listener
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[run_id]

    def tell(self, run_id: str) -> None:
        """Any thread may call it."""
        for listener in tuple(self._listeners.get(run_id, ())):
            listener.wake()
