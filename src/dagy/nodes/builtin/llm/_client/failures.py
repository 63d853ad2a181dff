"""Decide whose fault a failed model request is: the moment's, the input's, or the account's and settings'."""

from __future__ import annotations

import re
from typing import Any, Final

from pydantic_ai import exceptions as errors

from dagy.nodes import NodeError, PermanentError, RetryableError
from dagy.nodes.builtin._http import is_untrusted, status_error
from dagy.nodes.builtin.llm.replies import InputRefused, InputTooLong

# Gemini sends a 400 for a wrong key, and llama.cpp a 500 for a text that is too long to embed.
_WRONG_KEY: Final = re.compile(r"api[ _]key", re.IGNORECASE)
_TOO_LONG: Final = re.compile(r"too long|too large to process|context (size|length|window)|input token count")


def said_by(error: errors.ModelAPIError) -> str:
    """The server's own explanation. Gemini wraps it in a list."""
    body: Any = error.body[0] if isinstance(error.body, list) and error.body else error.body
    if isinstance(body, dict):
        body = body.get("error", body)
    if isinstance(body, dict):
        body = body.get("message", body)
    return str(body or ("" if isinstance(error, errors.ModelHTTPError) else error.message))


def failure_of(error: errors.ModelAPIError, server: str, detail: str) -> NodeError:
    """`detail` is `said_by(error)`, with the key masked."""
    # Often a 400 or a 429, but no wait will end it.
    if isinstance(error, errors.ModelQuotaExceededError) or "insufficient_quota" in str(error.body):
        return PermanentError(f"{server} says the account's quota is spent: {detail}")
    if not isinstance(error, errors.ModelHTTPError):
        if isinstance(error, errors.ModelConnectionError):
            cause = _deepest_cause(error) or detail
            kind = PermanentError if is_untrusted(cause) else RetryableError
            return kind(f"{server} cannot be reached ({cause}). Check base_url.")
        if isinstance(error, errors.ModelRequestRejectedError):
            return PermanentError(f"{server} cannot take this request: {detail}")
        return RetryableError(f"{server} broke off its reply: {detail}", error.retry_after)
    status = error.status_code
    failure = status_error(server, status, detail, error.headers or {})
    if isinstance(failure, RetryableError) and "too large to process" not in detail:
        failure.retry_after = error.retry_after if failure.retry_after is None else failure.retry_after
        return failure
    if status == 400 and _WRONG_KEY.search(detail):
        return PermanentError(f"{str(failure).rstrip('.')}. Check the credential.")
    if status == 413 or isinstance(error, errors.ModelContextWindowExceededError) or _TOO_LONG.search(detail):
        return InputTooLong(str(failure))
    is_flagged = status == 403 and not isinstance(error, errors.ModelAuthenticationError)  # by moderation
    return InputRefused(str(failure)) if status in (400, 422) or is_flagged else failure


def _deepest_cause(error: BaseException) -> str:
    return (error.__cause__ and _deepest_cause(error.__cause__)) or str(error)
