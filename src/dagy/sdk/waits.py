"""The waits of a durable flow: for a time, for a person, and for a message. None holds a process."""

from __future__ import annotations

import math
import time
from collections.abc import Coroutine, Generator, Hashable, Mapping, Sequence
from copy import copy
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NoReturn

from dagy.engine.answers import NO_WAIT, check_topic
from dagy.engine.plan.model import Code
from dagy.nodes.exceptions import Suspended
from dagy.nodes.traits import Traits
from dagy.sdk.in_body import current_body
from dagy.sdk.refs import FlowDefinitionError
from dagy.sdk.tasks import Task
from dagy.values.codec import Codec
from dagy.values.shapes import Answer

if TYPE_CHECKING:
    from dagy.engine.runtime.durable.calls import Callee
    from dagy.engine.runtime.durable.passes import Future

Seconds = float | timedelta


class _BuiltIn(Task[..., Any]):
    _code: Code | None = None

    def __init__(self, name: str, function: Any, *, waits: bool = True) -> None:
        function._traits = Traits(steers=True, waits=waits)
        super().__init__(function, {})
        self.__name__ = name

    def _identity(self, body: object) -> bytes:
        return f"dagy.{self.__name__}".encode()

    def _variant(self) -> Hashable:
        return super()._variant(), self._code and (self._code.objects, self._code.text)

    def _callee(self, *args: Any) -> Callee:
        callee = super()._callee(*args)
        callee.code = self._code
        callee.waits, callee.takes_message = self.__name__ != "now", self.__name__ == "receive"
        if self.__name__ == "confirm":
            callee.read = _read_answer
        return callee

    def start(self, timeout: Seconds | None = None, /, **inputs: Any) -> Future[Any]:
        if (body := current_body()) is None:
            raise FlowDefinitionError(
                f"dagy.{self.__name__}() works only in a function marked with @dagy.durable, and not in its "
                "tasks. A graph has the nodes `wait` and `approval`."
            )
        # A deadline that has passed still lets an answer through that is there already.
        waiter = self if timeout is None else self.options(timeout_seconds=max(_seconds(timeout), NO_WAIT))
        return waiter._make(body, (), inputs)


def _seconds(given: Seconds) -> float:
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if not isinstance(seconds, int | float) or not math.isfinite(seconds):
        raise FlowDefinitionError(
            f"{given!r} is no length of time. Give a number of seconds, or a timedelta."
        )
    return seconds


def _read_answer(outputs: Mapping[str, bytes], codec: Codec) -> Answer:
    answer = codec.decode(outputs.get("output") or outputs["rejected"])
    return Answer(answer if isinstance(answer, Mapping) else {"approved": bool(answer)})


class _Question(Coroutine[Any, Any, Answer]):
    """A plain coroutine is true, so `if dagy.aconfirm(...)` without `await` would approve itself."""

    def __init__(self, asking: Coroutine[Any, Any, Answer]) -> None:
        self._asking = asking

    def __bool__(self) -> NoReturn:
        self._asking.close()
        raise FlowDefinitionError("Nobody has been asked yet. Write `await dagy.aconfirm(...)`.")

    def __await__(self) -> Generator[Any, None, Answer]:
        return self._asking.__await__()

    def send(self, value: Any, /) -> Any:
        return self._asking.send(value)

    def throw(self, *error: Any) -> Any:
        return self._asking.throw(*error)

    def close(self) -> None:
        self._asking.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_asking"), name)  # asyncio and anyio read `cr_frame`


def _now() -> datetime:
    return datetime.now(UTC)


def _sleep(seconds: float) -> None:
    raise Suspended("timer", time.time() + seconds)


def _confirm(message: str, input: Any) -> None:
    raise Suspended("approval", details={"message": message, "input": input})


def _receive(topic: str) -> None:
    raise Suspended("message", details=topic)


_NOW = _BuiltIn("now", _now, waits=False)
_SLEEP = _BuiltIn("sleep", _sleep)
_CONFIRM = _BuiltIn("confirm", _confirm)
_RECEIVE = _BuiltIn("receive", _receive)


def now() -> datetime:
    """The time in UTC. In a durable flow it is recorded, so a replay gets the same."""
    return _now() if current_body() is None else _NOW.start().result()


def sleep(seconds: Seconds) -> None:
    """Go on after this long, counted from the first time that the flow came here."""
    _SLEEP.start(seconds=_seconds(seconds)).result()


async def asleep(seconds: Seconds) -> None:
    await _SLEEP.start(seconds=_seconds(seconds))


def confirm(message: str, *, input: Any = None, timeout_seconds: Seconds | None = None) -> Mapping[str, Any]:
    """Wait for a person. Gives the answer, which is true only if it approves. Raises TimeoutError."""
    answer: Answer = _CONFIRM.start(timeout_seconds, message=message, input=input).result()
    return answer


def aconfirm(
    message: str, *, input: Any = None, timeout_seconds: Seconds | None = None
) -> Coroutine[Any, Any, Mapping[str, Any]]:
    async def aconfirm() -> Answer:  # the name that Python's warning gives if it is never awaited
        answer: Answer = await _CONFIRM.start(timeout_seconds, message=message, input=input)
        return answer

    return _Question(aconfirm())


async def confirm_work(message: str, input: Any, code: Sequence[Any], setup: str) -> Mapping[str, Any]:
    """For integrations: `aconfirm`, which a rerun asks again once `setup` or a function in `code` differs."""
    asking = copy(_CONFIRM)
    asking._code = Code((_confirm, *code), setup)
    answer: Answer = await asking.start(message=message, input=input)
    return answer


def receive(topic: str, *, timeout_seconds: Seconds | None = None) -> Any:
    """The next message that `dagy.send` has sent to this run on this topic. Raises TimeoutError."""
    return _RECEIVE.start(timeout_seconds, topic=check_topic(topic)).result()


async def areceive(topic: str, *, timeout_seconds: Seconds | None = None) -> Any:
    return await _RECEIVE.start(timeout_seconds, topic=check_topic(topic))
