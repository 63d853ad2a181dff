"""One pass through a body's function, from its first line, on a thread of its own.

A call with a recorded result gives it at once. Any other goes to the machine, and a sync one that the body
waits for runs on this very thread.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Generator, Iterable, Mapping
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from queue import Empty, SimpleQueue
from time import monotonic, sleep, time
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from dagy.engine.machine.messages import Called, Notice, Returned, Withdrawn
from dagy.engine.machine.scopes import Job
from dagy.engine.plan.model import DurableBody
from dagy.engine.runtime.attempt_effects import AttemptHost
from dagy.engine.runtime.durable.body import INTERRUPT, Body
from dagy.engine.runtime.durable.calls import (
    Callee,
    CallFailed,
    Result,
    encode_arguments,
    failures_behind,
    name_of,
)
from dagy.engine.runtime.durable.repeatability import calling_line, not_repeatable
from dagy.engine.runtime.durable.spellings import Spellings
from dagy.engine.runtime.ledger import unlocked
from dagy.errors import DagyError
from dagy.executors.failures import failure_of
from dagy.executors.local import start_thread
from dagy.executors.protocol import Call, Done, Failed, Outcome
from dagy.executors.work import perform, placed
from dagy.fingerprints.watching import Watch, current_watch
from dagy.nodes.exceptions import NodeError, PermanentError
from dagy.store.database import StoreError
from dagy.store.journal import BodyBegan, BodyMarked, Error
from dagy.values.exceptions import decode_exception

R = TypeVar("R")

_DEEPEST = 500
_MOST_CALLEES = 512
_MOST_REFUSALS = 100
_MOST_SECONDS_TO_REUSE = 5
_POLL_SECONDS = 0.001  # how much longer `done()` waits each time, since each "no" is journalled
_MOST_POLL_SECONDS = 0.05
_OF_OTHER_FUTURES = frozenset(
    {"cancel", "cancelled", "running", "exception", "add_done_callback", "_condition"}
)
LONG_SECONDS = 60  # a timer this far off does not keep the run's process: its deadline is journalled


class SetAside(BaseException):
    """Unwinds a pass that is no longer wanted. The body can make no durable call on its way out."""


class Future(Generic[R]):
    """A call that a durable flow has started."""

    __slots__ = ("_callee", "_pass", "_path", "_variables")

    def __init__(self, body_pass: Pass, path: str, callee: Callee, variables: dict[str, bytes]) -> None:
        self._pass, self._path, self._callee, self._variables = body_pass, path, callee, variables

    def result(self, timeout: float | None = None) -> R:
        """Wait for the call, and give what it returned or raise what it raised.

        After `timeout` seconds this raises TimeoutError, and the call goes on.
        """
        if timeout is not None and not self._pass.has_ended(self, timeout):
            raise TimeoutError(f"{self._callee.name}() has not ended after {timeout} seconds.")
        value: R = self._pass.value_of(self, self._pass.wait(self))
        return value

    def done(self) -> bool:
        """Whether the call has ended. A replay is given the same answers."""
        return self._pass.has_ended(self, None)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in _OF_OTHER_FUTURES:
                return object.__getattribute__(self, name)
            raise AttributeError(
                "A durable call's future has only `result()`, `done()` and `await`. To race or cancel calls, "
                "make the flow an `async def`, and give them to `asyncio.ensure_future`."
            )

    def __await__(self) -> Generator[Any, None, R]:
        value: R = self._pass.value_of(self, (yield from self._pass.awaiting(self)))
        return value

    def __repr__(self) -> str:
        return f"<call {self._path}>"


def _refuse_futures(callee: Callee, inputs: Mapping[str, Any]) -> None:
    for port, value in inputs.items():
        kinds = set(map(type, value if type(value) in (list, tuple) else [value]))
        for kind, fix in (Future, "Pass its `.result()`."), (CoroutineType, "`await` it first."):
            if kind in kinds:
                problem = f"{callee.name}() is given a {kind.__name__.lower()} as '{port}'. {fix}"
                raise PermanentError(problem) from None


class Pass(AttemptHost):
    """It is also the `Host` of the body's own code, which may print, emit and read secrets."""

    is_async = False

    def __init__(self, body: Body) -> None:
        job, facts = body.job, body.shared.facts
        assert isinstance(job.node.body, DurableBody)
        identity = facts.origin.encode() + job.path.encode(errors="surrogatepass")
        call = Call(
            job.node.body.work, facts, job.path, job.attempt, job.inputs, job.config, identity, bytes(8)
        )
        super().__init__(body.shared.effects, job, call)
        self.body = body
        self.path = job.path
        self.pickles = call.work.pickle
        self.function = call.work.target
        self.is_set_aside = False
        self.is_in_task = False  # its thread is running one of its calls
        self.has_timers = False
        self._planned = job.node.body
        self._codec = facts.codec
        self._thread = 0
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._sleeps_for: str | None = None  # a call's path, or "" for any call
        self._numbers: dict[bytes, int] = {}  # how many equal calls there have been
        self._made: list[str] = []
        self._waits_for_reuse = True
        self._is_timing = False  # it wakes on any news, to set its deadline again
        self._asked: dict[str, int] = {}  # how often the body has asked whether each call has ended
        self._spellings = Spellings(body, self._made, self._numbers) if body.shared.recorded else None
        self._unmade: set[str] = set()  # recorded calls that this replay has yet to come to
        self._unsent: dict[str, Future[Any]] = {}
        self._unseen: dict[str, Future[Any]] = {}  # whose outcome the body has not been given
        self._strays: dict[str, str] = {}  # unrecorded calls that a replay has made, with their lines
        self._is_renewed = False
        self._interrupted_at: int | None = None  # how many calls had been made
        self._fatal: Failed | None = None
        self._refusals = 0

    # From the body's code.

    def callee(self, key: object) -> Callee | None:
        return self._planned.callees.get(key)

    def learn(self, key: object, callee: Callee) -> Callee:
        if len(self._planned.callees) >= _MOST_CALLEES:
            self._planned.callees.clear()
        self._planned.callees[key] = callee
        return callee

    def make(self, callee: Callee, inputs: Mapping[str, Any], digest: bytes | None = None) -> Future[Any]:
        """Name a call, and take its arguments as they are now. It starts when waited for or submitted."""
        self._check()
        try:
            variables, own_digest = encode_arguments(callee, inputs, self._codec)
            if callee.respell and self._spellings:
                others = callee.respell(self, inputs)
                callee, variables, own_digest = self._spellings.choose(callee, variables, own_digest, others)
        except StoreError as error:
            self._stop(error)
        except PermanentError:
            _refuse_futures(callee, inputs)
            raise
        path = self._path_for(callee, digest or own_digest)
        future: Future[Any] = Future(self, path, callee, variables)
        if self._unmade:
            if path in self._unmade:
                self._unmade.remove(path)
            elif digest is not None:  # what it is made from may change without the body's code changing
                self._start_afresh(self.body.past.code)
            elif path not in self.body.shared.history.nodes:
                self._strays[path] = calling_line()
        if callee.block is None and self.body.result_of(path) is None:
            if self.path.count("/") >= _DEEPEST:
                raise RecursionError(f"Durable flows call each other more than {_DEEPEST} deep.")
            callee.block = self._planned.compile(callee.describe(), callee.code)
        self._made.append(path)
        return future

    def _path_for(self, callee: Callee, digest: bytes) -> str:
        number = self._numbers.get(digest, 0)
        self._numbers[digest] = number + 1
        return self.body.prefix + name_of(callee, digest, number)

    def submit(self, future: Future[R]) -> Future[R]:
        self.submit_all([future])
        return future

    def submit_all(self, futures: Iterable[Future[Any]]) -> None:
        for future in futures:
            self._enqueue(future)
            self._unseen[future._path] = future
        if self._unsent and not self._strays:
            with self.body.ledger.lock:
                self.body.ledger.launch(self._send())

    def withdraw_all(self, futures: Iterable[Future[Any]]) -> None:
        for future in futures:
            self._withdraw(future)

    def wait(self, future: Future[Any]) -> Result:
        self._check()
        body, path = self.body, future._path
        while (result := body.result_of(path)) is None:
            self._enqueue(future)
            self._sleep(path)
        return result

    def has_ended(self, future: Future[Any], seconds: float | None) -> bool:
        """Within so long. Each time that it has not is journalled before the body can act on that."""
        self._check()
        body, path = self.body, future._path
        asked = self._asked[path] = self._asked.get(path, -1) + 1
        if (mark := f"open {path} {asked}") in body.past.marks:
            return False
        if body.shared.dispatcher is None:  # a preview goes no further than a call that must run
            self.wait(future)
        if self._was_open(path, mark):
            self._mark(mark, None)
            return False
        if body.result_of(path) is not None:
            return True
        seconds = min(asked * _POLL_SECONDS, _MOST_POLL_SECONDS) if seconds is None else seconds
        if (due := body.past.marks.get(f"{mark} due", (0, None))[1]) is None:
            due = time() + seconds
            if seconds >= LONG_SECONDS:
                self._mark(f"{mark} due", due)
        self._enqueue(future)
        self._sleep_until(path, due)
        if body.result_of(path) is not None:
            return True
        self._mark(mark, None)
        return False

    def _was_open(self, path: str, mark: str) -> bool:
        """A rerun that has only reused so far is given the answer of the run before."""
        reuse, dispatcher = self._effects.reuse, self.body.shared.dispatcher
        if not reuse.is_rerun or reuse.earlier_order(path) is None:
            return False
        with self.body.ledger.lock:
            self.body.ledger.launch(self._send())
            self._let_be_reused(path)
        return (not dispatcher or dispatcher.attempts.only_reuses) and reuse.was_marked(self.path, mark)

    def awaiting(self, future: Future[Any]) -> Generator[Any, None, Result]:
        raise PermanentError("A call can be awaited only in an `async def` flow. Use `.result()`.")

    def value_of(self, future: Future[Any], result: Result) -> Any:
        self._unseen.pop(future._path, None)
        self._is_renewed |= self._effects.reuse.is_from(future._path)
        if result.outputs is not None and result.error is None:
            try:
                return future._callee.read(result.outputs, self._codec)
            except DagyError as error:
                self._stop(
                    error if isinstance(error, StoreError) else placed(error, f"The result of {future._path}")
                )
        if result.error is None:
            self._cancel()
        raise self._exception(result.error) from CallFailed(result.error, future._path, len(self._made))

    def values_of(self, futures: Iterable[Future[R]], results: Iterable[Result]) -> list[R]:
        """Of a map. Its first failure stands for all of them."""
        pairs = list(zip(futures, results, strict=True))
        failed = [future._path for future, result in pairs if result.error is not None]
        for future, _ in pairs:
            self._unseen.pop(future._path, None)
        try:
            return [self.value_of(future, result) for future, result in pairs]
        except BaseException as error:
            if isinstance(error.__cause__, CallFailed):
                error.__cause__.paths = failed
            raise

    def _exception(self, error: Error) -> BaseException:
        past = self.body.shared.history.nodes.get(error["node"])
        raised = self._effects.raised.get(error["node"], past.raised if past else b"")
        if raised and (exception := decode_exception(raised, self._codec)) is not None:
            return exception
        cls: type[Exception] = (
            TimeoutError if error["type"] == "TimeoutError" else type(error["type"], (NodeError,), {})
        )
        return cls(error["message"])

    def _cancel(self) -> NoReturn:
        from asyncio import CancelledError

        if self._interrupted_at is None and self.body.result_of(INTERRUPT):
            self._interrupted_at = len(self._made)
        raise CancelledError

    def _check(self) -> None:
        if self.is_set_aside:
            self._refusals += 1
            if self._refusals > _MOST_REFUSALS:  # a loop that catches everything would otherwise spin
                threading.Event().wait()
            self._unwind()
        if threading.get_ident() != self._thread:
            problem = PermanentError(
                "A durable flow makes its calls on its own thread, or a replay could not "
                "repeat them. To run several at once, use `task.submit(...)` or `task.map(items)`."
            )
            with self.body.ledger.lock:  # The other thread may keep its exception to itself.
                self._fatal, self.is_set_aside = self._fatal or failure_of(problem), True
                self.hear()
            raise problem

    def _stop(self, problem: DagyError) -> NoReturn:
        """For what the body must not catch, since another pass would not meet it."""
        if isinstance(problem, StoreError):
            self.body.ledger.abort(problem)
        else:
            self._fatal = failure_of(problem)
        self.is_set_aside = True
        self._unwind()

    def _unwind(self) -> NoReturn:
        raise SetAside

    # The body's own output, which a replay does not repeat.

    def log(self, level: str, message: str) -> None:
        if self._unmade or self.is_set_aside or self.body.shared.dispatcher is None:
            return
        if self.body.ledger.lock.acquire(timeout=1):
            self.body.ledger.lock.release()
            super().log(level, message)
        else:  # An object's finalizer may print at any time, even while this very thread holds the lock.
            start_thread(partial(super().log, level, message))

    def emit(self, value: bytes) -> None:
        mark = f"emit {self.number_of(blake2b(value, digest_size=8).digest())}"
        if mark not in self.body.past.marks and not self._unmade and not self.is_set_aside:
            self._mark(mark, None)
            super().emit(value)

    def number_of(self, digest: bytes) -> str:
        """Text that tells one thing of the body's from those equal to it, the same in each pass."""
        number = self._numbers[digest] = self._numbers.get(digest, 0) + 1
        return f"{digest.hex()} {number}"

    def _mark(self, mark: str, value: float | None) -> None:
        with self.body.ledger.lock:
            self.body.past.marks[mark] = 0, value
            self._write(BodyMarked, mark, value)

    def is_cancelled(self) -> bool:
        return self.is_set_aside or super().is_cancelled()

    # To and from the machine.

    def _enqueue(self, future: Future[Any]) -> None:
        if future._path not in self.body.open and self.body.result_of(future._path) is None:
            self._unsent[future._path] = future

    def _send(self) -> list[Job | Notice]:
        """With the lock held. Gives what is to be launched."""
        body, unsent = self.body, self._unsent
        commands: list[Job | Notice] = []
        if self._strays and self._unmade and (stray := next(filter(self._strays.__contains__, unsent), None)):
            self._fatal = not_repeatable(
                body, unsent[stray]._callee, unsent[stray]._variables, self._strays[stray], self._unmade
            )
            self.is_set_aside = True
        if self.is_set_aside:
            self._unwind()
        self._unsent = {}
        self._strays.clear()
        is_clean_up = self._interrupted_at is not None
        for path, future in unsent.items():
            if not is_clean_up and body.result_of(INTERRUPT):
                body.cancel(path)
                continue
            assert future._callee.block is not None
            body.open.add(path)
            body.past.calls.add(path)
            commands += body.tell(
                Called(
                    self._job,
                    path,
                    future._callee.block,
                    future._variables,
                    future._callee.ports,
                    is_clean_up,
                    self._is_renewed,
                )
            )
        return commands

    def _sleep(self, path: str) -> None:
        """Until that call has ended, or with no path until any has."""
        body, ledger, dispatcher = self.body, self.body.ledger, self.body.shared.dispatcher
        with ledger.lock:
            commands = self._send()
            if dispatcher is None:
                ledger.launch(commands)
            elif (job := dispatcher.launch(commands, keep=path)) is not None:
                self.is_in_task = True
                try:
                    dispatcher.run_here(job)
                finally:
                    self.is_in_task = False
            if self.is_set_aside:
                self._unwind()
            if body.result_of(path) or not body.open:
                return
            self._sleeps_for = path
            body.block()
        self._wakeups.get()
        self._check()

    def _let_be_reused(self, path: str) -> None:
        """A flow is reused call by call, on other threads. Once any call runs, a race is open again."""
        dispatcher, deadline = self.body.shared.dispatcher, monotonic() + _MOST_SECONDS_TO_REUSE
        while dispatcher and self._waits_for_reuse and path in self.body.open and not self.is_set_aside:
            with unlocked(self.body.ledger):
                sleep(0.0005)
            self._waits_for_reuse = dispatcher.attempts.only_reuses and monotonic() < deadline

    def _sleep_until(self, path: str, due: float) -> None:
        """Or until that call has ended."""
        body, had_timers = self.body, self.has_timers
        while True:
            with body.ledger.lock:
                body.ledger.launch(self._send())
                body.unblock()
                self._sleeps_for, self._wakeups = None, SimpleQueue()
                self._is_timing = not body.result_of(path) and (left := due - time()) > 0
                self.has_timers = self._is_timing or had_timers
                if not self._is_timing:
                    return
                self._sleeps_for = path
                if left >= LONG_SECONDS:
                    body.block(due)
            with suppress(Empty):
                self._wakeups.get(timeout=min(left, threading.TIMEOUT_MAX))
            self._check()

    def hear(self) -> None:
        """With the lock held, after the body has had a notice."""
        if not self.is_async:
            self.body.arrived.clear()
        if (path := self._sleeps_for) is None:
            return
        if (
            self.is_set_aside
            or self._is_timing
            or (self.body.result_of(path) if path else not self.body.open)
        ):
            self._sleeps_for = None
            self._wakeups.put(None)
        else:
            self.body.block()

    def _withdraw(self, future: Future[Any]) -> None:
        body, path = self.body, future._path
        self._unseen.pop(path, None)
        self._unsent.pop(path, None)
        with body.ledger.lock:
            if path in body.open and not self.is_set_aside:
                if not future._callee.takes_message or path in body.ledger.machine.jobs:
                    body.open.discard(path)  # otherwise its message is on the way
                body.ledger.launch(body.tell(Withdrawn(self._job, path)))

    # The pass as a whole.

    def run(self, code: bytes) -> None:
        self._thread = threading.get_ident()
        if code == self.body.past.code:
            self._unmade = set(self.body.past.calls)
        else:
            self._start_afresh(code)
        returned, around = None, Watch()
        around.body = weakref.ref(self)  # for the threads that the body starts
        current_watch.set(around)
        try:
            returned = self._ending(self._perform())
        except BaseException:
            if not self.is_set_aside:
                raise
        finally:
            around.is_over = True
            self._close()
        with self.body.ledger.lock:
            if self._fatal is not None:
                returned = Returned(self._job, self._placed(self._fatal))
            elif self.is_set_aside:
                return
            assert returned is not None
            self.is_set_aside = True
            self.body.ledger.launch(self.body.tell(returned))
            self.body.ledger.wake()

    def _start_afresh(self, code: bytes) -> None:
        """What was recorded so far still gives its results, but is no longer expected."""
        past = self.body.past
        self._unmade.clear()
        with self.body.ledger.lock:
            past.code, past.calls = code, set()
            self.body.ledger.entries.append(BodyBegan(self.path, self._job.attempt, time(), code))

    def _perform(self) -> Outcome:
        return perform(self._call, self)

    def _close(self) -> None:
        """Free what the pass holds."""

    def _ending(self, outcome: Outcome) -> Returned:
        """Once every call that the body left running has ended. A failure that it never saw fails it."""
        self._check()
        if isinstance(outcome, Failed) and outcome.origin != "node":
            self._stop(StoreError(outcome.message))
        if not isinstance(outcome, Done | Failed):
            outcome = Failed(
                "PermanentError", "A durable flow cannot wait for its budget itself. Call a task."
            )
        self._finish_calls(has_failed=isinstance(outcome, Failed))
        unseen = [(path, self.body.result_of(path)) for path in self._unseen]
        errors = {path: result.error for path, result in unseen if result and result.error}
        raised = outcome.exception if isinstance(outcome, Failed) else None
        causes = failures_behind(raised)
        turns = [cause.calls_made for cause in causes] + (
            [] if self._interrupted_at is None else [self._interrupted_at]
        )
        uncaught = [*(path for cause in causes for path in cause.paths), *errors]
        ending: Done | Failed | Error = outcome
        if isinstance(outcome, Done):
            ending = next(iter(errors.values()), outcome)
        elif (
            raised is not None
            and causes
            and (raised.__cause__ is causes[0] or (isinstance(raised, BaseExceptionGroup) and not self.path))
        ):
            ending = causes[0].error
        else:
            ending = self._placed(outcome)
        return Returned(self._job, ending, uncaught, self._made[min(turns) :] if turns else [])

    def _finish_calls(self, has_failed: bool) -> None:
        for future in list(self._unseen.values()) if has_failed else ():
            if future._callee.waits:
                self._withdraw(future)
        while self.body.open or self._unsent:
            self._sleep("")

    def _placed(self, failure: Failed) -> Failed | Error:
        """The run's own body has no path, so its failure goes by the flow's name."""
        failure = failure.masked(self._codec.masker.mask)
        failure.exception = None
        self._effects.raised[self.path] = failure.raised
        return failure if self.path else failure.at(self._planned.work.flow_name)
