"""Start and follow runs on a dagy server, over HTTP."""

from __future__ import annotations

import asyncio
import json
import os
import threading
import time
from collections.abc import AsyncGenerator, Coroutine, Generator, Iterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache
from typing import Any, Final, Self, TypeVar
from urllib.parse import quote

import httpx

from dagy.engine.answers import SignalRefused
from dagy.errors import DagyError
from dagy.forks import ForkSafeLock
from dagy.runs.drafts import logical_text
from dagy.runs.events import Event
from dagy.sdk.handles import returned_by, seconds_of
from dagy.sdk.runs import RunFailed
from dagy.store.runs import RunNotFound, RunState
from dagy.values.jsonform import to_json

T = TypeVar("T")

_PATIENCE_SECONDS: Final = 60  # with a server that has answered before, and may be restarting
_AWAY: Final = (429, 502, 503, 504)
_PAGE: Final = 1_000
_PAST_ALL_EVENTS: Final = 2**31 - 1
_lock = ForkSafeLock()


@dataclass(frozen=True, slots=True)
class RemoteRun:
    """A run on a server, at one moment. Its values are JSON."""

    id: str
    flow: str
    state: RunState
    error: dict[str, Any] | None
    outputs: dict[str, Any] | None = None  # this and `nodes` are not in a list of runs
    nodes: dict[str, dict[str, Any]] | None = None


class AsyncClient:
    """Starts and follows the runs of a `dagy serve`."""

    def __init__(self, url: str, token: str | None = None) -> None:
        """The token is DAGY_TOKEN unless it is given."""
        token = (token or os.environ.get("DAGY_TOKEN", "")).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise DagyError("A client needs a token, given or in DAGY_TOKEN. `dagy token create` makes one.")
        if not url.startswith(("http://", "https://")):
            raise DagyError("A client takes the server's address, such as http://127.0.0.1:4000.")
        self._http = httpx.AsyncClient(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(60, connect=10),  # A stream says something every 15 s.
            limits=httpx.Limits(max_connections=None),  # Each run that is followed holds one.
        )
        self._has_answered = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close its connections, as `async with` does."""
        await self._http.aclose()

    async def start(
        self,
        flow: str,
        params: Mapping[str, Any] | None = None,
        *,
        run_id: str | None = None,
        priority: int = 0,
        delay_seconds: float = 0,
        environment: str | None = None,
        version: str | None = None,
        logical_time: date | str | None = None,
    ) -> AsyncRemoteHandle:
        """Queue a run of the server's flow of that name. A known `run_id` gives that run's handle."""
        run_id = os.urandom(8).hex() if run_id is None else run_id  # so that a request can be sent again
        body = {
            "params": params or {},
            "run_id": run_id,
            "priority": priority,
            "logical_time": logical_text(logical_time),
            "delay_seconds": delay_seconds,
        }
        body |= {"environment": environment, "version": version}
        await self._ask("POST", f"/flows/{quote(flow, safe='')}/runs", json=to_json(body))
        return AsyncRemoteHandle(self, run_id, flow)

    def handle(self, run_id: str) -> AsyncRemoteHandle:
        """The handle of a run on the server."""
        return AsyncRemoteHandle(self, run_id)

    async def list_runs(
        self,
        flow: str | None = None,
        state: str | None = None,
        since: datetime | timedelta | None = None,
        limit: int = 100,
    ) -> list[RemoteRun]:
        """Newest first."""
        wanted = {"flow": flow, "state": state, "since": seconds_of(since)}
        query = {name: str(value) for name, value in wanted.items() if value is not None}
        found: dict[str, RemoteRun] = {}  # by id, since new runs shift the pages
        for offset in range(0, limit, _PAGE):
            page = {"offset": offset, "limit": min(_PAGE, limit - offset)}
            items = (await self._ask("GET", "/runs", params=query | page)).json()["items"]
            for run in items:
                found[run["run_id"]] = RemoteRun(
                    run["run_id"], run["flow"], RunState(run["state"]), run["error"]
                )
            if len(items) < _PAGE:
                break
        return list(found.values())

    async def _ask(
        self, method: str, path: str, *, stream: bool = False, once: bool = False, **options: Any
    ) -> httpx.Response:
        """With `once`, a request that may have arrived is not sent again."""
        deadline, pause = time.monotonic() + _PATIENCE_SECONDS, 0.1
        request = self._http.build_request(method, path, **options)
        while True:
            may_wait = self._has_answered and time.monotonic() < deadline
            try:
                response = await self._http.send(request, stream=stream)
                if response.is_success:
                    self._has_answered = True
                    return response
                await response.aread()
                if not (may_wait and response.status_code in _AWAY and not once):
                    raise _refusal(response)
            except httpx.TransportError as error:
                if not may_wait or (once and not isinstance(error, httpx.ConnectError)):
                    place = self._http.base_url.netloc.decode()
                    raise DagyError(
                        f"The server at {place} cannot be reached: {str(error) or type(error).__name__}. "
                        "Check that `dagy serve` runs there."
                    ) from None
            await asyncio.sleep(pause := min(2 * pause, 2))


def _refusal(response: httpx.Response) -> DagyError:
    try:
        body = response.json()
        message = "\n".join(dict.fromkeys([body["message"], *(each["message"] for each in body["problems"])]))
        fields = [issue["field"] for issue in body["issues"]]
    except (ValueError, LookupError, TypeError):
        return DagyError(
            f"{response.url.netloc.decode()} answered {response.status_code}, and not as dagy does."
        )
    if response.status_code == 404 and fields == ["run_id"]:
        return RunNotFound(message)
    return SignalRefused(message) if fields in (["node_path"], ["value"]) else DagyError(message)


class AsyncRemoteHandle:
    def __init__(self, client: AsyncClient, run_id: str, flow: str | None = None) -> None:
        self.id = run_id
        self._ask = client._ask
        self._path = f"/runs/{quote(run_id, safe='')}"
        self._flow = flow

    async def get(self) -> RemoteRun:
        run = (await self._ask("GET", self._path)).json()
        self._flow = self._flow or str((await self._ask("GET", f"{self._path}/details")).json()["flow"])
        return RemoteRun(
            self.id, self._flow, RunState(run["state"]), run["error"], run["outputs"], run["nodes"]
        )

    async def result(self, timeout_seconds: float | None = None) -> Any:
        """Wait for the run's end, and give what its flow returns. Raises RunFailed or TimeoutError."""
        while not (run := await self.get()).state.ended:
            try:
                async with asyncio.timeout(timeout_seconds):
                    async for _ in self.events(_PAST_ALL_EVENTS):
                        pass
            except TimeoutError:
                raise TimeoutError(
                    f"Run {self.id} has not ended after {timeout_seconds:g} s. It goes on."
                ) from None
        if run.state is not RunState.COMPLETED:
            raise RunFailed(run)
        return returned_by(run.outputs or {})

    def __await__(self) -> Generator[Any, None, Any]:
        return self.result().__await__()

    async def events(self, after: int = 0) -> AsyncGenerator[Event, None]:
        """Its events after the one with that id, until it ends. A broken stream goes on without a gap."""
        while True:
            response = await self._ask("GET", f"{self._path}/events", stream=True, params={"after": after})
            fields: dict[str, str] = {}
            with suppress(httpx.TransportError):
                async with aclosing(response):
                    async for line in response.aiter_lines():
                        name, _, fields[name] = line.partition(": ")
                        if name == "data" and fields["event"] == "end":
                            return
                        if not line and "data" in fields:  # Only the blank line shows that it is whole.
                            after = int(fields["id"])
                            yield _event(after, fields["event"], json.loads(fields.pop("data")))
            await asyncio.sleep(0.1)

    async def signal(self, node_path: str, value: Any) -> None:
        body = {"node_path": node_path, "value": to_json(value)}
        await self._ask("POST", f"{self._path}/signal", once=True, json=body)

    async def send(self, topic: str, value: Any) -> None:
        await self._ask(
            "POST", f"{self._path}/messages", once=True, json={"topic": topic, "value": to_json(value)}
        )

    async def cancel(self) -> None:
        await self._ask("POST", f"{self._path}/cancel")

    def __repr__(self) -> str:
        return f"<Handle of run {self.id}>"


