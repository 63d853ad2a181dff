"""Notice that a server dropped part of a long input. Ollama does so, and answers as if nothing happened."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Final

import httpx2

from dagy.nodes.builtin.llm._client.connection import Connection

_SMALLEST_WINDOW: Final = 100
_ADVICE: Final = "Send less, or give the model a longer context (for Ollama, OLLAMA_CONTEXT_LENGTH)."


class Cutting:
    def __init__(self, connection: Connection, model: str) -> None:
        self._connection, self._model = connection, model
        self._root = connection.url.removesuffix("/v1")
        self._window: int | None = None if self._root.startswith("http://") else 0

    async def warning(self, texts: Sequence[str], tokens_read: int) -> str | None:
        """For texts that share one context."""
        if warning := self.evident(texts, tokens_read):
            return warning
        size = sum(len(text.encode()) for text in texts)
        window = await self._ollama_window(size, tokens_read)
        if not window or size < window:  # no token is under a byte
            return None
        # Ollama drops whole messages first, and then all that passes the window or, lately, its half.
        if size / 3 > window or min(abs(tokens_read - window), abs(tokens_read - window / 2)) <= 8:
            return (
                f"{self._connection.name} may have dropped part of the input: it read {tokens_read:,} tokens "
                f"of {size:,} bytes, and cuts at {window:,} without saying so. {_ADVICE}"
            )
        return None

    def evident(self, texts: Sequence[str], tokens_read: int) -> str | None:
        """On any server, a word is at least a token."""
        words = sum(len(text.split()) for text in texts)
        if self._connection.is_hosted or not 0 < tokens_read < words - _SMALLEST_WINDOW:
            return None
        return (
            f"{self._connection.name} dropped part of the input: it read {tokens_read:,} tokens "
            f"of {words:,} words. {_ADVICE}"
        )

    async def was_cut(self, texts: Sequence[str], tokens_read: int) -> bool:
        """Whether Ollama cut one of these to embed it. Only its own API can be told not to."""
        window = await self._ollama_window(max(len(text.encode()) for text in texts), tokens_read)
        long = [text for text in texts if len(text.encode()) + 2 > window]
        if not window or not long or tokens_read < window - 2:
            return False
        body = {"model": self._model, "input": long, "truncate": False}
        with suppress(httpx2.HTTPError):
            checked = await self._ask("POST", "/api/embed", body)
            return checked.status_code == 400 and "context length" in checked.text
        return False

    async def _ollama_window(self, size: int, tokens_read: int) -> int:
        """The context length of the loaded model, or 0 if this is no Ollama or the input is small."""
        if self._window is None and min(size, tokens_read) >= _SMALLEST_WINDOW:
            window = 0
            with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError):
                loaded = (await self._ask("GET", "/api/ps")).json()["models"]
                windows = {model["name"].lower(): int(model["context_length"]) for model in loaded}
                window = windows.get(self._model.lower()) or windows[f"{self._model.lower()}:latest"]
            self._window = window
        return self._window or 0

    async def _ask(self, method: str, path: str, body: object = None) -> httpx2.Response:
        client = self._connection.client
        return await self._connection.wire.request(
            method, self._root + path, json=body, headers=client.auth_headers, timeout=client.timeout
        )
