"""Pay for each request once: journal, retries and repairs for one attempt of a node."""

from __future__ import annotations

import asyncio
import hashlib
import itertools
import json
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Final, Self, TypeVar

from dagy.nodes import ExecutionContext, PermanentError, RetryableError
from dagy.nodes.builtin.llm.conversation import Message, Question, Reply
from dagy.nodes.builtin.llm.replies import Answer, Repairable, ReplyRejected, judge, repair_turns
from dagy.nodes.builtin.llm.settings import ModelSettings, RowSettings, ServerSettings
from dagy.nodes.exceptions import Suspended
from dagy.nodes.text_stream import TextStream

if TYPE_CHECKING:
    from dagy.nodes.builtin.llm._client.chat_model import ChatModel
    from dagy.nodes.builtin.llm._client.connection import Connection
    from dagy.nodes.builtin.llm._client.embedder import Embedder

T = TypeVar("T")
R = TypeVar("R")

_LONGEST_PAUSE_SECONDS: Final = 120
_STEP_FORMAT: Final = "llm1"


def digest_of(request: object) -> str:
    return hashlib.sha256(json.dumps(request, default=str).encode()).hexdigest()[:16]


class Session:
    """Use it in `async with`, which closes the clients that it opened."""

    def __init__(self, context: ExecutionContext, rows: RowSettings | None = None) -> None:
        self._context = context
        self._retries = rows.request_retries if rows else 0
        self._concurrency = rows.concurrency if rows else 1
        self._slots = asyncio.Semaphore(self._concurrency)
        self._paused_until = 0.0
        self._text = TextStream(context.recorder)
        self._connections: list[Connection] = []
        self.usage = {"calls": 0, "input_tokens": 0, "output_tokens": 0}
        """What the result cost, replies that an earlier attempt paid for included."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for connection in self._connections:
            await connection.client.close()

    async def model(self, settings: ModelSettings, streams: bool = False) -> Model:
        return Model(self, await self.chat_model(settings), settings, self._text if streams else None)

    async def chat_model(self, settings: ModelSettings) -> ChatModel:
        def build() -> ChatModel:  # on a thread, as the imports take seconds
            from dagy.nodes.builtin.llm._client.chat_model import ChatModel

            return ChatModel(settings, self._context)

        model = await asyncio.to_thread(build)
        self._connections.append(model.connection)
        return model

    async def embedder(self, server: ServerSettings, name: str) -> Embedder:
        def build() -> Embedder:
            from dagy.nodes.builtin.llm._client.embedder import Embedder

            return Embedder(server, self._context, name)

        embedder = await asyncio.to_thread(build)
        self._connections.append(embedder.connection)
        return embedder

    async def paid(self, place: str, request: object, send: Callable[[], Awaitable[Any]]) -> tuple[Any, bool]:
        """The reply to `request`, which states its tokens, and whether it is new rather than journalled."""
        is_new = False

        async def call() -> Any:
            nonlocal is_new
            reply = await self._persist(send)
            is_new = True
            return reply

        # The slot is held until the reply is journalled, so a crash loses at most `concurrency` replies.
        async with self._slots:
            reply = await self._context.astep(f"{_STEP_FORMAT}:{place}:{digest_of(request)}", call)
        self.usage["calls"] += 1
        self.usage["input_tokens"] += reply["input_tokens"]
        self.usage["output_tokens"] += reply["output_tokens"]
        return reply, is_new

    async def _persist(self, send: Callable[[], Awaitable[T]]) -> T:
        tries = 0
        while True:
            while (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            tries += 1
            try:
                async with self._context.recorder.place():
                    return await send()
            except RetryableError as failure:
                if not self._retries or (failure.retry_after or 0) > _LONGEST_PAUSE_SECONDS:
                    raise  # to the engine, whose waits survive a restart
                if tries > self._retries:
                    raise PermanentError(
                        f"{failure} It was tried {tries} times. Resume the run to go on from this request."
                    ) from None
                self._context.log_warning(f"{failure} Trying again.")
                backoff = min(2 ** (tries - 1), 60) * random.uniform(0.5, 1)
                wait = backoff if failure.retry_after is None else failure.retry_after
                # A limit is the account's, not the row's, so every request waits.
                self._paused_until = max(self._paused_until, time.monotonic() + wait)

    async def each(self, items: Sequence[T], work: Callable[[int, T], Awaitable[R]]) -> list[R]:
        """The results in order. A failure starts no more work, but lets what is being paid for finish."""
        results: dict[int, R] = {}
        stops: list[BaseException] = []
        waiting = enumerate(items)

        async def worker() -> None:
            for index, item in waiting:
                if stops:
                    return
                try:
                    results[index] = await work(index, item)
                except (Exception, Suspended) as stop:
                    stops.append(stop)

        await asyncio.gather(*(worker() for _ in range(min(self._concurrency, len(items)))))
        if stops:
            raise stops[0]
        return [results[index] for index in range(len(items))]


class Model:
    def __init__(
        self,
        session: Session,
        model: ChatModel,
        settings: ModelSettings,
        text: TextStream | None,
    ) -> None:
        self._session, self._model, self._settings, self._text = session, model, settings, text

    async def ask(self, place: str, question: Question) -> Answer:
        """Get a usable answer. `place` tells this question from the node's others."""
        if question.schema is not None:
            # Not every server enforces a schema, and those that do may not show it to the model.
            rule = f"Reply with only JSON that fits this JSON Schema:\n{json.dumps(question.schema)}"
            question = replace(question, messages=_instructed(question.messages, rule))
        for series in itertools.count():
            outcome, is_new = await self._ask_and_repair(f"{place}:{series}", question)
            # A journalled series that ended badly is an earlier attempt's failure, and this is a new try.
            if isinstance(outcome, Answer) or is_new:
                break
        if isinstance(outcome, ReplyRejected):
            raise outcome
        return outcome

    async def _ask_and_repair(self, place: str, question: Question) -> tuple[Answer | ReplyRejected, bool]:
        tries = 0
        while True:
            tries += 1
            reply, is_new = await self._reply(place, question)
            try:
                return judge(question, reply), is_new
            except ReplyRejected as rejection:
                return rejection, is_new
            except Repairable as fault:
                if tries > self._settings.max_repairs:
                    return ReplyRejected(
                        f"Model '{reply['model']}' gave no usable reply in {tries} "
                        f"{'tries' if tries > 1 else 'try'}: {fault}. It last said {reply['text'][:200]!r}. "
                        "Make the instructions clearer, raise max_repairs or use another model."
                    ), is_new
                question = replace(question, messages=[*question.messages, *repair_turns(reply, fault)])

    async def _reply(self, place: str, question: Question) -> tuple[Reply, bool]:
        request = [
            self._settings.model,
            [part.model_dump() for part in (*question.messages, *question.tools)],
        ]
        return await self._session.paid(place, request, lambda: self._model.reply(question, self._text))


def _instructed(messages: list[Message], rule: str) -> list[Message]:
    """Add to the opening system message: many chat templates allow only that one."""
    if messages[0].role == "system":
        return [Message(role="system", content=f"{messages[0].content}\n\n{rule}"), *messages[1:]]
    return [Message(role="system", content=rule), *messages]
