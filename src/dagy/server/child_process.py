"""The processes in which user code runs, as seen from both ends of their pipes.

Messages are lines of JSON, so nothing that a child says can run code in the server.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from typing import IO, Any, Final, NoReturn

import psutil

from dagy.forks import after_fork
from dagy.store.tables.secrets import from_environment
from dagy.values.secrecy import Masker

Message = dict[str, Any]

_PR_SET_PDEATHSIG: Final = 1
_SECRET_MARK: Final = b"\0dagy secret\0"
_LONGEST_LINE: Final = 1 << 24
_LAST_WORDS_SECONDS: Final = 1  # a daemon that the child started may keep its output open


class Child:
    """Runs a module. `heard` gets each message on a thread of its own, and None once the child is gone."""

    def __init__(self, module: str, heard: Callable[[Message | None], None]) -> None:
        started: Future[None] = Future()
        threading.Thread(target=self._attend, args=(module, heard, started), name=module, daemon=True).start()
        started.result()

    def _attend(self, module: str, heard: Callable[[Message | None], None], started: Future[None]) -> None:
        # Started here, since Linux ties the child's life to that of the thread that starts it.
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={name: value for name, value in os.environ.items() if name != "DAGY_TOKEN"},
                start_new_session=True,  # Ctrl-C is for the server, which then stops its children in order.
            )
        except OSError as error:
            started.set_exception(error)
            return
        started.set_result(None)
        assert self._process.stdin and self._process.stdout
        printing = threading.Thread(target=_print_masked, args=(self._process.stderr,), daemon=True)
        printing.start()
        with self._process.stdout as lines, suppress(ValueError):  # It may die in mid-line.
            for line in lines:
                heard(json.loads(line))
        self.kill()
        with suppress(OSError):
            self._process.stdin.close()
        printing.join(_LAST_WORDS_SECONDS)
        heard(None)

    def send(self, message: Message) -> None:
        """A message to a dead child is dropped: its death is reported by itself."""
        assert self._process.stdin
        with suppress(OSError, ValueError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def kill(self) -> None:
        if self._process.returncode is None and hasattr(os, "killpg"):
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def is_stopped(self) -> bool:
        with suppress(psutil.Error):
            return psutil.Process(self._process.pid).status() == psutil.STATUS_STOPPED
        return False

    def busiest_thread(self) -> int | None:
        """The one that takes nearly all of the child's time on the processor just now, if there is one."""
        with suppress(psutil.Error):
            process = psutil.Process(self._process.pid)
            before = {thread.id: thread.user_time + thread.system_time for thread in process.threads()}
            time.sleep(1)
            used = {t.id: t.user_time + t.system_time - before.get(t.id, 0) for t in process.threads()}
            busiest, *others = sorted(used, key=used.__getitem__, reverse=True)
            if used[busiest] > 0.05 + 4 * max(map(used.__getitem__, others), default=0):
                return busiest
        return None

    def ending(self) -> str:
        """How it ended, for a message."""
        code = self._process.wait()
        return (
            f"was killed by signal {-code} ({signal.strsignal(-code)})"
            if code < 0
            else f"exited with code {code}"
        )


def _print_masked(output: IO[bytes]) -> None:
    """Pass what a child and its own children print on to the server's log.

    The child names each secret on the same pipe, so it is known before a line can hold it.
    """
    masker = Masker()
    for secret in from_environment().values():
        masker.add(secret)
    with output:
        text = b""
        while line := output.readline(_LONGEST_LINE):
            part, mark, named = line.partition(_SECRET_MARK)
            text += part
            if mark:
                with suppress(ValueError):
                    masker.add(bytes.fromhex(named.decode()).decode(errors="surrogatepass"))
            else:
                _print(masker, text)
                text = b""
        _print(masker, text)


def _print(masker: Masker, text: bytes) -> None:
    with suppress(OSError):  # The child must not block on a log that nobody reads.
        os.write(2, masker.mask(text.decode(errors="replace"), in_lines=True).encode())


class Parent:
    """The server, as its child sees it. Making one takes the pipes out of reach of `print` and `input`."""

    def __init__(self) -> None:
        self._incoming = os.fdopen(os.dup(0), "rb")
        self._outgoing = os.fdopen(os.dup(1), "wb")
        self._sending = threading.Lock()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._output = os.dup(2)
        Masker.listeners.append(cache(self._name_secret))
        if sys.platform == "linux":  # Code that holds the interpreter would not see the pipe close.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        after_fork(self._leave_pipes)

    def _name_secret(self, secret: str) -> None:
        with suppress(OSError):
            os.write(
                self._output, b"%s%s\n" % (_SECRET_MARK, secret.encode(errors="surrogatepass").hex().encode())
            )

    def _leave_pipes(self) -> None:
        # A fork that kept them open would hide this process's death from the server.
        nowhere = os.open(os.devnull, os.O_RDWR)
        for pipe in (self._incoming, self._outgoing):
            os.dup2(nowhere, pipe.fileno(), inheritable=False)

    def messages(self) -> Iterator[Message]:
        """They end when the server does."""
        return (json.loads(line) for line in self._incoming)

    def send(self, message: Message) -> None:
        with self._sending, suppress(OSError):
            self._outgoing.write(json.dumps(message).encode() + b"\n")
            self._outgoing.flush()

    def leave(self) -> NoReturn:
        """End at once: a thread that user code left running must not keep the process alive."""
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(0)
