"""Emit a model's text piece by piece, as events of `{"text": piece}`."""

from __future__ import annotations

from typing import Any, Self

from dagy.nodes.execution import Recorder


class TextStream:
    """Each `with` is one reply. A new attempt starts the text afresh, and so does `"afresh": true`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._held = ""
        self._has_emitted = False

    def __enter__(self) -> Self:
        if self._has_emitted:
            self._recorder.emit({"text": "", "afresh": True})
        self._held, self._has_emitted = "", False
        return self

    def add(self, piece: str) -> None:
        text, secrets = self._held + piece, self._recorder.known_secrets()
        # A secret is masked only where it is whole, so what may be the start of one waits for the rest.
        cut = min((_start_of_unfinished(text, secret) for secret in secrets), default=len(text))
        while crossed := [at for s in secrets if 0 <= (at := text.find(s, max(cut - len(s) + 1, 0))) < cut]:
            cut = min(crossed)
        self._held = text[cut:]
        self._emit(text[:cut])

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self._emit(self._held)

    def _emit(self, text: str) -> None:
        if text:
            self._recorder.emit({"text": text})
            self._has_emitted = True


def _start_of_unfinished(text: str, secret: str) -> int:
    starts = range(max(len(text) - len(secret) + 1, 0), len(text))
    return next((start for start in starts if secret.startswith(text[start:])), len(text))


def piece_in(emitted: Any) -> tuple[str, bool] | None:
    """The text of an event, and whether it starts afresh. None for any other event."""
    if isinstance(emitted, dict) and isinstance(emitted.get("text"), str):
        return emitted["text"], emitted.get("afresh") is True
    return None
