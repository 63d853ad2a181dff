"""A pass through an `async def` body, on an event loop of its own.

Results are handed over one at a time, in the journal's order, and only when the loop has nothing else to do.
So its tasks take the same turns in a replay as they did live, and a race has the same winner. The loop's
timers, such as that of `wait_for`, are journalled when they fire and take their turn among the results.
"""

from __future__ import annotations

import asyncio
import heapq
from collections.abc import Callable, Coroutine, Generator, Iterable
from contextvars import Context, ContextVar
from hashlib import blake2b
from time import time
from typing import Any, NoReturn

from dagy.engine.machine.messages import Unblocked
from dagy.engine.machine.scopes import Job
from dagy.engine.runtime.attempts import Attempts
from dagy.engine.runtime.durable.body import INTERRUPT, Body
from dagy.engine.runtime.durable.calls import Callee, Result, name_of
from dagy.engine.runtime.durable.event_loop import BodyLoop, IdleSelector
from dagy.engine.runtime.durable.passes import LONG_SECONDS, Future, Pass, SetAside
from dagy.engine.runtime.on_loop import OnLoop
from dagy.engine.runtime.options import Options
from dagy.executors.context import current_attempt
from dagy.executors.protocol import Outcome
from dagy.executors.work import aperform
from dagy.fingerprints.watching import current_watch
from dagy.values.classes import body_coroutine

_NEVER = 1e9


_calling_pass: ContextVar[AsyncPass] = ContextVar("dagy_calling_pass")


async def run_coroutine(**_shown: Any) -> Any:
    """The work of a call that is a coroutine over the body's live objects, in the context of its caller."""
    attempt = current_attempt.get()
    assert attempt is not None
    work, context = _calling_pass.get().coroutines[attempt.call.path]
    for variable, value in context.items():  # The attempt's task has a context of its own.
        variable.set(value)
    current_attempt.set(attempt)
    current_watch.set(attempt.watch)
    return await work()


