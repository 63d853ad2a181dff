"""The attempt that the current thread or task is running, and the context that its code sees."""

from __future__ import annotations

import hashlib
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from itertools import count
from time import time_ns
from typing import Any

from dagy.executors.failures import in_own_store
from dagy.executors.protocol import Call, Host
from dagy.fingerprints.observed import reads_of
from dagy.fingerprints.uses import (
    ENVIRONMENT,
    LOGICAL_TIME,
    PARAMETER,
    STATE,
    STATE_WRITE,
    pack_uses,
    parameter_digest,
    value_digest,
)
from dagy.fingerprints.watching import Watch
from dagy.nodes.exceptions import PermanentError, Suspended
from dagy.nodes.execution import ExecutionContext, Recorder, check_state_key
from dagy.nodes.prices import Pricing
from dagy.values.codec import has_blobs, pack

_LARGEST_EVENT = 1 << 20
_ASK_SECONDS = 0.02
_requests = count()

READS_STEP = "\0reads"
"""Remembered under this key is what an attempt has read since its last step."""


class RunningAttempt(Recorder):
    """Passes a context's effects to the run's owner. Most tasks never ask for a context, so it is lazy."""

    built: ExecutionContext | None = None
    unfinished_lines: dict[str, str] | None = None  # printed text, by stream
    relay: Any = None  # of what its forks print: see `forking.py`
    is_forked = False
    _reads_told = 0
    _state: dict[str, tuple[str, int]] | None = None  # each key's last write, and its place in `watch`

    def __init__(self, call: Call, host: Host) -> None:
        self.call = call
        self.host = host
        self.watch = Watch()
        self.inputs: dict[str, Any] = {}

    @property
    def context(self) -> ExecutionContext:
        if self.built is None:
            call, work, run = self.call, self.call.work, self.call.run
            self.built = _Context(
                run_id=run.run_id,
                task_run_id=f"{run.run_id}/{call.path}#{call.attempt}",
                flow_name=work.flow_name,
                flow_version=work.flow_version,
                node_type=work.node_type,
                node_instance_id=call.path,
                attempt=call.attempt,
                max_retries=work.max_retries,
                parameters=_OnDemand(self._parameter, self._parameter_names),
                secrets=_OnDemand(self._secret, tuple),
                upstream_results=self.inputs,
                environment=run.environment,
                correlation_id=run.origin,
                idempotency_key=hashlib.sha256(call.identity).hexdigest()[:32],
                folder=work.folder,
                fan_in=work.fan_in,
                recorder=self,
                logical_time=run.logical_time,
            )
        return self.built

    def _parameter(self, name: str) -> Any:
        run = self.call.run
        self.watch.note(PARAMETER, name, parameter_digest(run.params, name))
        return in_own_store(run.codec.decode, run.params[name])

    def _parameter_names(self) -> Collection[str]:
        self.watch.note(PARAMETER, "*", parameter_digest(self.call.run.params, "*"))
        return self.call.run.params

    def _secret(self, name: str) -> str:
        value = in_own_store(self.host.secret, name)
        if value is None:
            raise KeyError(name)
        self.call.run.codec.masker.share(value)
        return value

    def log(self, level: str, message: str) -> None:
        self.host.log(level, message)

    def recall(self, key: str) -> tuple[bool, Any]:
        recorded = self.host.recall(key)
        if recorded is not None:
            return True, in_own_store(self.call.run.codec.decode, recorded)
        if self.built is not None and any(self.built.usage.values()):
            self.check_budget()  # so an agent's loop stops between steps without having to ask
        return False, None

    def remember(self, key: str, value: Any) -> None:
        told, self._reads_told = self._reads_told, len(self.watch.reads)
        if told < self._reads_told:  # A later attempt that recalls the step will not read them.
            self.host.remember(READS_STEP, pack_uses(reads_of(self.watch, told)))
        self.host.remember(key, in_own_store(self.call.run.codec.encode, value, pickle=self.call.work.pickle))

    @property
    def pricing(self) -> Pricing:
        return self.call.run.pricing

    def add_usage(self, input_tokens: int, output_tokens: int, *cost_usd: float) -> None:
        self.host.add_usage(input_tokens, output_tokens, *cost_usd)

    def emit(self, value: Any) -> None:
        encoded = in_own_store(self.call.run.codec.encode, value)
        if has_blobs(encoded) and len(pack(value)) > _LARGEST_EVENT:
            raise PermanentError("dagy.emit takes up to 1 MiB at a time. Emit it in pieces, or return it.")
        self.host.emit(encoded)

    def get_state(self, key: str, default: Any) -> Any:
        value: bytes | None
        if self._state and key in self._state:
            value = self.watch.reads[STATE_WRITE, self._state[key][0]]
        else:
            value = in_own_store(self.host.read_state, check_state_key(key))
            self.watch.note(STATE, key, value_digest(value))
        return default if value is None else in_own_store(self.call.run.codec.decode, value)

    def set_state(self, key: str, value: Any) -> None:
        encoded = in_own_store(self.call.run.codec.encode, value, pickle=self.call.work.pickle)
        self._state = self._state or {}
        name, place = self._state.get(check_state_key(key), ("", -1))
        if place < self._reads_told:  # A step that is recalled later must bring the write that it made.
            name, place = self._state[key] = f"{time_ns():020} {key}", len(self.watch.reads)
        self.watch.reads[STATE_WRITE, name] = encoded

    def check_budget(self) -> None:
        if self.host.budget_spent():
            raise Suspended("budget")

    def known_secrets(self) -> frozenset[str]:
        return self.call.run.codec.masker.secrets

    def is_cancelled(self) -> bool:
        return self.host.is_cancelled()

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        import asyncio

        if not self.call.work.has_limit:
            yield
            return
        ask: Callable[[bool], bool] = partial(self.host.place, next(_requests))
        try:
            while not await asyncio.to_thread(in_own_store, ask, True):
                await asyncio.sleep(_ASK_SECONDS)
            yield
        finally:
            await asyncio.to_thread(in_own_store, ask, False)


class _Context(ExecutionContext):
    """A result that was made from the logical time or the environment is not reused under another."""

    @property
    def logical_time(self) -> datetime:
        if isinstance(self.recorder, RunningAttempt):
            self.recorder.watch.note(LOGICAL_TIME, "", self._logical_time.isoformat().encode())
        return self._logical_time

    @logical_time.setter
    def logical_time(self, moment: datetime) -> None:
        self._logical_time = moment

    @property
    def environment(self) -> str:
        if isinstance(self.recorder, RunningAttempt):
            self.recorder.watch.note(ENVIRONMENT, "", self._environment.encode())
        return self._environment

    @environment.setter
    def environment(self, name: str) -> None:
        self._environment = name


class _OnDemand(Mapping[str, Any]):
    def __init__(self, fetch: Callable[[str], Any], names: Callable[[], Collection[str]]) -> None:
        self._fetch = fetch
        self._names = names

    def __getitem__(self, name: str) -> Any:
        return self._fetch(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())


current_attempt: ContextVar[RunningAttempt | None] = ContextVar("dagy_attempt", default=None)
