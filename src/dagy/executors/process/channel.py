"""The run's owner as an attempt in a worker process sees it.

A message is (method, arguments, whether an answer is awaited). `parcel.Answers` is the other end.
"""

from __future__ import annotations

import os
import pickle
from multiprocessing.connection import Connection
from typing import Any

from dagy.errors import DagyError
from dagy.forks import ForkSafeLock
from dagy.values.secrecy import Masker


class Channel:
    """The worker's ends of its connections. It runs one attempt at a time, on any number of threads."""

    current: RemoteHost | None = None

    def __init__(self, connection: Connection, stdout: Connection, stderr: Connection) -> None:
        self.connection = connection
        self.streams = {"stdout": stdout, "stderr": stderr}
        self.sending = ForkSafeLock()
        self.asking = ForkSafeLock()


class RemoteHost:
    """A `Host` for one attempt. A thread that outlives the attempt can no longer speak for it."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def tell(self, method: str, *arguments: Any) -> None:
        self._send(method, arguments, False)

    def ask(self, method: str, *arguments: Any) -> Any:
        with self._channel.asking:
            if not self._send(method, arguments, True):
                raise DagyError(
                    "The attempt has ended, or this is a fork of it, so its context cannot be used."
                )
            result, problem = pickle.loads(self._channel.connection.recv_bytes())
        if problem is not None:
            raise DagyError(problem)
        return result

    def _send(self, method: str, arguments: tuple[Any, ...], awaited: bool) -> bool:
        with self._channel.sending:
            if Channel.current is self:
                self._channel.connection.send((method, arguments, awaited))
                return True
        return False

    def log(self, level: str, message: str) -> None:
        if level not in self._channel.streams:
            self.tell("log", level, message)
            return
        # Through the pipe that child processes write to, which keeps their lines and ours in order.
        data = memoryview(f"{message}\n".encode(errors="backslashreplace"))
        with self._channel.sending:
            while data and Channel.current is self:
                data = data[os.write(self._channel.streams[level].fileno(), data) :]

    def recall(self, key: str) -> bytes | None:
        recorded: bytes | None = self.ask("recall", key)
        return recorded

    def remember(self, key: str, value: bytes) -> None:
        self.ask("remember", key, value)

    def add_usage(self, input_tokens: int, output_tokens: int, *cost_usd: float) -> None:
        self.tell("add_usage", input_tokens, output_tokens, *cost_usd)

    def emit(self, value: bytes) -> None:
        self.tell("emit", value)

    def budget_spent(self) -> bool:
        return bool(self.ask("budget_spent"))

    def secret(self, name: str) -> str | None:
        value: str | None = self.ask("secret", name)
        return value

    def read_state(self, key: str) -> bytes | None:
        value: bytes | None = self.ask("read_state", key)
        return value

    def note_start(self) -> None:
        self.tell("note_start")

    def place(self, request: int, wanted: bool) -> bool:
        return bool(self.ask("place", request, wanted))

    def is_cancelled(self) -> bool:
        return False  # A worker is killed instead.


class SharedMasker(Masker):
    """The owner masks the log, so it hears of a secret before a child process has a chance to print it."""

    def add(self, secret: str) -> None:
        if secret not in self.secrets and Channel.current is not None:
            Channel.current.tell("mask", [secret])
        super().add(secret)


def ask_owner(method: str, *arguments: Any) -> Any:
    if Channel.current is None:
        raise DagyError("The attempt has ended, so its run can no longer be reached.")
    return Channel.current.ask(method, *arguments)