class AsyncPass(Pass):
    is_async = True

    def __init__(self, body: Body) -> None:
        super().__init__(body)
        self.loop = BodyLoop(IdleSelector(self._idle, self._woken), self._timer)
        self.coroutines: dict[str, tuple[Callable[[], Coroutine[Any, Any, Any]], Context]] = {}  # by path
        self._on_loop: OnLoop | None = None
        self._runner = asyncio.Runner(loop_factory=lambda: self.loop)
        self._main: asyncio.Task[Outcome] | None = None
        self._turns: list[tuple[int, str]] = []  # a heap of what is to be handed over
        self._waiters: dict[str, list[asyncio.Future[None]]] = {}
        self._timers: dict[str, tuple[asyncio.TimerHandle, Callable[[], object], Context]] = {}
        self._deadlines: dict[str, float] = {}  # of long timers, to be journalled
        self._likely_reused: list[tuple[int, str]] = []  # a heap, in the order of the run before
        self._submitted: set[str] = set()
        self._left_over: dict[bytes, list[int]] = {}  # the numbers of withdrawn calls that take a message
        self._numbered: dict[str, tuple[bytes, int]] = {}
        self._last_turn = ""
        self._is_selecting = False
        self._all_ended: asyncio.Future[None] | None = None
        self._is_closing = False

    # From the body's code.

    def _path_for(self, callee: Callee, digest: bytes) -> str:
        if not callee.takes_message:
            return super()._path_for(callee, digest)
        if left_over := self._left_over.get(digest):
            number = heapq.heappop(left_over)
        else:
            number = self._numbers.get(digest, 0)
            self._numbers[digest] = number + 1
        path = self.body.prefix + name_of(callee, digest, number)
        self._numbered[path] = digest, number
        return path

    def submit_all(self, futures: Iterable[Future[Any]]) -> None:
        """They are sent when the loop is next idle, by when a replay may have withdrawn them again."""
        for future in futures:
            self._submitted.add(future._path)
            self._offer(future)

    def awaiting(self, future: Future[Any]) -> Generator[Any, None, Result]:
        self._check()
        path, waiter = future._path, self.loop.create_future()
        self._offer(future)
        self._waiters.setdefault(path, []).append(waiter)
        if (result := self.body.result_of(path)) is not None:
            heapq.heappush(self._turns, (result.order, path))
        try:
            yield from waiter
        except asyncio.CancelledError:
            if not self._is_closing:
                self._withdraw(future)
                if path in self._numbered:
                    digest, number = self._numbered.pop(path)
                    heapq.heappush(self._left_over.setdefault(digest, []), number)
            raise
        result = self.body.result_of(path)
        assert result is not None
        return result

    def _offer(self, future: Future[Any]) -> None:
        self._unseen[future._path] = future
        self._enqueue(future)
        reuse = self._effects.reuse
        if reuse.is_rerun and (order := reuse.earlier_order(future._path)) is not None:
            heapq.heappush(self._likely_reused, (order, future._path))

    def launch_on_loop(self, job: Job, attempts: Attempts, context: Context) -> None:
        """With the lock held."""
        if self._on_loop is None:
            context = context.copy()
            context.run(_calling_pass.set, self)
            self._on_loop = OnLoop(attempts, Options(loop=self.loop), context, may_wait=True)
        self._on_loop.launch([job])

    def _unwind(self) -> NoReturn:
        raise asyncio.CancelledError

    def _timer(
        self, delay: float, callback: Callable[[], object], context: Context
    ) -> asyncio.TimerHandle | None:
        """None for a timer that is not the body's own."""
        attempt = context.get(current_attempt)
        if attempt is None or attempt.host is not self or self._is_closing:
            return None
        about = f"{max(delay, 0):.3f} after {self._last_turn}".encode(errors="surrogatepass")
        mark, marks = f"timer {self.number_of(blake2b(about, digest_size=8).digest())}", self.body.past.marks
        if mark in marks:
            delay = _NEVER
            heapq.heappush(self._turns, (marks[mark][0], mark))
        elif (due := marks.get(f"{mark} due", (0, None))[1]) is not None:
            delay = due - time()
        elif delay >= LONG_SECONDS:
            self._deadlines[mark] = time() + delay
        handle = self.loop.plain_call_at(self.loop.time() + delay, self._timer_is_due, mark)
        self._timers[mark] = handle, callback, context
        return handle

    def _timer_is_due(self, mark: str) -> None:
        with self.body.ledger.lock:
            if not self.is_set_aside:
                self.body.ledger.launch(self.body.tell(Unblocked(self._job, mark)))

    # When the loop has nothing to do.

    def _idle(self, timeout: float | None) -> bool:
        """Give it something. True if there is nothing, and it may wait."""
        body = self.body
        while not self._is_closing:
            if self.is_set_aside:
                raise SetAside
            if self._all_ended is None and self._take_turn():
                return False
            if self._deadlines:
                self._mark_deadlines()
            with body.ledger.lock:
                if self._all_ended is not None:
                    body.arrived.clear()
                if body.arrived or self.is_set_aside:
                    continue
                if self._unsent and not (self._strays and self.loop.in_threads):  # the replay is not over
                    self._send_some()
                    return False
                if self._all_ended is not None and not body.open:
                    self._all_ended.set_result(None)
                    self._is_closing = True
                    return False
                self._is_selecting, self.has_timers = True, timeout is not None
                is_near = self._all_ended is None and timeout is not None and timeout < LONG_SECONDS
                if body.open and not is_near and not self.loop.in_threads:
                    body.block(None if timeout is None else time() + timeout)
                break
        return True

    def _woken(self) -> None:
        with self.body.ledger.lock:
            self._is_selecting = False
            if not self.is_set_aside:
                self.body.unblock()

    def hear(self) -> None:
        if self._is_selecting:
            self._is_selecting = False
            self.loop.call_soon_threadsafe(int)
        super().hear()

    def _take_turn(self) -> bool:
        body = self.body
        if body.arrived:
            with body.ledger.lock:
                arrived, body.arrived = body.arrived, []
            for name in arrived:
                self.coroutines.pop(name, None)
                heapq.heappush(self._turns, ((body.result_of(name) or body.past.marks[name])[0], name))
        while self._turns:
            name = heapq.heappop(self._turns)[1]
            if name == INTERRUPT and self._main is not None and self._interrupted_at is None:
                self._interrupted_at = len(self._made)
                for path in list(self._unsent):
                    with body.ledger.lock:
                        body.cancel(self._unsent.pop(path)._path)
                self._main.cancel()
                return True
            if name in self._timers:
                handle, callback, context = self._timers.pop(name)
                if not handle.cancelled():
                    handle.cancel()
                    self.loop.call_soon(callback, context=context)
                    return True
            elif waiters := [waiter for waiter in self._waiters.pop(name, ()) if not waiter.done()]:
                for waiter in waiters:
                    waiter.set_result(None)
                self._last_turn = name
                return True
        return False

    def _mark_deadlines(self) -> None:
        deadlines, self._deadlines = self._deadlines, {}
        for mark, due in deadlines.items():
            if mark in self._timers and self._timers[mark][0].cancelled():
                del self._timers[mark]
            else:
                self._mark(f"{mark} due", due)

    def _send_some(self) -> None:
        """In a rerun, the calls that may be reused go first and singly, and so end in their old order."""
        dispatcher = self.body.shared.dispatcher
        while self._likely_reused:
            if (future := self._unsent.pop(heapq.heappop(self._likely_reused)[1], None)) is not None:
                others, self._unsent = self._unsent, {future._path: future}
                commands, self._unsent = self._send(), others
                if dispatcher is not None and len(commands) == 1 and isinstance(commands[0], Job):
                    dispatcher.reuse_or_launch(commands[0])
                else:
                    self.body.ledger.launch(commands)
                if future._path not in self.coroutines:  # which would need this very loop to go on
                    self._let_be_reused(future._path)
                return
        self.body.ledger.launch(self._send())

    # The pass as a whole.

    def _perform(self) -> Outcome:
        if (interrupt := self.body.result_of(INTERRUPT)) is not None:
            self._turns.append((interrupt.order, INTERRUPT))
        body_coroutine.set(work := aperform(self._call, self))
        self._main = self._runner.get_loop().create_task(work)
        return self.loop.run_until_complete(self._main)

    def _finish_calls(self, has_failed: bool) -> None:
        """As with `asyncio.run`, returning cancels what is no longer awaited. A failure spares work."""
        for path, future in list(self._unseen.items()):
            is_wanted = path in self._submitted or (has_failed and path not in self._unsent)
            if not is_wanted or (has_failed and future._callee.waits):
                self._withdraw(future)
        self._all_ended = self.loop.create_future()
        self.loop.run_until_complete(self._all_ended)

    def _close(self) -> None:
        was_set_aside, self.is_set_aside, self._is_closing = self.is_set_aside, True, True
        self._runner.close()
        self.is_set_aside = was_set_aside