def _event(number: int, kind: Any, data: dict[str, Any]) -> Event:
    path, attempt, at = data.pop("path", ""), data.pop("attempt", 0), datetime.fromisoformat(data.pop("at"))
    return Event(number, kind, path, attempt, data["value"] if kind == "emit" else data, at)


@cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="dagy-client", daemon=True).start()
    return loop


def _wait(work: Coroutine[Any, Any, T]) -> T:
    with _lock:
        future = asyncio.run_coroutine_threadsafe(work, _loop_of(os.getpid()))
    try:
        return future.result()
    finally:
        future.cancel()


class Client:
    """`AsyncClient` for code that is not async."""

    def __init__(self, url: str, token: str | None = None) -> None:
        self._client = AsyncClient(url, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        _wait(self._client.aclose())

    def start(self, flow: str, params: Mapping[str, Any] | None = None, **options: Any) -> RemoteHandle:
        """It takes the options of `AsyncClient.start`."""
        return RemoteHandle(_wait(self._client.start(flow, params, **options)))

    def handle(self, run_id: str) -> RemoteHandle:
        return RemoteHandle(self._client.handle(run_id))

    def list_runs(
        self,
        flow: str | None = None,
        state: str | None = None,
        since: datetime | timedelta | None = None,
        limit: int = 100,
    ) -> list[RemoteRun]:
        return _wait(self._client.list_runs(flow, state, since, limit))


class RemoteHandle:
    def __init__(self, handle: AsyncRemoteHandle) -> None:
        self.id = handle.id
        self._handle = handle

    def get(self) -> RemoteRun:
        return _wait(self._handle.get())

    def result(self, timeout_seconds: float | None = None) -> Any:
        return _wait(self._handle.result(timeout_seconds))

    def events(self, after: int = 0) -> Iterator[Event]:
        events = self._handle.events(after)

        async def following() -> Event | None:
            return await anext(events, None)

        while event := _wait(following()):  # If it is dropped, its loop closes the stream.
            yield event

    def send(self, topic: str, value: Any) -> None:
        _wait(self._handle.send(topic, value))

    def signal(self, node_path: str, value: Any) -> None:
        _wait(self._handle.signal(node_path, value))

    def cancel(self) -> None:
        _wait(self._handle.cancel())

    def __repr__(self) -> str:
        return repr(self._handle)
