"""The event loop of an `async def` body, which leaves nothing to chance that a replay must repeat."""

from __future__ import annotations

import asyncio
import selectors
import sys
from collections.abc import Callable, Collection
from contextvars import Context, copy_context
from functools import partial
from itertools import count
from types import FrameType
from typing import Any

from dagy.executors.context import current_attempt

_MOST_BUSY_TURNS = 1000  # a body that polls with `sleep(0)` never leaves its loop idle
_HELPERS = vars(asyncio.tasks)


class IdleSelector(selectors.PollSelector):
    """A loop asks its selector to wait only when it has nothing to do."""

    def __init__(self, idle: Callable[[float | None], bool], woken: Callable[[], None]) -> None:
        super().__init__()
        self._idle, self._woken, self._busy_turns = idle, woken, 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._busy_turns += 1
        if timeout != 0 or self._busy_turns > _MOST_BUSY_TURNS:
            self._busy_turns = 0
            if self._idle(timeout):
                try:
                    return super().select(timeout)
                finally:
                    self._woken()
        elif len(self.get_map()) == 1:  # only the loop's own pipe, which is there to end a wait
            return []
        return super().select(0)


class _NumberedTask(asyncio.Task[Any]):
    """A set of them, as `asyncio.wait` gives, has the same order in a replay."""

    def __init__(self, number: int, coro: Any, **options: Any) -> None:
        self._number = number
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self._number


def _helper_called(frame: FrameType) -> FrameType:
    """The frame of the asyncio function that the user's code called, such as `gather`."""
    while frame.f_back is not None and frame.f_back.f_globals is frame.f_globals is _HELPERS:
        frame = frame.f_back
    return frame


def _given_to_as_completed(helper: FrameType) -> list[Any]:
    """Its coroutines, if that is the helper and it has nothing else to make a task of."""
    given = helper.f_locals.get("fs") if helper.f_code.co_qualname == "as_completed" else None
    if not isinstance(given, Collection):
        return []
    to_start = [each for each in dict.fromkeys(given) if not asyncio.isfuture(each)]
    return to_start if all(map(asyncio.iscoroutine, to_start)) else []


class BodyLoop(asyncio.SelectorEventLoop):
    def __init__(self, selector: IdleSelector, own_timer: Callable[..., asyncio.TimerHandle | None]) -> None:
        super().__init__(selector)
        self.plain_call_at = super().call_at
        self.in_threads = 0
        self._own_timer = own_timer
        self._time_read = 0.0
        self._numbers = count()
        self._in_order: list[Any] = []  # the coroutines that `as_completed` has yet to start, last first

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        """`as_completed` starts its coroutines in a set's order, which no replay would repeat.

        It does not tell which task has which, so they are started in the order given instead.
        """
        helper, attempt = _helper_called(sys._getframe(1)), current_attempt.get()
        is_the_bodys = attempt is not None and attempt.call.work.is_body and options.get("context") is None
        if helper.f_code.co_name == "gather" or not is_the_bodys:
            return super().create_task(coro, **options)
        self._in_order = self._in_order or _given_to_as_completed(helper)[::-1]
        coro = self._in_order.pop() if self._in_order else coro
        return _NumberedTask(next(self._numbers), coro, loop=self, **options)

    def time(self) -> float:
        self._time_read = super().time()
        return self._time_read

    def call_at(  # type: ignore[override]
        self, when: float, callback: Any, *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        # Whoever sets a timer has just read the time, so this is the very delay that it asked for.
        handle = self._own_timer(when - self._time_read, partial(callback, *args), context or copy_context())
        return handle or super().call_at(when, callback, *args, context=context)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future = super().run_in_executor(executor, func, *args)
        self.in_threads += 1
        future.add_done_callback(self._left_thread)
        return future

    def _left_thread(self, _: object) -> None:
        self.in_threads -= 1
